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
        self.note_input: Callable[[Any], None] = lambda arguments: None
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


def mark(torch: ModuleType, listener: Listener, kind: int, owner: Any, name: str) -> None:
    """Only the outermost of nested calls is an event."""
    call, is_compiling, is_tracing = getattr(owner, name), is_compiling_test(torch), torch._C._is_tracing

    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if is_compiling():
            return call(*args, **kwargs)
        nesting = listener.nesting
        try:
            if nesting.inside or is_tracing():
                return call(*args, **kwargs)
            if kind == Event.FETCH:
                listener.note_fetcher(args[0])
            # Before a forward and after a backward, the least of a step's own memory is alive.
            if kind != Event.BACKWARD and listener.event(kind, args[0]):
                listener.after_step()
            if kind == Event.MODULE:
                listener.note_input((*args, *kwargs.values()))
            nesting.inside = True
            try:
                result = call(*args, **kwargs)
            finally:
                nesting.inside = False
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


class Inputs:
    """Tells the watchers of loops that mark their own steps what is passed to a module, while there are any."""

    def __init__(self) -> None:
        self.watchers: tuple[_native.Watcher, ...] = ()
        self.wrapper: Any = None

    def add(self, torch: ModuleType, watcher: _native.Watcher) -> None:
        if self.wrapper is None:
            listener = Listener()
            listener.note_input = self.tell
            mark(torch, listener, Event.MODULE, torch.nn.Module, "__call__")
            self.wrapper = torch.nn.Module.__call__
        self.watchers += (watcher,)

    def remove(self, torch: ModuleType, watcher: _native.Watcher) -> None:
        self.watchers = tuple(each for each in self.watchers if each is not watcher)
        if not self.watchers and torch.nn.Module.__call__ is self.wrapper:  # another's wrapper may have come on top
            torch.nn.Module.__call__, self.wrapper = self.wrapper.__wrapped__, None

    def tell(self, arguments: Any) -> None:
        for watcher in self.watchers:
            watcher.note_input(arguments)


inputs = Inputs()


def install(torch: ModuleType, listener: Listener) -> None:
    builtins = sys.modules.get("torch.jit._builtins")
    for name in ("backward", "grad"):
        mark(torch, listener, Event.BACKWARD, torch.autograd, name)
        if hasattr(builtins, "_register_builtin"):  # TorchScript knows these by their identity
            builtins._register_builtin(getattr(torch.autograd, name), f"aten::{name}")  # type: ignore[union-attr]
    mark(torch, listener, Event.MODULE, torch.nn.Module, "__call__")
    mark(torch, listener, Event.BATCH, torch.utils.data.dataloader._BaseDataLoaderIter, "__next__")
    fetch = torch.utils.data._utils.fetch
    for fetcher in (fetch._MapDatasetFetcher, fetch._IterableDatasetFetcher):
        mark(torch, listener, Event.FETCH, fetcher, "fetch")
