"""A closure that owns itself, with the collector off. It holds no tensor, and the loop calls no model.

Held by: `split`
Usage: python lesson_data_parallel.py leaky|fixed
"""

import gc
import sys

import torch
from torch import nn

LEAKY = sys.argv[1] == "leaky"
torch.manual_seed(0)
model = nn.Sequential(nn.Linear(16, 128), nn.Tanh(), nn.Linear(128, 1))
batches = [(torch.randn(32, 16), torch.randn(32, 1)) for _ in range(40)]

gc.disable()


def scatter(inputs):
    def split(x):  # HOLDER cycle
        return x.chunk(4) if torch.is_tensor(x) else [split(part) for part in x]

    try:
        return split(inputs)
    finally:
        if not LEAKY:
            split = None


for batch in batches:
    scatter(batch)
