"""No leak: Adam makes its state in the first step.

Usage: python lesson_warm_up.py leaky|fixed
"""

import sys

import torch
import torch.nn.functional as F
from torch import nn

LEAKY = sys.argv[1] == "leaky"
torch.manual_seed(0)
model = nn.Sequential(nn.Linear(16, 128), nn.Tanh(), nn.Linear(128, 1))
batches = [(torch.randn(32, 16), torch.randn(32, 1)) for _ in range(40)]

opt = torch.optim.Adam(model.parameters())
for x, y in batches:
    hidden = model[:2](x)
    opt.zero_grad()
    F.mse_loss(model[2](hidden), y).backward()
    opt.step()
    if not LEAKY:
        del hidden
