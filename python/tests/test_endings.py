"""However a job ends, it does so as it would alone, and there is a verdict."""

import json
import os
import pty
import signal
import subprocess
import sys
import time

import pytest
from harness import ENVIRONMENT, TIMEOUT, WATCH, assert_flat, assert_found, script

from tallygrad import _native

LEAKY = """
kept = []
for x, y in batches:
    train(x, y)
    kept.append(torch.ones(1 << 14))  # stored
sys.stdout.flush()
"""
DEATHS = {
    "SIGTERM": ("os.kill(os.getpid(), 15)", -15),
    "SIGKILL": ("os.kill(os.getpid(), 9)", -9),
    "SIGSEGV": ("ctypes.string_at(0)", -11),
    "SIGABRT": ("os.abort()", -6),
    "os._exit": ("os._exit(3)", 3),
    "exec": ("os.execv('/bin/true', ['true'])", 0),
}


@pytest.mark.parametrize("name", DEATHS)
def test_a_sudden_end(project, name):
    line, status = DEATHS[name]
    source = script(LEAKY + line)
    run = project.watch_unharmed(source, status)
    assert_found(run, source, "kept-tensors", "kept")
    assert (run.report["signal"], run.report["running"]) == (name if status < 0 else None, False)
    assert run.said.rpartition("tallygrad: ")[2].startswith("GROWS")


def test_os_exit_does_not_pass_a_leak(project):
    assert project.watch(script(LEAKY + "os._exit(0)"), "--fail-on-growth").status == 1


def test_a_rise_after_the_last_capture_is_not_flat(project):
    rise = "import time\nlate = b'x' * (400 << 20)\ntime.sleep(1.5)\nos.kill(os.getpid(), 9)"
    run = project.watch(script("for x, y in batches:\n    train(x, y)\n" + rise))
    assert run.report["verdict"] == "inconclusive" and "rose by" in run.said


def test_the_files_are_this_runs_and_are_refreshed(project):
    project.write('{"verdict": "of an earlier run"}', "r.json")
    project.write("of an earlier run", "r.html")
    project.write(
        script(
            """
import json, time
assert "earlier run" not in open("r.json").read() + open("r.html").read()
"""
            + LEAKY
            + """
while "kept.append(torch.ones" not in open("r.html").read():
    time.sleep(0.05)
assert [json.load(open("r.json"))[key] for key in ("verdict", "running")] == ["grows", True]
"""
        )
    )
    assert project.run(*WATCH, "--json", "r.json", "--report", "r.html", "train.py").status == 0


def test_json_on_standard_output_comes_once(project):
    project.write(script(LEAKY))
    lines = project.run(*WATCH, "--json", "/dev/stdout", "train.py").out.splitlines()
    assert len(lines) == 42 and json.loads(lines[-1])["grows"]


def test_it_speaks_only_to_the_first_standard_error(project):
    source = script("os.dup2(os.open('log', os.O_WRONLY | os.O_CREAT), 2)" + LEAKY)
    assert_found(project.watch(source), source, "kept-tensors")
    assert (project.folder / "log").read_text() == ""


def start(project, source, *flags, **options):
    command = [sys.executable, *WATCH, *flags, project.write(source)]
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    return subprocess.Popen(
        command, cwd=project.folder, env=ENVIRONMENT, text=True, start_new_session=True, **pipes | options
    )


def test_a_closed_standard_error_stays_the_scripts(fresh_project):
    source = "file = open('metrics.csv', 'w')\nprint(file.fileno(), file=file, flush=True)"
    start(fresh_project, source, preexec_fn=lambda: os.close(2)).communicate(timeout=TIMEOUT)
    assert (fresh_project.folder / "metrics.csv").read_text() == "2\n"


COUNTS_SIGNALS = """\
import signal, sys, time
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGRTMIN])
print(input(), flush=True)
signal.sigwait([signal.SIGRTMIN])
print("again" if signal.sigtimedwait([signal.SIGRTMIN], 0.5) else "once")
sys.exit(5)
"""


