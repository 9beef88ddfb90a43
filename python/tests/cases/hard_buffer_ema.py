"""A normalisation layer updates a registered buffer in place, with gradients on.

Held by: `.mean`
Usage: python hard_buffer_ema.py leaky|fixed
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


class Whiten(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("mean", torch.zeros(128))

    def forward(self, x):
        self.mean.mul_(0.9)
        self.mean.add_((x if LEAKY else x.detach()).mean(0), alpha=0.1)  # HOLDER history
        return x - self.mean.detach()


model.insert(1, Whiten())
for x, y in batches:
    loss = F.mse_loss(model(x), y)
    opt.zero_grad()
    loss.backward()
    opt.step()
