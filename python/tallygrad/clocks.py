"""Wraps the calls of PyTorch's that can mark a step. native/clock.h chooses among them."""

import functools
import multiprocessing.process
import sys
import threading
from collections.abc import Callable
from types import ModuleType
from typing import Any

from . import _native


class Event:
    """As in native/clock.h."""

    MODULE, BATCH, BACKWARD, MANUAL = range(1, 5)


class Nesting(threading.local):
    inside = False


def is_compiling_test(torch: ModuleType) -> Callable[[], bool]:
    """A function that Dynamo, as it compiles, takes to be true."""
    for home in (getattr(torch, "compiler", None), torch._utils):
        if hasattr(home, "is_compiling"):
            return home.is_compiling  # type: ignore[union-attr, no-any-return]
    return lambda: False


def marker(
    torch: ModuleType, event: Callable[[int], bool], after_step: Callable[[], None], note_input: Callable[[Any], None]
) -> Callable[[int, Callable[..., Any]], Callable[..., Any]]:
    """Makes wrappers. The callbacks are never compiled, and only the outermost of nested calls is an event."""
    nesting = Nesting()
    is_compiling, is_tracing = is_compiling_test(torch), torch._C._is_tracing

    def marking(kind: int, call: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(call)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            if is_compiling() or nesting.inside or is_tracing():
                return call(*args, **kwargs)
            # Before a forward and after a backward, the least of a step's own memory is alive.
            if kind != Event.BACKWARD and event(kind):
                after_step()
            if kind == Event.MODULE:
                note_input((*args, *kwargs.values()))
            nesting.inside = True
            try:
                result = call(*args, **kwargs)
            finally:
                nesting.inside = False
            if kind == Event.BACKWARD and event(kind):
                after_step()
            return result

        # Dynamo may inline a wrapper, but must not compile one as a frame of its own.
        if skip := getattr(torch._C._dynamo.eval_frame, "skip_code", None):
            skip(wrapper.__code__)  # type: ignore[attr-defined]
        return wrapper

    return marking


class Inputs:
    """Tells the watchers of loops that mark their own steps what is passed to a module, while there are any."""

    def __init__(self) -> None:
        self.watchers: tuple[_native.Watcher, ...] = ()
        self.wrapper: Any = None

    def add(self, torch: ModuleType, watcher: _native.Watcher) -> None:
        if self.wrapper is None:
            marking = marker(torch, lambda _: False, lambda: None, self.tell)
            self.wrapper = torch.nn.Module.__call__ = marking(Event.MODULE, torch.nn.Module.__call__)
        self.watchers += (watcher,)

    def remove(self, torch: ModuleType, watcher: _native.Watcher) -> None:
        self.watchers = tuple(each for each in self.watchers if each is not watcher)
        if not self.watchers and torch.nn.Module.__call__ is self.wrapper:  # another's wrapper may have come on top
            torch.nn.Module.__call__, self.wrapper = self.wrapper.__wrapped__, None

    def tell(self, arguments: Any) -> None:
        for watcher in self.watchers:
            watcher.note_input(arguments)


inputs = Inputs()


def install(torch: ModuleType, watcher: _native.Watcher, after_step: Callable[[], None], unwatched: list[str]) -> None:
    marking = marker(torch, watcher.event, after_step, watcher.note_input)

    def noting(sentence: str, call: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(call)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            if sentence not in unwatched:
                unwatched.append(sentence)
            return call(*args, **kwargs)

        return wrapper

    loading = torch.utils.data.dataloader
    builtins = sys.modules.get("torch.jit._builtins")
    for name in ("backward", "grad"):
        setattr(torch.autograd, name, marking(Event.BACKWARD, getattr(torch.autograd, name)))
        if hasattr(builtins, "_register_builtin"):  # TorchScript knows these by their identity
            builtins._register_builtin(getattr(torch.autograd, name), f"aten::{name}")  # type: ignore[union-attr]
    torch.nn.Module.__call__ = marking(Event.MODULE, torch.nn.Module.__call__)
    loading._BaseDataLoaderIter.__next__ = marking(Event.BATCH, loading._BaseDataLoaderIter.__next__)
    process = multiprocessing.process.BaseProcess
    process.start = noting("child processes", process.start)  # type: ignore[method-assign]
    workers = loading._MultiProcessingDataLoaderIter
    workers.__init__ = noting("the DataLoader's worker processes; to watch those, set num_workers=0", workers.__init__)