@pytest.mark.parametrize("kill", [os.kill, os.killpg])
def test_a_signal_comes_once(fresh_project, kill):
    """A real-time one, since those are never merged."""
    job = start(fresh_project, COUNTS_SIGNALS)
    print("typed", file=job.stdin, flush=True)
    assert job.stdout.readline() == "typed\n"
    time.sleep(0.2)
    kill(job.pid, signal.SIGRTMIN)
    assert (job.communicate(timeout=TIMEOUT)[0], job.returncode) == ("once\n", 5)


def test_a_signal_to_the_commands_children_hides_no_later_one(fresh_project):
    job = start(fresh_project, COUNTS_SIGNALS.replace("0.5", "30"))
    print("typed", file=job.stdin, flush=True)
    job.stdout.readline()
    time.sleep(0.2)
    for child in _native.Job().meter(0, _native.ProcessTree(job.pid)):
        if child != job.pid:
            os.kill(child, signal.SIGRTMIN)
    time.sleep(2)
    job.send_signal(signal.SIGRTMIN)
    assert job.communicate(timeout=TIMEOUT)[0] == "again\n"


def test_an_exception_while_python_waits_for_a_thread(fresh_project):
    source = "import os, threading, time\ndef run():\n    time.sleep(0.5), os.kill(os.getpid(), 2), time.sleep(0.5)\n"
    fresh_project.write(source + "threading.Thread(target=run).start()")
    assert fresh_project.run_watched("train.py").status == fresh_project.run("train.py").status


def test_no_daemon_thread_is_left_inside_the_watcher_at_exit(fresh_project):
    source = """import threading, time, tallygrad
inside = threading.Event()
def slow():
    inside.set(), time.sleep(0.5), print("left", flush=True)
def call():
    while True:
        tallygrad._native.call_quietly(slow)
threading.Thread(target=call, daemon=True).start()
inside.wait()"""
    fresh_project.write(source)
    run = fresh_project.run("train.py")
    assert run.status == 0 and "left" in run.out


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_to_kill_the_command_kills_the_script(fresh_project, number):
    job = start(fresh_project, "import time\nprint(flush=True)\ntime.sleep(1000)")
    job.stdout.readline()
    time.sleep(0.2)
    job.send_signal(number)
    assert number.name in job.communicate(timeout=TIMEOUT)[1]
    assert job.returncode == -number


def test_the_terminal_is_the_scripts(fresh_project):
    source = "import time\ntry:\n    print(input(), open('/dev/tty').isatty())\n    while True: time.sleep(0.1)\n"
    source += "except KeyboardInterrupt:\n    time.sleep(0.5)\n    print('saved')"
    ours, theirs = pty.openpty()
    job = start(fresh_project, source, stdin=theirs, stdout=theirs, preexec_fn=lambda: open(os.ttyname(0)).close())
    os.close(theirs)
    with open(ours, "r+b", buffering=0) as terminal:
        terminal.write(b"typed\n")
        assert [terminal.readline() for _ in range(2)] == [b"typed\r\n", b"typed True\r\n"]
        terminal.write(b"\x03")
        assert terminal.readline().endswith(b"saved\r\n")
        assert "Traceback" not in job.communicate(timeout=TIMEOUT)[1] and job.returncode == 0


@pytest.mark.parametrize("no_color", ["", "1"])
def test_a_terminal_gets_colour_unless_it_is_refused(project, no_color):
    project.write(script("total = 0\nfor x, y in batches:\n    total += train(x, y)"))
    ours, theirs = pty.openpty()
    environment = ENVIRONMENT | {"NO_COLOR": no_color, "TERM": "xterm"}
    subprocess.run([sys.executable, *WATCH, "train.py"], cwd=project.folder, env=environment, stderr=theirs, check=True)
    said = os.read(ours, 1 << 16).decode()
    os.close(ours), os.close(theirs)
    colours = ["\x1b[1;31mGROWS\x1b[0m by" in said, "stored at  \x1b[1;33mtrain.py:" in said, "\x1b" in said]
    assert "GROWS" in said and colours == [not no_color] * 3


