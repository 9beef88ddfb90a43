"""Training fits in 10 MiB, and validation takes far more. Nothing leaks."""

import torch
from torch import nn

model = nn.Sequential(*(nn.Sequential(nn.Linear(64, 64), nn.Tanh()) for _ in range(16)))
optimizer = torch.optim.Adam(model.parameters())

for step in range(1, 31):
    optimizer.zero_grad()
    model(torch.randn(256, 64)).square().mean().backward()
    optimizer.step()
    if step == 20:
        model.eval()
        error = model(torch.randn(32768, 64)).square().mean().item()
        model.train()
