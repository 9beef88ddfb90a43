"""Brings the watcher into each Python that a watched job starts.

It loads nothing until that Python imports PyTorch, since any module that it loaded could hide one of the script's.
"""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from types import ModuleType
    from typing import Any

SETTINGS = "TALLYGRAD_JOB"
HERE = os.path.dirname(os.path.abspath(__file__))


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
        import importlib.util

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
            vars(loader).pop("exec_module", None)  # a watch inside a watch has done so already
            execute(module)
            sys.meta_path.remove(self)
            self.callback(module)

        loader.exec_module = exec_module  # type: ignore[method-assign]
        return spec


def forget_this_frame(error: BaseException) -> None:
    """Before a wrapper's bare `raise`, so that a traceback reads as it would without the watcher."""
    error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next


def with_our_folder(path: str | bytes) -> str:
    path = os.fsdecode(path)
    return path if HERE in path else os.pathsep.join(filter(None, [HERE, path]))


def follow_subprocesses(subprocess: ModuleType) -> None:
    """A child that is given an environment of its own would lose ours."""
    execute = subprocess.Popen._execute_child

    def execute_child(self: Any, args: Any, executable: Any, *rest: Any) -> Any:
        program = executable or (args[0] if isinstance(args, (list, tuple)) and args else args)
        is_python = os.path.basename(str(program)).startswith("python")
        env, settings = rest[4], os.environ.get(SETTINGS)
        if settings and env is not None and all(isinstance(key, str) for key in env) and (is_python or SETTINGS in env):
            ours = {SETTINGS: settings, "PYTHONPATH": with_our_folder(env.get("PYTHONPATH", ""))}
            rest = (*rest[:4], {**env, **ours}, *rest[5:])
        try:
            return execute(self, args, executable, *rest)
        except BaseException as error:
            forget_this_frame(error)
            raise

    subprocess.Popen._execute_child = execute_child


def follow_children() -> None:
    """Whatever the script assigns to os.environ["PYTHONPATH"], its children inherit our folder too."""
    put, unset = os.putenv, os.unsetenv

    def putenv(name: Any, value: Any, /) -> None:
        put(name, with_our_folder(value) if os.fsdecode(name) == "PYTHONPATH" else value)

    def unsetenv(name: Any, /) -> None:
        put(name, HERE) if os.fsdecode(name) == "PYTHONPATH" else unset(name)

    os.putenv, os.unsetenv = putenv, unsetenv
    AfterImport("subprocess", follow_subprocesses)


def join_the_job(torch: ModuleType) -> None:
    import importlib.util

    known = set(sys.modules)
    try:
        if "tallygrad" not in known:
            spec = importlib.util.spec_from_file_location(
                "tallygrad", os.path.join(os.path.dirname(HERE), "__init__.py")
            )
            assert spec and spec.loader
            sys.modules["tallygrad"] = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(sys.modules["tallygrad"])
        importlib.import_module("tallygrad.session").join(torch)
    except Exception:  # it was built for another Python, so this one is only metered
        for name in set(sys.modules) - known:
            if name.partition(".")[0] == "tallygrad":
                del sys.modules[name]


def install() -> None:
    AfterImport("torch", join_the_job)
    follow_children()
