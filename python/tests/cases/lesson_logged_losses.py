"""Losses are kept with their graphs. The fixed twin is a list of floats.

Held by: `losses`
Usage: python lesson_logged_losses.py leaky|fixed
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

losses = []
for x, y in batches:
    loss = F.mse_loss(model(x), y)
    opt.zero_grad()
    loss.backward()
    opt.step()
    losses.append(loss if LEAKY else loss.item())  # HOLDER kept-graphs
