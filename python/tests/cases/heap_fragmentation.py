"""Each step keeps a tiny tensor, which pins the hole that a large freed one leaves.

Held by: `scores`
"""

import sys

import torch
from torch import nn

LEAKY = sys.argv[1] == "leaky"
torch.manual_seed(0)
model = nn.Sequential(nn.Linear(64, 2048), nn.ReLU(), nn.Linear(2048, 4))
scores = []
with torch.no_grad():
    for _ in range(400):
        score = model(torch.randn(int(torch.randint(128, 384, ())) if "varying" in sys.argv else 256, 64)).mean()
        scores.append(score if LEAKY else score.item())  # HOLDER fragmentation
print(open("/proc/self/status").read().split("RssAnon:")[1].split()[0], "KiB of anonymous memory")
