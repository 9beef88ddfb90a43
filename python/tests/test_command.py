"""The command's flags, exit statuses and output."""

import importlib.metadata
import json
import pickle
import signal
import subprocess
import sys

import pytest
from harness import WATCH, assert_flat, assert_found, marked_lines, script, sides

LEAKY, SOUND = sides("""
 total = 0
 for x, y in batches:
-    total += train(x, y)  # stored
+    total += train(x, y).item()
""")
RAMPING = script("""
    for epoch in range(3):
        total = 0
        for x, y in batches:
            total += train(x, y)
""")
COLLECTING = script("""
    kept = []
    for x, y in batches * 2:
        train(x, y)
        kept.append(torch.zeros(1024))
""")


@pytest.mark.parametrize(
    ("source", "status"),
    [(LEAKY, 1), (RAMPING, 1), (SOUND, 0), (LEAKY + "sys.exit(7)", 7), (LEAKY + "sys.exit(0)", 1)],
    ids=["grows", "ramps", "flat", "fails by itself", "exits with 0"],
)
def test_fail_on_growth(project, source, status):
    run = project.watch(source, "--fail-on-growth")
    assert run.status == status


@pytest.mark.parametrize(("size", "grows"), [("4096", False), ("4KiB", False), ("1KiB", True)])
def test_the_allowance(project, size, grows):
    run = project.watch(COLLECTING, "--allowed-bytes-per-step", size)
    assert run.report["grows"] == grows


def test_steps_stops_an_endless_script(project):
    source = script("total = 0\nwhile True:\n    total += train(*batches[0])  # stored")
    run = project.watch(source, "--steps", "25")
    assert (run.status, run.own_err, run.report["steps"]) == (0, "", 25)
    assert_found(run, source, "history", "total")


def test_steps_stops_a_script_that_catches_errors(project):
    source = script("while True:\n    try:\n        train(*batches[0])\n    except Exception:\n        pass")
    assert_flat(project.watch(source, "--steps", "25"))


@pytest.mark.parametrize(("kept", "last"), [("train(x, y)", 16), ("train(x, y).detach().repeat(1000)", 80)])
def test_a_finding_is_printed_before_the_script_is_killed(project, kept, last):
    source = script(f"""
        kept = []
        for x, y in (batches * 2)[:{last}]:
            kept.append({kept})  # stored
        os.kill(os.getpid(), 9)
    """)
    run = project.watch(source)
    assert run.status == -signal.SIGKILL
    assert f"train.py:{marked_lines(source)[0]}" in run.said


def test_a_flat_script_gets_its_verdict_and_nothing_else(project):
    run = project.watch(SOUND)
    assert run.err == run.said and run.said.count("tallygrad:") == 1 and "flat" in run.said.lower()
    assert run.report["unwatched"] == [] or "PyTorch" in run.report["unwatched"][0]
    assert run.report["steps"] in (39, 40)


def test_the_watchers_own_frames_are_not_shown(project):
    assert "sys.exit(main())" not in project.watch(LEAKY).said


def test_a_short_script_is_inconclusive(project):
    run = project.watch(script("for x, y in batches[:3]:\n    train(x, y)"), "--fail-on-growth")
    assert (run.status, run.report["verdict"], run.report["grows"]) == (1, "inconclusive", False)


def test_files_go_where_the_command_was_given(project):
    project.write(LEAKY + "os.mkdir('elsewhere')\nos.chdir('elsewhere')")
    run = project.run(*WATCH, "--json", "r.json", "--report", "r.html", "train.py")
    assert run.err.endswith(f"tallygrad: the report is in {project.folder / 'r.html'}\n")
    assert json.loads((project.folder / "r.json").read_text())["grows"]
    page = (project.folder / "r.html").read_text()
    assert "<html" in page and "total += train(x, y)" in page
    assert '"name":"train.py"' in page and '"holder":"total"' in page


def test_the_verdict_survives_a_script_that_replaces_standard_error(project):
    run = project.watch(LEAKY + "sys.stderr = open(os.devnull, 'w')\nsys.stderr.close()\nsys.stderr = sys.stdout")
    assert "tallygrad" not in run.out and run.report["grows"]


@pytest.mark.parametrize(
    "words",
    [
        [],
        ["unheard-of"],
        ["watch"],
        ["watch", "-m"],
        ["watch", "absent.py"],
        ["watch", "--unheard-of", "train.py"],
        ["watch", "--steps", "many", "train.py"],
        ["watch", "--steps", "-1", "train.py"],
        ["watch", "--allowed-bytes-per-step", "lots", "train.py"],
        ["watch", "--json", "absent/r.json", "train.py"],
        ["snapshot", "absent.pickle"],
    ],
    ids=lambda words: " ".join(words) or "nothing",
)
def test_bad_usage_is_refused_before_the_script_runs(project, words):
    project.write("print('ran')")
    run = project.run("-m", "tallygrad", *words)
    assert (run.status, run.out) == (2, "")
    assert run.err and "Traceback" not in run.err


def test_help(fresh_project):
    run = fresh_project.run(*WATCH, "--help")
    assert run.status == 0 and "--fail-on-growth" in run.out


def test_importing_the_package_does_not_import_pytorch(fresh_project):
    run = fresh_project.run("-c", "import sys, tallygrad; print('torch' in sys.modules)")
    assert run.out == "False\n"


def test_snapshot(fresh_project):
    events = [
        {"action": action, "addr": 2**30, "size": size, "stream": 0, "frames": []}
        for action, size in [("segment_alloc", 2**21), ("alloc", 512)]
    ]
    (fresh_project.folder / "s.pickle").write_bytes(pickle.dumps({"segments": [], "device_traces": [events]}))
    run = fresh_project.run("-m", "tallygrad", "snapshot", "s.pickle", "--json")
    assert run.status == 0 and json.loads(run.out)["events"] == 2


def test_the_version_is_the_packages():
    printed = subprocess.check_output([sys.executable, "-m", "tallygrad", "--version"], text=True)
    assert printed == f"tallygrad {importlib.metadata.version('tallygrad')}\n"


def test_the_launcher_is_not_listed_as_a_caller(project):
    project.write("import sys\nfrom tallygrad.cli import main\nsys.exit(main())", "launcher.py")
    project.write(script("kept = []\nfor x, y in batches:\n    kept.append(train(x, y))"))
    said = project.run("launcher.py", "watch", "train.py").said
    assert "stored at" in said and "launcher.py" not in said
