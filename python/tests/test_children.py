"""A job gets one verdict, and each finding names its process."""

import sys

import pytest
from harness import WATCH, assert_flat, assert_found, marked_lines

TRAINER = """\
import os, subprocess, sys
import multiprocessing as mp
from concurrent.futures import ProcessPoolExecutor
import torch

model, kept = torch.nn.Linear(16, 1024), []

def work(leaky):
    output = model(torch.ones(16, 16))
    kept.append(output if leaky else None)  # stored
    return output

def predict(leaky):
    work(leaky)

def prepare(leaky):
    kept.append(torch.ones(1 << 14) if leaky else None)  # stored

def train(leaky):
    for _ in range(40):
        work(leaky).sum().backward()

if __name__ == "__main__":
    leaky = sys.argv[1] == "leaky"
    if sys.argv[2:]:
        sys.exit(train(leaky))
    train(False)
    {}
"""
AGAIN = "[sys.executable, *sys.argv, 'child']"
CHILDREN = {
    "os.fork": ("os.wait() if os.fork() else os._exit(train(leaky) or 0)", "train.py (process"),
    "fork": ("p = mp.get_context('fork').Process(target=train, args=[leaky]); p.start(); p.join()", "ForkProcess-1"),
    "spawn": ("p = mp.get_context('spawn').Process(target=train, args=[leaky], name='fit'); p.start()", "fit"),
    "a pool that is terminated": (
        "with mp.get_context('fork').Pool(1) as pool: pool.map(predict, [leaky] * 60)",
        "ForkPoolWorker-1",
    ),
    "a pool with no model": (
        "with ProcessPoolExecutor(1, mp.get_context('fork')) as pool: list(pool.map(prepare, [leaky] * 60))",
        "ForkProcess-1",
    ),
    "an environment of its own": (f"subprocess.run({AGAIN}, env={{'LOCAL_RANK': '1'}})", "rank 1"),
    "a PYTHONPATH of its own": (f"os.environ['PYTHONPATH'] = '.'; subprocess.run({AGAIN})", "train.py (process"),
    "a shell": (f"os.system(' '.join({AGAIN}))", "train.py (process"),
}


@pytest.mark.parametrize("name", CHILDREN)
def test_a_leak_in_a_child(project, name):
    line, process = CHILDREN[name]
    source = TRAINER.format(line)
    project.write(source)
    run = project.run_watched("--fail-on-growth", "train.py", "leaky")
    finding = assert_found(run, source, "kept-tensors" if "no model" in name else "kept-graphs", "kept")
    assert finding["process"].startswith(process) and finding["process"] in run.said
    assert (run.status, finding["rank"]) == (1, 1 if process == "rank 1" else None)
    if "fork" in line:
        assert_flat(project.run_watched("--fail-on-growth", "train.py", "fixed"))


def test_a_leak_of_the_script_is_not_its_childs(project):
    source = TRAINER.format("train(True); p = mp.get_context('fork').Process(target=train, args=[False]); p.start()")
    project.write(source)
    assert assert_found(project.run_watched("train.py", "-"), source, "kept-graphs")["process"] is None


def test_a_loop_of_one_line_in_a_fork(project):
    source = TRAINER.format("os.fork() and sys.exit(os.wait()[1])")
    source += "    for _ in range(60): kept.append(torch.ones(1 << 16))  # looped\n    os._exit(0)"
    project.write(source)
    (finding,) = project.run_watched("train.py", "-").report["findings"]
    assert [finding["line"]] == marked_lines(source, "# looped")


PREPARES = """\
import multiprocessing, torch

def load(_):
    rows = []
    for _ in range(200):
        rows.append(torch.ones(4096))
    return len(rows)

def train():
    model = torch.nn.Linear(4096, 1)
    for x in data[:30]:
        model(x).sum().backward()

data, context = [], multiprocessing.get_context("fork")
for _ in range(200):
    data.append(torch.ones(4096))
child = context.Process(target=train)
child.start()
child.join()
with context.Pool(1) as pool:
    pool.map(load, [0])
"""


def test_neither_preparations_nor_one_tasks_loop_are_a_leak(project):
    assert_flat(project.watch(PREPARES))


def test_a_manager_that_grows_is_not_flat(project):
    source = TRAINER.format("import time; shared = mp.get_context('fork').Manager().list()")
    source += "    for _ in range(60):\n        shared.append(bytes(1 << 20)), work(False), time.sleep(0.05)"
    project.write(source)
    run = project.run_watched("train.py", "-")
    assert run.report["verdict"] == "inconclusive" and "SyncManager-1, whose memory kept rising" in run.said


