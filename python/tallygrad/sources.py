"""Which code is the user's, and which line its source suggests where no store was seen. It decides no verdict."""

import ast
import contextlib
import enum
import glob
import linecache
import os
import re
import signal
import site
import sys
import sysconfig
import threading
from collections.abc import Iterable, Iterator, Sequence
from types import CodeType, FrameType, FunctionType, MethodType, ModuleType, TracebackType
from typing import NamedTuple

from . import _native


class Owner(enum.IntEnum):
    """As in native/host.h."""

    USER = 0
    LIBRARY = 1
    HIDDEN = 2


class Suggestion(NamedTuple):
    file: str
    line: int
    holder: str = ""
    is_a_guess: bool = True


# What a script registers for all modules or optimizers is its own, and too small for any meter to show.
KEEP_HOOKS = ("torch.nn.modules.module", "torch.optim.optimizer")
MOST_NAMED = 16  # of a cycle's objects, since each has its source searched
STORING = {"append", "appendleft", "extend", "insert", "add", "update", "setdefault", "add_", "copy_", "put"}
ESCAPES = re.compile(r"""\\[\\'"]|\\(?=[^\nN])""")


def folder(path: str) -> str:
    return os.path.join(os.path.realpath(path), "")


def name_of(node: ast.AST) -> str | None:
    """`hidden`, of `hidden`, `self.hidden` or `self.hidden[i]`."""
    while isinstance(node, ast.Subscript):
        node = node.value
    return node.id if isinstance(node, ast.Name) else node.attr if isinstance(node, ast.Attribute) else None


def mentions(node: ast.AST, name: str) -> bool:
    return any(name_of(each) == name for each in ast.walk(node))


def is_for_the_script(error: BaseException, traceback: TracebackType | None) -> bool:
    """Whether an error that came up in the watcher is Ctrl-C, or the work of one of the script's signal handlers."""
    handlers = {getattr(signal.getsignal(number), "__code__", None) for number in signal.valid_signals()}
    while traceback is not None and traceback.tb_frame.f_code not in handlers:
        traceback = traceback.tb_next
    return traceback is not None or not isinstance(error, Exception)


