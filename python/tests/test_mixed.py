"""The verdict and the line on mixed loops. Each has a process of its own, so that no earlier test has shaped its heap.

TALLY_MIXED_LOOPS says how many, and TALLY_MIXED_SEED the first seed. A single loop prints its report.
"""

import collections
import json
import os
from pathlib import Path

import pytest
from mixed_parts_more import MORE_LEAKS

LOOPS = int(os.environ.get("TALLY_MIXED_LOOPS", 40))
FIRST_SEED = int(os.environ.get("TALLY_MIXED_SEED", 0))

# Seeds whose loops are easy to misjudge.
HARD = {
    "a hook that comes and goes beside hooks that pile up": 1016,
    "a cycle that strikes four times, beside truncated backpropagation": 1031,
    "a full buffer whose items vary in size": 1041,
    "a cycle that strikes twice an epoch": 1135,
    "a gradient with a graph, beside gradients that are set to None": 1144,
    "a lost reference that begins late": 1164,
    "a full buffer of losses that is sampled less and less often": 1199,
    "a history that strikes in pairs of steps": 30186,
    "a leak as fast as a work list drains": 30189,
    "tensors that truncated backpropagation has saved": 2018,
    "sorted batches, whose graphs now and then count under their own variable": 40063,
}


def judge(project, which):
    run = project.run(Path(__file__).with_name("mixed_loops.py"), which)
    assert run.status == 0
    return json.loads(run.out)


def test_mixed_loops(project, print_score):
    counts, lines = collections.Counter(), []
    for seed in range(FIRST_SEED, FIRST_SEED + LOOPS):
        outcome, account, report = judge(project, seed)
        counts[outcome] += 1
        if LOOPS == 1 or not outcome.startswith("right"):
            lines.append(f"{account}\n{report}" if LOOPS == 1 else account)
    misjudged = counts["false alarm"] + counts["wrong verdict"]
    leaky = LOOPS - counts["false alarm"] - counts["right innocent"]
    true_lines = counts["right leak"] + counts["wrong cause"]
    lines.append(
        f"{LOOPS - misjudged} of {LOOPS} verdicts are right, with {counts['false alarm']} false alarms and "
        f"{counts['wrong verdict']} leaks misjudged. The true line is the only finding in {true_lines} of {leaky} "
        f"leaks, and has the right cause in {counts['right leak']}."
    )
    print_score("\n".join(lines))
    assert misjudged <= 0.01 * LOOPS
    assert true_lines >= 0.95 * leaky


@pytest.mark.parametrize("name", HARD)
def test_a_hard_loop(project, name):
    outcome, account, report = judge(project, HARD[name])
    assert outcome.startswith("right"), f"{account}\n{report}"


@pytest.mark.parametrize("leak", MORE_LEAKS, ids=lambda leak: leak.make.__name__)
def test_each_further_leak_beside_the_further_practices(project, leak):
    judge(project, leak.make.__name__)
