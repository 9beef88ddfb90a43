"""The watch over one process of a job. It writes to none of the job's files, and only tells the reporter."""

import _socket
import atexit
import contextlib
import errno
import json
import os
import sys
import traceback
from collections.abc import Sequence
from dataclasses import dataclass
from types import ModuleType
from typing import Any

from . import _native, clocks, copies
from .monitor import account_of, save_recording
from .pytorch import Reader
from .sources import Owner, Sources, is_for_the_script
from .startup.tallygrad_hooks import SETTINGS, forget_this_frame
from .stopping import Stopper

PATIENCE = 2  # seconds, for the reporter


@dataclass
class Settings:
    """Every process of the job has them, from its environment."""

    address: str
    script: int  # its process number
    steps: int | None
    allowed_bytes_per_step: int
    ignored: list[str]
    rank: int | None  # of the script's own process


def rank_of_process() -> int | None:
    rank = os.environ.get("RANK", "")
    return int(rank) if rank.isdecimal() and "WORLD_SIZE" in os.environ else None


def is_a_shortage(error: BaseException | None) -> bool:
    """As Python, the system and PyTorch's C++ tell of one."""
    if isinstance(error, OSError):
        return error.errno == errno.ENOMEM
    is_pytorchs = type(error) is RuntimeError or type(error).__name__ == "OutOfMemoryError"
    return isinstance(error, MemoryError) or (
        is_pytorchs and ("std::bad_alloc" in str(error) or str(error).startswith("Failed to allocate a"))
    )


