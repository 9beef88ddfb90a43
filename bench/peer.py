#!/usr/bin/env python3
"""The workloads of tally-bench in PyTorch, with the same flags. Prints what `tally-bench --json --turns` prints.

--mode fused has fused optimizers, and --mode channels-last also lays convolutional networks out that way.
"""

import argparse
import json
import math
import statistics
import sys
import time
from collections.abc import Callable
from typing import NamedTuple, TypeVar

import peer_models
import torch
from torch import Tensor, nn
from torch.nn import functional

# A step returns a number that it has read from the device, and so waited for.
Step = Callable[[], float]
WARM_UP = 3
TURN_MS = 100  # as in tally-bench
Net = TypeVar("Net", bound=nn.Module)


class Setting(NamedTuple):
    device: str
    mode: str

    @property
    def fused(self) -> bool | None:
        return None if self.mode == "default" else True

    def lay_out(self, tensor: Tensor) -> Tensor:
        formats = {4: torch.channels_last, 5: torch.channels_last_3d} if self.mode == "channels-last" else {}
        return tensor.to(self.device, memory_format=formats.get(tensor.dim(), torch.preserve_format))

    def place(self, net: Net) -> Net:
        for weight in net.to(self.device).parameters():
            weight.data = self.lay_out(weight.data)
        return net


def trainer(optimizer: torch.optim.Optimizer, compute_loss: Callable[[], Tensor]) -> Step:
    def step() -> float:
        optimizer.zero_grad()
        loss = compute_loss()
        loss.backward()
        optimizer.step()
        return float(loss.item())

    return step


def classifier_loss(net: nn.Module, sizes: tuple[int, ...], on: Setting) -> Callable[[], Tensor]:
    images, labels = on.lay_out(torch.rand(sizes)), torch.randint(10, (sizes[0],), device=on.device)
    return lambda: functional.cross_entropy(net(images), labels)


def conv_backward(on: Setting) -> Step:
    net = nn.Sequential()
    for channels in (3, 128):
        net.extend(nn.Sequential(nn.Conv2d(channels, 128, 5), nn.ReLU(), nn.MaxPool2d(2)))
    net.extend(nn.Sequential(nn.Flatten(), nn.Linear(3200, 120), nn.ReLU(), nn.Linear(120, 84), nn.ReLU()))
    on.place(net.append(nn.Linear(84, 10)))
    optimizer = torch.optim.SGD(net.parameters(), lr=1e-3, momentum=0.9, fused=on.fused)
    return trainer(optimizer, classifier_loss(net, (4, 3, 32, 32), on))


def mnist(on: Setting) -> Step:
    net = nn.Sequential()
    for channels, padding in ((1, 0), (32, 0), (32, 1)):
        net.append(nn.Conv2d(channels, 32, 3, padding=1))
        net.append(nn.MaxPool2d(2, padding=padding)).append(nn.ReLU(inplace=True))
    on.place(net.append(nn.Flatten()).append(nn.Linear(512, 10)))
    return trainer(torch.optim.Adam(net.parameters(), fused=on.fused), classifier_loss(net, (128, 1, 28, 28), on))


def hidden_state(on: Setting) -> Step:
    """SkipThought of scenarios/models.h."""
    words, embed, width = 5000, 128, 256
    table, encoder = nn.Embedding(words, embed), nn.GRU(embed, width)
    decoders = [nn.GRU(embed + width, width), nn.GRU(embed + width, width)]
    key, to_word = nn.Linear(width, width, bias=False), nn.Linear(2 * width, words)
    layers = nn.ModuleList([table, encoder, *decoders, key, to_word]).to(on.device)
    sentences = torch.randint(words, (3, 20, 1), device=on.device)
    state = torch.zeros(1, 1, width, device=on.device)

    def compute_loss() -> Tensor:
        nonlocal state
        memory, state = encoder(table(sentences[0]).tanh(), state.detach())
        loss = torch.zeros((), device=on.device)
        for decoder, neighbour in zip(decoders, sentences[1:], strict=True):
            hidden, word = state, sentences.new_zeros(1, 1)
            for target in neighbour:
                attention = (key(memory).permute(1, 0, 2) @ hidden.permute(1, 2, 0)).softmax(1)
                context = (memory.permute(1, 2, 0) @ attention).permute(2, 0, 1)
                output, hidden = decoder(torch.cat([table(word).tanh(), context], 2), hidden)
                scores = to_word(torch.cat([output, context], 2)[0]).log_softmax(1)
                loss = loss + functional.nll_loss(scores, target)
                scores.topk(1).indices.item()
                word = target.unsqueeze(0)
        return loss

    return trainer(torch.optim.SGD(layers.parameters(), lr=0.01, fused=on.fused), compute_loss)


