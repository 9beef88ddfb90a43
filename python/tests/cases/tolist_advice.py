"""Images are kept with their graph.

Held by: `images`
"""

import sys

import torch

model, images = torch.nn.Linear(16, 3 * 64 * 64), []
for _ in range(40):
    model.zero_grad()
    fake = model(torch.randn(4, 16))
    fake.square().mean().backward()
    if sys.argv[1] == "leaky":
        images.append(fake)  # HOLDER kept-graphs
