"""Every 25 steps a sample is kept with a graph that saves 8 MiB.

Held by: `samples`
"""

import sys

import torch

model = torch.nn.Sequential(*[torch.nn.Sequential(torch.nn.Linear(256, 256), torch.nn.Tanh()) for _ in range(8)])
noise, samples = torch.randn(1024, 256), []
for step in range(125):
    model.zero_grad()
    model(torch.randn(4, 256)).square().mean().backward()
    if step % 25 == 0:
        with torch.set_grad_enabled(sys.argv[1] == "leaky"):
            sample = model(noise).mean(0)
        samples.append(sample)  # HOLDER kept-graphs
