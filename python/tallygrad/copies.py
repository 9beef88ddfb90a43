"""Finds the containers whose pages a forked worker copies, by writing to the reference counts of what it reads.

The parent notes where some of the items lie, and the worker asks the kernel which of those pages it no longer shares.
"""

import collections
import contextlib
import gc
import mmap
import os
import resource
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from types import FunctionType, ModuleType
from typing import Any

from . import _native
from .pytorch import numpy_type_of

SAMPLES = 256
FEWEST_ITEMS = 2000  # fewer have under 8 MiB of pages, though each had its own
MOST_SEARCHED, MOST_PARTS = 2000, 32
IS_EXCLUSIVE = 1 << 56  # in /proc/self/pagemap


@dataclass
class Sample:
    scope: str  # the class that has it, if it is an attribute
    name: str
    items: int
    weights: dict[int, float]  # by page: the bytes of the whole container for which it stands
    store: object = None  # the line that the source suggests

    @property
    def holder(self) -> str:
        return f"{self.scope}.{self.name}".lstrip(".")


def some_items(value: Any) -> tuple[int, list[object]]:
    """The length of a container, and evenly spaced items. None of the script's code runs."""
    kind = type(value)
    if issubclass(kind, dict):
        size = dict.__len__(value)
        return size, [part for entry in _native.some_entries(value, min(size, SAMPLES)) for part in entry]
    if issubclass(kind, list | tuple):
        base: Any = list if issubclass(kind, list) else tuple
        size, item = base.__len__(value), base.__getitem__.__get__(value)
    elif (
        any(each.__name__ == "ndarray" for each in kind.__mro__)
        and numpy_type_of(value).dtype.__get__(value).kind == "O"
    ):
        flat = numpy_type_of(value).flat.__get__(value)
        size, item = len(flat), flat.__getitem__
    else:
        return 0, []
    return size, [item(i * size // min(size, SAMPLES)) for i in range(min(size, SAMPLES))]


def is_code(value: object) -> bool:
    return issubclass(type(value), type | ModuleType | FunctionType)


def own_size(value: Any) -> int:
    """What lies near its reference count, on one page."""
    is_plain = type(value) in (str, bytes, int, float, tuple, list, dict)
    return min(sys.getsizeof(value) if is_plain else object.__sizeof__(value), mmap.PAGESIZE)


def weights_of(items: list[object], scale: float) -> dict[int, float]:
    """An object that several items share, such as a label, counts for nothing."""
    found: list[object] = []
    for item in items:
        parts = [item]
        for part in parts:
            if len(parts) < MOST_PARTS and some_items(part)[0] <= MOST_PARTS:
                parts += [each for each in gc.get_referents(part) if not is_code(each)]
        found += parts
    counts = collections.Counter(map(id, found))
    weights: dict[int, float] = collections.defaultdict(float)
    for each in found:
        if counts[id(each)] == 1:
            weights[id(each) // mmap.PAGESIZE] += scale * own_size(each)
    return weights


def sample(dataset: object, modules: list[ModuleType]) -> list[Sample]:
    """Of the large containers that the data set, or else the script's globals, lead to."""
    samples, seen = [], set()
    globals_ = [
        ("", name, value) for module in modules for name, value in list(vars(module).items()) if name != "__builtins__"
    ]
    for roots in ([("", "dataset", dataset)], globals_):
        waiting = collections.deque(roots)
        for _ in range(MOST_SEARCHED):
            if not waiting:
                break
            scope, name, value = waiting.popleft()
            if id(value) in seen or is_code(value):
                continue
            seen.add(id(value))
            size, items = some_items(value)
            if size >= FEWEST_ITEMS:
                samples.append(Sample(scope, name, size, weights_of(items, size / SAMPLES)))
                continue
            # A library's object is known by the attribute that has it.
            owner = type(value).__name__
            waiting += [
                (scope, name, each) if str(key).startswith("_") and scope else (owner, str(key), each)
                for key, each in _native.attributes_of(value).items()
            ]
            waiting += [(scope, name, each) for each in items[:MOST_PARTS]]
    return samples


class Copies:
    """In the worker."""

    def __init__(self, samples: list[Sample]) -> None:
        self.samples = samples
        self.at_first = self.unshared()
        self.copied = [0.0] * len(samples)
        self.blinded: list[Sample] = []  # the worker had begun to copy them
        self.was_captured = False

    def unshared(self) -> list[float]:
        def is_exclusive(page: int) -> bool:
            return bool(int.from_bytes(os.pread(pagemap.fileno(), 8, 8 * page), sys.byteorder) & IS_EXCLUSIVE)

        # A sandbox's kernel may not have the file.
        with contextlib.suppress(OSError), open("/proc/self/pagemap", "rb", buffering=0) as pagemap:
            return [sum(size for page, size in each.weights.items() if is_exclusive(page)) for each in self.samples]
        return [0] * len(self.samples)

    def read(self, was_captured: bool) -> Iterator[tuple[Sample, int]]:
        # A page is also left to a lone worker when the parent writes to it, but each copy of its own was a fault.
        most = resource.getrusage(resource.RUSAGE_SELF).ru_minflt * mmap.PAGESIZE
        for i, (each, now) in enumerate(zip(self.samples, self.unshared(), strict=True)):
            if was_captured and not self.was_captured:  # what the first capture has copied is not the script's doing
                if self.copied[i] > 0 and now > 0.9 * sum(each.weights.values()):
                    self.blinded.append(each)
                self.at_first[i] = now - self.copied[i]
            self.copied[i] = now - self.at_first[i]
            yield each, int(min(self.copied[i], most))
        self.was_captured = was_captured
