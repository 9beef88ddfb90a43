"""8,000 clean training steps, then 300 validation batches whose outputs are kept.

Held by: `outputs`
"""

import sys

import torch

leaky = sys.argv[1:] == ["leaky"]
model = torch.nn.Sequential(torch.nn.Linear(16, 32), torch.nn.ReLU(), torch.nn.Linear(32, 1))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
for step in range(8000):
    optimizer.zero_grad()
    model(torch.randn(8, 16)).square().mean().backward()
    optimizer.step()

outputs = []
for batch in range(300):
    output = model(torch.ones(2000, 16))
    outputs.append(output if leaky else output.sum().item())  # HOLDER kept-graphs
