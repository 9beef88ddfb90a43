"""Jobs that are mixed at random from threads, children, workers, hooks, compilation and ways to end.

Each must print, write and exit as it does alone, and leave no process behind. TALLY_MIXED_JOBS says how many there
are, and TALLY_MIXED_SEED the first seed.
"""

import contextlib
import os
import random
import time
from pathlib import Path

import pytest
from harness import Project
from test_harm import compiles

JOBS = int(os.environ.get("TALLY_MIXED_JOBS", 5))
FIRST_SEED = int(os.environ.get("TALLY_MIXED_SEED", 0))

# Only the main thread of the first process prints. The others write files.
SCRIPT = """\
import asyncio, atexit, ctypes, multiprocessing, os, signal, subprocess, sys, threading, warnings
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
import torch
from torch import nn

warnings.filterwarnings("ignore", ".*fork")
kept = []

class Data(torch.utils.data.Dataset):
    def __len__(self):
        return 4 * {steps}
    def __getitem__(self, i):
        sample = torch.full((4096,), (i % 7) / 7)
        if {data_leaks}:
            kept.append(sample)
        return sample[:8].clone()

def fit(name, workers=0, compiled=False):
    generator = torch.Generator().manual_seed(len(name))
    net = nn.Sequential(nn.Linear(8, 32), nn.Tanh(), nn.Linear(32, 32), nn.ReLU(inplace=True), nn.Linear(32, 1))
    for each in net.parameters():
        each.data.normal_(0, 0.1, generator=generator)
    {hook}
    forward = torch.compile(net, backend="aot_eager") if compiled else net
    options = dict(multiprocessing_context=METHOD, persistent_workers={persistent}) if workers else dict()
    loader = torch.utils.data.DataLoader(Data(), 4, num_workers=workers, generator=generator, **options)
    total = 0
    with open(name + ".csv", "w") as log:
        for epoch in range({epochs}):
            for x in loader:
                net.zero_grad()
                loss = forward(x).square().mean()
                loss.backward()
                with torch.no_grad():
                    for each in net.parameters():
                        each -= 0.1 * each.grad
                {leak}
                print(loss.item().hex(), file=log)
    return loss.item()

def run(*workers):
    for each in workers:
        each.start()
    for each in workers:
        each.join()
    return [getattr(each, "exitcode", None) for each in workers]

async def service():
    return await asyncio.gather(asyncio.to_thread(fit, "task"), asyncio.to_thread(fit, "other task"))

def on_term(*_):
    print("saving")
    sys.exit(7)

METHOD = {method!r}
if __name__ == "__main__" and sys.argv[1:]:
    fit(sys.argv[1])
elif __name__ == "__main__":
    context = multiprocessing.get_context(METHOD)
    atexit.register(print, "at exit")
    {parts}
    sys.stdout.flush()
    {ending}
"""
PARTS = [
    "print(run(*(threading.Thread(target=fit, args=['t' * n]) for n in (1, 2, 3))))",
    "with ThreadPoolExecutor(2) as pool: print(list(pool.map(fit, ['a', 'bb', 'ccc'])))",
    "print(asyncio.run(service()))",
    "print(run(context.Process(target=fit, args=['child'])))",
    "with context.Pool(1) as pool: print(pool.map(fit, ['pooled']))",
    "with ProcessPoolExecutor(1, context) as pool: print(pool.submit(fit, 'executed').result())",
    "print(subprocess.run([sys.executable, __file__, 'again']).returncode)",
    "print(subprocess.run('echo $0; exit 3', shell=True, capture_output=True))",
    "print(fit('loaded', workers=2))",
    "print(fit('lone worker', workers=1))",
    "threading.Thread(target=threading.Event().wait, daemon=True).start()",
]
HOOKS = [
    "pass",
    "net[0].register_forward_hook(lambda module, args, output: output * 2)",
    "net[0].weight.register_hook(lambda gradient: gradient.clamp(-0.01, 0.01))",
    "net[4].register_full_backward_hook(lambda *_: None)",
]
LEAKS = ["pass", "total = total + loss", "kept.append(loss)", "kept.append(torch.ones(4096))"]
ENDINGS = [
    "pass",
    "sys.exit(3)",
    "sys.exit('no more data')",
    "raise ValueError('bad batch')",
    "raise KeyboardInterrupt",
    "os._exit(4)",
    "os.kill(os.getpid(), signal.SIGTERM)",
    "os.kill(os.getpid(), signal.SIGKILL)",
    "signal.signal(signal.SIGTERM, on_term); os.kill(os.getpid(), signal.SIGTERM)",
    "ctypes.string_at(0)",
    "threading.Thread(target=fit, args=['late']).start()",
]


def job_of(seed):
    choose = random.Random(seed)
    parts = choose.sample(PARTS, choose.randint(1, 3))
    if choose.randrange(3):
        parts.insert(
            choose.randint(0, len(parts)), f"print(fit('own', compiled={choose.random() < 0.3 and compiles()}))"
        )
    return SCRIPT.format(
        steps=choose.choice([3, 14, 30]),
        epochs=choose.randint(1, 2),
        data_leaks=choose.randrange(3) == 0,
        persistent=choose.randrange(2) == 0,
        method=choose.choice(["fork", "fork", "spawn", "forkserver"]),
        hook=choose.choice(HOOKS),
        leak=choose.choice(LEAKS),
        parts="\n    ".join(parts),
        ending=choose.choice(ENDINGS),
    )


def processes_in(folder):
    """Python's own helpers leave a moment after the script."""
    deadline = time.monotonic() + 10
    while True:
        found = []
        for link in Path("/proc").glob("[0-9]*/cwd"):
            with contextlib.suppress(OSError):
                found += [link.parent.name] * (link.readlink() == folder)
        if not found or time.monotonic() > deadline:
            return found
        time.sleep(0.05)


@pytest.mark.parametrize("seed", range(FIRST_SEED, FIRST_SEED + JOBS))
def test_a_mixed_job(python_with_torch, tmp_path, seed):
    outcomes = []
    for side in ("alone", "watched"):
        project = Project(python_with_torch, tmp_path / side)
        project.write(job_of(seed))
        run = project.run("train.py") if side == "alone" else project.run_watched("train.py")
        assert processes_in(project.folder) == []
        files = {path.name: path.read_text() for path in project.folder.glob("*.csv")}
        others = {path.name for path in project.folder.iterdir() if path != run.json_file}
        outcomes.append((run.status, run.out, files, others))
    assert outcomes[0] == outcomes[1]
    assert "the watcher failed" not in run.err
    assert run.said and run.report["running"] is False
