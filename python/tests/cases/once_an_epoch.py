"""A copy of the weights is kept after every epoch.

Held by: `snapshots`
Usage: python once_an_epoch.py leaky|fixed
"""

import copy
import sys

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

LEAKY = sys.argv[1] == "leaky"
torch.manual_seed(0)
model = nn.Sequential(nn.Linear(16, 128), nn.Tanh(), nn.Linear(128, 1))
opt = torch.optim.SGD(model.parameters(), lr=0.01)

loader = DataLoader(TensorDataset(torch.randn(400, 16), torch.randn(400, 1)), batch_size=8)
snapshots = {}
for epoch in range(12):
    for x, y in loader:
        loss = F.mse_loss(model(x), y)
        opt.zero_grad()
        loss.backward()
        opt.step()
    snapshots[epoch if LEAKY else "last"] = copy.deepcopy(model.state_dict())  # HOLDER kept-tensors
