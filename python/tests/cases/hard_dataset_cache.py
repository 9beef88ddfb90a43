"""No leak: a data set caches its items in the first epoch.

Usage: python hard_dataset_cache.py leaky|fixed
"""

import sys

import torch
import torch.nn.functional as F
from torch import nn

LEAKY = sys.argv[1] == "leaky"
torch.manual_seed(0)
model = nn.Sequential(nn.Linear(16, 128), nn.Tanh(), nn.Linear(128, 1))
opt = torch.optim.SGD(model.parameters(), lr=0.01)


class Cached(torch.utils.data.Dataset):
    cache = {}

    def __len__(self):
        return 160 if LEAKY else 40

    def __getitem__(self, index):
        if index not in self.cache:
            self.cache[index] = (torch.randn(16), torch.randn(1))
        return self.cache[index]


loader = torch.utils.data.DataLoader(Cached(), batch_size=8)
for epoch in range(3):
    for x, y in loader:
        loss = F.mse_loss(model(x), y)
        opt.zero_grad()
        loss.backward()
        opt.step()
