#!/usr/bin/env python3
"""Holds the outcomes of tests/reliability/edges.cpp against PyTorch, and counts each kind of difference.

Usage: compare_edges.py build/tests/test-reliability
"""

import ast
import os
import re
import subprocess
import sys
import tempfile
import warnings
from collections import Counter

import torch
import torch.nn.functional as F
from make_reference import TYPE_NAMES, joined, weighted_sum
from torch import Tensor

Literal = tuple[str, list[int], int, str | None]
TYPES = {"f32": torch.float32, "f64": torch.float64, "i64": torch.int64, "bool": torch.bool}


def tensor_of(literal: Literal) -> Tensor:
    dtype, shape, requires_grad, values = literal
    if values is None:
        x = torch.empty((), device="meta").to(TYPES[dtype]).expand(shape)
    else:
        x = torch.tensor([float(word) for word in values.split()], dtype=torch.float64).reshape(shape).to(TYPES[dtype])
    return x.requires_grad_(bool(requires_grad))


def pytorch_results(expression: str, inputs: list[Tensor]) -> list[Tensor]:
    output = eval(expression, {"torch": torch, "F": F, "joined": joined, **dict(zip("abcdef", inputs, strict=False))})
    if output.requires_grad:
        (output.sum() if output.is_meta else weighted_sum(output, 100)).backward()
    return [output] + [torch.zeros_like(x) if x.grad is None else x.grad for x in inputs if x.requires_grad]


def kind_of_difference(expression: str, inputs: list[Tensor], ours: Tensor, theirs: Tensor) -> str:
    """One of the differences that docs/api.md lists, or else WRONG."""
    apart = ~torch.isclose(ours, theirs, rtol=1e-3, atol=1e-4, equal_nan=True)
    if not apart.any():
        return "the same"
    ours, theirs, first = ours[apart], theirs[apart], inputs[0].detach()
    known = {
        "NaN for an infinity, or the reverse": (ours.isnan() & theirs.isinf() | ours.isinf() & theirs.isnan()).all(),
        "a convolution takes NaN to other places": "conv" in expression and (ours.isnan() | theirs.isnan()).all(),
        "attention takes NaN to other places": "attention" in expression
        and any(not x.isfinite().all() for x in inputs)
        and any(x.isnan().any() for x in (ours, theirs)),
        "an infinite weight in batch_norm": "batch_norm" in expression and any(x.isinf().any() for x in inputs[1:]),
        "another choice among ties": ("topk" in expression and (first.isnan() | (first == first.min())).all())
        or ("max_pool" in expression and first.isnan().all()),
        "a root of minus infinity is C's": "**0.5" in expression and first.isneginf().any() and theirs.isnan().all(),
    }
    return next((kind for kind, applies in known.items() if applies), "WRONG")


def verdict_of(expression: str, literals: list[Literal], results: list[Literal]) -> str:
    inputs = [tensor_of(x) for x in literals]
    try:
        expected = pytorch_results(expression, inputs)
    except (RuntimeError, IndexError, ValueError, ZeroDivisionError, AssertionError):
        return "refused by PyTorch alone" if results else "refused by both"
    if not results:
        return "refused by tallygrad alone" + (", at an enormous size" if inputs[0].is_meta else "")
    verdict = "the same"
    for literal, theirs in zip(results, expected, strict=True):
        ours = tensor_of(literal)
        if ours.shape != theirs.shape or literal[0] != TYPE_NAMES[theirs.dtype]:
            return "WRONG"
        kind = "the same" if ours.is_meta else kind_of_difference(expression, inputs, ours.double(), theirs.double())
        if kind == "WRONG" or verdict == "the same":
            verdict = kind
    # PyTorch must give our values once no gradient goes through sign.
    cut = re.sub(r"\.sign_?\(\)", ".detach().sgn()", expression)
    if verdict == "WRONG" and cut != expression and verdict_of(cut, literals, results) == "the same":
        return "a zero derivative stops NaN"
    return verdict


def main() -> int:
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    counts: Counter[str] = Counter()
    with tempfile.NamedTemporaryFile("r") as log:
        subprocess.run(
            [sys.argv[1], "[edges]"], env=os.environ | {"TALLY_LONG": "1", "TALLY_EDGES": log.name}, check=True
        )
        for line in log:
            expression, inputs, results = ast.literal_eval(line)
            verdict = verdict_of(expression, inputs, results)
            counts[verdict] += 1
            if verdict == "WRONG":
                print("WRONG:", line)
    for verdict, count in counts.most_common():
        print(f"{count:6} {verdict}")
    return 1 if counts["WRONG"] or not counts else 0


if __name__ == "__main__":
    sys.exit(main())
