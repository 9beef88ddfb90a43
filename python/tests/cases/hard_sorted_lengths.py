"""No leak: batches are sorted by length.

Usage: python hard_sorted_lengths.py leaky|fixed
"""

import sys

import torch
from torch import nn

LEAKY = sys.argv[1] == "leaky"
torch.manual_seed(0)
model = nn.Sequential(nn.Linear(16, 128), nn.Tanh(), nn.Linear(128, 1))
opt = torch.optim.SGD(model.parameters(), lr=0.01)

for step in range(60):
    x = torch.randn(8 + (step if LEAKY else 0), 16)
    out = model(x)
    opt.zero_grad()
    out.sum().backward()
    opt.step()
