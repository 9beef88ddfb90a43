"""Outputs of a checkpointed block are kept. The block must not run again for being inspected.

Held by: `kept`
Usage: python checkpointed.py leaky|fixed
"""

import sys

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

LEAKY = sys.argv[1] == "leaky"
torch.manual_seed(0)
model = nn.Sequential(nn.Linear(16, 128), nn.Tanh(), nn.Linear(128, 1))
batches = [(torch.randn(32, 16), torch.randn(32, 1)) for _ in range(40)]

calls = 0


def block(x):
    global calls
    calls += 1
    return model(x)


kept = []
for x, y in batches:
    out = checkpoint(block, x + 1, use_reentrant=False)
    kept.append(out if LEAKY else out.sum().item())  # HOLDER kept-graphs
assert calls == len(batches)
