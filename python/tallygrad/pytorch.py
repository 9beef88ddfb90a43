"""Reads PyTorch's objects for the native walk, without changing them.

It runs none of the script's code, but for a tensor subclass's `__tensor_flatten__`.
"""

import contextlib
import mmap
from collections.abc import Callable
from types import ModuleType
from typing import Any

from . import _native
from .sources import is_for_the_script

Tensor = Any
Node = Any
Storage = tuple[int, int, str | None, bool, bool | None]  # as `StorageField` in native/host.h
SPARSE_PARTS = {
    "torch.sparse_coo": ("_indices", "_values"),
    "torch.sparse_csr": ("crow_indices", "col_indices", "values"),
    "torch.sparse_csc": ("ccol_indices", "row_indices", "values"),
}


def numpy_type_of(array: object) -> Any:
    return next(each for each in reversed(type(array).__mro__) if each.__name__ == "ndarray")


def statistic(read: Callable[[], Any]) -> int | None:
    """A pluggable allocator keeps none, and each kind of device raises in its own way."""
    try:
        return int(read())
    except Exception as error:
        if is_for_the_script(error, error.__traceback__):
            raise
        return None


class Reader:
    def __init__(self, torch: ModuleType) -> None:
        self.torch = torch
        self.tensor_type, self.parameter_type = torch.Tensor, torch.nn.Parameter
        self.module_type, self.optimizer_type = torch.nn.Module, torch.optim.Optimizer
        self.module_call = torch.nn.Module._wrapped_call_impl.__code__
        # A subclass or a mode would otherwise see, and might change, what we read.
        self.unhooked = torch._C.DisableTorchFunction
        self.is_tracing = torch._C._is_tracing  # a jit trace would record what we read
        self.accumulator = torch._C._functions.AccumulateGrad
        self.is_resizable = getattr(torch.UntypedStorage, "resizable", lambda storage: True)
        self.saved_names: dict[type, list[str]] = {}
        self.reads_saved_tensors = hasattr(torch._C._autograd.SavedTensor, "data")
        _native.set_compiler_switch(torch._C._dynamo.eval_frame.set_eval_frame)

    def wrapped_by(self, tensor: Tensor) -> list[Tensor]:
        """A DTensor's own storage has no memory, and the size of all ranks' shards."""
        if not hasattr(type(tensor), "__tensor_flatten__"):
            return []
        with self.unhooked(), contextlib.suppress(Exception):  # it may be half made
            inner = [getattr(tensor, name) for name in tensor.__tensor_flatten__()[0]]
            return [each for each in inner if issubclass(type(each), self.tensor_type)]
        return []

    def parts_of(self, tensor: Tensor) -> list[Tensor]:
        """The dense tensors that have its elements."""
        if inner := self.wrapped_by(tensor):
            return [part for each in inner for part in self.parts_of(each)]
        if tensor.layout is self.torch.strided:
            return [tensor]
        with self.torch._C._DisableTorchDispatch():
            return [getattr(tensor.detach(), name)() for name in SPARSE_PARTS.get(str(tensor.layout), ())]

    def storages_of(self, tensor: Tensor) -> list[Storage]:
        """Empty for a meta tensor, and for one that has no plain memory."""
        if inner := self.wrapped_by(tensor):
            return [storage for each in inner for storage in self.storages_of(each)]
        with self.unhooked():
            try:
                storages = [part.untyped_storage() for part in self.parts_of(tensor)]
                if type(tensor) is not self.tensor_type:  # it may be the compiler's stand-in, with symbols for sizes
                    storages = [each for each in storages if each.device.type != "meta" and type(each.nbytes()) is int]
                if tensor.is_cpu:
                    return [
                        (each._cdata, each.nbytes(), None, each.is_shared(), self.is_resizable(each))
                        for each in storages
                    ]
                device, storages = str(tensor.device), [] if tensor.is_meta else storages
                return [(each._cdata, each.nbytes(), device, False, self.is_resizable(each)) for each in storages]
            except (RuntimeError, NotImplementedError):
                return []

    def size_of(self, tensor: Tensor) -> int:
        """The bytes that it shows."""
        with self.unhooked():
            try:
                return sum(size for part in self.parts_of(tensor) if type(size := part.nbytes) is int)
            except (RuntimeError, NotImplementedError):
                return 0

    def probe(self) -> tuple[Tensor, int, int, int, int]:
        """A new tensor, the addresses of its C++ object, of its storage's and of its memory, and its size."""
        with self.unhooked(), self.torch._C._DisableTorchDispatch():
            tensor = self.torch.empty(7, 11, device="cpu")  # no other field is 77
            return tensor, tensor._cdata, tensor.untyped_storage()._cdata, tensor.data_ptr(), tensor.numel()

    def modules_in(self, model: object) -> list[tuple[object, str, list[Storage], bool]]:
        """Each with its name, the storages of its own parameters, and whether it keeps running statistics."""
        found, met, waiting = [], {id(model)}, [(model, "")]
        for module, path in waiting:
            own = _native.attributes_of(module)
            members = [each for name in ("_parameters", "_modules") if isinstance(each := own.get(name), dict)]
            storages = []
            for name, member in [item for each in members for item in dict.items(each)]:
                if issubclass(type(member), self.tensor_type):
                    storages += self.storages_of(member)
                elif issubclass(type(member), self.module_type) and id(member) not in met:
                    met.add(id(member))
                    waiting.append((member, f"{path}.{name}".removeprefix(".")))
            found.append((module, path or type(module).__name__, storages, own.get("track_running_stats") is True))
        return found

    def needs_gradient(self, arguments: tuple[Any, ...]) -> bool:
        with self.unhooked():
            return any(issubclass(type(each), self.tensor_type) and each.requires_grad for each in arguments)

    def read_tensor(self, tensor: Tensor) -> tuple[list[Storage], int, bool, bool, Tensor, object, Tensor]:
        """In the order of `TensorField` in native/tensors.cpp."""
        storages = self.storages_of(tensor)
        viewed = self.size_of(tensor) if storages else 0
        with self.unhooked():
            base = tensor._base
            if not tensor.requires_grad:
                return storages, viewed, issubclass(type(tensor), self.parameter_type), False, None, None, base
            # To ask a view for its node may make a new one, so we never ask one, and take its base's.
            if base is not None:
                return storages, viewed, False, True, None, tensor._backward_hooks, base
            is_leaf = tensor.is_leaf
            gradient = tensor.grad if is_leaf or tensor.retains_grad else None
            return storages, viewed, is_leaf, not is_leaf, gradient, tensor._backward_hooks, None

    def read_bare(self, tensor: Tensor) -> tuple[bool, bool]:
        """Of a tensor that no object refers to: whether C++ holds it too, and whether it needs a gradient."""
        with self.unhooked():
            return hasattr(self.tensor_type, "_use_count") and tensor._use_count() > 1, tensor.requires_grad

    def read_array(self, array: Any) -> tuple[list[Storage], int, Tensor]:
        """A NumPy array's memory, its own size, and the tensor whose memory that is, or None."""
        numpy_type = numpy_type_of(array)
        size, base_of = vars(numpy_type)["nbytes"].__get__, vars(numpy_type)["base"].__get__
        owner = array
        while issubclass(type(base := base_of(owner)), numpy_type):
            owner = base
        if issubclass(type(base), self.tensor_type):
            return self.storages_of(base), size(array), base
        return [] if type(base) is mmap.mmap else [(id(owner), size(owner), None, False, None)], size(array), None

    def objects_in(self, array: Any) -> list[object]:
        """What an array of objects holds, as a DataFrame's column may."""
        numpy_type = numpy_type_of(array)
        return list(numpy_type.flat.__get__(array)) if numpy_type.dtype.__get__(array).kind == "O" else []

    def label(self, value: Any) -> str:
        """By its base class, since a subclass may have its own `shape`."""
        is_tensor = issubclass(type(value), self.tensor_type)
        base = self.tensor_type if is_tensor else numpy_type_of(value)
        with self.unhooked():
            try:
                dtype = str(base.dtype.__get__(value)).removeprefix("torch.")
                return f"{base.__name__} {dtype}{list(base.shape.__get__(value))}"
            except RuntimeError:  # a nested tensor has no shape
                return str(base.__name__)

    def node_of(self, tensor: Tensor) -> Node:
        with self.unhooked():
            return (tensor if tensor._base is None else tensor._base).grad_fn

    def read_node(self, node: Node, with_leaves: bool) -> tuple[int, list[Node], list[Any], Node]:
        """In the order of `NodeField` in native/graphs.cpp. A node keeps its leaves alive too."""
        inputs = [each for each, _ in node.next_functions if each is not None]
        kept = self.saved_by(node) if self.reads_saved_tensors else []
        if with_leaves:
            kept += [each.variable for each in inputs if type(each) is self.accumulator]
        return (
            self.number_of(node),
            [each for each in inputs if type(each) is not self.accumulator],
            [(each, self.storages_of(each)) for each in kept],
            node if self.is_custom(node) else None,
        )

    def number_of(self, node: Node) -> int:
        """In order of making, or -1. One that no operation made, such as an accumulator, has the highest there is."""
        return number if node is not None and (number := int(node._sequence_nr())) < 1 << 63 else -1

    def is_custom(self, node: Node) -> bool:
        return issubclass(type(node), self.torch._C._FunctionBase)

    def saved_by(self, node: Node) -> list[Tensor]:
        # Never `_saved_*`, which unpacks: it would run a checkpointed block again.
        # The class of a script's own Function must not be kept, since it may be made anew in each step.
        names = ["_raw_saved_tensors"] if self.is_custom(node) else self.saved_names.get(type(node))
        if names is None:
            names = self.saved_names[type(node)] = [name for name in dir(type(node)) if name.startswith("_raw_saved")]
        tensors = []
        for name in names:
            with contextlib.suppress(RuntimeError), self.unhooked():  # its backward has freed it
                saved = getattr(node, name)
                for each in saved if isinstance(saved, tuple | list) else [saved]:
                    if each is not None and issubclass(type(data := each.data), self.tensor_type):
                        tensors += [data] if data._base is None else [data, data._base]
        return tensors

    def gradient_of(self, tensor: Tensor) -> Tensor:
        with self.unhooked():
            return tensor.grad

    def stamp_of(self, tensor: Tensor) -> int:
        """Changes if it is written to, or if it is another tensor whose Python object has the old one's address."""
        with self.unhooked():
            return int(tensor._cdata) + (0 if tensor.is_inference() else int(tensor._version))

    def inputs_of(self, tensor: Tensor) -> int:
        """How many histories its node joins."""
        node = self.node_of(tensor)
        return 0 if node is None else sum(each is not None for each, _ in node.next_functions)

    def device_types(self) -> set[str]:
        """Before PyTorch 2.7, to ask for the accelerator starts its driver, which a forked child then cannot use."""
        if self.torch.__version__ >= "2.7" and (current := self.torch.accelerator.current_accelerator()):
            return {"cuda", current.type}
        return {"cuda", "xpu", self.torch._C._get_privateuse1_backend_name()}

    def read_devices(self) -> list[tuple[str, int, int | None]]:
        """The name, allocated bytes and reserved bytes of each that has been started. It waits for none."""
        found = []
        for kind in sorted(self.device_types()):
            module: Any = vars(self.torch).get(kind)
            if not hasattr(module, "is_initialized") or not module.is_initialized():
                continue
            found += [each for index in range(module.device_count()) if (each := self.read_device(kind, index))]
        return found

    def read_device(self, kind: str, index: int) -> tuple[str, int, int | None] | None:
        module = vars(self.torch)[kind]
        allocated = statistic(lambda: module.memory_allocated(index))
        if allocated is None:
            return None
        return f"{kind}:{index}", allocated, statistic(lambda: module.memory_reserved(index))

    def capacity_of(self, device: str) -> int:
        """Of one that has been started, or 0."""
        kind, index = device.split(":")
        return statistic(lambda: vars(self.torch)[kind].get_device_properties(int(index)).total_memory) or 0
