#!/usr/bin/env python3
"""Measures what `tallygrad watch` adds to a job and to a step that does not leak, and how long a diagnosis takes.

Run it with a Python that has tallygrad and PyTorch. The distilgpt2 step and the diagnosis need transformers too.
"""

import argparse
import contextlib
import importlib
import importlib.util
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from compare import output_of, print_table

# PyTorch is imported inside functions: the parent does without it, and a watched child imports it as a script would.


def mlp() -> tuple[Any, Callable[[], Any]]:
    import torch
    from torch import nn

    model = nn.Sequential(nn.Linear(256, 256), nn.ReLU(), nn.Linear(256, 256), nn.ReLU(), nn.Linear(256, 10))
    x, y = torch.randn(64, 256), torch.randint(10, (64,))
    return model, lambda: nn.functional.cross_entropy(model(x), y)


def resnet18() -> tuple[Any, Callable[[], Any]]:
    import peer_models
    import torch
    from torch import nn

    model = peer_models.resnet18()
    x, y = torch.randn(2, 3, 224, 224), torch.randint(1000, (2,))
    return model, lambda: nn.functional.cross_entropy(model(x), y)


def distilgpt2() -> tuple[Any, Callable[[], Any]]:
    import torch

    transformers = importlib.import_module("transformers")
    model = transformers.GPT2LMHeadModel(transformers.GPT2Config(n_layer=6))
    tokens = torch.randint(model.config.vocab_size, (1, 64))
    return model, lambda: model(tokens, labels=tokens).loss


# Each workload's model and loss, and the steps that it runs by default.
WORKLOADS = {"mlp": (mlp, 5000), "resnet18": (resnet18, 80), "distilgpt2": (distilgpt2, 40)}
NEED_TRANSFORMERS = {"distilgpt2", "diagnosis"}
TURNS = 50
# How often malloc gives pages back, to fault them in again, depends on the heap's layout. That swamps the overhead.
ENVIRONMENT = {"OMP_NUM_THREADS": "1", "MALLOC_TRIM_THRESHOLD_": str(1 << 40), "MALLOC_MMAP_MAX_": "0"}


def time_steps(name: str) -> None:
    """For each number that it reads, runs that many steps and prints their time."""
    import torch

    torch.manual_seed(0)
    model, loss = WORKLOADS[name][0]()
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-4)
    for line in sys.stdin:
        start = time.process_time()
        for _ in range(int(line)):
            optimizer.zero_grad()
            loss().backward()
            optimizer.step()
        print(time.process_time() - start, flush=True)


class Record:
    """Three objects: itself, its dictionary and its list."""

    def __init__(self, number: int) -> None:
        vars(self).update(label=number, tokens=[number, number + 1])


