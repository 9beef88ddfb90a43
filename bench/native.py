#!/usr/bin/env python3
"""Measures what a window of recording adds to a step, and compares the watcher with memray on leaks in native code.

Run it with a Python that has tallygrad and PyTorch. The comparison needs memray and a C++ compiler too.
"""

import argparse
import ctypes
import importlib
import importlib.util
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from compare import print_table
from ledger import cost_in_turns, step_time
from watch import ENVIRONMENT, WORKLOADS

KINDS = ["malloc", "aligned_alloc", "new", "mmap"]  # of tests/heap/library/work.cpp


def window_overhead(name: str, steps: int, turns: int) -> list[str | float]:
    """A watch opens a window after its first step. The time that it takes between steps is left out of both sides."""
    import torch

    from tallygrad import _native, clocks, pytorch, sources

    model, loss = WORKLOADS[name][0]()
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-4)

    def seconds(is_open: bool) -> float:
        watcher = _native.Watcher(pytorch.Reader(torch), sources.Sources(torch, True), 0.0, [], False)
        watcher.is_spared = not is_open
        step_time(loss, optimizer)
        watcher.event(clocks.Event.MANUAL, None)
        times = [step_time(loss, optimizer) for _ in range(steps + 1)]
        watcher.close()
        return statistics.fmean(times[1:])

    return [name, *cost_in_turns(seconds, turns)]


def leaky_job(library: str, kind: int) -> None:
    import torch

    work = ctypes.CDLL(library).work
    model, loss = WORKLOADS["mlp"][0]()
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-4)
    for _ in range(1000):
        optimizer.zero_grad()
        loss().backward()
        work(kind, 1)
        optimizer.step()


def seconds_of(*words: object) -> float:
    before = os.times()
    subprocess.run([sys.executable, *map(str, words)], check=True, capture_output=True)
    return sum(os.times()[2:4]) - sum(before[2:4])


def memrays_answer(file: Path) -> str:
    """Where the planted leak stands among the functions whose blocks were never freed, by bytes."""
    lost: Counter[str] = Counter()
    for record in importlib.import_module("memray").FileReader(file).get_leaked_allocation_records():
        stack = [name for name, _, _ in record.native_stack_trace() if not name.startswith("operator new")]
        lost[stack[0] if stack else ""] += record.size
    places = [place for place, (name, _) in enumerate(lost.most_common(), 1) if "make_workspace" in name]
    return f"number {places[0]} of {len(lost)}" if places else "not named"


def beside_memray(folder: Path, kind: int) -> list[str | float]:
    job = (__file__, "--job", folder / "libwork.so", kind)
    alone = seconds_of(*job)
    watched = seconds_of("-m", "tallygrad", "watch", "--json", folder / "report.json", *job)
    findings = json.loads((folder / "report.json").read_text())["findings"]
    answer = ", ".join(frame["function"] for each in findings for frame in each["native_stack"][:1]) or "not named"
    recorded = seconds_of("-m", "memray", "run", "--native", "--force", "--output", folder / "memray.bin", *job)
    start = time.process_time()
    theirs = memrays_answer(folder / "memray.bin")
    read = time.process_time() - start
    return [KINDS[kind], f"{alone:.1f}", f"{watched:.1f}", answer, f"{recorded:.1f} + {read:.1f}", theirs]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--turns", type=int, default=40, help="of each side")
    parser.add_argument("--job", nargs=2, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.job:
        return leaky_job(args.job[0], int(args.job[1]))
    if not ENVIRONMENT.items() <= os.environ.items():  # malloc reads them as the process starts
        os.execve(sys.executable, [sys.executable, *sys.argv], os.environ | ENVIRONMENT)
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    print("Times are CPU time, on one thread. Brackets are the quartiles of the turns.\n")
    rows = (window_overhead(name, steps, args.turns) for name, steps in [("mlp", 100), ("resnet18", 1)])
    print_table(["workload", "window closed, ms a step", "open"], rows)
    if not importlib.util.find_spec("memray"):
        return print("Without memray, the comparison is left out.")
    with tempfile.TemporaryDirectory() as folder:
        source = Path(__file__).parents[1] / "tests/heap/library/work.cpp"
        subprocess.run(["c++", "-O1", "-shared", "-fPIC", source, "-o", Path(folder, "libwork.so")], check=True)
        heads = ["leak", "alone, s", "watched, s", "its findings", "memray, s to run + to read", "its answer"]
        print_table(heads, (beside_memray(Path(folder), kind) for kind in range(len(KINDS))))


if __name__ == "__main__":
    main()
