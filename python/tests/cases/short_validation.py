"""Validation sums losses with their graphs, over only 10 batches.

Held by: `total`
"""

import sys

import torch

model = torch.nn.Sequential(torch.nn.Linear(64, 1024), torch.nn.Tanh(), torch.nn.Linear(1024, 1))
training = torch.utils.data.DataLoader(torch.randn(200, 64), batch_size=8)
validation = torch.utils.data.DataLoader(torch.randn(10_000, 64), batch_size=1000)


def validate():
    total = 0
    for batch in validation:
        loss = model(batch).square().mean()
        total += loss if sys.argv[1] == "leaky" else loss.item()  # HOLDER history


for epoch in range(4):
    for batch in training:
        model.zero_grad()
        model(batch).square().mean().backward()
    validate()
