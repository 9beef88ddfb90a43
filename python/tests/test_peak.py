"""The peak is the true one, and is split rightly by kind, line and module."""

import ctypes.util
import json
import os
import textwrap
from pathlib import Path

import harness
import pytest
import torch
from harness import marked_lines

import tallygrad

NETWORKS = Path(__file__).with_name("networks.py")
MIB = 1 << 20
# Four blocks, each of which saves 4 MiB of attention weights.
ATTENTION = """\
import sys
import torch
from torch import nn

class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.mix = nn.Linear(8, 8)

    def forward(self, x):
        keys = self.mix(x)
        weights = (keys @ x.mT).softmax(-1)  # stored
        return weights @ x

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks = nn.ModuleList(Block() for _ in range(4))

    def forward(self, x):
        for block in self.blocks:
            x = block(x)
        return x

net = Net()
optimizer = torch.optim.Adam(net.parameters())
for step in range(14):
    optimizer.zero_grad()
    net(torch.randn(4, 512, 8)).sum().backward()
    optimizer.step()
"""


def assert_like_the_profiler(project, name):
    plain, watched = project.run(NETWORKS, name, "profiled"), project.run_watched(NETWORKS, name)
    assert (plain.status, watched.status, watched.out) == (0, 0, plain.out)
    report = watched.report
    assert report["peak_live_bytes"] == pytest.approx(int((project.folder / "profiled").read_text()), rel=0.01)
    assert sum(report["peak"]["parts"].values()) == report["peak_live_bytes"]
    return report["peak"]


@pytest.mark.parametrize("seed", range(int(os.environ.get("TALLY_PEAK_NETWORKS", 5))))
def test_a_random_network_peaks_as_the_profiler_says(project, seed):
    assert_like_the_profiler(project, seed)


def test_so_does_resnet18(project):
    assert assert_like_the_profiler(project, "resnet18")["parts"]["parameters"] == 4 * 11_689_512


@pytest.mark.parametrize("how", ["checkpointed", "compiled"])
def test_so_does_gpt2(library_project, how):
    pytest.importorskip("transformers")
    assert_like_the_profiler(library_project, f"gpt2-{how}")


def assert_attention_explained(run):
    peak = run.report["peak"]
    largest = peak["lines"][0]
    assert (largest["line"], largest["bytes"]) == (marked_lines(ATTENTION)[0], 16 * MIB)
    assert largest["modules"] == [f"blocks.{i}" for i in range(4)]
    assert (peak["step"], peak["device"], run.report["out_of_memory"]) == (2, "cpu", False)
    weights = 4 * 4 * (8 * 8 + 8)
    assert (peak["parts"]["parameters"], peak["parts"]["optimizer_state"]) == (weights, 2 * weights + 8 * 4)
    assert 16 * MIB <= peak["parts"]["saved_for_backward"] < 17 * MIB
    assert {"name": "blocks.1.mix", "bytes": 4 * (8 * 8 + 8) + 4 * 512 * 8 * 4} in peak["modules"]
    assert run.report["verdict"] == "flat"


def test_the_line_and_the_modules_that_save_the_most(project):
    run = project.watch(ATTENTION)
    assert_attention_explained(run)
    assert "train.py:12    weights = " in run.said
    assert "in blocks.0, blocks.1 and 2 more, saved for backward" in run.said
    assert len(run.said.splitlines()) <= 8


@pytest.mark.parametrize("allocator", ["tcmalloc_minimal", "jemalloc"])
def test_under_another_malloc(fresh_project, monkeypatch, allocator):
    if not (library := ctypes.util.find_library(allocator)):
        pytest.skip(f"{allocator} is not installed")
    monkeypatch.setitem(harness.ENVIRONMENT, "LD_PRELOAD", library)
    assert_attention_explained(fresh_project.watch(ATTENTION))


