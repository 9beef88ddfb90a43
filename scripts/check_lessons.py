"""Runs both sides of each PyTorch snippet in docs/lessons.md, and checks that the mistake leaks and the fix does not.

It needs PyTorch and glibc, and measures the heap, where PyTorch's CPU tensors live.
"""

import array
import ctypes
import gc
import itertools
import os
import re
import statistics
import sys
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path

import torch
from torch import nn

STEPS = 400
FLOOR = 200  # bytes a step; a log of numbers stays below it, and so does kv-cache's cache
# These do not leak, or need a GPU and an old cuDNN to do so. They only have to run.
NOT_LEAKS = {"conv-backward", "transposed-conv", "fragmentation", "warm-up", "checkpointing", "validation-peak"}
RAMPS = {"epoch-total"}  # these rise in most steps, and then come back down


class Mallinfo(ctypes.Structure):
    _fields_ = [(f"field{i}", ctypes.c_size_t) for i in range(10)]


mallinfo = ctypes.CDLL(None).mallinfo2
mallinfo.restype = Mallinfo


def heap_bytes() -> int:
    info = mallinfo()
    return int(info.field4 + info.field7)  # mapped, and in use


def heap_at_each_step(code: str) -> Sequence[int]:
    readings = array.array("q", [0] * STEPS)

    def batches() -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
        for step in range(STEPS):
            readings[step] = heap_bytes()
            yield torch.randn(128, 16), torch.randn(128, 1)

    model = nn.Sequential(nn.Linear(16, 128), nn.Tanh(), nn.Linear(128, 1))
    names = {"torch": torch, "nn": nn, "F": nn.functional, "gc": gc, "ctypes": ctypes, "model": model, "steps": STEPS}
    names |= {"opt": torch.optim.SGD(model.parameters(), 1e-5), "batches": batches(), "device": "cpu"}
    gc.collect()
    exec(code, names)
    gc.enable()
    return readings


def floor_rise(readings: Sequence[int]) -> float:
    """What is kept for good, in bytes a step."""
    quarter = STEPS // 4
    return (min(readings[-quarter:]) - min(readings[quarter : 2 * quarter])) / (2 * quarter)


def usual_rise(readings: Sequence[int]) -> float:
    return statistics.median(after - before for before, after in itertools.pairwise(readings))


def main() -> int:
    if os.environ.get("PYTHONMALLOC") != "malloc":  # so that Python's own objects are in the heap too
        os.execve(sys.executable, [sys.executable, __file__], os.environ | {"PYTHONMALLOC": "malloc"})
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    text = (Path(__file__).parent.parent / "docs/lessons.md").read_text()
    failures = 0
    lessons = re.findall(r"^## (\S+)\n.*?```diff\n(.*?)```", text, re.DOTALL | re.MULTILINE)
    assert len(lessons) == text.count("\n## ") > 0, "a lesson has no snippet"
    for name, diff in lessons:
        sides = ("\n".join(line[1:] for line in diff.splitlines() if line[0] != sign) for sign in "+-")
        readings = [heap_at_each_step(code) for code in sides]
        leaky, fixed = map(usual_rise if name in RAMPS else floor_rise, readings)
        right = fixed < FLOOR and (leaky > FLOOR) == (name not in NOT_LEAKS)
        right &= name not in RAMPS or max(map(floor_rise, readings)) < FLOOR
        failures += not right
        print(f"{name:27}{leaky:10.0f} B a step, fixed {fixed:5.0f}  {'ok' if right else 'WRONG'}")
    print(f"PyTorch {torch.__version__}")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
