"""NumPy rows keep whole activations.

Held by: `rows`
Usage: python numpy_view.py leaky|fixed
"""

import sys

import torch
from torch import nn

LEAKY = sys.argv[1] == "leaky"
torch.manual_seed(0)
model = nn.Sequential(nn.Linear(16, 128), nn.Tanh(), nn.Linear(128, 1))
batches = [(torch.randn(32, 16), torch.randn(32, 1)) for _ in range(40)]

rows = []
with torch.no_grad():
    for x, _ in batches:
        row = model[:2](x).numpy()[0]
        rows.append(row if LEAKY else float(row[0]))  # HOLDER pinned-view