UPSAMPLING = """\
stage1 = nn.Sequential(nn.ConvTranspose3d(8, 8, 4, 2, 1), nn.LeakyReLU(0.1, inplace=True), nn.BatchNorm3d(8))
stage2 = nn.ConvTranspose3d(8, 1, 4, 2, 1)
volume = torch.rand(1, 8, 16, 32, 32)
volume = stage1(volume)  # stored
volume = stage2(volume)
"""


@pytest.mark.parametrize("source", [UPSAMPLING, f"def main():\n{textwrap.indent(UPSAMPLING, '    ')}main()\n"])
def test_a_script_with_no_loop(project, source):
    """As in the report on ConvTranspose3d. The input is 0.5 MiB, and each later volume 4 MiB."""
    source = "import torch\nfrom torch import nn\n" + source
    run = project.watch(source)
    assert run.said.startswith("tallygrad: no step was seen, so growth is not judged")
    peak = run.report["peak"]
    assert peak["parts"]["saved_for_backward"] == pytest.approx(8.5 * MIB, rel=0.001)
    assert peak["parts"]["parameters"] == 4 * (8 * 8 * 64 + 8 + 16 + 8 * 64 + 1)
    assert {each["line"]: each["bytes"] for each in peak["lines"]}[marked_lines(source)[0]] // MIB == 8


def test_a_data_set_is_not_saved_for_backward_though_its_slices_are(project):
    run = project.watch(
        harness.script("""
        data = torch.randn(100_000, 16)
        for start in range(0, 400, 20):
            train(data[start : start + 20], torch.randn(20, 1))
        """)
    )
    parts = run.report["peak"]["parts"]
    assert parts["saved_for_backward"] < MIB // 8 < 6_400_000 < parts["other"]


def test_a_peak_before_the_loop(project):
    source = harness.script("""
        mean = torch.ones(1 << 20).mean()  # stored
        for x, y in batches:
            train(x, y)
        """)
    run = project.watch(source)
    assert (run.report["peak"]["step"], run.report["peak"]["lines"][0]["line"]) == (0, marked_lines(source)[0])
    assert "before the first step" in run.said


def test_the_highest_process_speaks_for_the_job(project):
    run = project.watch(
        harness.script("""
        import multiprocessing

        def work():
            for _ in range(3):
                train(torch.randn(4096, 16), torch.randn(4096, 1))

        child = multiprocessing.get_context("fork").Process(target=work, name="worker")
        child.start()
        child.join()
        for x, y in batches:
            train(x, y)
        """)
    )
    assert (run.report["peak"]["process"], run.report["peak_live_bytes"] // MIB) == ("worker", 6)


def test_a_check_counts_the_tensors_that_are_older_than_itself(no_garbage):
    def peak_beside(old):
        model = torch.nn.Linear(256, 256)
        report = tallygrad.check_growth(lambda: (old, model(torch.ones(64, 256)).sum().backward()), steps=12)
        return json.loads(report.to_json())["peak"]

    with_little, with_much = peak_beside(torch.ones(1)), peak_beside(torch.ones(1 + MIB))
    assert with_much["bytes"] - with_little["bytes"] == 4 * MIB
    assert with_much["parts"]["parameters"] >= 4 * 257 * 256


def test_a_pytorch_whose_allocator_is_not_heard(project):
    """Memory from NumPy stands in for an allocator that the hooks miss."""
    project.write("import torch\nfor _ in range(20):\n    torch.ones(3, requires_grad=True).sum().backward()\n")
    launcher = project.write(
        "import sys, numpy, torch\n"
        "torch.empty = lambda *_, **__: torch.from_numpy(numpy.ones(1))\n"
        "from tallygrad.cli import main\n"
        "sys.exit(main())\n",
        "launcher.py",
    )
    run = project.run(launcher, "watch", "--json", "report.json", "train.py")
    report = json.loads((project.folder / "report.json").read_text())
    assert (report["verdict"], report["peak"], report["peak_live_bytes"]) == ("flat", None, None)
    assert "peak       not measured: this build of PyTorch" in run.said
