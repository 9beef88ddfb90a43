"""A cache is keyed by tensors, which hash by identity.

Held by: `mask_for`
Usage: python lru_cache.py leaky|fixed
"""

import functools
import sys

import torch
from torch import nn

LEAKY = sys.argv[1] == "leaky"
torch.manual_seed(0)
model = nn.Sequential(nn.Linear(16, 128), nn.Tanh(), nn.Linear(128, 1))
batches = [(torch.randn(32, 16), torch.randn(32, 1)) for _ in range(40)]


@functools.lru_cache(maxsize=None if LEAKY else 2)
def mask_for(x):
    return x > 0


for x, y in batches:
    x = x + 1
    model(x * mask_for(x)).sum().backward()  # HOLDER kept-tensors
