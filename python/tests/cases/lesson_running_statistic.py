"""A moving average is updated with gradients on.

Held by: `average`
Usage: python lesson_running_statistic.py leaky|fixed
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

average = torch.zeros(128)
for x, y in batches:
    hidden = model[:2](x)
    average = 0.9 * average + 0.1 * (hidden if LEAKY else hidden.detach()).mean(0)  # HOLDER history
    opt.zero_grad()
    F.mse_loss(model[2](hidden), y).backward()
    opt.step()
