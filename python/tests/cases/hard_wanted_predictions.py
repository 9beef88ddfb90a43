"""No leak: the script is meant to collect its predictions.

Usage: python hard_wanted_predictions.py leaky|fixed
"""

import sys

import torch
from torch import nn

LEAKY = sys.argv[1] == "leaky"
torch.manual_seed(0)
model = nn.Sequential(nn.Linear(16, 128), nn.Tanh(), nn.Linear(128, 1))
batches = [(torch.randn(32, 16), torch.randn(32, 1)) for _ in range(40)]

predictions = []
with torch.no_grad():
    for x, y in batches:
        predictions.append(model(x) if LEAKY else model(x).tolist())
