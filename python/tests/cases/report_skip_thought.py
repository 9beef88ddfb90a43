"""Report 13843, reduced. It updates through .data, as the optimizers of 2018 did.

Held by: `model.encoder_hidden`
Usage: python report_skip_thought.py leaky|fixed
"""

import sys

import torch
import torch.nn.functional as F
from torch import nn

LEAKY = sys.argv[1] == "leaky"
torch.manual_seed(0)


class SkipThought(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(50, 16)
        self.encoder = nn.GRU(16, 32)
        self.decoder = nn.GRU(16, 32)
        self.worder = nn.Linear(32, 50)
        self.encoder_hidden = torch.zeros(1, 1, 32)

    def forward(self, sentence, target):
        encoder_hidden = self.encoder_hidden
        _, encoder_hidden = self.encoder(self.embedding(sentence).tanh(), encoder_hidden)
        hidden = encoder_hidden
        self.encoder_hidden = encoder_hidden if LEAKY else encoder_hidden.detach()  # HOLDER history
        loss = 0
        for word in target:
            output, hidden = self.decoder(self.embedding(word[None]), hidden)
            loss += F.cross_entropy(self.worder(output[0]), word)
        return loss


model = SkipThought()
for step in range(40):
    sentence, target = (torch.randint(50, (int(torch.randint(2, 7, ())), 1)) for _ in range(2))
    model.zero_grad()
    loss = model(sentence, target)
    loss.backward(retain_graph=LEAKY)
    for parameter in model.parameters():
        parameter.data.add_(parameter.grad, alpha=-0.01)
