"""Report 2287, reduced. It no longer leaks.

Usage: python report_batchnorm.py leaky|fixed
"""

import sys

import torch
from torch import nn

LEAKY = sys.argv[1] == "leaky"
torch.manual_seed(0)

net = nn.Sequential(nn.BatchNorm2d(10), nn.ReLU())
inputs = torch.rand(10, 10, 10, 10, requires_grad=True)
for _ in range(40):
    (grad,) = torch.autograd.grad(net(inputs).sum(), inputs, create_graph=True)
    grad.sum().backward()