def transposed_conv(on: Setting) -> Step:
    net = nn.Sequential(
        nn.ConvTranspose3d(8, 8, 4, stride=2, padding=1),
        nn.LeakyReLU(0.1, inplace=True),
        nn.BatchNorm3d(8),
        nn.ConvTranspose3d(8, 1, 4, stride=2, padding=1),
    )
    on.place(net)
    side = 64 if on.device == "cpu" else 256
    volume = on.lay_out(torch.rand(1, 8, side // 4, side, side))
    return lambda: float(net(volume).view(-1)[0].item())


def batchnorm_double_backward(on: Setting) -> Step:
    norm = nn.BatchNorm2d(100).to(on.device)
    batch, side = (25, 50) if on.device == "cpu" else (100, 100)
    x = torch.rand(batch, 100, side, side, device=on.device, requires_grad=True)

    def step() -> float:
        slope = torch.autograd.grad(norm(x).relu().sum(), x, create_graph=True)[0]
        penalty = slope.square().sum()
        penalty.backward()
        return float(penalty.item())

    return step


def op_overhead(on: Setting) -> Step:
    x = torch.ones(1, device=on.device, requires_grad=True)

    def step() -> float:
        y = x
        for _ in range(500):
            y = y * x + x
        y.backward()
        return float(y.item())

    return step


def resnet18(on: Setting) -> Step:
    net = on.place(peer_models.resnet18())
    optimizer = torch.optim.SGD(net.parameters(), lr=1e-3, momentum=0.9, fused=on.fused)
    return trainer(optimizer, classifier_loss(net, (8, 3, 224, 224), on))


def distilgpt2_training(on: Setting) -> Step:
    net = on.place(peer_models.DistilGpt2())
    ids, targets = torch.randint(peer_models.VOCABULARY, (2, 4, 128), device=on.device)
    optimizer = torch.optim.AdamW(net.parameters(), lr=1e-4, fused=on.fused)
    return trainer(optimizer, lambda: functional.cross_entropy(net(ids).flatten(0, 1), targets.flatten()))


def distilgpt2_token(on: Setting) -> Step:
    net, past = on.place(peer_models.DistilGpt2()).eval(), 128
    caches, word = net.make_caches(past + 1), torch.zeros(1, 1, dtype=torch.long, device=on.device)

    def step() -> float:
        with torch.inference_mode():
            return float(net(word, caches, past).argmax().item())

    return step


WORKLOADS: dict[str, Callable[[Setting], Step]] = {
    "conv-backward": conv_backward,
    "mnist": mnist,
    "hidden-state": hidden_state,
    "transposed-conv": transposed_conv,
    "batchnorm-double-backward": batchnorm_double_backward,
    "op-overhead": op_overhead,
    "resnet18": resnet18,
    "distilgpt2-training": distilgpt2_training,
    "distilgpt2-token": distilgpt2_token,
}


def timed(step: Step) -> float:
    start = time.perf_counter()
    result = step()
    if not math.isfinite(result):
        raise SystemExit("a step gave a result that is not finite")
    return 1e3 * (time.perf_counter() - start)


def warmed_up(name: str, on: Setting) -> Step:
    torch.manual_seed(0)
    step = WORKLOADS[name](on)
    for _ in range(WARM_UP):
        timed(step)
    return step


def take_turn(step: Step, most_steps: int) -> float:
    times = [timed(step)]
    while len(times) < most_steps and sum(times) < TURN_MS:
        times.append(timed(step))
    return statistics.median(times)


def peak_bytes(name: str, on: Setting) -> int:
    """The most bytes requested at once, library workspace included, while building the workload and warming it up."""
    if on.device != "cpu":
        torch._C._cuda_clearCublasWorkspaces()
        torch.cuda.reset_peak_memory_stats(on.device)
        warmed_up(name, on)
        return int(torch.cuda.memory_stats(on.device)["requested_bytes.all.peak"])
    with torch.profiler.profile(profile_memory=True) as profile:
        warmed_up(name, on)
    assert profile.profiler and profile.profiler.kineto_results
    live = peak = 0
    for event in sorted(profile.profiler.kineto_results.events(), key=lambda event: event.start_ns()):
        if event.name() == "[memory]":
            live += event.nbytes()
            peak = max(peak, live)
    return peak


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help=", ".join(WORKLOADS))
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--steps", type=int, default=30)
    parser.add_argument("--mode", choices=["default", "fused", "channels-last"], default="default")
    parser.add_argument("--json", "--turns", action="store_true", help="always on, as in tally-bench")
    args = parser.parse_args()
    if unknown := set(args.workloads) - set(WORKLOADS):
        parser.error(f"no workload is named {', '.join(sorted(unknown))}")
    torch.set_num_threads(args.threads)
    torch.backends.cudnn.allow_tf32 = False
    on = Setting(args.device, args.mode)
    for name in args.workloads or WORKLOADS:
        peak, step = peak_bytes(name, on), warmed_up(name, on)
        while True:
            row = {"workload": name, "ms_per_step": take_turn(step, args.steps), "peak_bytes": peak}
            print(json.dumps(row), flush=True)
            if sys.stdin.isatty() or not sys.stdin.read(1):
                break


if __name__ == "__main__":
    main()
