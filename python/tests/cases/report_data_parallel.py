"""Report 4865, reduced. It no longer leaks, and without GPUs DataParallel does not scatter.

Usage: python report_data_parallel.py leaky|fixed
"""

import gc
import sys

import torch
import torch.nn.functional as F
from torch import nn

LEAKY = sys.argv[1] == "leaky"
torch.manual_seed(0)
model = nn.Sequential(nn.Linear(16, 128), nn.Tanh(), nn.Linear(128, 1))
opt = torch.optim.SGD(model.parameters(), lr=0.01)
batches = [(torch.randn(32, 16), torch.randn(32, 1)) for _ in range(40)]

gc.disable()
model = nn.DataParallel(model)
for x, y in batches:
    loss = F.mse_loss(model(x), y)
    opt.zero_grad()
    loss.backward()
    opt.step()
