"""`tallygrad watch`: runs a script, and says what it finds on standard error."""

import contextlib
import functools
import os
import signal
import sys
import threading
import traceback
from dataclasses import dataclass
from types import ModuleType

from . import _native, clocks, launch
from .monitor import Watch
from .report import GrowthReport
from .sources import is_for_the_script


@dataclass
class Request:
    target: str
    arguments: list[str]
    is_module: bool
    json: str | None
    report: str | None
    steps: int | None
    fail_on_growth: bool
    allowed_bytes_per_step: int
    ignored: list[str]


class EnoughSteps(BaseException):
    """Ends the script for --steps. `except Exception` does not stop it."""


def rank_of_process() -> int | None:
    rank = os.environ.get("RANK", "")
    return int(rank) if rank.isdecimal() and "WORLD_SIZE" in os.environ else None


def file_for(path: str, rank: int | None) -> str:
    stem, extension = os.path.splitext(path)
    return path if rank is None else f"{stem}.rank{rank}{extension}"


class Session:
    def __init__(self, request: Request) -> None:
        self.request = request
        self.rank = rank_of_process()
        self.process = os.getpid()
        self.watch: Watch | None = None
        self.failure = ""

    def say(self, text: str) -> None:
        # To the descriptor, since the script may have replaced or closed sys.stderr.
        prefix = "tallygrad: " if self.rank is None else f"tallygrad: rank {self.rank}: "
        lines = [line for line in text.splitlines() if line]
        with contextlib.suppress(OSError):
            os.write(2, (prefix + "\n".join(lines) + "\n").encode(errors="replace"))

    def fail(self, reason: str) -> None:
        if not self.failure:
            self.failure = reason
            self.say(
                "the watcher failed, and not your script, which runs on unwatched:\n  "
                + reason.strip().replace("\n", "\n  ")
            )
        if self.watch:
            self.watch.native.close()

    def start(self, torch: ModuleType) -> None:
        try:
            self.watch = watch = Watch(self.request.allowed_bytes_per_step, self.request.ignored, of_main=True)
            if self.request.steps:
                watch.native.last_step = min(self.request.steps, sys.maxsize)
            after_step = functools.partial(_native.call_quietly, self.after_step)
            clocks.install(torch, watch.native, after_step, watch.unwatched)
            os.register_at_fork(after_in_child=watch.native.close)
            watch.native.watch_plain_loops(self.check_failure)
        except Exception as error:
            self.fail(repr(error))

    def check_failure(self) -> None:
        if self.watch and self.watch.native.failure:
            self.fail(self.watch.native.failure)

    def after_step(self) -> None:
        assert self.watch
        native = self.watch.native
        self.check_failure()
        if native.has_news:
            try:
                self.tell_news()
            except Exception as error:
                if is_for_the_script(error, error.__traceback__):
                    raise
                self.fail(repr(error))
        if native.steps >= native.last_step and threading.current_thread() is threading.main_thread():
            native.look(False, ())
            native.close()
            raise EnoughSteps

    def tell_news(self) -> None:
        for text in self.watch.native.take_news() if self.watch else []:
            self.say(text)

    def look_last(self, error: BaseException | None = None) -> None:
        """The frames of an exception still have their variables."""
        if self.watch and os.getpid() == self.process:
            frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__ if error else None)]
            with contextlib.suppress(KeyboardInterrupt):
                self.watch.native.look(True, frames)
            self.watch.native.close()

    def finish(self) -> bool:
        """Gives the verdict, and returns whether it grows."""
        if self.watch is None:
            self.say(
                "nothing was judged, since "
                + ("the watcher failed" if self.failure else "the script never imported torch")
            )
            empty = _native.empty_report()
            return self.write(GrowthReport(empty, ["the whole script"], self.rank))
        self.watch.native.close()
        self.check_failure()
        dynamo = sys.modules.get("torch._dynamo.utils")
        if dynamo and getattr(dynamo, "counters", {}).get("stats"):
            self.watch.unwatched.append("steps and lines inside compiled regions; what those keep was watched")
        try:
            self.tell_news()
            report = self.watch.report(rank=self.rank)
        except Exception as error:
            self.fail(repr(error))
            report = GrowthReport(_native.empty_report(), ["the whole script, since the watcher failed"], self.rank)
        self.say(str(report))
        return self.write(report)

    def write(self, report: GrowthReport) -> bool:
        for path, contents in ((self.request.json, report.to_json), (self.request.report, report.to_html)):
            try:
                if path:
                    _native.write_file(file_for(path, self.rank), contents())
            except _native.Error as error:
                self.say(str(error))
        return report.grows


def watch(request: Request) -> object:
    """Returns what to pass to sys.exit()."""
    session = Session(request)
    launch.AfterImport("torch", session.start)
    status: object = None
    is_interrupted = False
    try:
        launch.run(request.target, request.arguments, request.is_module)
        threading._shutdown()  # type: ignore[attr-defined]  # as Python does: the training may be in a thread
        session.look_last()
    except EnoughSteps:
        pass
    except SystemExit as end:
        status = end.code
        session.look_last(end)
    except BaseException as error:
        session.look_last(error)
        sys.excepthook(type(error), launch.without_our_frames(error), error.__traceback__)
        status, is_interrupted = 1, isinstance(error, KeyboardInterrupt)
    if os.getpid() != session.process:  # a child that the script forked
        return status

    grows = session.finish()
    if is_interrupted:
        # Python ends by the signal only if the exception reaches it. The traceback has been printed already.
        sys.excepthook = lambda *_: None
        signal.signal(signal.SIGINT, signal.default_int_handler)
        raise KeyboardInterrupt
    return 1 if (grows or session.failure) and request.fail_on_growth and not status else status
