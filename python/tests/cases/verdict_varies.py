"""A leak in the last 330 of 4,330 steps.

Held by: `outputs`
"""

import sys

import torch
from torch import nn

leaky = sys.argv[1:] == ["leaky"]
model = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 1))
weight = nn.Parameter(torch.ones(1))
outputs = []
for step in range(4000):
    (weight * 2).sum().backward()
for batch in range(330):
    output = model(torch.ones(500, 16))
    outputs.append(output if leaky else output.sum().item())  # HOLDER kept-graphs
