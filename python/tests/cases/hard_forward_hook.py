"""A forward hook collects activations.

Held by: `activations`
Usage: python hard_forward_hook.py leaky|fixed
"""

import collections
import sys

import torch
import torch.nn.functional as F
from torch import nn

LEAKY = sys.argv[1] == "leaky"
torch.manual_seed(0)
model = nn.Sequential(nn.Linear(16, 128), nn.Tanh(), nn.Linear(128, 1))
opt = torch.optim.SGD(model.parameters(), lr=0.01)
batches = [(torch.randn(32, 16), torch.randn(32, 1)) for _ in range(40)]

activations = collections.defaultdict(list)


def collect(name):
    def hook(module, inputs, output):
        if not LEAKY:
            activations[name].clear()
        activations[name].append(output.detach())  # HOLDER kept-tensors

    return hook


for name, layer in model.named_children():
    layer.register_forward_hook(collect(name))
for x, y in batches:
    loss = F.mse_loss(model(x), y)
    opt.zero_grad()
    loss.backward()
    opt.step()
