"""Caught errors keep their frames, and so the activations.

Held by: `errors`
Usage: python kept_exceptions.py leaky|fixed
"""

import sys

import torch
from torch import nn

LEAKY = sys.argv[1] == "leaky"
torch.manual_seed(0)
model = nn.Sequential(nn.Linear(16, 128), nn.Tanh(), nn.Linear(128, 1))
batches = [(torch.randn(32, 16), torch.randn(32, 1)) for _ in range(40)]


def attempt(x):
    hidden = model[:2](x)
    raise ValueError(f"bad batch of {len(hidden)}")


errors = []
for x, y in batches:
    try:
        attempt(x)
    except ValueError as error:
        errors.append(error if LEAKY else str(error))  # HOLDER kept-graphs
