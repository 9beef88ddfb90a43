"""No leak. The lesson needs a GPU; this is its pattern in MiB, once a step.

Usage: python lesson_fragmentation.py leaky|fixed
"""

import sys

import torch
from torch import nn

LEAKY = sys.argv[1] == "leaky"
torch.manual_seed(0)
model = nn.Sequential(nn.Linear(16, 128), nn.Tanh(), nn.Linear(128, 1))
batches = [(torch.randn(32, 16), torch.randn(32, 1)) for _ in range(40)]

for x, y in batches:
    torch.empty(10, 2**18)
    if not LEAKY:
        torch.cuda.empty_cache()
    held = torch.empty(5, 2**18)
    wanted = torch.empty(6, 2**18)
    model(x)