class Session:
    current: "Session | None" = None

    def __init__(self, settings: Settings, launchers: Sequence[str] = ()) -> None:
        Session.current = self
        self.settings, self.launchers = settings, launchers
        self.listener = clocks.Listener()
        self.stopper = Stopper(bool(settings.steps), not self.is_root)
        self.watcher: _native.Watcher | None = None
        self.failure = ""
        self.rank: int | None = None
        self.samples: list[copies.Sample] = []
        self.has_ended = self.had_findings = self.is_starting_workers = False

    @property
    def is_root(self) -> bool:
        return os.getpid() == self.settings.script

    def start(self, torch: ModuleType) -> None:
        self.torch = torch
        self.stopper.is_a_child = not self.is_root  # there may have been a fork since
        try:
            self.reader, self.sources = Reader(torch), Sources(torch, True)
            self.sources.owners.update(dict.fromkeys(self.launchers, Owner.HIDDEN))
            self.listener.after_step = clocks.quietly(self.after_step)
            self.listener.note_fetcher = clocks.quietly(self.note_fetcher)
            watcher = self.begin_watch()
            clocks.mark_steps(torch, self.listener)
            self.follow_children()
            self.tell()
            watcher.watch_plain_loops(self.tell)
        except Exception as error:
            self.fail(error)

    def begin_watch(self) -> _native.Watcher:
        settings = self.settings
        self.watcher = watcher = _native.Watcher(
            self.reader, self.sources, float(settings.allowed_bytes_per_step), settings.ignored, False
        )
        watcher.last_step = min(settings.steps or sys.maxsize, sys.maxsize)
        self.listener.event, self.listener.enter, self.listener.leave = watcher.event, watcher.enter, watcher.leave
        self.worker: int | None = None
        self.copies: copies.Copies | None = None
        self.has_ended = self.had_findings = False
        return watcher

    def follow_children(self) -> None:
        process, loading = sys.modules["multiprocessing.process"].BaseProcess, self.torch.utils.data.dataloader
        bootstrap, start_workers = process._bootstrap, loading._MultiProcessingDataLoaderIter.__init__

        def run_child(child: Any, *args: Any, **kwargs: Any) -> Any:
            """It may leave by os._exit()."""
            try:
                return bootstrap(child, *args, **kwargs)
            finally:
                self.end()

        def start_sampled_workers(iterator: Any, loader: Any, *args: Any, **kwargs: Any) -> None:
            _native.call_quietly(self.sample, loader)
            self.is_starting_workers = True
            try:
                start_workers(iterator, loader, *args, **kwargs)
            except BaseException as error:
                forget_this_frame(error)
                raise
            finally:
                self.is_starting_workers = False

        clocks.replace(process, "_bootstrap", run_child)
        clocks.replace(loading._MultiProcessingDataLoaderIter, "__init__", start_sampled_workers)
        os.register_at_fork(after_in_child=self.after_fork)

    def sample(self, loader: Any) -> None:
        with self.guarded():
            self.samples = copies.sample(_native.attributes_of(loader).get("dataset"), self.sources.modules())

    def after_fork(self) -> None:
        _native.end_others_quiet()
        self.stopper, self.listener.nesting = Stopper(bool(self.settings.steps), True), clocks.Nesting()
        if self.watcher and not self.failure:
            self.watcher.close()
            self.parents_watcher = self.watcher  # to free it would copy its pages
            self.begin_watch().is_spared = True
            if not self.is_starting_workers:
                self.watcher.watch_plain_loops(self.tell)

    def note_fetcher(self, fetcher: object) -> None:
        if not self.watcher or self.has_ended:
            return
        if self.worker is None and (info := self.torch.utils.data.get_worker_info()):
            self.worker, self.copies = info.id, copies.Copies(self.samples)
            self.watcher.is_spared, self.watcher.last_step = True, sys.maxsize
        if self.worker is not None:
            self.watcher.roots["worker"] = fetcher

    @contextlib.contextmanager
    def guarded(self) -> Any:
        try:
            yield
        except Exception as error:
            if is_for_the_script(error, error.__traceback__):
                raise
            self.fail(error)

    def fail(self, error: Exception) -> None:
        if self.watcher:
            self.watcher.close()
        if not self.failure:
            self.failure = repr(error)
            account = _native.Account()
            account.has_failed, account.unwatched = True, ["a process in which the watcher failed"]
            self.send(account, failure=self.failure)

    def name(self) -> str:
        distributed = self.torch.distributed
        child = sys.modules["multiprocessing.process"].current_process()
        is_a_child = child.name != "MainProcess" or self.worker is not None
        if distributed.is_available() and distributed.is_initialized():
            self.rank = distributed.get_rank()
        elif self.rank is None and (rank := os.environ.get("RANK", os.environ.get("LOCAL_RANK", ""))).isdecimal():
            self.rank = int(rank)
        has_rank = self.rank not in (None, self.settings.rank)
        if self.is_root:
            return ""
        if self.worker is not None:
            return f"DataLoader worker {self.worker}" + f" of rank {self.rank}" * has_rank
        if is_a_child:
            return str(child.name) + f" of rank {self.rank}" * has_rank
        return f"rank {self.rank}" if has_rank else f"{os.path.basename(sys.argv[0])} (process {os.getpid()})"

    def tell(self, **news: object) -> None:
        if not self.watcher or self.failure:
            return
        with self.guarded():
            for sample, size in self.copies.read(not self.watcher.is_spared) if self.copies else ():
                self.watcher.note_copy(sample.holder, self.store_of(sample, size), sample.items, size)
            account = account_of(self.watcher, self.reader)
            account.process = "".join(filter(str.isprintable, self.name()))
            account.is_final = self.has_ended
            for sample in self.copies.blinded if self.copies else ():
                account.unwatched += [f"whether workers copy {sample.holder}, since a capture copied it first"]
            dynamo = sys.modules.get("torch._dynamo.utils")
            if dynamo and getattr(dynamo, "counters", {}).get("stats") and self.worker is None:
                account.unwatched += ["steps and lines inside compiled regions; what those keep was watched"]
            self.send(account, failure=self.watcher.failure, **news)

    def store_of(self, sample: copies.Sample, size: int) -> object:
        if size > 1 << 20 and sample.store is None:
            sample.store = self.sources.find_filling(sample.name, bool(sample.scope))
        return sample.store

    def send(self, account: _native.Account, **news: object) -> None:
        """It holds no descriptor in between, which the script might close, or count."""
        message = f"{json.dumps(news)}\n{account.to_json()}".encode()
        try:
            with contextlib.closing(_socket.socket(_socket.AF_UNIX)) as line:
                line.settimeout(PATIENCE)
                line.connect("\0" + self.settings.address)
                line.sendall(message, _socket.MSG_NOSIGNAL)
                line.shutdown(_socket.SHUT_WR)
                # So that what the reporter says of it does not land in the middle of the script's own lines.
                if account.has_findings or self.had_findings or account.has_failed or "stopped" in news:
                    line.recv(1)
                self.had_findings = account.has_findings
        except OSError as error:
            if is_for_the_script(error, error.__traceback__):
                raise
            if isinstance(error, ConnectionRefusedError) and self.watcher:  # this process has outlived the job
                self.watcher.close()

    def after_step(self) -> None:
        assert self.watcher
        if self.watcher.steps < self.watcher.last_step:
            return self.tell()
        if not self.has_ended:
            who = "root" if self.is_root else "rank" if self.name().startswith("rank") else "child"
            self.end(is_last=False, stopped=who)
        self.stopper.stop()

    def end(self, error: BaseException | None = None, is_last: bool = True, **news: object) -> None:
        """The frames of an exception still have their variables."""
        if not self.watcher or self.has_ended:
            return
        self.has_ended = True
        self.watcher.has_finished = (
            is_last and self.is_root and (error is None or (isinstance(error, SystemExit) and not error.code))
        )
        if is_a_shortage(error):
            self.watcher.note_other_shortage()
        with contextlib.suppress(KeyboardInterrupt):
            self.watcher.look(
                is_last, [frame for frame, _ in traceback.walk_tb(None if error is None else error.__traceback__)]
            )
        self.watcher.close()
        self.tell(**news)
        if self.is_root:
            save_recording(self.watcher)


def join(torch: ModuleType) -> None:
    """In a Python that the job has started."""
    if Session.current is None and SETTINGS in os.environ:
        session = Session(Settings(**json.loads(os.environ[SETTINGS])))
        session.start(torch)
        atexit.register(lambda: session.end(getattr(sys, "last_value", None)))
