#!/usr/bin/env python3
"""Times the named cases of tally-bench-kernels in PyTorch, and prints a JSON object of their mean microseconds."""

import argparse
import json
import time
from collections.abc import Callable

import torch
from peer_operations import operation

Call = Callable[[], object]
# PyTorch's first calls choose an algorithm and grow the heap.
WARM_UP_CALLS = 5


def convolution(part: str, sizes: list[int]) -> Call:
    batch, channels_in, channels_out, side, kernel, stride = sizes
    x = torch.randn(batch, channels_in, side, side, requires_grad=part == "data")
    w = torch.randn(channels_out, channels_in, kernel, kernel, requires_grad=part == "weight")

    def forward() -> torch.Tensor:
        return torch.nn.functional.conv2d(x, w, stride=stride, padding=kernel // 2)

    if part == "forward":
        return forward
    y = forward()
    seed = torch.randn_like(y)
    return lambda: torch.autograd.grad(y, x if part == "data" else w, seed, retain_graph=True)


def prepare(family: str, sizes: list[int]) -> Call | None:
    if not sizes:
        return operation(family)
    if family.startswith("conv_"):
        return convolution(family.removeprefix("conv_"), sizes)
    if family == "gru":
        net, sequence = torch.nn.GRU(sizes[2], sizes[3]), torch.randn(sizes[:3])
        return lambda: torch.autograd.grad(net(sequence)[0].sum(), list(net.parameters()))
    if family == "matmul":
        a, b = torch.randn(sizes[0], sizes[2]), torch.randn(sizes[2], sizes[1])
        return lambda: a @ b
    x = torch.randn(sizes)
    calls: dict[str, Call] = {"exp": x.exp, "sum": lambda: x.sum(-1), "softmax": lambda: x.softmax(-1)}
    return calls.get(family)


def mean_microseconds(call: Call, seconds: float) -> float:
    for _ in range(WARM_UP_CALLS):
        call()
    count, start = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - start) < seconds:
        call()
        count += 1
    return 1e6 * elapsed / count


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="+", metavar="FAMILY/SIZE/...")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--seconds", type=float, default=0.1, help="spent on each case")
    args = parser.parse_args()
    torch.set_num_threads(args.threads)
    times = {}
    for case in args.cases:
        family, *sizes = case.split("/")
        if call := prepare(family, [int(size) for size in sizes]):
            times[case] = mean_microseconds(call, args.seconds)
    print(json.dumps(times))


if __name__ == "__main__":
    main()
