"""The process that hears from all the others, meters them from outside, and alone writes the verdict and its files."""

import _socket
import contextlib
import json
import os
import select
import signal
import struct
import threading
import time
from dataclasses import dataclass
from typing import NoReturn

from . import _native, relay, stopping
from .report import GrowthReport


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
    rank: int | None


def close_descriptors(keep: set[int]) -> None:
    """Whoever reads a pipe of the script's must see its end when the script closes it."""
    for descriptor in set(map(int, os.listdir("/proc/self/fd"))) - keep:
        with contextlib.suppress(OSError):
            os.close(descriptor)


def is_a_stream(path: str) -> bool:
    return path.startswith(("/dev/std", "/dev/fd/", "/proc/")) or (os.path.exists(path) and not os.path.isfile(path))


def name_of(number: int) -> str:
    return signal.Signals(number).name if number in set(signal.Signals) else f"signal {number}"


class Reporter:
    def __init__(self, request: Request, address: str) -> None:
        """Before the script starts, so that no earlier run's file is left."""
        self.request, self.job = request, _native.Job()
        self.can_speak = os.path.exists("/proc/self/fd/2")  # else that number may go to any file
        self.files = [(request.json, GrowthReport.to_json), (request.report, GrowthReport.to_html)]
        self.said: set[str] = set()
        self.alive: list[int] = []
        self.status: int | None = None
        self.write(self.report_of(_native.Account()), is_final=False)
        self.socket = _socket.socket(_socket.AF_UNIX)
        self.socket.bind("\0" + address)
        self.socket.listen(_socket.SOMAXCONN)

    def report_of(self, account: _native.Account, running: bool = True, ended_by: str | None = None) -> GrowthReport:
        title = "".join(filter(str.isprintable, os.path.basename(self.request.target)))
        return GrowthReport(account, self.request.rank, title, running=running, signal=ended_by)

    def say(self, text: str) -> None:
        prefix = "tallygrad: " if self.request.rank is None else f"tallygrad: rank {self.request.rank}: "
        if self.can_speak:
            lines = "\n".join(filter(None, text.splitlines())).encode(errors="replace").decode()
            with contextlib.suppress(OSError):
                os.write(2, f"{prefix}{_native.coloured(lines, 2)}\n".encode())

    def say_once(self, text: str) -> None:
        if text not in self.said:
            self.said.add(text)
            self.say(text)

    def say_failed(self, reason: str) -> None:
        lines = reason.strip().replace("\n", "\n  ")
        self.say_once(f"the watcher failed, and not your script, which runs on unwatched:\n  {lines}")

    def write(self, report: GrowthReport, is_final: bool) -> list[str | None]:
        """Returns the paths that could not be written."""
        failed = []
        for path, contents in self.files:
            try:
                if path and not is_a_stream(path):
                    _native.write_file(path, contents(report))
                elif path and is_final:
                    with open(path, "a", encoding="utf-8") as stream:
                        stream.write(contents(report))
            except (_native.Error, OSError) as error:
                self.say_once(str(error))
                failed.append(path)
        return failed

    def await_status(self, from_command: int, when_ended: int) -> None:
        self.status = relay.pass_signals_on(from_command, self.script)
        os.close(when_ended)

    def hear(self) -> bool:
        """All that is waiting. Returns whether there was any."""
        has_heard = False
        while select.select([self.socket], [], [], 0)[0]:
            with contextlib.closing(_socket.socket(fileno=self.socket._accept()[0])) as line:  # type: ignore[attr-defined]
                process, user, _ = struct.unpack("iII", line.getsockopt(_socket.SOL_SOCKET, _socket.SO_PEERCRED, 12))
                if user != os.geteuid() and process not in self.alive:
                    continue
                line.settimeout(1)
                # The sender may have been killed in the middle.
                with contextlib.suppress(OSError, ValueError):
                    head, _, account = b"".join(iter(lambda: line.recv(1 << 16), b"")).decode().partition("\n")
                    self.take(process, json.loads(head), account)
                    has_heard = True
        return has_heard

    def take(self, process: int, news: dict[str, str], account: str) -> None:
        self.tree.adopt(process)
        for text in self.job.take(process, account):
            self.say(text)
        if news.get("failure"):
            self.say_failed(news["failure"])
        if who := news.get("stopped"):
            self.stopper.hear(process, who)
            self.meter()

    def meter(self) -> None:
        self.alive = self.job.meter(time.monotonic() - self.began, self.tree)

    def follow(self, ended: int) -> None:
        next_reading = next_writing = 0.0
        is_stale = False
        while self.status is None:
            select.select([self.socket.fileno(), ended], [], [], max(next_reading - time.monotonic(), 0))
            is_stale |= self.hear()
            now = time.monotonic()
            if now >= next_reading:
                self.meter()
                next_reading = now + min(0.1 + (now - self.began) / 50, 1)
            self.stopper.go_on(self.alive)
            if is_stale and now >= next_writing and self.status is None and any(path for path, _ in self.files):
                self.write(self.report_of(self.job.account()), is_final=False)
                is_stale, next_writing = False, now + max(1, 100 * (time.monotonic() - now))

    def end_the_rest(self) -> None:
        """After --steps, nothing of the job may stay."""
        for number in (signal.SIGTERM, signal.SIGKILL):
            deadline = time.monotonic() + stopping.IDLE_SECONDS
            while self.alive and time.monotonic() < deadline:
                time.sleep(0.05)
                self.hear()
                self.meter()
            for process in self.alive:
                with contextlib.suppress(OSError):
                    os.kill(process, number)

    def conclude(self) -> bool:
        """Returns whether the job has passed."""
        self.hear()
        if self.stopper.has_begun:
            self.end_the_rest()
        account = self.job.account()
        ended_by = name_of(-self.status) if self.status and self.status < 0 else None
        if ended_by and ended_by != "SIGINT":
            why = ", as when memory runs out" * (ended_by == "SIGKILL")
            account.unwatched += [f"the script's last moments, since it was ended by {ended_by}{why}"]
        report = self.report_of(account, running=False, ended_by=ended_by)
        failed = self.write(report, is_final=True)
        self.say(str(report))
        if self.request.report and self.request.report not in failed:
            self.say(f"the report is in {self.request.report}")
        return report.verdict == "flat" and not account.has_failed

    def run(self, script: int, from_command: int) -> NoReturn:
        has_passed, self.stopper = False, stopping.JobStopper(script)
        try:
            if not any(path and is_a_stream(path) for path, _ in self.files):
                close_descriptors(keep={2, from_command, self.socket.fileno()})
            self.script, self.tree, self.began = script, _native.ProcessTree(script), time.monotonic()
            ended, when_ended = os.pipe()
            threading.Thread(target=self.await_status, args=(from_command, when_ended)).start()
            self.follow(ended)
            has_passed = self.conclude()
        except Exception as error:
            self.say_failed(repr(error))
            self.stopper.go_on([])
        finally:
            os._exit(not has_passed)
