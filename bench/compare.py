#!/usr/bin/env python3
"""Runs tallygrad and PyTorch in turn, and prints a Markdown table of the medians and their ratios.

Run it with a Python that has PyTorch, which only --scaling, --busy and --against do without.
"""

import argparse
import contextlib
import ctypes.util
import importlib.util
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO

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
    """The median of the rounds' ratios, and their quartiles, which show how steady the machine was."""
    each = sorted(a[case]["time"] / b[case]["time"] for a, b in zip(above, below, strict=True))
    return f"{statistics.median(each):.2f} ({each[len(each) // 4]:.1f} to {each[-1 - len(each) // 4]:.1f})"


@dataclass
class Side:
    command: list[object]
    threads: int
    around_turn: Callable[[], contextlib.AbstractContextManager[None]] = contextlib.nullcontext


def in_turns(args: argparse.Namespace, *sides: Side) -> list[list[Figures]]:
    """Each side's rounds. A machine's speed changes within seconds, so all stay loaded, and a turn is brief."""
    listing = [args.bin / "tally-bench", *args.names, "--json", "--device", "meta", "--steps", 1]
    samples: list[list[Figures]] = [[{} for _ in range(args.rounds)] for _ in sides]
    for name in [json.loads(row)["workload"] for row in output_of(*listing, threads=1).splitlines()]:
        flags = [name, "--json", "--turns", "--device", args.device, "--steps", args.steps, "--threads"]
        with contextlib.ExitStack() as stack:
            processes, errors = [], stack.enter_context(tempfile.TemporaryFile())
            for side in sides:
                words = [str(word) for word in [*side.command, *flags, side.threads]]
                environment = os.environ | {"OMP_NUM_THREADS": str(side.threads)}
                process = subprocess.Popen(
                    words, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=errors, env=environment, bufsize=0
                )
                processes.append(stack.enter_context(process))
                next_result(process, errors)
            for turn in range(args.rounds):
                for side, process, rounds in zip(sides, processes, samples, strict=True):
                    assert process.stdin
                    with side.around_turn():
                        process.stdin.write(b"\n")
                        rounds[turn][name] = next_result(process, errors)
                    time.sleep(0.01)  # until its threads have stopped polling
    return samples


def next_result(process: "subprocess.Popen[bytes]", errors: IO[bytes]) -> dict[str, float]:
    if not process.stdout or not (line := process.stdout.readline()):
        errors.seek(0)
        raise SystemExit(f"{process.args!r} failed:\n{errors.read().decode(errors='replace')}")
    row = json.loads(line)
    return {"time": row["ms_per_step"], "MB": row["peak_bytes"] / 1e6}


def print_table(heads: list[str], rows: Iterable[list[str | float]]) -> None:
    print("| " + " | ".join(heads) + " |\n|---|" + "--:|" * (len(heads) - 1))
    for row in rows:
        print("| " + " | ".join(cell if isinstance(cell, str) else f"{cell:.2f}" for cell in row) + " |")


def tuned_python() -> list[str]:
    if tcmalloc := ctypes.util.find_library("tcmalloc_minimal"):
        return ["env", f"LD_PRELOAD={tcmalloc}", sys.executable]
    print("Without libtcmalloc-minimal4, tuned PyTorch is slower than it could be.", file=sys.stderr)
    return [sys.executable]


def compare_workloads(args: argparse.Namespace) -> None:
    modes = ["default", "fused", "channels-last"]
    pythons = [[sys.executable], *[tuned_python()] * 2]
    peers = [
        Side([*python, HERE / "peer.py", "--mode", mode], args.threads)
        for python, mode in zip(pythons, modes, strict=True)
    ]
    ours, *theirs = in_turns(args, Side([args.bin / "tally-bench"], args.threads), *peers)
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
    with subprocess.Popen(["sh", "-c", "while :; do :; done"]) as process:
        try:
            yield
        finally:
            process.kill()


def compare_busy(args: argparse.Namespace) -> None:
    bench = args.bin / "tally-bench"
    alone, beside = in_turns(args, Side([bench], args.threads), Side([bench], args.threads, busy_process))
    rows: list[list[str | float]] = [
        [name, median(alone, name), median(beside, name), ratio(beside, alone, name)] for name in alone[0]
    ]
    print_table(["workload", "alone, ms", "beside a busy process", "times as long"], rows)


def compare_builds(args: argparse.Namespace) -> None:
    ours, other = in_turns(args, *(Side([folder / "tally-bench"], args.threads) for folder in (args.bin, args.against)))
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
    usual, alone, large = in_turns(
        args, Side([bench], args.threads), Side([bench], 1), Side([bench, "--batch-scale", 10], args.threads)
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
    parser.add_argument("--steps", type=int, default=30, help="at most, in a turn")
    parser.add_argument("--rounds", type=int, default=11)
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
