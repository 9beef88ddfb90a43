"""Training loops that are mixed at random from ordinary practices, with at most one leak planted.

Run it with a seed, or with the name of a further leak.
"""

import gc
import json
import sys
from pathlib import Path

import torch
from mixed_parts import INPUTS, LEAKS, PRACTICES, Batch, Training
from mixed_parts_more import MORE_LEAKS, MORE_PRACTICES

import tallygrad

MORE_FROM = 10_000  # seeds from here on also draw on mixed_parts_more.py, so that lower ones keep their loops


def choose_batches(t):
    kinds = {
        "equal batches": lambda: 8,
        "random batches": lambda: t.random.randint(2, 40),
        "sorted batches": lambda: 4 + 60 * t.step // t.steps,
        "a short last batch": lambda: 3 if t.epoch_ends() else 8,
    }
    words = t.random.choice(list(kinds))
    t.batch_size = kinds[words]
    return words


def choose_strikes(t, leak):
    """At least three are after the warm-up and before the last two steps. Fewer look like allocations."""
    if leak.verdict == "ramps":
        return range(t.steps + 1), "in every step"
    while True:
        start = t.share(0.3, 0.8) if t.random.randrange(3) == 0 else 1
        steps, period = range(start, t.steps + 1), t.random.randint(2, 9)
        patterns = {
            "in every step": list(steps),
            f"every {period}": [step for step in steps if step % period == 0],
            f"at random, 1 in {period}": [step for step in steps if t.random.randrange(period) == 0],
            "twice an epoch": [step for step in steps if step % t.epoch < 2],
        }
        (words,) = t.random.choices(list(patterns), [3, 1, 1, 1])
        if sum(t.steps // 6 < step <= t.steps - 2 for step in patterns[words]) >= 3:
            return set(patterns[words]), f"from step {start}, {words}"


def run(t, parts):
    optimizer = torch.optim.Adam(t.first.parameters())
    accumulation, extra_term = t.random.choice([1, 1, t.random.randint(2, 5)]), t.random.randint(5, 50)
    monitor = tallygrad.GrowthMonitor()
    while t.step < t.steps:
        t.step += 1
        x = torch.randn(t.batch_size(), INPUTS)
        hidden = t.first(x).tanh()
        loss = t.head(hidden).square().mean()
        if t.step % extra_term == 0:
            loss = loss + t.head.weight.square().sum()
        loss.backward()
        if t.step % accumulation == 0:
            optimizer.step()
            optimizer.zero_grad()
        for part, strikes in parts:
            if t.step in strikes:
                part(Batch(x, hidden, loss))
        monitor.step()
    return monitor.report()


def is_true(finding, leak):
    return (finding.source or "").endswith(f"# @{leak.make.__name__}")


def judge(seed):
    """The outcome, an account of the loop, and its report."""
    torch.manual_seed(seed)
    t = Training(seed, 3000 if seed % 50 == 49 else 30 if seed % 10 < 6 else 300)
    has_more = seed >= MORE_FROM
    practices = [make for make in PRACTICES + MORE_PRACTICES * has_more if t.random.randrange(5) == 0]
    words = [f"{t.steps} steps, epochs of {t.epoch}", choose_batches(t), *(make.__name__ for make in practices)]
    parts = [(make(t), range(t.steps + 1)) for make in practices]
    leak = t.random.choice(LEAKS + MORE_LEAKS * has_more) if t.random.randrange(2) else None
    if leak:
        strikes, when = choose_strikes(t, leak)
        parts.append((leak.make(t), strikes))
        words.append(f"leak: {leak.make.__name__} {when}")
    t.random.shuffle(parts)
    report = run(t, parts)

    if not leak:
        outcome = "false alarm" if report.grows else "right innocent"
    elif report.verdict != leak.verdict:
        outcome = "wrong verdict"
    elif len(report.findings) == 1 and is_true(report.findings[0], leak):
        outcome = "right leak" if report.findings[0].cause == leak.cause else "wrong cause"
    else:
        outcome = "wrong line"
    found = "".join(f" [{f.cause} {f.holder} {Path(f.file or '').name}:{f.line}]" for f in report.findings)
    account = f"seed {seed}: {outcome}: {report.verdict}{found}\n  {', '.join(words)}"
    return outcome, account, str(report)


def judge_beside_the_further_practices(name):
    (leak,) = (each for each in MORE_LEAKS if each.make.__name__ == name)
    t = Training(0, 30)
    report = run(t, [(make(t), range(31)) for make in [*MORE_PRACTICES, leak.make]])
    assert (report.verdict, [each.cause for each in report.findings]) == (leak.verdict, [leak.cause]), report
    assert is_true(report.findings[0], leak), report


if __name__ == "__main__":
    gc.collect()
    print(
        json.dumps(
            judge(int(sys.argv[1])) if sys.argv[1].isdecimal() else judge_beside_the_further_practices(sys.argv[1])
        )
    )