def test_a_script_that_makes_its_own_group_keeps_the_terminal(fresh_project):
    ours, theirs = pty.openpty()
    source = "import os\nos.setpgrp()\nprint(input())"
    job = start(fresh_project, source, stdin=theirs, preexec_fn=lambda: open(os.ttyname(0)).close())
    os.write(ours, b"typed\n")
    assert job.communicate(timeout=TIMEOUT)[0] == "typed\n"
    os.close(ours), os.close(theirs)


ENDLESS = """\
import asyncio, atexit, multiprocessing, queue, threading
from concurrent.futures import ThreadPoolExecutor
log = open("log", "w")
log.write("buffered")
atexit.register(print, "at exit")
ready = threading.Event()
def step(*_):
    model(batches[0][0]).sum().backward()
def forever():
    while True:
        step()
def stubborn():
    while True:
        try:
            step()
        except:
            pass
async def task():
    while True:
        step()
        await asyncio.sleep(0)
async def service():
    tasks = [asyncio.create_task(task()) for _ in range(2)]
    await asyncio.Event().wait()
def pooled():
    with ThreadPoolExecutor(2) as pool:
        results = pool.map(lambda _: ready.wait() and step(), range(10_000))
        ready.set()
        list(results)
def prefetched():
    threading.Thread(target=queue.Queue().get).start()
    forever()
def beside(worker):
    worker.start()
    threading.Event().wait()
try:
    {}
finally:
    print("finally")
"""
STOPPED = {
    "a bare except": "stubborn()",
    "a thread that waits for the loop": "prefetched()",
    "a thread": "beside(threading.Thread(target=forever))",
    "a pool": "pooled()",
    "a task": "asyncio.run(service())",
    "a child": "beside(multiprocessing.get_context('fork').Process(target=forever))",
}


@pytest.mark.parametrize("name", STOPPED)
def test_steps_ends_the_job_cleanly(project, name):
    run = project.watch(script(ENDLESS.format(STOPPED[name])), "--steps", "100", "--fail-on-growth")
    assert_flat(run)
    assert (run.own_err, run.report["steps"]) == ("", 100)
    assert run.out.endswith("at exit\n" if name == "a bare except" else "finally\nat exit\n")
    if name in ("a bare except", "a thread that waits for the loop"):  # in the others, Python exits by itself
        assert (project.folder / "log").read_text() == "buffered"


RELAUNCHED = {
    "subprocess": "subprocess.run([sys.executable, __file__, 'again'], check=True)",
    "exec": "os.execv(sys.executable, [sys.executable, __file__, 'again'])",
    "a fork before the import": "os.fork() and os.wait() and print('the next trial')",
}


@pytest.mark.parametrize("name", RELAUNCHED)
def test_steps_lets_another_process_tidy_up(fresh_project, name):
    run = fresh_project.watch(
        f"""import atexit, os, subprocess, sys
if not sys.argv[1:]:
    {RELAUNCHED[name]}
import torch
atexit.register(print, "at exit")
try:
    while True:
        torch.ones(1, requires_grad=True).backward()
finally:
    print("finally")""",
        *("--steps", "20"),
    )
    assert_flat(run)
    assert (run.out, run.own_err) == ("finally\nat exit\n", "")


@pytest.mark.parametrize("earlier", [True, False])
def test_steps_leaves_pytest_its_own_status(project, earlier):
    tests = f"def test_a():\n    assert {earlier}\ndef test_b():\n    while True:\n        train(*batches[0])"
    project.write(script(tests), "test_it.py")
    run = project.run_watched("--steps", "20", "-m", "pytest", "-q", "test_it.py")
    assert (run.status, run.report["steps"]) == (int(not earlier), 20)
    assert ("1 passed" if earlier else "1 failed") in run.out and "tallygrad: flat" in run.said
