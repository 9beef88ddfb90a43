"""When memory runs out, the report says what was alive, what was asked for, and what is to blame."""

import shutil
import subprocess
from pathlib import Path

import pytest
import torch
from harness import marked_lines

MIB = 1 << 20
PRELUDE = """\
import ctypes, resource, sys
import torch
from torch import nn

ctypes.CDLL(None).mallopt(-3, 1 << 20)  # large blocks go back to the system at once
model = nn.Sequential(*(nn.Sequential(nn.Linear(64, 64), nn.Tanh()) for _ in range(16)))

def leave_room(mebibytes):
    mapped = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (mapped + (mebibytes << 20), resource.RLIM_INFINITY))

def train(rows):
    loss = model(torch.randn(rows, 64)).sum()  # trains
    loss.backward()
"""


def run_out(project, body, status=1):
    run = project.watch(PRELUDE + body)
    assert run.status == status
    assert run.report["out_of_memory"] is True
    assert "the watcher failed" not in run.err
    headline = run.said.split("tallygrad: ")[-1].splitlines()[0]
    assert headline.startswith("out of memory") and "flat" not in headline
    failure = run.report["failure"]
    assert sum(failure["parts"].values()) == failure["bytes"]
    return failure, headline


def test_in_the_first_step(project):
    failure, headline = run_out(project, "leave_room(200)\ntrain(1 << 17)\n")
    assert "in step 1, asking for 32 MiB. The step itself needs too much." in headline
    assert (failure["blame"], failure["asked_bytes"], failure["recovered"]) == ("step", 32 * MIB, False)
    assert failure["lines"][0]["line"] == failure["asked_at"]["line"] == marked_lines(PRELUDE, "# trains")[0]
    assert failure["parts"]["saved_for_backward"] >= 96 * MIB
    assert "no_grad" not in [each["kind"] for each in failure["advice"]]  # its backward had no chance to come


def test_at_one_large_batch(project):
    failure, headline = run_out(
        project, "for step in range(1, 20):\n    leave_room(200)\n    train(1 << 17 if step == 15 else 64)\n"
    )
    assert "in step 15" in headline and headline.endswith("Nothing leaks.")
    assert (failure["blame"], failure["advice"][0]["kind"]) == ("step", "batch")


def test_in_the_first_batch_of_a_validation(project):
    body = (
        "for _ in range(3):\n    train(64)\nleave_room(200)\nmodel.eval()\nmodel(torch.randn(1 << 17, 64))  # stored\n"
    )
    advice = run_out(project, body)[0]["advice"][0]
    assert (advice["kind"], [advice["line"]]) == ("no_grad", marked_lines(PRELUDE + body))


@pytest.mark.parametrize(("mebibytes", "words"), [(8, "A leak is to blame: it GROWS"), (40, "to blame")])
def test_by_a_leak_however_few_its_steps(project, mebibytes, words):
    body = f"""
train(64)
leave_room(260)
kept = []
while True:
    train(64)
    kept.append(torch.ones({mebibytes} << 18))
"""
    failure, headline = run_out(project, body)
    assert failure["blame"] == "leak"
    assert words in headline


def test_a_frozen_network_that_passes_gradients_on_is_no_validation(project):
    body = "leave_room(200)\nmodel.eval()\nmodel(nn.Linear(64, 64)(torch.randn(1 << 17, 64))).sum().backward()\n"
    assert "no_grad" not in [each["kind"] for each in run_out(project, body)[0]["advice"]]


def test_when_arrays_have_taken_the_room(project):
    body = "train(1 << 15)\nleave_room(100)\nblob = bytearray(80 << 20)\ntrain(1 << 15)\n"
    failure, headline = run_out(project, body)
    assert failure["blame"] == "other"
    assert "something else has taken the memory" in headline


