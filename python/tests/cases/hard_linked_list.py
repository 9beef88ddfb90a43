"""Each record points to the one before.

Held by: `last`
Usage: python hard_linked_list.py leaky|fixed
"""

import sys

import torch
from torch import nn

LEAKY = sys.argv[1] == "leaky"
torch.manual_seed(0)
model = nn.Sequential(nn.Linear(16, 128), nn.Tanh(), nn.Linear(128, 1))
batches = [(torch.randn(32, 16), torch.randn(32, 1)) for _ in range(40)]


class Record:
    def __init__(self, value, previous):
        self.value = value
        self.previous = previous  # HOLDER kept-tensors


last = None
for x, y in batches:
    last = Record(model(x).detach(), last if LEAKY else None)
