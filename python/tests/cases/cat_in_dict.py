"""Outputs are joined under each key of a dict, by 391 KiB a step.

Held by: `store["outputs"]`
"""

import sys

import torch

leaky = sys.argv[1:] == ["leaky"]
torch.manual_seed(0)
model = torch.nn.Linear(16, 1)

store = {"outputs": torch.zeros(0)}
for step in range(60):
    model(torch.randn(8, 16)).sum().backward()
    new = torch.ones(100_000)
    for key, old in store.items():
        store[key] = torch.cat([old, new]) if leaky else new  # HOLDER kept-tensors
