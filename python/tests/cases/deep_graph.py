"""losses.append(loss), where each step's graph is 8,400 nodes deep.

Held by: `losses`
"""

import sys

import torch

leaky = sys.argv[1:] == ["leaky"]
torch.manual_seed(0)
model = torch.nn.Linear(16, 1)

weight = torch.nn.Parameter(torch.ones(4))
losses = []
for step in range(20):
    hidden = torch.ones(4)
    for _ in range(4200):
        hidden = (hidden * weight).tanh()
    loss = hidden.sum()
    loss.backward()
    losses.append(loss if leaky else loss.item())  # HOLDER kept-graphs
