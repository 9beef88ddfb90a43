"""Steps in threads, pools and tasks."""

import os
import subprocess
import sys

import pytest
from harness import ENVIRONMENT, WATCH, assert_flat, assert_found, script

SERVICES = {
    "a pool": """
        from concurrent.futures import ThreadPoolExecutor
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(serve, range(100)))
    """,
    "asyncio": """
        import asyncio
        async def handle(i):
            await asyncio.sleep(0)
            serve(i)
        async def main():
            await asyncio.gather(*map(handle, range(100)))
        asyncio.run(main())
    """,
    "a thread for each request": """
        import threading
        for i in range(100):
            thread = threading.Thread(target=serve, args=[i])
            thread.start()
            thread.join()
    """,
    "a thread that outlives sys.exit()": """
        import threading
        def run():
            threading.main_thread().join()
            for i in range(100):
                serve(i)
        threading.Thread(target=run).start()
        sys.exit()
    """,
}
SERVE = """
        kept = []
        def serve(i):
            kept.append(model(batches[0][0]))  # stored
"""


@pytest.mark.parametrize("name", SERVICES)
def test_a_service(project, name):
    source = script(SERVE + SERVICES[name])
    run = project.watch(source)
    assert_found(run, source, "kept-graphs", "kept")
    assert run.report["steps"] >= 95


TWO_TRAINERS = """
    import copy, threading, time
    totals = [0, 0]
    def fit(index, net):
        for x, y in batches * 3:
            net.zero_grad()
            loss = net(x).square().mean()
            loss.backward()
            totals[index] = totals[index] + {}
    deep = nn.Sequential(model[0], *(nn.Linear(128, 128) for _ in range(8)))
    threads = [threading.Thread(target=fit, args=[i, copy.deepcopy(deep)]) for i in range(2)]
    threading.Thread(target=time.sleep, args=[100], daemon=True).start()
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
"""


def test_two_training_threads(project):
    run = project.watch_unharmed(script(TWO_TRAINERS.format("loss.item()")))
    assert_flat(run)
    assert run.report["steps"] == 240
    source = script(TWO_TRAINERS.format("loss  # stored"))
    assert_found(project.watch_unharmed(source), source, "history", "totals")


@pytest.mark.parametrize("tracer", ["None", "lambda *_: None"])
def test_no_tensor_is_read_while_another_thread_is_in_a_backward(project, tracer):
    source = script(f"""
        import threading, time, tallygrad.pytorch
        sys.settrace({tracer})
        inside, reads, read = [], collections.Counter(), tallygrad.pytorch.Reader.read_tensor
        def spy(*args):
            reads[bool(inside)] += 1
            return read(*args)
        tallygrad.pytorch.Reader.read_tensor = spy
        other, done = torch.ones(3, requires_grad=True), threading.Event()
        other.register_hook(lambda _: (inside.append(1), time.sleep(0.005), inside.clear())[0])
        def fit():
            while not done.is_set():
                other.sum().backward()
        thread = threading.Thread(target=fit)
        thread.start()
        for x, y in batches:
            train(x, y)
        done.set()
        thread.join()
        sys.exit(not reads[False] or reads[True])
    """)
    assert_flat(project.watch(source))


def test_a_thread_that_never_pauses_makes_it_inconclusive(project):
    source = script("""
        import threading
        lock, libc = ctypes.c_int(), ctypes.CDLL(None)
        libc.pthread_spin_init(ctypes.byref(lock), 0), libc.pthread_spin_lock(ctypes.byref(lock))
        threading.Thread(target=lambda: libc.pthread_spin_lock(ctypes.byref(lock)), daemon=True).start()
        for x, y in batches[:14]:
            train(x, y)
        os._exit(0)
    """)
    run = project.watch(source)
    assert run.report["verdict"] == "inconclusive" and "another thread" in run.said


@pytest.mark.parametrize("ending", ["x.sum().backward()", "pass"])
def test_one_line_that_calls_twelve_modules_is_one_step(project, ending):
    source = script(f"""
        layers = [nn.Linear(16, 16) for _ in range(12)]
        for x, _ in batches:
            for layer in layers:
                x = layer(x).relu()
            {ending}
    """)
    assert project.watch(source).report["steps"] in (39, 40)


@pytest.mark.parametrize("keep", ["pass", "kept.append(net)"])
def test_a_new_model_in_each_round_is_a_step(project, keep):
    source = script(f"kept = []\nfor x, _ in batches:\n    net = nn.Linear(16, 1)\n    net(x)\n    {keep}")
    assert project.watch(source).report["steps"] in (39, 40)


def test_new_threads_under_a_python_whose_loader_calls_our_malloc(tmp_path):
    """Debian's takes malloc's address, so the loader allocates a thread's dynamic variables through a hooked slot."""
    system = "/usr/bin/python{}.{}".format(*sys.version_info)
    if not os.path.exists(system):
        pytest.skip(f"there is no {system}")
    (tmp_path / "train.py").write_text(
        script("""
        import threading
        for x, y in batches:
            train(x, y)
            thread = threading.Thread(target=bytearray, args=[4096])
            thread.start(), thread.join()
        """)
    )
    environment = ENVIRONMENT | {"PYTHONPATH": os.pathsep.join(each for each in sys.path if "-packages" in each)}
    done = subprocess.run([system, *WATCH, "train.py"], cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert (done.returncode, done.stderr[:15]) == (0, "tallygrad: flat"), done.stderr
