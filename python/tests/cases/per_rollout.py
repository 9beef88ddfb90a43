"""A copy of the rollout buffer is kept after each rollout of 256 actions.

Held by: `history`
"""

import sys

import numpy as np
import torch

policy, buffer, history = torch.nn.Linear(4, 2), np.zeros((256, 12), np.float32), []
for rollout in range(12):
    for t in range(256):
        with torch.no_grad():
            buffer[t, :2] = policy(torch.randn(4)).numpy()
    for _ in range(16):
        policy.zero_grad()
        policy(torch.from_numpy(buffer[:, :4])).square().mean().backward()
    if sys.argv[1] == "leaky":
        history.append(buffer.copy())  # HOLDER kept-objects
