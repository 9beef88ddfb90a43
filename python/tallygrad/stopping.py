"""Ends a job for --steps. Each process ends by an exception, so that `finally` does its work, or else at once."""

import atexit
import contextlib
import gc
import io
import os
import signal
import sys
import threading
import time
import traceback
from types import FrameType
from typing import NoReturn

from . import _native

# To the script's main thread, which may be waiting for anything. It does nothing to a process that has no handler.
SIGNAL = signal.SIGURG
IDLE_SECONDS, LAUNCHERS_SECONDS, MOST_SECONDS = 3, 15, 60


def frames() -> list[FrameType]:
    return [frame for frame, _ in traceback.walk_stack(sys._getframe())]


def quiet_end() -> BaseException:
    """Threads, asyncio and multiprocessing all take SystemExit for a normal end. pytest takes it for a failure."""
    for frame in frames():
        if frame.f_code.co_name == "pytest_runtestloop" and (session := frame.f_locals.get("session")):
            end: BaseException = sys.modules["pytest"].exit.Exception("enough steps", int(session.testsfailed > 0))
            return end
    return SystemExit(0)


def end_now() -> NoReturn:
    """Does what Python would at its exit, but waits for no thread."""
    atexit.unregister(_native.see_others_out)
    cleaner = threading.Thread(target=atexit._run_exitfuncs, daemon=True)
    with contextlib.suppress(RuntimeError):  # Python is exiting already
        cleaner.start()
        cleaner.join(IDLE_SECONDS)
    for each in gc.get_objects():
        if issubclass(type(each), io.TextIOWrapper | io.BufferedWriter | io.BufferedRandom):
            with contextlib.suppress(Exception):
                each.flush()
    os._exit(0)


def end_if_stuck(is_a_child: bool) -> None:
    """The exception may have been caught, as by a pool, or a thread may wait for the one that has ended."""
    main, idle, orphaned = threading.main_thread(), 0, 0
    for _ in range(MOST_SECONDS):
        before = time.process_time()
        time.sleep(1)
        has_others = any(each is not main and not each.daemon for each in threading.enumerate())
        is_exiting = getattr(threading, "_SHUTTING_DOWN", False)
        idle = idle + 1 if time.process_time() - before < 0.02 else 0
        orphaned += has_others and is_exiting
        children = getattr(sys.modules.get("multiprocessing.process"), "_children", ())
        awaits_children = is_exiting and any(not each.daemon for each in tuple(children))
        if orphaned > 1 or (idle >= IDLE_SECONDS and (has_others or is_a_child or awaits_children)):
            break
    end_now()


class Stopper:
    def __init__(self, is_needed: bool, is_a_child: bool) -> None:
        self.told: set[threading.Thread] = set()
        self.is_a_child = is_a_child
        with contextlib.suppress(ValueError):  # only the main thread may
            if is_needed:
                signal.signal(SIGNAL, self.on_signal)

    def on_signal(self, *_: object) -> None:
        if threading.current_thread() not in self.told:
            self.stop()

    def stop(self) -> NoReturn:
        """In each thread that takes a step, from the last one on."""
        thread, main = threading.current_thread(), threading.main_thread()
        if thread is main and thread in self.told:
            end_now()
        # A pool catches the exception, and goes on to fail its other tasks. Any other thread has swallowed it.
        if thread in self.told and not any("/concurrent/futures/" in each.f_code.co_filename for each in frames()):
            threading.Event().wait()
        is_first = not self.told
        self.told.add(thread)
        if is_first:
            with contextlib.suppress(RuntimeError):
                threading.Thread(target=end_if_stuck, args=[self.is_a_child], daemon=True).start()
            if logging := sys.modules.get("logging"):  # asyncio logs what a task died of
                logging.getLogger("asyncio").addFilter(lambda record: SystemExit not in (record.exc_info or ()))
            if thread is not main and main.ident:
                signal.pthread_kill(main.ident, SIGNAL)
        raise quiet_end()


class JobStopper:
    """In the reporter. Ends the script once another process has taken the last step."""

    def __init__(self, script: int) -> None:
        self.script, self.has_begun = script, False
        self.child: int | None = None
        self.tell_at = self.end_at = float("inf")

    def hear(self, process: int, who: str) -> None:
        """Ranks all stop in the same step, and their launcher then ends by itself.

        Any other child's parent would take its end for a result, or kill it on its own way out. So the script is held
        still until that child has tidied up.
        """
        if who == "root":
            self.child, self.tell_at = None, 0 if self.child else float("inf")
        elif not self.has_begun and who == "rank":
            self.tell_at = time.monotonic() + LAUNCHERS_SECONDS
        elif not self.has_begun:
            self.child, self.tell_at = process, time.monotonic() + MOST_SECONDS
            _native.signal_main_thread(self.script, signal.SIGSTOP)
        self.has_begun = True

    def go_on(self, alive: list[int]) -> None:
        now = time.monotonic()
        if now >= self.tell_at or (self.child and self.child not in alive):
            self.child, self.tell_at, self.end_at = None, float("inf"), now + MOST_SECONDS + IDLE_SECONDS
            _native.signal_main_thread(self.script, SIGNAL)
            _native.signal_main_thread(self.script, signal.SIGCONT)
        elif now >= self.end_at:  # it has become another program
            _native.signal_main_thread(self.script, signal.SIGTERM)
