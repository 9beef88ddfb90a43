"""A 4 MiB picture is kept every fifth step.

Held by: `samples`
"""

import sys

import torch
from PIL import Image

model, samples = torch.nn.Linear(64, 64), []
for step in range(200):
    model.zero_grad()
    out = model(torch.randn(64, 64))
    out.square().mean().backward()
    if step % 5 == 0:
        picture = Image.fromarray(out.detach().sigmoid().mul(255).byte().numpy()).convert("RGB").resize((1024, 1024))
        if sys.argv[1] == "leaky":
            samples.append(picture)  # HOLDER kept-objects
