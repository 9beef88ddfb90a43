"""A training loop that calls a C library, which leaks. docs/native.md shows how to build it."""

import ctypes

import torch

library = ctypes.CDLL("./libnormalize.so")
model = torch.nn.Linear(16, 1)
for _ in range(100):
    library.normalize()
    model(torch.randn(8, 16)).mean().backward()
