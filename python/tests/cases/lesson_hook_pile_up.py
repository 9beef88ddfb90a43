"""A hook that holds activations is registered in every step.

Held by: `_backward_hooks`
Usage: python lesson_hook_pile_up.py leaky|fixed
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
    hidden = model[:2](x)
    hook = model[0].weight.register_hook(lambda grad, seen=hidden.detach(): None)  # HOLDER kept-tensors
    opt.zero_grad()
    F.mse_loss(model[2](hidden), y).backward()
    opt.step()
    if not LEAKY:
        hook.remove()
