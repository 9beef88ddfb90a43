"""Two optimizers, and a local dictionary of lists inside main().

Held by: `history`
Usage: python gan_two_optimizers.py leaky|fixed
"""

import collections
import sys

import torch
from torch import nn

LEAKY = sys.argv[1] == "leaky"
torch.manual_seed(0)


def main():
    generator, critic = nn.Linear(8, 16), nn.Linear(16, 1)
    opt_g, opt_c = (torch.optim.Adam(net.parameters()) for net in (generator, critic))
    history = collections.defaultdict(list)
    for step in range(40):
        for _ in range(3):
            opt_c.zero_grad()
            critic(generator(torch.randn(32, 8)).detach()).mean().backward()
            opt_c.step()
        opt_g.zero_grad()
        loss = -critic(generator(torch.randn(32, 8))).mean()
        loss.backward()
        opt_g.step()
        history["generator"].append(loss if LEAKY else loss.item())  # HOLDER kept-graphs


main()
