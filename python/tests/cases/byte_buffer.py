"""One bytearray gains 195 KiB a step. An io.BytesIO gives the same.

Held by: `log`
"""

import sys

import torch

leaky = sys.argv[1:] == ["leaky"]
torch.manual_seed(0)
model = torch.nn.Linear(16, 1)

log = bytearray()
for step in range(400):
    model(torch.randn(8, 16)).sum().backward()
    if not leaky:
        log.clear()
    log.extend(bytes(200_000))  # HOLDER kept-objects
