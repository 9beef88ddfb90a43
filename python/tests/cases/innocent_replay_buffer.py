"""No leak: a buffer fills for 20 steps (leaky) or 5, and is then full.

Usage: python innocent_replay_buffer.py leaky|fixed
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

replay = collections.deque(maxlen=20 if LEAKY else 5)
for x, y in batches * 3:
    replay.append(x.clone())
    loss = F.mse_loss(model(x), y)
    opt.zero_grad()
    loss.backward()
    opt.step()
