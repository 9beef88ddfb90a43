"""A ring that only the collector frees, and it is on.

Held by: `callback`
Usage: python hard_gc_cycle.py leaky|fixed
"""

import sys

import torch
from torch import nn

LEAKY = sys.argv[1] == "leaky"
torch.manual_seed(0)
model = nn.Sequential(nn.Linear(16, 128), nn.Tanh(), nn.Linear(128, 1))
batches = [(torch.randn(32, 16), torch.randn(32, 1)) for _ in range(40)]


class Batch:
    def __init__(self, hidden):
        self.hidden = hidden
        self.callback = self.describe if LEAKY else None  # HOLDER cycle

    def describe(self):
        return self.hidden.shape


for x, y in batches * 10:
    batch = Batch(model[:2](x).detach())
