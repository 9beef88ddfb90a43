"""Copies are kept as NumPy arrays, which own their memory.

Held by: `features`
Usage: python hard_numpy_copies.py leaky|fixed
"""

import sys

import torch
from torch import nn

LEAKY = sys.argv[1] == "leaky"
torch.manual_seed(0)
model = nn.Sequential(nn.Linear(16, 128), nn.Tanh(), nn.Linear(128, 1))
batches = [(torch.randn(32, 16), torch.randn(32, 1)) for _ in range(40)]

features = []
with torch.no_grad():
    for x, y in batches * 2:
        out = model[:2](x).numpy().copy()
        features.append(out if LEAKY else float(out.mean()))  # HOLDER kept-objects
