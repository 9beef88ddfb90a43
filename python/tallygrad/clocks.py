"""Wraps the calls of PyTorch's that can mark a step. native/clock.h chooses among them."""

import atexit
import functools
import sys
import threading
from collections.abc import Callable
from types import ModuleType
from typing import Any

from . import _native

atexit.register(_native.see_others_out)

Wrapper = tuple[Any, str, Any]  # its owner, its name there, and itself


class Event:
    """As in native/clock.h."""

    MODULE, BATCH, BACKWARD, FETCH, MANUAL = range(2, 7)


class Nesting(threading.local):
    inside = False


class Listener:
    """What the wrappers call. Dynamo must not compile these, so each is native, or is called quietly."""

    def __init__(self) -> None:
        self.nesting = Nesting()
        self.event: Callable[[int, object], bool] = lambda kind, callee: False
        self.after_step: Callable[[], None] = lambda: None
        self.enter: Callable[[int, object, Any], None] = lambda kind, callee, arguments: None
        self.leave: Callable[[int], None] = lambda kind: None
        self.note_fetcher: Callable[[Any], None] = lambda fetcher: None


def quietly(function: Callable[..., Any]) -> Callable[..., Any]:
    return functools.partial(_native.call_quietly, function)


def replace(owner: Any, name: str, wrapper: Any) -> None:
    """Gives the wrapper the name under which it is now found, so that it is pickled by that."""
    functools.update_wrapper(wrapper, getattr(owner, name))
    if isinstance(owner, type):
        wrapper.__module__, wrapper.__qualname__ = owner.__module__, f"{owner.__qualname__}.{name}"
    setattr(owner, name, wrapper)


def is_compiling_test(torch: ModuleType) -> Callable[[], bool]:
    """A function that Dynamo, as it compiles, takes to be true."""
    for home in (getattr(torch, "compiler", None), torch._utils):
        if hasattr(home, "is_compiling"):
            return home.is_compiling  # type: ignore[union-attr, no-any-return]
    return lambda: False


def mark(torch: ModuleType, listener: Listener, kind: int, owner: Any, name: str) -> Wrapper:
    """Only the outermost of nested calls is an event."""
    call, is_compiling, is_tracing = getattr(owner, name), is_compiling_test(torch), torch._C._is_tracing
    backward_id = torch._C._current_graph_task_id

    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if is_compiling():
            return call(*args, **kwargs)
        nesting = listener.nesting
        try:
            # A device's backward and DataParallel's replicas are inside another thread's call.
            if nesting.inside or is_tracing() or backward_id() != -1:
                return call(*args, **kwargs)
            if kind == Event.MODULE and "_is_replica" in vars(args[0]):
                return call(*args, **kwargs)
            if kind == Event.FETCH:
                listener.note_fetcher(args[0])
            # Before a forward and after a backward, the least of a step's own memory is alive.
            if kind != Event.BACKWARD and listener.event(kind, args[0]):
                listener.after_step()
            nesting.inside = True
            try:
                listener.enter(kind, args[0] if args else None, (*args, *kwargs.values()))
                result = call(*args, **kwargs)
            finally:
                nesting.inside = False
                listener.leave(kind)
            if kind == Event.BACKWARD and listener.event(kind, None):
                listener.after_step()
            return result
        except BaseException as error:
            error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next  # as without the wrapper
            raise

    # Dynamo may inline a wrapper, but must not compile one as a frame of its own.
    if skip := getattr(torch._C._dynamo.eval_frame, "skip_code", None):
        skip(wrapper.__code__)
    replace(owner, name, wrapper)
    return owner, name, wrapper


def mark_training(torch: ModuleType, listener: Listener) -> list[Wrapper]:
    wrappers = [mark(torch, listener, Event.BACKWARD, torch.autograd, name) for name in ("backward", "grad")]
    builtins = sys.modules.get("torch.jit._builtins")
    for _, name, wrapper in wrappers:
        if hasattr(builtins, "_register_builtin"):  # TorchScript knows these by their identity
            builtins._register_builtin(wrapper, f"aten::{name}")  # type: ignore[union-attr]
    return [*wrappers, mark(torch, listener, Event.MODULE, torch.nn.Module, "__call__")]


def mark_steps(torch: ModuleType, listener: Listener) -> list[Wrapper]:
    fetch = torch.utils.data._utils.fetch
    return [
        *mark_training(torch, listener),
        mark(torch, listener, Event.BATCH, torch.utils.data.dataloader._BaseDataLoaderIter, "__next__"),
        mark(torch, listener, Event.MODULE, torch.cuda.CUDAGraph, "replay"),  # a graph stands for the modules in it
        mark(torch, listener, Event.FETCH, fetch._MapDatasetFetcher, "fetch"),
        mark(torch, listener, Event.FETCH, fetch._IterableDatasetFetcher, "fetch"),
    ]


def unmark(wrappers: list[Wrapper]) -> bool:
    """Does nothing, and returns False, if another's wrapper has come on top of one."""
    if any(getattr(owner, name) is not wrapper for owner, name, wrapper in wrappers):
        return False
    for owner, name, wrapper in wrappers:
        setattr(owner, name, wrapper.__wrapped__)
    return True


class Calls:
    """Tells the watchers of loops that mark their own steps of each module and backward, while there are any."""

    def __init__(self) -> None:
        self.watchers: tuple[_native.Watcher, ...] = ()
        self.wrappers: list[Wrapper] = []
        self.listener = Listener()

    def add(self, torch: ModuleType, watcher: _native.Watcher) -> None:
        self.wrappers = self.wrappers or mark_training(torch, self.listener)
        self.tell((*self.watchers, watcher))

    def tell(self, watchers: tuple[_native.Watcher, ...]) -> None:
        hearer = watchers[0] if len(watchers) == 1 else self
        self.watchers, self.listener.enter, self.listener.leave = watchers, hearer.enter, hearer.leave

    def remove(self, watcher: _native.Watcher) -> None:
        """It closes the watcher too, since at Python's exit the hooks must stop reading frames."""
        watcher.close()
        self.tell(tuple(each for each in self.watchers if each is not watcher))
        if not self.watchers and unmark(self.wrappers):
            self.wrappers = []

    def enter(self, kind: int, callee: object, arguments: Any) -> None:
        for watcher in self.watchers:
            watcher.enter(kind, callee, arguments)

    def leave(self, kind: int) -> None:
        for watcher in self.watchers:
            watcher.leave(kind)


calls = Calls()
