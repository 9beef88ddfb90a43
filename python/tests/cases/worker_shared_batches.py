"""Keeping a worker's tiny tensor keeps a descriptor and a page of shared memory.

Held by: `labels`
"""

import os
import sys

import torch
from torch import nn

LEAKY = sys.argv[1] == "leaky"
model = nn.Linear(16, 2)
data = torch.utils.data.TensorDataset(torch.randn(1200, 16), torch.randint(2, (1200,)))
labels = []
for x, y in torch.utils.data.DataLoader(data, 4, num_workers=1, multiprocessing_context="fork"):
    model.zero_grad()
    nn.functional.cross_entropy(model(x), y).backward()
    labels.append(y if LEAKY else y.clone())  # HOLDER shared-memory
print(len(os.listdir("/proc/self/fd")), "descriptors")
