"""Backward records its graph, and gradients are never cleared.

Held by: `.grad`
Usage: python lesson_create_graph.py leaky|fixed
"""

import sys

import torch
import torch.nn.functional as F
from torch import nn

LEAKY = sys.argv[1] == "leaky"
torch.manual_seed(0)
model = nn.Sequential(nn.Linear(16, 128), nn.Tanh(), nn.Linear(128, 1))
opt = torch.optim.SGD(model.parameters(), lr=0.01)
batches = [(torch.randn(32, 16), torch.randn(32, 1)) for _ in range(40)]

for x, y in batches:
    if not LEAKY:
        opt.zero_grad(set_to_none=True)
    F.mse_loss(model(x), y).backward(create_graph=True)  # HOLDER history
    opt.step()
