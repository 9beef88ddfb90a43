"""Puts each new tensor on the stand-in, so that a script for the CPU runs there unchanged."""

import torch

from . import standin  # noqa: F401

torch.set_default_device("gpu")
to_numpy = torch.Tensor.numpy
torch.Tensor.numpy = lambda tensor, **options: to_numpy(tensor.cpu(), **options)
