"""Runs a script as Python itself would, and tells when it has imported PyTorch."""

import builtins
import importlib.machinery
import importlib.util
import os
import runpy
import sys
from collections.abc import Callable, Sequence
from types import ModuleType, TracebackType
from typing import Any


class AfterImport:
    """Calls back once the script has imported a module itself, so that the settings it makes beforehand still count."""

    def __init__(self, name: str, callback: Callable[[ModuleType], None]) -> None:
        self.name, self.callback, self.is_searching = name, callback, False
        if name in sys.modules:
            callback(sys.modules[name])
        else:
            sys.meta_path.insert(0, self)

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> Any:
        if name != self.name or self.is_searching:
            return None
        self.is_searching = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self.is_searching = False
        if spec is None or spec.loader is None:
            return spec
        loader = spec.loader
        execute = loader.exec_module

        def exec_module(module: ModuleType) -> None:
            del loader.exec_module
            execute(module)
            sys.meta_path.remove(self)
            self.callback(module)

        loader.exec_module = exec_module  # type: ignore[method-assign]
        return spec


def run(target: str, arguments: list[str], is_module: bool) -> None:
    main = ModuleType("__main__")
    vars(main)["__builtins__"] = builtins
    sys.modules["__main__"] = main
    sys.argv = [target, *arguments]
    if is_module:
        sys.path[0] = os.getcwd()
        runpy._run_module_as_main(target)  # type: ignore[attr-defined]  # what `python -m` itself calls
        return
    path = os.path.abspath(target)
    sys.path[0] = os.path.dirname(os.path.realpath(path))
    loader = importlib.machinery.SourceFileLoader("__main__", path)
    vars(main).update(__file__=path, __loader__=loader, __cached__=None)
    exec(compile(loader.get_data(path), path, "exec", dont_inherit=True), vars(main))


def without_our_frames(error: BaseException) -> BaseException:
    """So that a traceback reads as it would without the watcher."""
    ours = os.path.dirname(__file__)
    seen: set[int] = set()
    each: BaseException | None = error
    while each is not None and id(each) not in seen:
        seen.add(id(each))
        entries, entry = [], each.__traceback__
        while entry is not None:
            entries.append(entry)
            entry = entry.tb_next
        for kept in reversed(entries):
            if os.path.dirname(kept.tb_frame.f_code.co_filename) != ours:
                entry = TracebackType(entry, kept.tb_frame, kept.tb_lasti, kept.tb_lineno)
        each = each.with_traceback(entry).__cause__ or each.__context__
    return error