LOADER = """\
import sys
import numpy as np
import torch

class Samples(torch.utils.data.Dataset):
    def __init__(self, kind):
        self.kind, self.cache = kind, []
        rows = ((f"pictures/{i:060}.jpeg", i % 10) for i in range(150_000 if kind in ("rows", "packed") else 0))
        self.rows = np.fromiter(rows, "S80,i8") if kind == "packed" else list(rows)  # copied
        if kind == "short":
            self.rows = self.rows[:100]
        self.unread = [f"a caption that no worker reads {i:060}" for i in range(len(self.rows))]

    def __len__(self):
        return len(self.rows) or 480

    def __getitem__(self, i):
        if len(self.rows):
            return torch.full((4096,), float(len(self.rows[i][0])))[:4]
        sample = torch.ones(4096)
        if self.kind == "cache":
            self.cache.append(sample)  # stored
        return sample[:4]

if __name__ == "__main__":
    data, model = Samples(sys.argv[1]), torch.nn.Linear(4, 1)
    loader = torch.utils.data.DataLoader(
        data, 8 + 200 * bool(len(data.rows)), True, num_workers=int(sys.argv[3]), multiprocessing_context=sys.argv[2]
    )
    for epoch in range(1 + (sys.argv[2] == "fork")):
        for _, x in zip(range(60), loader):
            model(x).sum().backward()
    print(x.sum().item())
"""


@pytest.mark.parametrize(("method", "workers"), [("fork", 2), ("forkserver", 1)])
def test_a_cache_in_the_workers(project, method, workers):
    project.write(LOADER)
    run = project.run_watched("train.py", "cache", method, workers)
    findings = run.report["findings"]
    assert sorted(each["process"] for each in findings) == [f"DataLoader worker {i}" for i in range(workers)]
    assert {(each["cause"], each["line"]) for each in findings} == {("kept-tensors", *marked_lines(LOADER))}
    assert "Samples.cache" in findings[0]["holder"]
    assert run.said.rpartition("tallygrad:")[2].count("stored at") == 1


def test_copy_on_access_names_the_list_that_is_read(project):
    project.write(LOADER)
    run = project.run_watched("train.py", "rows", "fork", 2)
    found = {(each["cause"], each["holder"], each["line"]) for each in run.report["findings"]}
    assert found == {("copy-on-access", "Samples.rows", *marked_lines(LOADER, "# copied"))}
    assert "pack it" in run.said and "num_workers" not in run.said
    # Each row has a tuple of 56 bytes and a string of 123.
    assert 0.4 < run.report["findings"][0]["host_bytes"] / (150_000 * 179) < 1.1
    assert_flat(project.run_watched("--ignore", "Samples.rows", "train.py", "rows", "fork", 2))


def test_what_a_capture_copies_is_not_the_workers_doing(project):
    source = LOADER.replace('[f"a caption', '[[f"a caption').replace(
        '{i:060}" for i in range(len(self.rows))', '{i:060}"] for i in range(150_000)'
    )
    project.write(source.replace("= kind, []", "= kind, __import__('collections').deque(maxlen=100)"))
    assert_flat(project.run_watched("train.py", "cache", "fork", 2))


@pytest.mark.parametrize("kind", ["packed", "plain"])
def test_level_workers_are_flat(project, kind):
    project.write(LOADER)
    run = project.run_unharmed("train.py", kind, "fork", 2)
    assert_flat(run)
    assert "5 processes were watched" in run.said and "worker" not in run.said


@pytest.mark.parametrize("rises", [True, False])
def test_a_child_without_pytorch_is_metered(project, rises):
    child = f"import time; kept = [(b'x' * ({rises} << 20), time.sleep(0.05)) for _ in range(60)]"
    project.write(TRAINER.format(f"subprocess.run([sys.executable, '-I', '-c', {child!r}])"))
    run = project.run_watched("--fail-on-growth", "train.py", "-")
    assert (run.status, run.report["verdict"]) == ((1, "inconclusive") if rises else (0, "flat"))
    assert ("kept rising" in run.said) == rises


def test_a_child_keeps_its_own_sitecustomize_path_and_modules(project):
    project.write("print('their own')", "site/sitecustomize.py")
    child = "import sys; print(sys.path, 'json' in sys.modules, sys.modules['sitecustomize'].__file__)"
    project.watch_unharmed(
        "import os, subprocess, sys\n"
        f"subprocess.run([{sys.executable!r}, '-c', {child!r}], env=os.environ | {{'PYTHONPATH': 'site'}})\n"
        "subprocess.run(['/usr/bin/env'], env={'A': 'b'})\n"
        "subprocess.run(['/bin/echo', 'bytes'], env=os.environb)\n"
    )


def test_a_watch_inside_a_watch_of_a_pytorch_that_cannot_be_read(fresh_project):
    fresh_project.write("", "torch.py")
    fresh_project.write("import torch\nprint('ran')", "inner.py")
    run = fresh_project.watch(f"import subprocess, sys\nsubprocess.run([sys.executable, *{WATCH}, 'inner.py'])")
    assert run.out == "ran\n" and "the watcher failed, and not your script" in run.said
