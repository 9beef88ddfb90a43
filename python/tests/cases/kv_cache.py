"""A key cache is extended for each token. It is dropped with its request, or else kept.

Held by: `answers`
"""

import sys

import torch


class Decoder(torch.nn.Module):
    def forward(self, token, cache):
        cache.keys = torch.cat([cache.keys, token])
        return torch.softmax(token @ cache.keys.T, -1) @ cache.keys


class Cache:
    def __init__(self):
        self.keys = torch.zeros(0, 512)


def generate(tokens):
    cache, token = Cache(), torch.randn(1, 512)
    for _ in range(tokens):
        token = model(token, cache)
    return token, cache


model, answers = Decoder(), []
for request in range(4):
    token, cache = generate(100)
    answers.append(cache if sys.argv[1] == "leaky" else token.sum().item())  # HOLDER kept-tensors
    del cache
