"""Scores the watcher on the scripts in the folder that TALLY_PYTORCH_CASES names.

Each runs as `python NAME.py leaky|fixed`. A comment `# HOLDER cause` marks its storing line, if it has one.
"""

import importlib.util
import os
import re
from pathlib import Path

import pytest
from harness import Project, marked_lines

FOLDER = os.environ.get("TALLY_PYTORCH_CASES")
pytestmark = pytest.mark.skipif(not FOLDER, reason="TALLY_PYTORCH_CASES is not set")

LARGE = {"lightning", "torchmetrics", "transformers"}
ON_PURPOSE = {"hard_dataset_cache", "hard_filling_buffer", "hard_generate", "hard_wanted_predictions"}
UNMARKED_LEAKS = {"foreign_malloc"}


def imports(path):
    return set(re.findall(r"^(?:import|from) (\w+)", path.read_text(), re.MULTILINE))


SCRIPTS = sorted(Path(FOLDER).resolve().glob("*.py")) if FOLDER else []
SCRIPTS = [path for path in SCRIPTS if all(map(importlib.util.find_spec, imports(path)))]
each_script = pytest.mark.parametrize("path", SCRIPTS, ids=lambda path: path.stem)


@pytest.fixture(scope="module")
def run_case(request, tmp_path_factory):
    """Runs each script once in each way, however many tests ask."""
    runs = {}

    def run(path, variant, watched=True):
        key = path, variant, watched
        if key not in runs:
            python = request.getfixturevalue("python_with_libraries" if imports(path) & LARGE else "python_with_torch")
            project = Project(python, tmp_path_factory.mktemp(path.stem))
            runs[key] = (project.run_watched if watched else project.run)(path, variant)
        return runs[key]

    return run


def leaks(path):
    return "# HOLDER" in path.read_text() or path.stem in UNMARKED_LEAKS


def without_timings(text):
    """Progress bars and Trainer's last line show the time."""
    return [line for line in re.split(r"[\r\n]", text) if not re.search(r"it/s|s/it|_runtime|\d:\d\d", line)]


@each_script
@pytest.mark.parametrize("variant", ["leaky", "fixed"])
def test_no_harm(run_case, path, variant):
    plain, watched = run_case(path, variant, watched=False), run_case(path, variant)
    assert (watched.status, without_timings(watched.out)) == (plain.status, without_timings(plain.out))
    assert "the watcher failed" not in watched.err


@each_script
def test_no_false_alarm(run_case, path):
    for variant in ["fixed"] if leaks(path) else ["leaky", "fixed"]:
        run = run_case(path, variant)
        if path.stem in ON_PURPOSE:
            assert {each["cause"] for each in run.report["findings"]} <= {"kept-tensors", "kept-objects"}
        else:
            assert not run.report["grows"]


def test_the_true_line_comes_first(run_case, print_score):
    leaky = [path for path in SCRIPTS if leaks(path)]
    marked = [path for path in leaky if path.stem not in UNMARKED_LEAKS]
    misses = {"verdict": [path.stem for path in leaky if not run_case(path, "leaky").report["grows"]]}
    misses |= {"cause": [], "holder": [], "line": []}
    for path in marked:
        source = path.read_text()
        first = (run_case(path, "leaky").report["findings"] or [{}])[0]
        causes = re.findall(r"# HOLDER (\S+)", source)
        holder = re.search(r"Held by: `(.*)`", source)[1]
        right = {
            "cause": first.get("cause") in causes,
            "holder": holder.lower() in (first.get("holder") or "").lower(),
            "line": Path(first.get("file") or "").name == path.name and first["line"] in marked_lines(source, "HOLDER"),
        }
        for what in right:
            misses[what] += [] if right[what] else [path.stem]
    totals = dict.fromkeys(misses, len(marked)) | {"verdict": len(leaky)}
    print_score(
        "\n".join(
            f"{what}: {totals[what] - len(missed)} of {totals[what]} right. Missed: {', '.join(missed) or 'none'}"
            for what, missed in misses.items()
        )
    )
    assert marked and len(misses["line"]) <= 0.05 * len(marked)
