"""Predictions are concatenated without end.

Held by: `seen`
Usage: python swelling_cat.py leaky|fixed
"""

import sys

import torch
from torch import nn

LEAKY = sys.argv[1] == "leaky"
torch.manual_seed(0)
model = nn.Sequential(nn.Linear(16, 128), nn.Tanh(), nn.Linear(128, 1))
batches = [(torch.randn(32, 16), torch.randn(32, 1)) for _ in range(40)]

seen = torch.zeros(0, 1)
with torch.inference_mode():
    for x, _ in batches:
        seen = torch.cat([seen, model(x)])  # HOLDER kept-tensors
        if not LEAKY:
            seen = seen[-32:].clone()
