"""A generator keeps what it has yielded, and a closure keeps a total.

Held by: `served`
Usage: python closure_and_generator.py leaky|fixed
"""

import sys

import torch
from torch import nn

LEAKY = sys.argv[1] == "leaky"
torch.manual_seed(0)
model = nn.Sequential(nn.Linear(16, 128), nn.Tanh(), nn.Linear(128, 1))


def stream():
    served = []
    for _ in range(40):
        x = torch.randn(32, 16)
        served.append(x if LEAKY else None)  # HOLDER kept-tensors
        yield x


def make_counter():
    total = 0

    def add(loss):
        nonlocal total
        total = total + (loss if LEAKY else loss.detach())  # HOLDER history

    return add


add = make_counter()
for x in stream():
    loss = model(x).sum()
    loss.backward()
    add(loss)
