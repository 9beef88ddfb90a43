"""`%%tallygrad`: watches one cell of a notebook, as `tallygrad watch` does a script."""

import argparse
import ast
import contextlib
import importlib
import linecache
import os
import shlex
import traceback
from collections.abc import Iterator
from typing import Any, ClassVar

from . import _native, clocks
from .cli import add_tolerance_flags
from .monitor import account_of
from .pytorch import Reader
from .report import GrowthReport
from .session import is_a_shortage
from .sources import Owner, Sources
from .stopping import frames


class CellWatch:
    running: ClassVar[list["CellWatch"]] = []

    def __init__(self, options: argparse.Namespace) -> None:
        self.torch = importlib.import_module("torch")
        self.reader, self.has_forked = Reader(self.torch), False
        sources = Sources(self.torch, False)
        sources.owners.update(dict.fromkeys((frame.f_code.co_filename for frame in frames()), Owner.HIDDEN))
        self.watcher = _native.Watcher(
            self.reader, sources, float(options.allowed_bytes_per_step), options.ignore, False
        )

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        watcher, listener = self.watcher, clocks.Listener()
        listener.event, listener.enter, listener.leave = watcher.event, watcher.enter, watcher.leave
        wrappers = clocks.mark_steps(self.torch, listener)
        self.running.append(self)
        try:
            watcher.watch_plain_loops(lambda: None)
            yield
            watcher.has_finished = True
            watcher.look(True, ())
        except BaseException as error:
            if is_a_shortage(error):
                watcher.note_other_shortage()
            watcher.look(True, [frame for frame, _ in traceback.walk_tb(error.__traceback__)])
            raise
        finally:
            watcher.close()
            self.running.remove(self)
            clocks.unmark(wrappers)

    def report(self, title: str) -> GrowthReport:
        account = account_of(self.watcher, self.reader)
        account.is_final = True
        if self.has_forked:
            account.unwatched += ["child processes, such as DataLoader workers; `tallygrad watch` follows those"]
        if self.watcher.failure:
            account.unwatched += [f"the rest of the cell, since the watcher failed: {self.watcher.failure}"]
        return GrowthReport(account, title=title)


def note_fork() -> None:
    for each in CellWatch.running:
        each.has_forked = True


def leave_child_alone() -> None:
    for each in CellWatch.running:
        _native.end_others_quiet()
        each.watcher.close()


os.register_at_fork(after_in_parent=note_fork, after_in_child=leave_child_alone)


def compile_cell(shell: Any, cell: str, name: str) -> tuple[Any, Any]:
    """Its statements, and the expression that ends it. IPython's own way to run a cell would swallow an error."""
    source = shell.transform_cell(cell)
    # The magic's own line counts, and so do the blank ones that IPython drops.
    source = "\n" * (1 + cell[: len(cell) - len(cell.lstrip())].count("\n")) + source
    linecache.cache[name] = (len(source), None, source.splitlines(keepends=True), name)
    tree = shell.transform_ast(shell.compile.ast_parse(source, name))
    is_shown = tree.body and isinstance(tree.body[-1], ast.Expr) and not source.rstrip().endswith(";")
    last = ast.Expression(tree.body.pop().value) if is_shown else ast.parse("None", mode="eval")
    return shell.compile(tree, name, "exec"), shell.compile(last, name, "eval")


def register(shell: Any) -> None:
    parser = argparse.ArgumentParser(prog="%%tallygrad", add_help=False, allow_abbrev=False)
    add_tolerance_flags(parser)
    usage_error = importlib.import_module("IPython.core.error").UsageError
    display = importlib.import_module("IPython.display").display

    def refuse(message: str) -> Any:
        raise usage_error(message)

    parser.error = refuse  # type: ignore[method-assign]

    def tallygrad(line: str, cell: str) -> Any:
        """Runs the cell, and says whether its memory grows. It takes --allowed-bytes-per-step and --ignore."""
        __tracebackhide__ = True  # IPython then shows only the cell's own frames
        options = parser.parse_args(shlex.split(line))
        title = f"cell {shell.displayhook.prompt_count}"
        statements, last = compile_cell(shell, cell, f"<{title}>")
        watch = CellWatch(options)
        try:
            with watch.watching():
                exec(statements, shell.user_global_ns, shell.user_ns)
                return eval(last, shell.user_global_ns, shell.user_ns)
        finally:
            display(watch.report(title))

    shell.register_magic_function(tallygrad, "cell")
