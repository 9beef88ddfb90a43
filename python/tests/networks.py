"""Trains one network for three steps, and prints its weights.

Usage: python networks.py resnet18|gpt2-checkpointed|gpt2-compiled|SEED [FILE]
With FILE, it runs under PyTorch's profiler, and writes there the most bytes that the profiler saw alive.
"""

import contextlib
import hashlib
import itertools
import random
import sys
from pathlib import Path

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint


def resnet18():
    sys.path.append(str(Path(__file__).parents[2] / "bench"))
    import peer_models

    model = peer_models.resnet18()
    return model, lambda: model(torch.randn(2, 3, 96, 96)).square().mean()


def gpt2(how):
    from transformers import GPT2Config, GPT2LMHeadModel

    model = GPT2LMHeadModel(GPT2Config(n_layer=3, n_embd=64, n_head=4, vocab_size=500, bos_token_id=0, eos_token_id=0))
    model.config.use_cache = False
    if how == "checkpointed":
        model.gradient_checkpointing_enable()
    call = torch.compile(model, backend="aot_eager") if how == "compiled" else model
    return model, lambda: call(torch.randint(500, (4, 128))).logits.square().mean()


class Mixed(nn.Module):
    """Takes and gives [batch, time, width]."""

    def __init__(self, rng, width):
        super().__init__()
        self.style = rng.choice(["plain", "residual", "checkpointed", "gated"])
        self.layer = rng.choice(
            [
                lambda: nn.Sequential(nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)),
                lambda: nn.Sequential(nn.LayerNorm(width), nn.Dropout(0.1), nn.ReLU(inplace=True)),
                lambda: nn.TransformerEncoderLayer(width, 4, 2 * width, batch_first=True),
                lambda: nn.GRU(width, width, batch_first=True),
                lambda: nn.LSTM(width, width, batch_first=True),
                lambda: nn.Sequential(nn.Conv1d(TIME, TIME, 3, padding=1), nn.BatchNorm1d(TIME), nn.Tanh()),
            ]
        )()

    def run(self, x):
        y = self.layer(x)
        return y[0] if isinstance(y, tuple) else y

    def forward(self, x):
        y = checkpoint(self.run, x, use_reentrant=False) if self.style == "checkpointed" else self.run(x)
        return x + y if self.style == "residual" else x * y.sigmoid() if self.style == "gated" else y


TIME = 12


def mixed(seed):
    rng = random.Random(seed)
    width = rng.choice([16, 32, 64])
    model = nn.Sequential(*(Mixed(rng, width) for _ in range(rng.randint(1, 6))), nn.Linear(width, 3))
    return model, lambda: model(torch.randn(rng.randint(2, 64), TIME, width)).square().mean()


def train(name):
    torch.manual_seed(0)
    model, loss = mixed(int(name)) if name.isdecimal() else resnet18() if name == "resnet18" else gpt2(name[5:])
    optimizer = random.Random(name).choice([torch.optim.SGD, torch.optim.AdamW, torch.optim.RMSprop])
    optimizer = optimizer(model.parameters(), lr=1e-3)
    for _ in range(3):
        optimizer.zero_grad()
        loss().backward()
        optimizer.step()
    print(hashlib.sha256(b"".join(each.detach().numpy().tobytes() for each in model.parameters())).hexdigest())


if __name__ == "__main__":
    is_profiled = len(sys.argv) > 2
    with torch.autograd.profiler.profile(profile_memory=True) if is_profiled else contextlib.nullcontext() as profile:
        train(sys.argv[1])
    if is_profiled:
        events = [each for each in profile.kineto_results.events() if each.name() == "[memory]"]
        events.sort(key=lambda each: each.start_ns() if hasattr(each, "start_ns") else each.start_us())
        Path(sys.argv[2]).write_text(str(max(itertools.accumulate(each.nbytes() for each in events))))
