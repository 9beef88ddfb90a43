"""A list of scalar tensors, 4 B a step. The note's rate and the live bytes should say so."""

import torch

weight = torch.nn.Parameter(torch.ones(1))
losses = []
for step in range(20_000):
    loss = weight.sum()
    loss.backward()
    losses.append(loss.detach().clone())
