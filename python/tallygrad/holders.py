"""What keeps one object alive."""

import importlib
import weakref

from . import _native
from .pytorch import Reader
from .sources import Sources


class Printed(list[str]):
    def _ipython_display_(self) -> None:
        """A notebook would show the answer a second time."""


def who_holds(value: object) -> list[str]:
    """Prints the paths that keep this object alive, or its tensors if it is a module, and returns them.

    Pass a weak reference to ask about an object that you have deleted.
    """
    torch = importlib.import_module("torch")
    if type(value) is weakref.ReferenceType and (value := value()) is None:
        print("Nothing holds it: it has been freed. Its parameters or views may live on: ask before you delete it.")
        return Printed()
    name, targets = type(value).__name__, [value]
    if isinstance(value, torch.nn.Module):
        targets += [*value.modules(), *value.parameters(), *value.buffers()]
    del value
    ways = _native.ways_to(Reader(torch), Sources(torch, False), targets)
    if ways:
        print(f"This {name} is held by:", *ways, sep="\n  ")
    else:
        print(f"No Python object holds this {name}. If it outlives this call, C or C++ code does.")
    return Printed(ways)
