"""No leak: gradients are summed over 4 batches, of varying length.

Usage: python innocent_accumulation.py leaky|fixed
"""

import sys

import torch
from torch import nn

LEAKY = sys.argv[1] == "leaky"
torch.manual_seed(0)
model = nn.Sequential(nn.Linear(16, 128), nn.Tanh(), nn.Linear(128, 1))
opt = torch.optim.SGD(model.parameters(), lr=0.01)

for step in range(160):
    x = torch.randn(int(torch.randint(4, 64, ())) if LEAKY else 32, 16)
    loss = model(x).square().mean()
    loss.backward()
    if step % 4 == 3:
        opt.step()
        opt.zero_grad()
