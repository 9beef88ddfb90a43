"""Writes scripts, runs them with and without the watcher, and reads what it says."""

import dataclasses
import itertools
import json
import os
import re
import subprocess
import sys
import textwrap
import unittest
from pathlib import Path

TIMEOUT = 180
ENVIRONMENT = os.environ | {"OMP_NUM_THREADS": "1", "HF_HUB_OFFLINE": "1", "GLOO_SOCKET_IFNAME": "lo"}
if "PYTHONPATH" in ENVIRONMENT:  # the scripts run in other folders
    ENVIRONMENT["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, ENVIRONMENT["PYTHONPATH"].split(os.pathsep)))
WATCH = ("-m", "tallygrad", "watch")

PRELUDE = """\
import collections, ctypes, functools, gc, os, sys
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

torch.manual_seed(0)
model = nn.Sequential(nn.Linear(16, 128), nn.Tanh(), nn.Linear(128, 1))
opt = torch.optim.SGD(model.parameters(), lr=1e-3)
steps = 40
batches = [(torch.randn(24, 16), torch.randn(24, 1)) for _ in range(steps)]

def train(x, y, net=model):
    loss = F.mse_loss(net(x), y)
    opt.zero_grad()
    loss.backward()
    opt.step()
    print(loss.item().hex())
    return loss

"""
# The last number shows whether the watcher drew from the script's random numbers.
POSTLUDE = "\nprint([p.detach().sum().item().hex() for p in model.parameters()], torch.rand(()).item())\n"


def script(body):
    return PRELUDE + textwrap.dedent(body).strip("\n") + POSTLUDE


def sides(diff):
    """The leaky and the fixed script of a diff, whose first column is `-`, `+` or a space."""
    lines = [line for line in diff.splitlines() if line.strip()]
    return [script("\n".join(line[1:] for line in lines if line[0] != other)) for other in "+-"]


def marked_lines(source, mark="# stored"):
    return [number for number, line in enumerate(source.splitlines(), 1) if mark in line]


@dataclasses.dataclass
class Run:
    status: int
    out: str = dataclasses.field(repr=False)
    err: str = dataclasses.field(repr=False)
    json_file: Path | None = None

    @property
    def report(self):
        return json.loads(self.json_file.read_text())

    @property
    def said(self):
        """The watcher's part of standard error."""
        return "".join(re.findall(self._SPEECH, self.err))

    @property
    def own_err(self):
        """The script's part."""
        return re.sub(self._SPEECH, "", self.err)

    _SPEECH = re.compile(r"^tallygrad:.*\n(?:[ \t].*\n)*", re.MULTILINE)


class Python:
    """Runs command lines in a new interpreter each. Only that shows what start-up and shut-down do."""

    def run(self, folder, *words):
        command = [sys.executable, *map(str, words)]
        done = subprocess.run(command, cwd=folder, env=ENVIRONMENT, capture_output=True, text=True, timeout=TIMEOUT)
        return Run(done.returncode, done.stdout, done.stderr)


class ForkedPython:
    """Runs them in forks of one that has imported some modules."""

    def __init__(self, *modules):
        command = [sys.executable, Path(__file__).with_name("fork_server.py"), *modules]
        pipe = subprocess.PIPE
        self.server = subprocess.Popen(command, env=ENVIRONMENT, stdin=pipe, stdout=pipe, text=True)

    def run(self, folder, *words):
        out, err = folder / "stdout", folder / "stderr"
        request = {"folder": folder, "words": list(map(str, words)), "out": out, "err": err, "timeout": TIMEOUT}
        print(json.dumps(request, default=str), file=self.server.stdin, flush=True)
        return Run(int(self.server.stdout.readline()), out.read_text(), err.read_text())

    def close(self):
        self.server.communicate()


class Project:
    """A user's folder, and a Python to run things in it."""

    def __init__(self, python, folder):
        self.python, self.folder, self.serial = python, folder, itertools.count()

    def write(self, source, name="train.py"):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(source)
        return path

    def run(self, *words):
        run = self.python.run(self.folder, *words)
        print("$ python", *words, f"# exit status {run.status}\n{run.err}")  # shown if the test fails
        return run

    def run_watched(self, *words):
        json_file = self.folder / f"report{next(self.serial)}.json"
        return dataclasses.replace(self.run(*WATCH, "--json", json_file, *words), json_file=json_file)

    def watch(self, source, *flags):
        self.write(source)
        return self.run_watched(*flags, "train.py")

    def watch_fragmenting(self, source, *arguments):
        """Whether malloc fragments depends on where its blocks happen to lie, so this shifts them until it does."""
        for shift in range(12):
            self.write(f"shift = [bytearray({1000 + 16 * shift}) for _ in range({301 * shift})]; " + source)
            run = self.run_watched("train.py", *arguments)
            if (
                run.report["resident"]["per_step"] > 1.7 * 2**20
            ):  # nearly every step has left a hole of 2 MiB, to the end
                return run
        raise unittest.SkipTest("this malloc does not fragment")

    def watch_unharmed(self, source, status=0):
        self.write(source)
        return self.run_unharmed("train.py", status=status)

    def run_unharmed(self, *words, status=0):
        """The watched run, once it has been seen to print and exit as a plain one does."""
        plain, watched = self.run(*words), self.run_watched(*words)
        assert plain.status == status
        assert watched.status == status
        assert watched.out == plain.out
        assert watched.own_err == plain.err
        assert "the watcher failed" not in watched.err
        return watched


def assert_flat(run):
    assert run.status == 0
    assert (run.report["verdict"], run.report["grows"], run.report["findings"]) == ("flat", False, [])


def assert_found(run, source, cause, holder="", verdict="grows"):
    """There is one finding. It is at the line marked `# stored`, or at none if no line is."""
    report = run.report
    assert (report["verdict"], report["grows"]) == (verdict, True)
    assert [finding["cause"] for finding in report["findings"]] == [cause]
    finding = report["findings"][0]
    assert holder in (finding["holder"] or "")
    assert finding["line"] in (marked_lines(source) or [None])
    if finding["line"]:
        assert Path(finding["file"]).name == "train.py"
        assert f"train.py:{finding['line']}" in run.said
    assert finding["fix"]
    return finding
