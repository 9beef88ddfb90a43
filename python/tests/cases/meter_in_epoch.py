"""A meter sums the loss with its graph. It is made anew in each epoch, so memory ramps and falls.

Held by: `meter.sum`
Usage: python meter_in_epoch.py leaky|fixed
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


class Meter:
    def __init__(self):
        self.sum = 0

    def update(self, value):
        self.sum += value  # HOLDER history


def train_one_epoch():
    meter = Meter()
    for x, y in batches:
        loss = F.mse_loss(model(x), y)
        opt.zero_grad()
        loss.backward()
        opt.step()
        meter.update(loss if LEAKY else loss.item())


for epoch in range(4):
    train_one_epoch()
