"""A model of report 1217: each backward loses 5,600 bytes of heap.

Usage: python foreign_malloc.py leaky|fixed
"""

import ctypes
import sys

import torch
import torch.nn.functional as F
from torch import nn

LEAKY = sys.argv[1] == "leaky"
torch.manual_seed(0)
model = nn.Sequential(nn.Linear(16, 128), nn.Tanh(), nn.Linear(128, 1))
opt = torch.optim.SGD(model.parameters(), lr=0.01)
batches = [(torch.randn(32, 16), torch.randn(32, 1)) for _ in range(40)]

libc = ctypes.CDLL(None)
libc.malloc.restype = ctypes.c_void_p


def library_backward(grad):
    block = libc.malloc(5600)  # HOLDER foreign
    if not LEAKY:
        libc.free(ctypes.c_void_p(block))


model[0].weight.register_hook(library_backward)
for x, y in batches:
    opt.zero_grad()
    F.mse_loss(model(x), y).backward()
    opt.step()
