"""No module and no optimizer.

Held by: `weight`
Usage: python hard_functional.py leaky|fixed
"""

import sys

import torch
import torch.nn.functional as F
from torch import nn

LEAKY = sys.argv[1] == "leaky"
torch.manual_seed(0)
model = nn.Sequential(nn.Linear(16, 128), nn.Tanh(), nn.Linear(128, 1))
batches = [(torch.randn(32, 16), torch.randn(32, 1)) for _ in range(40)]

weight = torch.randn(16, 1, requires_grad=True)
for x, y in batches:
    (grad,) = torch.autograd.grad(F.mse_loss(x @ weight, y), weight)
    weight = weight - 0.01 * grad  # HOLDER history
    if not LEAKY:
        weight = weight.detach().requires_grad_()
