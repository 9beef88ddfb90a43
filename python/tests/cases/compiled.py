"""A compiled model, with the loss summed.

Held by: `total`
Usage: python compiled.py leaky|fixed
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

model = torch.compile(model, backend="aot_eager", fullgraph=True)
total = 0
for x, y in batches:
    loss = F.mse_loss(model(x), y)
    opt.zero_grad()
    loss.backward()
    opt.step()
    total += loss if LEAKY else loss.item()  # HOLDER history