def time_diagnosis(objects: int) -> float:
    """All that a check of a leaking step costs, in a script whose data set has this many objects."""
    import tallygrad

    importlib.import_module("transformers.models.gpt2.modeling_gpt2")
    _, loss = mlp()
    records = [Record(number) for number in range(objects // 3)]
    kept: list[Any] = []
    start = time.process_time()
    report = tallygrad.check_growth(lambda: kept.append(loss()))
    seconds = time.process_time() - start
    if not report.findings or report.findings[0].line is None:
        raise SystemExit(f"the leak was not named among {len(records)} records:\n{report}")
    return seconds


def whole_job(records: int, steps: int) -> None:
    """A job from its imports to its exit, which keeps a data set and a log of its losses."""
    import torch

    torch.manual_seed(0)
    data = [Record(number) for number in range(records)]
    model, loss = mlp()
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-4)
    log = []
    for _ in range(steps):
        optimizer.zero_grad()
        value = loss()
        value.backward()
        optimizer.step()
        log.append(value.item())
    print(len(data), len(log))


def side_by_side(records: int, steps: int, report: Path) -> tuple[list[float], list[int]]:
    """The CPU time and the peak memory of a plain job and a watched one.

    They share one core, so that a machine's slow spells fall on both.
    """
    children = [
        subprocess.Popen(
            [sys.executable, *launcher, __file__, "--job", str(records), "--steps", str(steps)],
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env=os.environ | ENVIRONMENT,
        )
        for launcher in ([], ["-m", "tallygrad", "watch", "--json", str(report)])
    ]
    ends = [os.wait4(child.pid, 0) for child in children]
    found = json.loads(report.read_text())
    if any(status for _, status, _ in ends) or (found["verdict"], found["steps"]) != ("flat", steps):
        raise SystemExit(f"the job was not watched to a flat end: {found}")
    return [use.ru_utime + use.ru_stime for _, _, use in ends], [use.ru_maxrss << 10 for _, _, use in ends]


def job_overhead(records: int, steps: int, rounds: int) -> list[str | float]:
    with tempfile.TemporaryDirectory() as folder:
        runs = [side_by_side(records, steps, Path(folder, "report.json")) for _ in range(rounds)]
    each = [100 * (watched / alone - 1) for (alone, watched), _ in runs]
    return [
        f"{records:,}",
        f"{steps:,}",
        f"{statistics.median(times[0] for times, _ in runs):.1f}",
        f"{statistics.median(each):.1f}% ({min(each):.1f} to {max(each):.1f})",
        f"{statistics.median(peaks[1] - peaks[0] for _, peaks in runs) / 2**20:.0f}",
    ]


def job_with_workers(steps: int) -> None:
    """Two workers read and augment samples from a packed data set, in four epochs."""
    import torch

    class Samples(torch.utils.data.Dataset):
        rows = torch.randn(64 * steps // 4, 32)

        def __len__(self) -> int:
            return len(self.rows)

        def __getitem__(self, index: int) -> Any:
            return self.rows[index].repeat(8), index % 10

    model, _ = mlp()
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-4)
    loader = torch.utils.data.DataLoader(Samples(), 64, True, num_workers=2, multiprocessing_context="fork")
    for _ in range(4):
        for x, y in loader:
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(model(x), y).backward()
            optimizer.step()


def memory_of(session: int) -> int:
    """Of all its processes. A shared page counts once, and a file's pages, which the two jobs share, not at all."""
    total = 0
    for folder in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if os.getsid(int(folder.name)) == session:
                rows = [line.split() for line in (folder / "smaps_rollup").read_text().splitlines()]
                total += sum(int(row[1]) << 10 for row in rows if row[0] in ("Pss_Anon:", "Pss_Shmem:"))
    return total


def workers_overhead(steps: int, report: Path) -> list[str | float]:
    """The two jobs share one core here too."""
    children = [
        subprocess.Popen(
            [sys.executable, *launcher, __file__, "--workers", "--steps", str(steps)],
            stderr=subprocess.DEVNULL,
            env=os.environ | ENVIRONMENT,
            start_new_session=True,
        )
        for launcher in ([], ["-m", "tallygrad", "watch", "--json", str(report)])
    ]
    peaks = [0, 0]
    while any(now := [memory_of(child.pid) for child in children]):
        peaks = [max(pair) for pair in zip(peaks, now, strict=True)]
        time.sleep(0.5)
    ends = [os.wait4(child.pid, 0) for child in children]
    found = json.loads(report.read_text())
    if any(status for _, status, _ in ends) or found["verdict"] != "flat" or "9 processes" not in str(found["notes"]):
        raise SystemExit(f"the job was not watched to a flat end: {found}")
    alone, watched = (use.ru_utime + use.ru_stime for _, _, use in ends)
    more = f"{100 * (peaks[1] / peaks[0] - 1):.1f}%"
    return [f"{steps:,}", f"{alone:.1f}", f"{100 * (watched / alone - 1):.1f}%", f"{peaks[0] / 2**20:.0f}", more]


def in_turns(name: str, steps: int, report: Path) -> list[float]:
    """A plain and a watched loop's mean time a step. A median would hide the steps in which the watcher works.

    The two take short turns, so that a machine's slow spells fall on both.
    """
    seconds = [0.0, 0.0]
    with contextlib.ExitStack() as stack:
        children = [
            stack.enter_context(
                subprocess.Popen(
                    [sys.executable, *launcher, __file__, "--loop", name],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    env=os.environ | ENVIRONMENT,
                    text=True,
                )
            )
            for launcher in ([], ["-m", "tallygrad", "watch", "--json", str(report)])
        ]
        turn = max(steps // TURNS, 1)
        for done in range(0, steps, turn):
            for side, child in enumerate(children):
                assert child.stdout
                print(min(turn, steps - done), file=child.stdin, flush=True)
                seconds[side] += float(child.stdout.readline())
    # A watcher that gave up would cost nothing.
    found = json.loads(report.read_text())
    if any(child.returncode for child in children) or found["steps"] < steps - 1:
        raise SystemExit(f"{name} was not watched to its end: {found}")
    return [total / steps for total in seconds]


def overhead(name: str, steps: int, rounds: int) -> list[str | float]:
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder, "report.json")
        alone, watched = zip(*(in_turns(name, steps, report) for _ in range(rounds)), strict=True)
        verdict = json.loads(report.read_text())["verdict"]
    each = [100 * (after / before - 1) for before, after in zip(alone, watched, strict=True)]
    times = (f"{1000 * statistics.median(side):.2f}" for side in (alone, watched))
    return [name, str(steps), *times, f"{statistics.median(each):.1f}% ({min(each):.1f} to {max(each):.1f})", verdict]


def diagnoses(rounds: int) -> list[list[str | float]]:
    times: dict[int, list[float]] = {0: [], 300_000: [], 3_000_000: []}
    for _ in range(rounds):
        for objects, runs in times.items():
            runs.append(float(output_of(sys.executable, __file__, "--diagnose", objects, threads=1)))
    return [[f"{objects:,}", f"{statistics.median(runs):.2f}"] for objects, runs in times.items()]


def main() -> None:
    everything = ["job", "workers", *WORKLOADS, "diagnosis"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(everything)}; all by default")
    parser.add_argument("--rounds", type=int, default=5, help="runs of each side")
    parser.add_argument("--steps", type=int, help="steps in a run; each workload has its own default")
    parser.add_argument("--loop", help=argparse.SUPPRESS)
    parser.add_argument("--diagnose", type=int, help=argparse.SUPPRESS)
    parser.add_argument("--job", type=int, help=argparse.SUPPRESS)
    parser.add_argument("--workers", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.workers:
        return job_with_workers(args.steps)
    if args.job is not None:
        return whole_job(args.job, args.steps)
    if args.loop:
        return time_steps(args.loop)
    if args.diagnose is not None:
        return print(time_diagnosis(args.diagnose))
    if unknown := set(args.names) - set(everything):
        parser.error(f"no such workload: {', '.join(sorted(unknown))}")
    if args.rounds < 1 or (args.steps is not None and args.steps < 1):
        parser.error("--rounds and --steps must be at least 1")

    names = args.names or everything
    if not importlib.util.find_spec("transformers"):
        print(f"Without transformers, {' and '.join(sorted(NEED_TRANSFORMERS))} are left out.\n")
        names = [name for name in names if name not in NEED_TRANSFORMERS]
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    print("Times are CPU time, on one thread.\n")
    if "job" in names:
        heads = ["records", "steps", "whole job alone, s", "overhead", "more peak memory, MiB"]
        print_table(heads, (job_overhead(count, args.steps or 20_000, args.rounds) for count in (0, 2_000_000)))
    if "workers" in names:
        heads = ["steps", "job with two workers alone, s", "overhead", "peak memory alone, MiB", "more"]
        with tempfile.TemporaryDirectory() as folder:
            report = Path(folder, "report.json")
            print_table(heads, (workers_overhead(args.steps or 8000, report) for _ in range(args.rounds)))
    if steps := {name: args.steps or WORKLOADS[name][1] for name in names if name in WORKLOADS}:
        heads = ["workload", "steps", "alone, ms a step", "watched", "overhead", "verdict"]
        print_table(heads, (overhead(name, count, args.rounds) for name, count in steps.items()))
    if "diagnosis" in names:
        print_table(["objects in the script's data set", "a whole check, s"], diagnoses(args.rounds))


if __name__ == "__main__":
    main()
