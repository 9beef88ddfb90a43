"""One row of each activation is kept as a view.

Held by: `rows`
Usage: python lesson_pinned_view.py leaky|fixed
"""

import sys

import torch
from torch import nn

LEAKY = sys.argv[1] == "leaky"
torch.manual_seed(0)
model = nn.Sequential(nn.Linear(16, 128), nn.Tanh(), nn.Linear(128, 1))
batches = [(torch.randn(32, 16), torch.randn(32, 1)) for _ in range(40)]

rows = [] if LEAKY else torch.zeros(len(batches), 128)
for step, (x, _) in enumerate(batches):
    hidden = model[:2](x).detach()
    if LEAKY:
        rows.append(hidden[0])  # HOLDER pinned-view
    else:
        rows[step] = hidden[0]
