"""`tallygrad watch`: runs the script in a child, and stands in for it until the verdict is out.

    this process   passes signals on, and exits as the script does
    ├ the script   which tells the reporter what it finds, as do its own children
    └ the reporter

So there is a verdict however the script ends.
"""

import dataclasses
import json
import os
import signal
import sys
import threading
import traceback

from . import _native, launch, relay, stopping
from .reporter import Reporter, Request, close_descriptors
from .session import Session, Settings
from .startup import tallygrad_hooks as hooks


def wait_for_threads() -> None:
    """As Python does at its exit, where no exception changes the status."""
    try:
        threading._shutdown()  # type: ignore[attr-defined]
    except SystemExit:  # for --steps
        pass
    except BaseException as error:
        print(f"Exception ignored in: {threading!r}", file=sys.stderr)
        traceback.print_exception(launch.without_our_frames(error))


def run_script(request: Request, settings: Settings) -> object:
    """Returns what to pass to sys.exit()."""
    os.environ[hooks.SETTINGS] = json.dumps(dataclasses.asdict(settings))
    os.environ["PYTHONPATH"] = hooks.with_our_folder(os.environ.get("PYTHONPATH", ""))
    session = Session(settings, launchers=[frame.f_code.co_filename for frame in stopping.frames()])
    hooks.follow_children()
    hooks.AfterImport("torch", session.start)
    status: object = None
    ending: BaseException | None = None
    is_interrupted = False
    try:
        launch.run(request.target, request.arguments, request.is_module)
    except SystemExit as end:
        status, ending = end.code, end
    except BaseException as error:
        sys.excepthook(type(error), launch.without_our_frames(error), error.__traceback__)
        status, ending, is_interrupted = 1, error, isinstance(error, KeyboardInterrupt)
    # The training may be in a thread, which Python waits for even after sys.exit().
    if ending is None or (not status and any(not each.daemon for each in threading.enumerate()[1:])):
        ending = None
        wait_for_threads()
    session.end(ending)
    if is_interrupted:
        # Python ends by the signal only if the exception reaches it. The traceback has been printed already.
        sys.excepthook = lambda *_: None
        signal.signal(signal.SIGINT, signal.default_int_handler)
        raise KeyboardInterrupt
    return status


def watch(request: Request) -> object:
    """Returns only in the script's process, with what to pass to sys.exit()."""
    address = f"tallygrad-{os.urandom(16).hex()}"
    reporter = Reporter(request, address)
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    on_child = signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    if (script := os.fork()) == 0:
        _native.die_with_parent()
        reporter.socket.close()
        signal.signal(signal.SIGCHLD, on_child)
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        tolerance = (request.allowed_bytes_per_step, request.ignored)
        return run_script(request, Settings(address, os.getpid(), request.steps, *tolerance, request.rank))

    from_here, to_reporter = os.pipe()
    if (reporting := os.fork()) == 0:
        os.close(to_reporter)
        reporter.run(script, from_here)
    reporter.socket.close()
    close_descriptors(keep={to_reporter})
    status = relay.wait_for(script, to_reporter)
    has_passed = os.waitpid(reporting, 0)[1] == 0
    relay.exit_with(status or int(request.fail_on_growth and not has_passed))
