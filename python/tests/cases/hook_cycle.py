"""A hook captures a result made from its own tensor. The collector is on, and cannot free this.

Held by: `lambda`
Usage: python hook_cycle.py leaky|fixed
"""

import sys

import torch
from torch import nn

LEAKY = sys.argv[1] == "leaky"
torch.manual_seed(0)
model = nn.Sequential(nn.Linear(16, 128), nn.Tanh(), nn.Linear(128, 1))
batches = [(torch.randn(32, 16), torch.randn(32, 1)) for _ in range(40)]


def step(x):
    hidden = model[:2](x)
    out = model[2](hidden)
    seen = out if LEAKY else out.detach()
    hidden.register_hook(lambda grad: grad * seen.detach().abs().mean())  # HOLDER cycle
    out.sum().backward()


for x, y in batches:
    step(x)
