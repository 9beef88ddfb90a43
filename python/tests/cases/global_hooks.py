"""A global forward hook is registered in each step.

Held by: `_global_forward_hooks`
"""

import sys

import torch

leaky = sys.argv[1:] == ["leaky"]
torch.manual_seed(0)
model = torch.nn.Linear(16, 1)

for step in range(200):
    handle = torch.nn.modules.module.register_module_forward_hook(lambda *_: None)  # HOLDER kept-objects
    model(torch.randn(8, 16)).sum().backward()
    if not leaky:
        handle.remove()
