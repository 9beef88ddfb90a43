"""A reference is taken through the C API and never given back.

Held by: `no Python holder`
Usage: python lesson_lost_reference.py leaky|fixed
"""

import ctypes
import sys

import torch
from torch import nn

LEAKY = sys.argv[1] == "leaky"
torch.manual_seed(0)
model = nn.Sequential(nn.Linear(16, 128), nn.Tanh(), nn.Linear(128, 1))
batches = [(torch.randn(32, 16), torch.randn(32, 1)) for _ in range(40)]

for x, _ in batches:
    arguments = ctypes.py_object((model[0](x).detach(),))  # HOLDER lost-reference
    ctypes.pythonapi.Py_IncRef(arguments)
    if not LEAKY:
        ctypes.pythonapi.Py_DecRef(arguments)
