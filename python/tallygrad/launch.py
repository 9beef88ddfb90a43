"""Runs a script as Python itself would."""

import builtins
import importlib.machinery
import os
import runpy
import sys
from types import ModuleType, TracebackType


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
    ours = os.path.join(os.path.dirname(__file__), "")
    seen: set[int] = set()
    each: BaseException | None = error
    while each is not None and id(each) not in seen:
        seen.add(id(each))
        entries, entry = [], each.__traceback__
        while entry is not None:
            entries.append(entry)
            entry = entry.tb_next
        for kept in reversed(entries):
            if not kept.tb_frame.f_code.co_filename.startswith(ours):
                entry = TracebackType(entry, kept.tb_frame, kept.tb_lasti, kept.tb_lineno)
        each = each.with_traceback(entry).__cause__ or each.__context__
    return error
