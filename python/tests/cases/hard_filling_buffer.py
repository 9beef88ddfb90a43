"""No leak: a bounded buffer is still filling when the script ends.

Usage: python hard_filling_buffer.py leaky|fixed
"""

import collections
import sys

import torch
import torch.nn.functional as F
from torch import nn

LEAKY = sys.argv[1] == "leaky"
torch.manual_seed(0)
model = nn.Sequential(nn.Linear(16, 128), nn.Tanh(), nn.Linear(128, 1))
opt = torch.optim.SGD(model.parameters(), lr=0.01)
batches = [(torch.randn(32, 16), torch.randn(32, 1)) for _ in range(40)]

replay = collections.deque(maxlen=1000 if LEAKY else 100)
for x, y in batches:
    replay.append(x.clone())
    loss = F.mse_loss(model(x), y)
    opt.zero_grad()
    loss.backward()
    opt.step()
