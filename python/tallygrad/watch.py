"""`tallygrad watch`: runs the script in a child, and stands in for it until the verdict is out.

    this process   passes signals on, and exits as the script does
    ├ the script   which tells the reporter what it finds, as do its own children
    └ the reporter

So there is a verdict however the script ends.
"""

import contextlib
import dataclasses
import json
import os
import resource
import signal
import sys
import threading
from typing import NoReturn

from . import _native, launch
from .reporter import Reporter, Request, close_descriptors
from .session import Session, Settings
from .startup.sitecustomize import AfterImport, additions_to, follow_subprocesses

FOR_THE_TERMINAL = (signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU)


def run_script(request: Request, settings: Settings) -> object:
    """Returns what to pass to sys.exit()."""
    os.environ.update(additions_to(os.environ, json.dumps(dataclasses.asdict(settings))))
    session = Session(settings, is_root=True)
    if request.steps:
        session.stopper.listen()
    AfterImport("subprocess", follow_subprocesses)
    AfterImport("torch", session.start)
    status: object = None
    ending, is_interrupted = None, False
    try:
        launch.run(request.target, request.arguments, request.is_module)
    except SystemExit as end:
        status, ending = end.code, end.__traceback__
    except BaseException as error:
        sys.excepthook(type(error), launch.without_our_frames(error), error.__traceback__)
        status, ending, is_interrupted = 1, error.__traceback__, isinstance(error, KeyboardInterrupt)
    # The training may be in a thread, which Python waits for even after sys.exit().
    if ending is None or (not status and any(not each.daemon for each in threading.enumerate()[1:])):
        ending = None
        try:
            threading._shutdown()  # type: ignore[attr-defined]  # as Python does
        except SystemExit:  # for --steps
            pass
        except KeyboardInterrupt:
            is_interrupted = True
    session.end(ending)
    if is_interrupted:
        # Python ends by the signal only if the exception reaches it. The traceback has been printed already.
        sys.excepthook = lambda *_: None
        signal.signal(signal.SIGINT, signal.default_int_handler)
        raise KeyboardInterrupt
    return status


def wait_for(script: int, to_reporter: int) -> int:
    """The script's status. The reporter passes each signal on, since it can tell one that went to the whole group."""
    parent = os.getppid()
    while True:
        received = signal.sigwaitinfo(signal.valid_signals())
        if received.si_signo != signal.SIGCHLD:
            target = parent if received.si_pid == script else script
            try:
                os.write(to_reporter, f"{received.si_signo} {target}\n".encode())
            except OSError:
                if received.si_pid != os.getpid():  # the SIGPIPE of that very write
                    os.kill(script, received.si_signo)
            continue
        while (changed := os.waitpid(script, os.WNOHANG | os.WUNTRACED))[0]:
            if not os.WIFSTOPPED(changed[1]):
                return os.waitstatus_to_exitcode(changed[1])
            if os.WSTOPSIG(changed[1]) in FOR_THE_TERMINAL:  # the shell waits for this process to stop
                raise_by_default(os.WSTOPSIG(changed[1]))


def raise_by_default(number: int) -> None:
    if number != signal.SIGKILL:
        signal.signal(number, signal.SIG_DFL)
    os.kill(os.getpid(), number)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [number])
    signal.pthread_sigmask(signal.SIG_BLOCK, [number])


def exit_with(status: int) -> NoReturn:
    if status < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # the script's own core is the one to keep
        raise_by_default(-status)
    os._exit(status if status >= 0 else 128 - status)


def watch(request: Request) -> object:
    """Returns only in the script's process, with what to pass to sys.exit()."""
    address = f"tallygrad-{os.urandom(16).hex()}"
    settings = Settings(address, request.steps, request.allowed_bytes_per_step, request.ignored, request.rank)
    reporter = Reporter(request, address)
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    on_child = signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    if (script := os.fork()) == 0:
        _native.die_with_parent()
        reporter.socket.close()
        signal.signal(signal.SIGCHLD, on_child)
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        return run_script(request, settings)

    from_here, to_reporter = os.pipe()
    if (reporting := os.fork()) == 0:
        os.close(to_reporter)
        reporter.run(script, from_here)
    reporter.socket.close()
    close_descriptors(keep={to_reporter})
    status = wait_for(script, to_reporter)
    with contextlib.suppress(OSError):
        os.write(to_reporter, f"end {status}\n".encode())
    has_passed = os.waitpid(reporting, 0)[1] == 0
    exit_with(status or int(request.fail_on_growth and not has_passed))
