"""Imports the modules that it is given, and then forks a child for each command line that it reads.

Starting Python with PyTorch takes seconds, and a fork takes milliseconds.
"""

import atexit
import contextlib
import importlib
import json
import os
import runpy
import signal
import sys
import threading
import traceback


def run_as_python_would(words):
    """Runs `python WORDS`, and returns its exit status."""
    try:
        if words[0] == "-m":
            sys.argv, sys.path[0] = words[1:], os.getcwd()
            runpy.run_module(words[1], run_name="__main__", alter_sys=True)
        else:
            path = os.path.abspath(words[0])
            sys.argv, sys.path[0] = words, os.path.dirname(path)
            runpy.run_path(path, run_name="__main__")
    except SystemExit as stop:
        if stop.code is None or isinstance(stop.code, int):
            return stop.code or 0
        print(stop.code, file=sys.stderr)
        return 1
    except BaseException:
        traceback.print_exc()
        return 1
    return 0


def child(request):
    os.setsid()
    os.chdir(request["folder"])
    for descriptor, path in enumerate([os.devnull, request["out"], request["err"]]):
        os.dup2(os.open(path, os.O_RDWR | os.O_CREAT | os.O_TRUNC), descriptor)
    signal.alarm(request["timeout"])
    status = run_as_python_would(request["words"])
    threading._shutdown()
    atexit._run_exitfuncs()
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(status)  # unloading PyTorch would take longer than most scripts


def main():
    with contextlib.redirect_stdout(sys.stderr):
        for name in sys.argv[1:]:
            importlib.import_module(name)
    while line := sys.stdin.readline():
        pid = os.fork()
        if pid == 0:
            child(json.loads(line))
        print(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), flush=True)


if __name__ == "__main__":
    main()
