"""No leak: log-probabilities are kept for one episode, and then used.

Usage: python innocent_reinforce.py leaky|fixed
"""

import sys

import torch
import torch.nn.functional as F
from torch import nn

LEAKY = sys.argv[1] == "leaky"
torch.manual_seed(0)
model = nn.Sequential(nn.Linear(16, 128), nn.Tanh(), nn.Linear(128, 1))
opt = torch.optim.SGD(model.parameters(), lr=0.01)

for episode in range(8):
    saved = []
    for _ in range(15 + 3 * (episode % 3) if LEAKY else 4):
        saved.append(F.logsigmoid(model(torch.randn(16))))
    opt.zero_grad()
    torch.cat(saved).sum().backward()
    opt.step()
