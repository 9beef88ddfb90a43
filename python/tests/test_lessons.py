"""Each PyTorch snippet in docs/lessons.md gets the cause that the lesson gives for its C++ scenario."""

import re
from pathlib import Path

import pytest
from harness import assert_flat, sides

TEXT = (Path(__file__).parents[2] / "docs/lessons.md").read_text()
PATTERN = r"^## (\S+)\n.*?\*\*Cause\.\*\* (?:`([a-z][a-z-]*)`)?.*?```diff\n(.*?)```"
LESSONS = {name: (cause, diff) for name, cause, diff in re.findall(PATTERN, TEXT, re.DOTALL | re.MULTILINE)}
# conv-backward leaks only with a cuDNN that is gone, and fragmentation asks for gibibytes and has no loop.
LEAKING = [name for name, (cause, _) in LESSONS.items() if cause and name != "conv-backward"]
SOUND = ["conv-backward", "transposed-conv", "warm-up", "checkpointing", "validation-peak"]
RAMPS = ["epoch-total"]


def snippets(name):
    return sides(' device = "cpu"\n' + LESSONS[name][1])


def allowance(name):
    """The flags that allow for the growth that a snippet says it means to have."""
    meant = re.search(r"is meant to grow by (\d+) bytes a step", LESSONS[name][1])
    return ["--allowed-bytes-per-step", meant[1]] if meant else []


def test_every_lesson_is_covered():
    assert len(LESSONS) == TEXT.count("\n## ")
    assert set(LESSONS) == {*LEAKING, *SOUND, "fragmentation"}


@pytest.mark.parametrize("name", LEAKING)
def test_the_mistake_gets_its_cause(project, name):
    run = project.watch_unharmed(snippets(name)[0])
    assert run.report["verdict"] == ("ramps" if name in RAMPS else "grows")
    assert [finding["cause"] for finding in run.report["findings"]] == [LESSONS[name][0]]


@pytest.mark.parametrize("name", LEAKING + SOUND)
def test_the_fix_is_flat(project, name):
    assert_flat(project.watch(snippets(name)[1], *allowance(name)))


@pytest.mark.parametrize("name", SOUND)
def test_what_only_looks_like_a_leak_is_flat(project, name):
    assert_flat(project.watch(snippets(name)[0]))


def test_the_allowance_covers_the_cache_and_not_its_graphs(project):
    leaky, fixed = snippets("kv-cache")
    assert [each["cause"] for each in project.watch(leaky, *allowance("kv-cache")).report["findings"]] == ["history"]
    assert [each["cause"] for each in project.watch(fixed).report["findings"]] == ["kept-tensors"]


def test_the_validation_gets_the_advice_that_fixes_it(project):
    leaky, fixed = (project.watch(side).report["peak"] for side in snippets("validation-peak"))
    assert leaky["advice"][0]["kind"] == "no_grad"
    assert leaky["bytes"] - fixed["bytes"] == pytest.approx(leaky["advice"][0]["bytes"], rel=0.1)
