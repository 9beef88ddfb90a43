"""A module hook with no tensor in it is registered in every step.

Held by: `_forward_hooks`
Usage: python hard_module_hooks.py leaky|fixed
"""

import sys

import torch
import torch.nn.functional as F
from torch import nn

LEAKY = sys.argv[1] == "leaky"
torch.manual_seed(0)
model = nn.Sequential(nn.Linear(16, 128), nn.Tanh(), nn.Linear(128, 1))
opt = torch.optim.SGD(model.parameters(), lr=0.01)
batches = [(torch.randn(32, 16), torch.randn(32, 1)) for _ in range(40)]

for x, y in batches:
    seen = {}
    handle = model[1].register_forward_hook(lambda m, i, out, seen=seen: seen.update(out=out))  # HOLDER kept-objects
    loss = F.mse_loss(model(x), y)
    opt.zero_grad()
    loss.backward()
    opt.step()
    if not LEAKY:
        handle.remove()
