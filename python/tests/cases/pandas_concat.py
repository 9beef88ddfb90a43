"""The usual way to grow a DataFrame, by 781 KiB a step.

Held by: `table`
"""

import sys

import pandas as pd
import torch

leaky = sys.argv[1:] == ["leaky"]
torch.manual_seed(0)
model = torch.nn.Linear(16, 1)

table = pd.DataFrame({"score": [0.0]})
for step in range(40):
    model(torch.randn(8, 16)).sum().backward()
    rows = pd.DataFrame({"score": torch.rand(100_000).double().numpy()})
    table = pd.concat([table, rows], ignore_index=True) if leaky else rows  # HOLDER kept-tensors
