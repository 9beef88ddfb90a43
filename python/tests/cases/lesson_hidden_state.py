"""A GRU state is carried with its graph.

Held by: `state`
Usage: python lesson_hidden_state.py leaky|fixed
"""

import sys

import torch
from torch import nn

LEAKY = sys.argv[1] == "leaky"
torch.manual_seed(0)
model = nn.Sequential(nn.Linear(16, 128), nn.Tanh(), nn.Linear(128, 1))
batches = [(torch.randn(32, 16), torch.randn(32, 1)) for _ in range(40)]

gru, state = nn.GRU(16, 64), None
for x, _ in batches:
    out, state = gru(x[:4], state)  # HOLDER history
    out.sum().backward(retain_graph=LEAKY)
    if not LEAKY:
        state = state.detach()
