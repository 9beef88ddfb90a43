#!/usr/bin/env python3
"""Runs tallygrad and PyTorch in turn, and prints a Markdown table of the medians and their ratios.

Run it with a Python that has PyTorch, which only --scaling, --busy and --against do without.
"""

import argparse
import contextlib
import ctypes.util
import importlib.util
import itertools
import json
import os
import statistics
import subprocess
import sys
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

HERE = Path(__file__).resolve().parent
# For each case, its figures by name.
Figures = dict[str, dict[str, float]]


def output_of(*command: object, threads: int) -> str:
    words = [str(word) for word in command]
    done = subprocess.run(words, capture_output=True, text=True, env=os.environ | {"OMP_NUM_THREADS": str(threads)})
    if done.returncode != 0:
        raise SystemExit(f"{' '.join(words)} failed:\n{done.stderr}")
    return done.stdout


def alternate(rounds: int, *sides: Callable[[], Figures]) -> list[list[Figures]]:
    """Each side's runs. Taking turns spreads a machine's slow spells over all sides."""
    samples: list[list[Figures]] = [[] for _ in sides]
    for _ in range(rounds):
        for side, runs in zip(sides, samples, strict=True):
            runs.append(side())
    return samples


def median(runs: list[Figures], case: str, figure: str = "time") -> float:
    return statistics.median(run[case][figure] for run in runs)


def ratio(above: list[Figures], below: list[Figures], case: str) -> str:
    """The ratio of the median times, and its range over the rounds, which shows how steady the machine was."""
    each = [a[case]["time"] / b[case]["time"] for a, b in zip(above, below, strict=True)]
    return f"{median(above, case) / median(below, case):.2f} ({min(each):.1f} to {max(each):.1f})"


def workloads(args: argparse.Namespace, *command: object, threads: int) -> Callable[[], Figures]:
    flags = [*args.names, "--json", "--device", args.device, "--steps", args.steps, "--threads", threads]

    def run() -> Figures:
        rows = map(json.loads, output_of(*command, *flags, threads=threads).splitlines())
        return {row["workload"]: {"time": row["ms_per_step"], "MB": row["peak_bytes"] / 1e6} for row in rows}

    return run


def print_table(heads: list[str], rows: Iterable[list[str | float]]) -> None:
    print("| " + " | ".join(heads) + " |\n|---|" + "--:|" * (len(heads) - 1))
    for row in rows:
        print("| " + " | ".join(cell if isinstance(cell, str) else f"{cell:.2f}" for cell in row) + " |")


def tuned_python() -> list[str]:
    if tcmalloc := ctypes.util.find_library("tcmalloc_minimal"):
        return ["env", f"LD_PRELOAD={tcmalloc}", sys.executable]
    print("Without libtcmalloc-minimal4, tuned PyTorch is slower than it could be.", file=sys.stderr)
    return [sys.executable]


def peer(args: argparse.Namespace, mode: str) -> Callable[[], Figures]:
    """Its peaks repeat, so only its first run measures them."""
    command = [*([sys.executable] if mode == "default" else tuned_python()), HERE / "peer.py", "--mode", mode]
    flags = itertools.chain([[]], itertools.repeat(["--no-peak"]))
    return lambda: workloads(args, *command, *next(flags), threads=args.threads)()


def compare_workloads(args: argparse.Namespace) -> None:
    modes = ["default", "fused", "channels-last"]
    bench = workloads(args, args.bin / "tally-bench", threads=args.threads)
    ours, *theirs = alternate(args.rounds, bench, *(peer(args, mode) for mode in modes))
    rows: list[list[str | float]] = []
    for name in ours[0]:
        times = [median(runs, name) for runs in theirs]
        best = times.index(min(times))
        against: list[str | float] = [
            times[0],
            ratio(theirs[0], ours, name),
            times[best],
            modes[best],
            ratio(theirs[best], ours, name),
        ]
        rows.append(
            [name, median(ours, name), *against, ours[0][name]["MB"], min(runs[0][name]["MB"] for runs in theirs)]
        )
    heads = ["workload", "ms", "PyTorch ms", "speed-up", "tuned ms", "mode", "speed-up", "peak MB", "PyTorch's least"]
    print_table(heads, rows)


@contextlib.contextmanager
def busy_process() -> Iterator[None]:
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as process:
        try:
            yield
        finally:
            process.kill()


