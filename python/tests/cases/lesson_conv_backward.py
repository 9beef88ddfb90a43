"""Report 1217: the leak was in cuDNN 5.1. Nothing leaks today.

Usage: python lesson_conv_backward.py leaky|fixed
"""

import sys

import torch
from torch import nn

LEAKY = sys.argv[1] == "leaky"
torch.manual_seed(0)

conv = nn.Conv2d(3, 128, 5)
torch.backends.cudnn.enabled = LEAKY
for _ in range(40):
    conv(torch.randn(4, 3, 32, 32)).sum().backward()
