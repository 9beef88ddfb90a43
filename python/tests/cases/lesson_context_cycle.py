"""A Function keeps its own output.

Held by: `.out`
Usage: python lesson_context_cycle.py leaky|fixed
"""

import gc
import sys

import torch
import torch.nn.functional as F
from torch import nn

LEAKY = sys.argv[1] == "leaky"
torch.manual_seed(0)
model = nn.Sequential(nn.Linear(16, 128), nn.Tanh(), nn.Linear(128, 1))
batches = [(torch.randn(32, 16), torch.randn(32, 1)) for _ in range(40)]

gc.disable()


class Tanh(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        out = x.tanh()
        if LEAKY:
            ctx.out = out  # HOLDER cycle
        else:
            ctx.save_for_backward(out)
        return out

    @staticmethod
    def backward(ctx, grad):
        return grad * (1 - (ctx.out if LEAKY else ctx.saved_tensors[0]) ** 2)


for x, y in batches:
    F.mse_loss(model[2](Tanh.apply(model[0](x))), y).backward()
