"""Checking a loop from a test or a notebook."""

import importlib
import math
import os
import weakref
from collections.abc import Callable

from . import _native, clocks
from .pytorch import Reader
from .report import GrowthReport
from .sources import Sources

FEWEST_STEPS = 12


def account_of(watcher: _native.Watcher, reader: Reader) -> _native.Account:
    account = watcher.account()
    if not reader.reads_saved_tensors:
        account.unwatched += [f"the bytes that graphs have saved, which PyTorch {reader.torch.__version__} cannot show"]
    return account


def save_recording(watcher: _native.Watcher) -> None:
    if path := os.environ.get("TALLY_RECORDING"):
        _native.write_file(path, watcher.recording())


class GrowthMonitor:
    """Watches a loop from inside: call step() at the same point of every iteration."""

    def __init__(self, allowed_bytes_per_step: float = 0) -> None:
        if math.isnan(allowed_bytes_per_step) or allowed_bytes_per_step < 0:
            raise ValueError(f"expected an allowed_bytes_per_step of 0 or more, got {allowed_bytes_per_step}")
        torch = importlib.import_module("torch")
        self._reader = Reader(torch)
        self._watcher = _native.Watcher(self._reader, Sources(torch, False), float(allowed_bytes_per_step), [], True)
        clocks.calls.add(torch, self._watcher)
        self._stop = weakref.finalize(self, clocks.calls.remove, self._watcher)

    def step(self) -> None:
        self._watcher.event(clocks.Event.MANUAL, None)

    def report(self) -> GrowthReport:
        """Judges all steps so far. Too few, or a fault in the watcher, is an error and never a pass."""
        native = self._watcher
        native.look(False, ())
        if native.failure:
            raise RuntimeError(f"the watcher failed, and not your code: {native.failure}")
        if native.steps < FEWEST_STEPS:
            raise ValueError(f"expected at least {FEWEST_STEPS} steps to judge growth, got {native.steps}")
        save_recording(native)
        return GrowthReport(account_of(native, self._reader))


def check_growth(step: Callable[[], object], steps: int = 30, allowed_bytes_per_step: float = 0) -> GrowthReport:
    """Calls `step` that many times, and judges the memory between calls."""
    if steps < FEWEST_STEPS:
        raise ValueError(f"expected at least {FEWEST_STEPS} steps to judge growth, got {steps}")
    monitor = GrowthMonitor(allowed_bytes_per_step)
    monitor._watcher.roots["step"] = step
    try:
        for _ in range(steps):
            step()
            monitor.step()
        return monitor.report()
    finally:
        monitor._stop()


def assert_no_growth(step: Callable[[], object], steps: int = 30, allowed_bytes_per_step: float = 0) -> None:
    """Raises AssertionError, with the report as its message, if the loop grows or ramps."""
    __tracebackhide__ = True  # pytest then shows the caller's line
    report = check_growth(step, steps, allowed_bytes_per_step)
    if report.grows:
        raise AssertionError(str(report))
