"""Wraps the calls of PyTorch's that can mark a step. native/clock.h chooses among them."""

import functools
import multiprocessing.process
import sys
import threading
from collections.abc import Callable
from types import ModuleType
from typing import Any

from . import _native

listeners: list[_native.Watcher] = []
originals: list[Callable[..., Any]] = []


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
            skip(wrapper.__code__)
        return wrapper

    return marking


def report_inputs(torch: ModuleType, watcher: _native.Watcher) -> Callable[[], None]:
    """For a loop that marks its own steps. Returns what takes the wrapper off again."""
    if not listeners:
        originals.append(torch.nn.Module.__call__)
        torch.nn.Module.__call__ = marker(torch, lambda _: False, lambda: None, tell_listeners)(Event.MODULE, originals[0])
    listeners.append(watcher)

    def stop() -> None:
        listeners.remove(watcher)
        if not listeners:
            torch.nn.Module.__call__ = originals.pop()

    return stop


def tell_listeners(arguments: Any) -> None:
    for watcher in listeners:
        watcher.note_input(arguments)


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