class Sources:
    sized_packages = (*sys.stdlib_module_names, "numpy", "torch")

    def __init__(self, torch: ModuleType, main_is_users: bool) -> None:
        self.main_is_users = main_is_users  # wherever it is installed
        self.hidden = (folder(os.path.dirname(__file__)), folder(os.path.dirname(torch.__file__ or "")))
        self.packages = tuple(folder(each) for each in [*site.getsitepackages(), site.getusersitepackages()])
        self.standard = folder(sysconfig.get_path("stdlib"))
        self.owners: dict[str, Owner] = {}
        self.installed: dict[str, set[str]] = {}
        self.user_modules: dict[str, bool] = {}
        self.user_names: list[str] = []
        self.cells: dict[str, str] = {}
        self.get_shell = getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)

    def owner(self, file: str) -> int:
        if file not in self.owners:
            self.owners[file] = self.find_owner(file)
        return int(self.owners[file])

    def find_owner(self, file: str) -> Owner:
        if file.startswith("<"):
            return (
                Owner.USER
                if file.startswith(("<cell ", "<timed ", "<ipython-input", "<stdin", "<python-input"))
                else Owner.HIDDEN
            )
        path = file if file.startswith((*self.packages, self.standard)) else os.path.realpath(file)
        if path.startswith(self.hidden) or "torchinductor" in path:
            return Owner.HIDDEN
        main = vars(sys.modules["__main__"])
        if self.main_is_users and isinstance(script := main.get("__file__"), str):
            depth = (main.get("__package__") or "").count(".")
            package = os.path.join(os.path.dirname(script), *[os.pardir] * depth)
            if file == script or (main.get("__package__") and path.startswith(folder(package))):
                return Owner.USER
        if path.startswith(self.packages) or "-packages/" in path:
            return Owner.LIBRARY
        if path.startswith(self.standard):
            return Owner.HIDDEN
        return Owner.LIBRARY if self.is_installed(path) else Owner.USER

    def is_installed(self, path: str) -> bool:
        """Whether a distribution in a folder above it lists it. An editable one does not."""
        above, name = os.path.split(path)
        if name and above not in self.installed:
            self.installed[above] = set()
            for record in glob.glob(os.path.join(glob.escape(above), "*.dist-info", "RECORD")):
                with contextlib.suppress(OSError), open(record, errors="replace") as lines:
                    self.installed[above].update(re.split("[/,]", line, maxsplit=1)[0] for line in lines)
        return bool(name) and (name in self.installed[above] or self.is_installed(above))

    def is_ours(self, code: CodeType) -> bool:
        return code.co_filename.startswith(os.path.join(os.path.dirname(__file__), ""))

    def is_users_module(self, name: str) -> bool:
        if name not in self.user_modules:
            module = sys.modules.get(name)
            # A lazy module would import something if it were asked for an attribute.
            file = vars(module).get("__file__") if type(module) is ModuleType else None
            self.user_modules[name] = self.owner(file) == Owner.USER if isinstance(file, str) else name == "__main__"
            if self.user_modules[name]:
                self.user_names.append(name)
        return self.user_modules[name]

    def modules(self) -> list[ModuleType]:
        if len(sys.modules) > len(self.user_modules):
            for name in ["__main__", *sys.modules]:
                self.is_users_module(name)
        return [
            module for name in (*self.user_names, *KEEP_HOOKS) if type(module := sys.modules.get(name)) is ModuleType
        ]

    def frames_of_other_threads(self) -> list[FrameType]:
        if threading.active_count() == 1:
            return []
        # The dictionary has this very frame too, so it must not outlive the call in a variable.
        return [frame for thread, frame in sys._current_frames().items() if thread != threading.get_ident()]

    def shown(self, file: str) -> str:
        """A notebook's kernel gives each cell the name of a file that does not exist."""
        name_cell = getattr(getattr(self.get_shell(), "compile", None), "format_code_name", None)  # from IPython 8
        if not (label := name_cell and name_cell(file)):
            return file
        name = f"<cell {label[1].strip('In[]')}>"
        # A cell that is run within another, as by %%capture, gets the number of the next.
        return file if name in linecache.cache or self.cells.setdefault(name, file) != file else name

    def text(self, file: str, line: int) -> str:
        return "".join(
            each for each in linecache.getline(self.cells.get(file, file), line).strip() if each.isprintable()
        )

    def nodes(self, files: Iterable[str] = ()) -> Iterator[tuple[str, ast.AST]]:
        """Of the user's files, and of these."""
        for file in {*files, *(file for file, owner in self.owners.items() if owner == Owner.USER)}:
            # Python would warn of an escape such as "\d" again, on the script's standard error. So they are blanked.
            text = ESCAPES.sub(lambda found: "_" * len(found[0]), "".join(linecache.getlines(file)))
            with contextlib.suppress(SyntaxError, ValueError):
                yield from ((file, node) for node in ast.walk(ast.parse(text)))

    def running_comprehension(self) -> Suggestion | None:
        """The innermost of the user's that has a frame of its own."""
        frame = sys._getframe().f_back
        while frame is not None:
            code = frame.f_code
            if code.co_name.endswith(("comp>", "genexpr>")) and self.owner(code.co_filename) == Owner.USER:
                return Suggestion(code.co_filename, code.co_firstlineno)
            frame = frame.f_back
        return None

    def closing_store(self, ring: Sequence[object]) -> Suggestion | None:
        """A closure closes a cycle where it is defined, a method where it is passed, an attribute where it is set."""
        for each in ring:
            if type(each) is FunctionType:
                code = each.__code__
                return Suggestion(code.co_filename, code.co_firstlineno, f"the closure of {code.co_name}", False)
        members, found = set(map(id, ring)), []
        for owner in ring[:MOST_NAMED]:
            module = sys.modules.get(type.__getattribute__(type(owner), "__module__"))
            files = (
                [file] if type(module) is ModuleType and isinstance(file := vars(module).get("__file__"), str) else []
            )
            for name, value in _native.attributes_of(owner).items():
                if id(value) in members and (store := self.find_store(name, True, files)):
                    found.append(store._replace(holder=f"{type(owner).__name__}.{name}"))
        best = max(found, key=lambda each: (self.owner(each.file) == Owner.USER, each.line), default=None)
        for each in ring:
            if type(each) is MethodType and type(each.__func__) is FunctionType:
                holder = best.holder if best else f"the method {each.__func__.__qualname__}"
                return self.find_passing(each.__func__.__name__, holder) or best
        return best

    def find_passing(self, method: str, holder: str) -> Suggestion | None:
        """The line that hands a method to a call, as `register_hook(self.record)` does."""
        for file, node in self.nodes():
            if isinstance(node, ast.Call) and any(
                isinstance(each, ast.Attribute) and each.attr == method for each in node.args
            ):
                return Suggestion(file, node.lineno, holder)
        return None

    def find_store(self, name: str, is_attribute: bool, files: Iterable[str] = ()) -> Suggestion | None:
        """The line that most likely stores under this name, for when none was seen to."""
        best = max(self.stores(name, is_attribute, files), default=None)
        return best and Suggestion(best[1], best[2])

    def find_filling(self, name: str, is_attribute: bool) -> Suggestion | None:
        """The first store makes the items. Later ones only sort or cut them, and may never run."""
        return min((Suggestion(file, line) for _, file, line in self.stores(name, is_attribute, ())), default=None)

    def stores(self, name: str, is_attribute: bool, files: Iterable[str]) -> Iterator[tuple[int, str, int]]:
        """Each with a rank, which is higher for one that adds to what is there."""
        for file, node in self.nodes(files):
            if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) and node.func.attr in STORING:
                targets, rank = [node.func.value], 2
            elif isinstance(node, ast.FunctionDef) and any(
                name_of(each) == "cached_property" for each in node.decorator_list
            ):
                targets, rank = [ast.Attribute(ast.Name("self"), node.name)], 1
            elif isinstance(node, ast.AugAssign):
                targets, rank = [node.target], 2
            elif isinstance(node, ast.Assign) and (
                isinstance(node.targets[0], ast.Subscript)
                or not isinstance(node.value, ast.Constant | ast.List | ast.Dict)
            ):
                targets = [each for target in node.targets for each in getattr(target, "elts", [target])]
                rank = 2 if mentions(node.value, name) or isinstance(targets[0], ast.Subscript) else 1
            else:
                continue
            if any(name_of(each) == name and not (is_attribute and isinstance(each, ast.Name)) for each in targets):
                yield rank, file, node.lineno
