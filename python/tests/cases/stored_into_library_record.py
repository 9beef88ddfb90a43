"""Each trial hangs its model on a record that the study already keeps.

Held by: `["model"]`
"""

import sys

import torch


class Study:
    def __init__(self):
        self.trials = []

    def optimize(self, objective, count):
        for number in range(count):
            trial = {"number": number, "attrs": {}}
            self.trials.append(trial)
            trial["value"] = objective(trial)


def objective(trial):
    model = torch.nn.Linear(256, 256)
    if sys.argv[1] == "leaky":
        trial["attrs"]["model"] = model  # HOLDER kept-tensors
    for _ in range(10):
        model.zero_grad()
        loss = model(torch.randn(4, 256)).square().mean()
        loss.backward()
    return loss.item()


Study().optimize(objective, 20)
