"""A simulator keeps its state in tensors, and updates them in place.

Held by: `previous_action`
"""

import contextlib
import sys

import torch
from torch import nn

torch.manual_seed(0)


class Simulator:
    def __init__(self, robots, joints):
        self.position = torch.zeros(robots, joints)
        self.speed = torch.zeros(robots, joints)
        self.previous_action = torch.zeros(robots, joints)

    def observe(self):
        return torch.cat([self.position, self.speed, self.previous_action], dim=1)

    def advance(self, action):
        self.previous_action[:] = action.clamp(-1, 1)  # HOLDER history
        # The physics engine is outside autograd, so only the remembered action carries a graph.
        self.speed = 0.9 * self.speed + 0.1 * action.detach()
        self.position = self.position + 0.02 * self.speed
        return self.observe()


policy = nn.Sequential(nn.Linear(36, 256), nn.ELU(), nn.Linear(256, 12)).eval()
simulator = Simulator(robots=32, joints=12)
observation = simulator.observe()
with torch.no_grad() if sys.argv[1] == "fixed" else contextlib.nullcontext():
    for step in range(1, 301):
        observation = simulator.advance(policy(observation))
        print("step", step)
