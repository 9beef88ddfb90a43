"""The scripts in cases/, whose answers are known. The labels are model-labelled.

Each runs as `python NAME.py leaky|fixed`. Its docstring names the holder, and `# HOLDER cause` marks the storing line.
"""

import importlib.util
import re
from pathlib import Path

import pytest
from harness import Project, assert_found, marked_lines

LARGE = {"lightning", "torchmetrics", "transformers"}
ON_PURPOSE = {"hard_wanted_predictions"}  # its results are larger than a log
RAMPS = {"hard_gc_cycle", "meter_in_epoch", "short_validation"}
BY_LUCK = {"heap_fragmentation"}  # its leak has a test of its own


def imports(path):
    return set(re.findall(r"^(?:import|from) (\w+)", path.read_text(), re.MULTILINE))


SCRIPTS = sorted(Path(__file__).with_name("cases").glob("*.py"))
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
    return "# HOLDER" in path.read_text()


def without_timings(text):
    """Progress bars and Trainer's last line show the time, one script its own memory, and one descriptors that vary."""
    return [
        line
        for line in re.split(r"[\r\n]", text)
        if not re.search(r"it/s|s/it|_runtime|\d:\d\d|KiB of anonymous|\d descriptors", line)
    ]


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
            assert not run.report["grows"] and "so far" not in run.said


@pytest.mark.parametrize(
    "path", [each for each in SCRIPTS if leaks(each) and each.stem not in BY_LUCK], ids=lambda path: path.stem
)
def test_verdict_cause_holder_and_line(run_case, path):
    assert_right(run_case(path, "leaky").report, path)


def assert_right(report, path):
    source = path.read_text()
    assert report["verdict"] == ("ramps" if path.stem in RAMPS else "grows")
    found = sorted((each["line"], each["cause"]) for each in report["findings"])
    marked = zip(marked_lines(source, "# HOLDER"), re.findall(r"# HOLDER (\S+)", source), strict=True)
    assert found == list(marked)
    assert all(Path(each["file"]).name == path.name for each in report["findings"])
    if holder := re.search(r"Held by: `(.*)`", source):
        assert any(holder[1].lower() in each["holder"].lower() for each in report["findings"])


def said_of(run_case, name):
    return run_case(SCRIPTS[0].with_name(f"{name}.py"), "leaky").said


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("rare_graph_size", r"GROWS by 8(\.0\d)? MiB every 25 steps(?s:.*)frees +40 MiB"),
        ("per_rollout", r"GROWS by 12(\.\d)? KiB every 2\d\d steps"),
        ("byte_buffer", r"GROWS by 195 KiB a step"),
        ("long_log", r"losses gains 4\d\d B a step, of which 4 B is tensors' data"),
        ("lru_cache", r"path +\S*lru_cache_wrapper\n +└ dict"),
        ("tolist_advice", r"fix .*detach\(\)"),
        ("hard_generate", r"key-value cache"),
    ],
)
def test_what_is_said(run_case, name, words):
    if name == "hard_generate":
        pytest.importorskip("transformers")
    said = said_of(run_case, name)
    if name == "rare_graph_size" and "the bytes that graphs have saved" in said:
        pytest.skip("this PyTorch cannot show what a graph has saved")
    assert re.search(words, said) and "tolist" not in said.replace("tolist_advice", "")


def assert_it_adds_up(report):
    resident = report["resident"]
    assert sum(resident["parts"].values()) == resident["bytes"] <= resident["peak_bytes"]
    assert resident["unexplained_per_step"] < 0.1 * resident["per_step"]
    found = sum(each["tensor_bytes"] + each["host_bytes"] for each in report["findings"])
    assert found == pytest.approx(resident["per_step"] * report["steps"], rel=0.2)


@pytest.mark.parametrize("name", ["byte_buffer", "cat_in_dict", "deep_graph", "late_validation", "sparse_grad"])
def test_the_balance_adds_up(run_case, name):
    assert_it_adds_up(run_case(SCRIPTS[0].with_name(f"{name}.py"), "leaky").report)


def test_fragmentation(project):
    source = SCRIPTS[0].with_name("heap_fragmentation.py").read_text().replace("# HOLDER", "# stored")
    run = project.watch_fragmenting(source, "leaky")
    assert_found(run, source, "fragmentation", "scores")
    assert_it_adds_up(run.report)