def test_by_holes_in_the_heap(project):
    body = """
blocks = [torch.ones(1 << 17) for _ in range(400)]
del blocks[::2]
leave_room(20)
torch.ones(8 << 20)
"""
    failure, _ = run_out(project, body)
    assert (failure["blame"], failure["cached_bytes"] // (10 * MIB)) == ("cache", 10)


@pytest.mark.parametrize(
    "error",
    [
        "MemoryError()",
        "RuntimeError('std::bad_alloc')",
        "OutOfMemoryError('Failed to allocate a Tensor object')",
        "type('OutOfMemoryError', (MemoryError,), {})()",
    ],
)
def test_each_error_that_a_small_request_ends_in(project, error):
    """Which one a full process gets depends on the allocation that fails first."""
    body = f"from torch.cuda import OutOfMemoryError\nfor _ in range(14):\n    train(64)\nraise {error}\n"
    assert project.watch(PRELUDE + body).report["out_of_memory"]


def test_when_the_watcher_has_no_room_either(project):
    body = """
for _ in range(14):
    train(64)
leave_room(30)
kept = []
while True:
    kept.append(torch.empty(1))
"""
    run = project.watch(PRELUDE + body)
    assert run.status != 0
    assert "flat" not in run.said


def test_a_handler_that_calls_the_model_has_not_gone_on(project):
    failure, _ = run_out(project, "try:\n    train(1 << 40)\nfinally:\n    model(torch.ones(1, 64))\n")
    assert failure["recovered"] is False


def test_that_the_script_catches(project):
    body = """
for step in range(20):
    try:
        train(1 << 40 if step == 4 else 64)
    except RuntimeError:
        pass
"""
    failure, headline = run_out(project, body, status=0)
    assert (failure["step"], failure["recovered"]) == (5, True)
    assert "but it went on" in headline


def test_of_memory_that_is_no_tensor(project):
    failure, headline = run_out(project, "for _ in range(14):\n    train(64)\nbytearray(1 << 60)\n")
    assert failure["asked_bytes"] is None
    assert "no tensor" in headline


def test_the_error_is_the_same_as_without_the_watcher(project):
    project.write("import torch\ntry:\n    torch.empty(1 << 58)\nexcept RuntimeError as error:\n    print(error)\n")
    assert "DefaultCPUAllocator" in project.run_unharmed("train.py").out


# Makes the calls that CUDA's caching allocator makes. It is no device, so this shows only that they are understood.
REPORTS = """
struct Device { signed char type = 1, index = 1; };
void report(void*, long, long, long, Device) asm("_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE");
void refuse(long, long, long, Device) asm("_ZN3c1027reportOutOfMemoryToProfilerElmmNS_6DeviceE");
extern "C" void change(long block, long size, long all) { report((void*)(block << 32), size << 20, 0, all << 20, {}); }
extern "C" void fail(long size, long all) { refuse(size << 20, 0, all << 20, {}); }
"""


@pytest.mark.skipif(not shutil.which("c++"), reason="needs a compiler")
@pytest.mark.parametrize(("reserved", "blame"), [(1000, "cache"), (320, "step")])
def test_on_a_device(project, reserved, blame):
    libraries = Path(torch.__file__).with_name("lib")
    source = project.write(REPORTS, "device.cpp")
    # Its slots are read-only, as those of a hardened build are.
    flags = ["-shared", "-fPIC", f"-L{libraries}", "-lc10", "-Wl,-z,relro,-z,now"]
    subprocess.run(["c++", source, *flags, "-o", project.folder / "device.so"], check=True)
    body = f"""
device = ctypes.CDLL("./device.so")
for _ in range(14):
    train(64)
device.change(1, 400, 400)
device.change(1, -400, 400)
device.change(2, 300, {reserved})  # stored
device.fail(200, {reserved})
sys.exit(1)
"""
    failure, headline = run_out(project, body)
    assert "on cuda:1 in step 14, asking for 200 MiB" in headline
    assert (failure["blame"], failure["bytes"], failure["cached_bytes"]) == (blame, 300 * MIB, (reserved - 300) * MIB)
    assert [each["line"] for each in failure["lines"]] == marked_lines(PRELUDE + body)
