#!/usr/bin/env python3
"""Measures what the ledger of tensors adds to a step, and to a process's memory.

Run it with a Python that has tallygrad and PyTorch. A watcher that is told of no step keeps its ledger, and takes no
capture. Both sides have the wrappers that find steps; watch.py measures all of it together.
"""

import argparse
import os
import resource
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from compare import print_table
from watch import ENVIRONMENT, WORKLOADS


def step_time(loss: Callable[[], Any], optimizer: Any) -> float:
    start = time.process_time()
    optimizer.zero_grad()
    loss().backward()
    optimizer.step()
    return time.process_time() - start


def cost_in_turns(seconds: Callable[[bool], float], turns: int) -> list[str]:
    """A step's milliseconds without something, and what that adds.

    With and without take short turns in one process, so that a machine's slow spells fall on both.
    """
    pairs = [{side: seconds(side) for side in (turn % 2 == 0, turn % 2 == 1)} for turn in range(turns)]
    low, middle, high = statistics.quantiles(100 * (pair[True] / pair[False] - 1) for pair in pairs)
    alone = 1000 * statistics.median(pair[False] for pair in pairs)
    return [f"{alone:.2f}", f"{middle:.1f}% ({low:.1f} to {high:.1f})"]


def step_overhead(name: str, optimizer_name: str, steps: int, turns: int) -> list[str | float]:
    import torch

    from tallygrad import _native, clocks, pytorch, sources

    listener = clocks.Listener()
    clocks.mark_training(torch, listener)
    model, loss = WORKLOADS[name][0]()
    optimizer = getattr(torch.optim, optimizer_name)(model.parameters(), lr=1e-4)

    def seconds(with_ledger: bool) -> float:
        watcher = _native.Watcher(pytorch.Reader(torch), sources.Sources(torch, True), 0.0, [], False)
        listener.enter, listener.leave = watcher.enter, watcher.leave
        if not with_ledger:
            watcher.close()
        times = [step_time(loss, optimizer) for _ in range(steps + 1)]
        watcher.close()
        return statistics.fmean(times[1:])  # the first names the model's modules

    return [f"{name}, {optimizer_name}", *cost_in_turns(seconds, turns)]


def resident_bytes() -> int:
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()


def bytes_gained(alive: int, made: int, with_ledger: bool) -> int:
    import torch

    import tallygrad

    monitor = tallygrad.GrowthMonitor() if with_ledger else None
    kept: list[object] = [None] * alive
    before = resident_bytes()
    for number in range(made):
        kept[number % alive] = torch.empty(1)
    gained = resident_bytes() - before
    del monitor
    return gained


def memory_overhead(alive: int, made: int) -> list[str | float]:
    plain, watched = (
        int(subprocess.check_output([sys.executable, __file__, "--memory", str(alive), str(made), side]))
        for side in "01"
    )
    return [f"{alive:,}", f"{made:,}", f"{(watched - plain) / 2**20:.1f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--turns", type=int, default=100, help="of each side")
    parser.add_argument("--memory", type=int, nargs=3, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.memory:
        return print(bytes_gained(*args.memory))
    if not ENVIRONMENT.items() <= os.environ.items():  # malloc reads them as the process starts
        os.execve(sys.executable, [sys.executable, *sys.argv], os.environ | ENVIRONMENT)
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    print("Times are CPU time, on one thread. Brackets are the quartiles of the turns.\n")
    loops = [("mlp", "SGD", 100), ("mlp", "Adam", 100), ("resnet18", "SGD", 1)]
    print_table(["workload", "alone, ms a step", "overhead"], (step_overhead(*each, args.turns) for each in loops))
    counts = [(1000, 200_000), (1000, 2_000_000), (1_000_000, 2_000_000)]
    print_table(["tensors alive", "tensors made", "more memory, MiB"], (memory_overhead(*each) for each in counts))


if __name__ == "__main__":
    main()
