"""Validation outputs are kept with gradients on.

Held by: `kept`
Usage: python lesson_eval_with_grad.py leaky|fixed
"""

import sys

import torch
import torch.nn.functional as F
from torch import nn

LEAKY = sys.argv[1] == "leaky"
torch.manual_seed(0)
model = nn.Sequential(nn.Linear(16, 128), nn.Tanh(), nn.Linear(128, 1))
batches = [(torch.randn(32, 16), torch.randn(32, 1)) for _ in range(40)]

model.eval()
kept = []
for x, y in batches:
    if LEAKY:
        kept.append(model(x))  # HOLDER kept-graphs
    else:
        with torch.no_grad():
            kept.append(F.mse_loss(model(x), y).item())
