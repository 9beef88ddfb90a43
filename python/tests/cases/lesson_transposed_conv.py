"""No leak: activations are saved for backward.

Usage: python lesson_transposed_conv.py leaky|fixed
"""

import sys

import torch
from torch import nn

LEAKY = sys.argv[1] == "leaky"
torch.manual_seed(0)

net = nn.Sequential(nn.ConvTranspose3d(8, 8, 4, 2, 1), nn.BatchNorm3d(8), nn.ConvTranspose3d(8, 1, 4, 2, 1))
for _ in range(40):
    with torch.set_grad_enabled(LEAKY):
        out = net(torch.rand(1, 8, 4, 8, 8))
