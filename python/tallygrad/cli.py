"""The `tallygrad` command."""

import argparse
import os
import sys
from typing import Any

from . import _native
from .monitor import FEWEST_STEPS
from .reporter import Request
from .session import rank_of_process
from .watch import watch


def size(text: str) -> int:
    try:
        return _native.parse_bytes(text)
    except _native.Error as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def file_for(path: str, rank: int | None) -> str:
    """In full, since the script may change its folder."""
    stem, extension = os.path.splitext(os.path.abspath(path))
    return stem + (extension if rank is None else f".rank{rank}{extension}")


def add_tolerance_flags(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "--allowed-bytes-per-step",
        metavar="SIZE",
        type=size,
        default=0,
        help="growth without graphs that is meant, such as 64KiB",
    )
    command.add_argument(
        "--ignore",
        metavar="PATTERN",
        action="append",
        default=[],
        help="pass over a holder with this name, in which * stands for anything; may be repeated",
    )


def parsers() -> tuple[argparse.ArgumentParser, argparse.ArgumentParser]:
    top = argparse.ArgumentParser(prog="tallygrad", description="Finds what a PyTorch script keeps, and on which line.")
    top.add_argument("--version", action="version", version=f"tallygrad {_native.version}")
    commands = top.add_subparsers(required=True, metavar="COMMAND")
    command = commands.add_parser(
        "watch",
        help="run a script, and say whether its memory grows",
        usage="%(prog)s [options] (SCRIPT | -m MODULE) [ARGS ...]",
        epilog="It exits as the script does. Run by torchrun, rank N adds .rankN to each file's name.",
        allow_abbrev=False,
    )
    command.add_argument("--json", metavar="FILE", help="also write the verdict as one JSON object")
    command.add_argument("--report", metavar="FILE.html", help="also write a page with charts")
    command.add_argument("--steps", metavar="N", type=int, help="stop the job after this many steps")
    command.add_argument("--fail-on-growth", action="store_true", help="exit 1 unless the verdict is flat")
    add_tolerance_flags(command)
    command.add_argument("-m", dest="module", nargs=argparse.REMAINDER, help="run a module, as python -m does")
    command.add_argument("script", nargs=argparse.REMAINDER, help="the script, and then its own arguments")
    commands.add_parser("snapshot", help="judge a file from torch.cuda.memory._dump_snapshot()")
    return top, command


def main() -> Any:
    if sys.argv[1:2] == ["snapshot"]:
        return _native.snapshot_main(sys.argv[2:])
    top, command = parsers()
    options = top.parse_args()
    words = [*(options.module or []), *options.script]
    if words[:1] == ["--"]:
        words.pop(0)
    if not words:
        command.error("expected a script, or -m and a module")
    if options.module is None and not os.path.isfile(words[0]):
        command.error(f"expected a script, got {words[0]}, which is not a file")
    if options.steps is not None and options.steps < FEWEST_STEPS:
        command.error(f"expected --steps of {FEWEST_STEPS} or more to judge growth, got {options.steps}")
    # A long run should not end in a file that cannot be written.
    rank = rank_of_process()
    json, report = (path and file_for(path, rank) for path in (options.json, options.report))
    for flag, path in (("--json", json), ("--report", report)):
        if path and os.path.exists(path) and options.module is None and os.path.samefile(path, words[0]):
            command.error(f"expected a file for {flag} other than the script, got {words[0]}")
        try:
            if path:
                _native.check_writable(path, flag)
        except _native.Error as error:
            command.error(str(error))
    is_module = options.module is not None
    return watch(
        Request(
            words[0],
            words[1:],
            is_module,
            json,
            report,
            options.steps,
            options.fail_on_growth,
            options.allowed_bytes_per_step,
            options.ignore,
            rank,
        )
    )
