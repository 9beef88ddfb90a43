"""No leak: the graph is cut every 20 steps (leaky) or 5.

Usage: python innocent_truncated_bptt.py leaky|fixed
"""

import sys

import torch
import torch.nn.functional as F
from torch import nn

LEAKY = sys.argv[1] == "leaky"
torch.manual_seed(0)
model = nn.Sequential(nn.Linear(16, 128), nn.Tanh(), nn.Linear(128, 1))
batches = [(torch.randn(32, 16), torch.randn(32, 1)) for _ in range(40)]

cell, head = nn.GRUCell(16, 32), nn.Linear(32, 1)
opt = torch.optim.SGD([*cell.parameters(), *head.parameters()], lr=0.01)
state, loss = torch.zeros(32, 32), 0
for step, (x, y) in enumerate(batches * 5, 1):
    state = cell(x, state)
    loss = loss + F.mse_loss(head(state), y)
    if step % (20 if LEAKY else 5) == 0:
        opt.zero_grad()
        loss.backward()
        opt.step()
        state, loss = state.detach(), 0
