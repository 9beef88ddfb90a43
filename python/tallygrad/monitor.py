"""Checking a loop from a test or a notebook."""

import importlib
import math
import os
import weakref
from collections.abc import Callable, Sequence

from . import _native, clocks
from .pytorch import Reader
from .report import GrowthReport
from .sources import Sources

FEWEST_STEPS = 12


class Watch:
    """The native watcher, with what it needs from Python."""

    def __init__(self, allowed_bytes_per_step: float, ignored: Sequence[str] = (), of_main: bool = False) -> None:
        if math.isnan(allowed_bytes_per_step) or allowed_bytes_per_step < 0:
            raise ValueError(f"expected an allowed_bytes_per_step of 0 or more, got {allowed_bytes_per_step}")
        torch = importlib.import_module("torch")
        self.reader = Reader(torch)
        sources = Sources(torch, of_main)
        self.native = _native.Watcher(self.reader, sources, float(allowed_bytes_per_step), list(ignored), not of_main)
        self.unwatched: list[str] = []

    def report(self, rank: int | None = None) -> GrowthReport:
        unwatched = list(self.unwatched)
        if names := self.native.names_past_the_cap():
            unwatched.append(f"the graph behind {', '.join(names)}, once it was too deep to walk safely")
        if not self.reader.reads_saved_tensors:
            version = self.reader.torch.__version__
            unwatched.append(f"the bytes that graphs have saved, which PyTorch {version} cannot show")
        if self.native.failure:
            unwatched.append(f"all after step {self.native.steps}, where the watcher failed")
        if self.native.is_cut_short:
            unwatched.append(f"the steps after {self.native.steps}, since the loop calls no module, loader or backward")
        report = GrowthReport(self.native.report(), unwatched, rank)
        if path := os.environ.get("TALLY_RECORDING"):
            _native.write_file(path, self.native.recording())
        return report


class GrowthMonitor:
    """Watches a loop from inside: call step() at the same point of every iteration."""

    def __init__(self, allowed_bytes_per_step: float = 0) -> None:
        self._watch = Watch(allowed_bytes_per_step)
        clocks.inputs.add(self._watch.reader.torch, self._watch.native)
        self._stop = weakref.finalize(self, clocks.inputs.remove, self._watch.reader.torch, self._watch.native)

    def step(self) -> None:
        self._watch.native.event(clocks.Event.MANUAL)

    def report(self) -> GrowthReport:
        """Judges all steps so far. Too few, or a fault in the watcher, is an error and never a pass."""
        native = self._watch.native
        native.look(False, ())
        if native.failure:
            raise RuntimeError(f"the watcher failed, and not your code: {native.failure}")
        if native.steps < FEWEST_STEPS:
            raise ValueError(f"expected at least {FEWEST_STEPS} steps to judge growth, got {native.steps}")
        return self._watch.report()


def check_growth(step: Callable[[], object], steps: int = 30, allowed_bytes_per_step: float = 0) -> GrowthReport:
    """Calls `step` that many times, and judges the memory between calls."""
    if steps < FEWEST_STEPS:
        raise ValueError(f"expected at least {FEWEST_STEPS} steps to judge growth, got {steps}")
    monitor = GrowthMonitor(allowed_bytes_per_step)
    monitor._watch.native.step_function = step
    try:
        for _ in range(steps):
            step()
            monitor.step()
        return monitor.report()
    finally:
        monitor._watch.native.close()
        monitor._stop()


def assert_no_growth(step: Callable[[], object], steps: int = 30, allowed_bytes_per_step: float = 0) -> None:
    """Raises AssertionError, with the report as its message, if the loop grows or ramps."""
    __tracebackhide__ = True  # pytest then shows the caller's line
    report = check_growth(step, steps, allowed_bytes_per_step)
    if report.grows:
        raise AssertionError(str(report))
