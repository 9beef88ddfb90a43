"""No zero_grad() on a sparse embedding, so its gradient gains some 560 KiB a step.

Held by: `embedding.weight.grad`
"""

import sys

import torch

leaky = sys.argv[1:] == ["leaky"]
torch.manual_seed(0)
model = torch.nn.Linear(16, 1)

embedding = torch.nn.Embedding(10_000, 64, sparse=True)
for step in range(100):
    if not leaky:
        embedding.zero_grad()
    embedding(torch.randint(10_000, (500 + step * 7919 % 3500,))).sum().backward()  # HOLDER kept-tensors
print(embedding.weight.grad._values().nbytes >> 10, "KiB of gradient")