def compare_busy(args: argparse.Namespace) -> None:
    bench = workloads(args, args.bin / "tally-bench", threads=args.threads)
    alone, beside = alternate(args.rounds, bench, busy_process()(bench))
    rows: list[list[str | float]] = [
        [name, median(alone, name), median(beside, name), ratio(beside, alone, name)] for name in alone[0]
    ]
    print_table(["workload", "alone, ms", "beside a busy process", "times as long"], rows)


def compare_builds(args: argparse.Namespace) -> None:
    benches = (workloads(args, folder / "tally-bench", threads=args.threads) for folder in (args.bin, args.against))
    ours, other = alternate(args.rounds, *benches)
    print_table(
        ["workload", "ms", "the other's", "speed-up", "peak MB", "the other's"],
        (
            [name, median(ours, name), median(other, name), ratio(other, ours, name), row["MB"], other[0][name]["MB"]]
            for name, row in ours[0].items()
        ),
    )


def compare_kernels(args: argparse.Namespace) -> None:
    cases: list[str] = []

    def run_ours() -> Figures:
        flags = ["--benchmark_format=json", "--benchmark_min_time=0.1", f"--benchmark_filter={'|'.join(args.names)}"]
        report = output_of(args.bin / "tally-bench-kernels", *flags, threads=args.threads)
        rows = json.loads(report)["benchmarks"] if report.strip() else []
        if not rows:
            raise SystemExit(f"no case matches {' or '.join(args.names)}")
        times = {row["name"].removesuffix("/real_time"): {"time": row["real_time"]} for row in rows}
        cases[:] = times
        return times

    def run_theirs() -> Figures:
        command = [*tuned_python(), HERE / "peer_kernels.py", "--threads", args.threads, *cases]
        return {case: {"time": us} for case, us in json.loads(output_of(*command, threads=args.threads)).items()}

    ours, theirs = alternate(args.rounds, run_ours, run_theirs)
    rows: list[list[str | float]] = []
    for case in cases:
        if case in theirs[0]:
            rows.append([case, median(ours, case), median(theirs, case), ratio(theirs, ours, case)])
        else:
            rows.append([case, f"{median(ours, case):.3f}", "", ""])
    print_table(["case", "µs", "PyTorch µs", "speed-up"], rows)


def compare_scaling(args: argparse.Namespace) -> None:
    bench = args.bin / "tally-bench"
    usual, alone, large = alternate(
        args.rounds,
        workloads(args, bench, threads=args.threads),
        workloads(args, bench, threads=1),
        workloads(args, bench, "--batch-scale", 10, threads=args.threads),
    )
    print_table(
        ["workload", f"speed-up of {args.threads} threads", "time at 10 batches", "memory at 10 batches"],
        (
            [name, ratio(alone, usual, name), ratio(large, usual, name), large[0][name]["MB"] / figures["MB"]]
            for name, figures in usual[0].items()
        ),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME", help="workloads or, with --kernels, patterns of cases")
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--kernels", action="store_true", help="compare single operations, on the CPU")
    mode.add_argument("--scaling", action="store_true", help="compare tallygrad with itself, by threads and by batch")
    mode.add_argument("--busy", action="store_true", help="compare tallygrad with itself, beside one busy process")
    mode.add_argument("--against", type=Path, metavar="BIN", help="compare with the tally-bench of another build")
    parser.add_argument("--bin", type=Path, default=HERE.parent / "build" / "bin", help="the folder of tally-bench")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--steps", type=int, default=30)
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    program = args.bin / ("tally-bench-kernels" if args.kernels else "tally-bench")
    if not program.exists():
        parser.error(f"there is no {program}: run `cmake --build build`, or name its folder with --bin")
    if args.against and not (args.against / "tally-bench").exists():
        parser.error(f"there is no tally-bench in {args.against}")
    if not (args.scaling or args.busy or args.against) and importlib.util.find_spec("torch") is None:
        parser.error(f"{sys.executable} has no PyTorch: run `pip install torch`, or use a Python that has it")
    if args.device.startswith("meta"):
        parser.error("meta does no arithmetic to time")
    if args.kernels and args.device != "cpu":
        parser.error("--kernels runs on the CPU only")
    if min(args.rounds, args.steps, args.threads) < 1:
        parser.error("--rounds, --steps and --threads must be 1 or more")
    others = [
        (args.kernels, compare_kernels),
        (args.scaling, compare_scaling),
        (args.busy, compare_busy),
        (args.against, compare_builds),
    ]
    next((compare for is_asked, compare in others if is_asked), compare_workloads)(args)


if __name__ == "__main__":
    main()
