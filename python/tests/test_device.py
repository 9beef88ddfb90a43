"""What differs on a GPU, shown on the stand-in of device/: backward on another thread, and memory in a cache.

The stand-in is slow, so of the known cases only those run that match TALLY_DEVICE_CASES, or else the lessons.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from harness import ENVIRONMENT, assert_flat, assert_found, marked_lines, script
from test_known_cases import BY_LUCK, LARGE, ON_PURPOSE, SCRIPTS, assert_right, imports, leaks
from test_peak import ATTENTION, MIB, NETWORKS

# Arrays that view a tensor, workers, and operations that the stand-in lacks.
NEED_THE_HOST = {"numpy_view", "predictions", "once_an_epoch", "worker_shared_batches", "sparse_grad", "per_rollout"}
CASES = [
    each
    for each in SCRIPTS
    if each.match(os.environ.get("TALLY_DEVICE_CASES", "lesson_*"))
    and not imports(each) & LARGE
    and each.stem not in NEED_THE_HOST | BY_LUCK | ON_PURPOSE
]


def test_the_tests_for_a_gpu(python_with_a_device):
    command = [sys.executable, Path(__file__).with_name("test_cuda.py")]
    done = subprocess.run(command, env=ENVIRONMENT | {"TALLY_DEVICE": "gpu"}, capture_output=True, text=True)
    assert done.stderr.endswith("\nOK\n"), done.stderr


@pytest.mark.parametrize("path", CASES, ids=lambda path: path.stem)
def test_a_known_case(device_project, path):
    if leaks(path):
        assert_right(device_project.run_watched(path, "leaky").report, path)
    run = device_project.run_watched(path, "fixed")
    assert (run.status, run.report["grows"]) == (0, False)


@pytest.mark.parametrize("seed", range(int(os.environ.get("TALLY_DEVICE_LOOPS", 6))))
def test_a_mixed_loop(device_project, seed):
    outcome, account, report = json.loads(device_project.run(Path(__file__).with_name("mixed_loops.py"), seed).out)
    assert outcome.startswith("right"), f"{account}\n{report}"


@pytest.mark.parametrize("seed", range(int(os.environ.get("TALLY_PEAK_NETWORKS", 3))))
def test_a_random_network_peaks_as_the_allocator_says(device_project, seed):
    run = device_project.watch(
        f"import runpy, sys, torch\nsys.argv[1:] = ['{seed}']\nrunpy.run_path({str(NETWORKS)!r}, run_name='__main__')\n"
        "print(torch.gpu.max_memory_allocated())"
    )
    assert run.report["peak_live_bytes"] == sum(run.report["peak"]["parts"].values()) == int(run.out.split()[-1])


def test_the_line_that_saves_the_most(device_project):
    peak = device_project.watch(ATTENTION).report["peak"]
    assert (peak["device"], peak["lines"][0]["line"]) == ("device:0", marked_lines(ATTENTION)[0])
    assert 16 * MIB <= peak["parts"]["saved_for_backward"] < 17 * MIB


@pytest.mark.parametrize("reentrant", [True, False])
def test_a_checkpoint_runs_its_layers_again_on_the_devices_thread(device_project, reentrant):
    source = script(f"""
        from torch.utils.checkpoint import checkpoint
        class Net(nn.ModuleList):
            def forward(self, x):
                for layer in self:
                    x = checkpoint(layer, x, use_reentrant={reentrant})
                return x
        def main(net, kept):
            for x, _ in batches:
                out = net(x.clone().requires_grad_())
                out.mean().backward()
                kept.append(out.detach())  # stored
        main(Net(nn.Linear(16, 16) for _ in range(12)), [])
    """)
    run = device_project.watch(source)
    assert_found(run, source, "kept-tensors", "kept")
    assert run.report["steps"] == 40


@pytest.mark.parametrize("last_line", ["loss.backward()", "pass"])
def test_data_parallels_threads(device_project, last_line):
    source = script(f"""
        class Parallel(nn.Module):
            def forward(self, x):
                parts = x.chunk(12)
                replicas = [model[0]._replicate_for_data_parallel() for _ in parts]
                for each in replicas:
                    each.weight, each.bias = model[0].weight * 1, None
                results = {{}}
                work = lambda i: results.update({{i: replicas[i](parts[i])}})
                threads = [threading.Thread(target=work, args=[i]) for i in range(len(parts))]
                [each.start() for each in threads], [each.join() for each in threads]
                return torch.cat(list(results.values()))
        import threading
        net, total = Parallel(), 0
        for x, _ in batches:
            loss = net(x).mean()
            total += loss  # stored
            {last_line}
        total /= 40
    """)
    run = device_project.watch(source)
    assert_found(run, source, "history", "total")
    assert 39 <= run.report["steps"] <= 40


@pytest.mark.parametrize("leaks_too", [False, True])
def test_a_device_thread_that_always_finishes_first(device_project, leaks_too):
    """As on a busy machine. Its calls to wake the backward's caller then stay in PyTorch's queue."""
    source = script(f"""
        import concurrent.futures, tallygrad
        os.sched_setaffinity(0, {{min(os.sched_getaffinity(0))}})
        train(*batches[0])
        # Only the backward gives way to every other thread, or the test would starve on such a machine.
        give_way = lambda: os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))
        caller, malloc = concurrent.futures.ThreadPoolExecutor(1, initializer=give_way), ctypes.CDLL(None).malloc
        def hook(gradient):
            {leaks_too} and malloc(1024)
        model[0].weight.register_hook(hook)
        report = tallygrad.check_growth(lambda: caller.submit(model(batches[0][0]).sum().backward).result())
        assert "autograd's queue" in str(report), report
        open("sources", "w").write(repr([each.source.strip() for each in report.findings]))
    """)
    assert device_project.run(device_project.write(source)).status == 0
    assert (device_project.folder / "sources").read_text() == repr(["True and malloc(1024)"] * leaks_too)


def test_a_replayed_graph(device_project):
    start = "import runpy, torch\ntorch.cuda.CUDAGraph.replay = lambda graph: None\n"
    device_project.write(start + "runpy.run_module('tallygrad', run_name='__main__')", "start.py")
    source = script("""
        for x, y in batches[:4]:
            train(x, y)
        class Graph:
            replay = torch.cuda.CUDAGraph.replay
        kept, graphs = [], [Graph() for _ in range(12)]
        for _ in range(200):
            for graph in graphs:
                graph.replay()
            kept.append(x.clone())  # stored
    """)
    device_project.write(source)
    run = device_project.run("start.py", "watch", "--json", "r.json", "train.py")
    run.json_file = device_project.folder / "r.json"
    assert_found(run, source, "kept-tensors", "kept")
    assert 200 <= run.report["steps"] <= 204


def test_a_device_that_starts_late(project, python_with_a_device):
    source = script(f"""
        sys.path.append({str(Path(__file__).parent)!r})
        import device.standin
        for step, (x, y) in enumerate(batches * 2):
            train(x, y)
            step > 10 and torch.gpu.caching_allocator_alloc(2**20)
    """)
    assert_found(project.watch(source), source, "foreign")


def test_cudas_allocator_calls_the_profiler_through_slots():
    library = Path(torch.__file__).with_name("lib") / "libc10_cuda.so"
    if not library.exists():
        pytest.skip("this PyTorch is for the CPU alone")
    slots = subprocess.check_output(["readelf", "-rW", library], text=True)
    assert "_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE" in slots
    assert "_ZN3c1027reportOutOfMemoryToProfilerElmmNS_6DeviceE" in slots


@pytest.mark.parametrize("log", ["pass", "log.append(loss.detach())"])
def test_a_log_hides_no_leak_of_the_allocators(device_project, log):
    source = script(f"""
        log = []
        for x, y in batches:
            loss = train(x, y)
            torch.gpu.caching_allocator_alloc(65536)
            {log}
    """)
    run = device_project.watch(source)
    assert assert_found(run, source, "foreign")["host_bytes"] == 0
    assert run.report["per_step"]["bytes"] == pytest.approx(65536, rel=0.01)
    assert run.report["forecast"]["limit"] == "gpu:0's 16 GiB"
    assert run.report["forecast"]["step"] == pytest.approx(2**34 / 65536, rel=0.01)


def test_logged_scalars_take_a_block_each_and_are_no_leak(device_project):
    body = (
        "log = []\nfor x, y in batches * 12:\n    loss = train(x, y).detach()\n    log += [loss * i for i in range(10)]"
    )
    assert_flat(device_project.watch(script(body)))


def test_an_allocator_that_keeps_no_statistics(device_project):
    source = script("""
        def refuse(device=None):
            raise RuntimeError("CUDAPluggableAllocator does not yet support getDeviceStats.")
        torch.gpu.memory_allocated = torch.gpu.memory_reserved = refuse
        kept = []
        for x, _ in batches:
            kept.append(model(x))  # stored
    """)
    run = device_project.watch_unharmed(source)
    assert_found(run, source, "kept-graphs", "kept")
    assert run.report["devices"][0]["parts"]["kept"] > 38 * 24 * 128 * 4  # what the graphs have saved


def test_a_device_that_does_not_tell_its_size(device_project):
    source = script("""
        torch.gpu.get_device_properties = lambda index: {}[index]
        kept = []
        for x, _ in batches:
            kept.append(model(x))  # stored
    """)
    assert_found(device_project.watch_unharmed(source), source, "kept-graphs", "kept")


def test_a_leak_on_the_host_is_not_blamed_for_a_full_device(device_project):
    source = script("""
        torch.gpu.set_per_process_memory_fraction(1 / 512)
        kept = []
        for x, y in batches:
            train(x, y)
            kept.append(torch.zeros(2**20, device="cpu"))
        torch.empty(2**24)
    """)
    assert "The step itself needs too much" in device_project.watch(source).said


@pytest.mark.skipif(torch.__version__ < "2.6", reason="DTensor was not yet public")
def test_a_dtensor_has_the_size_of_its_shard(project):
    source = script("""
        from torch.distributed.tensor import DTensor, Shard, init_device_mesh
        from torch.testing._internal.distributed.fake_pg import FakeStore
        torch.distributed.init_process_group("fake", rank=0, world_size=8, store=FakeStore())
        mesh, kept = init_device_mesh("cpu", (8,)), []
        for x, y in batches:
            train(x, y)
            kept.append(DTensor.from_local(torch.zeros(32, 1024), mesh, [Shard(0)]))  # stored
    """)
    run = project.watch(source)
    assert assert_found(run, source, "kept-tensors")["holder"] == "kept"
    assert run.report["per_step"]["tensor_bytes"] == pytest.approx(128 << 10, rel=0.001)
