"""Registers the stand-in GPU of standin.cpp as "gpu", with the module torch.gpu. The first import compiles it."""

import contextlib
import ctypes
import os
import subprocess
import tempfile
import types
import zlib
from pathlib import Path

import torch

SOURCE = Path(__file__).with_suffix(".cpp")


def built():
    stamp = zlib.crc32(SOURCE.read_bytes())
    library = Path(tempfile.gettempdir(), f"standin-{os.getuid()}-{torch.__version__}-{stamp:x}.so")
    if not library.exists():
        home, partial = Path(torch.__file__).parent, library.with_suffix(f".{os.getpid()}")
        abi = f"-D_GLIBCXX_USE_CXX11_ABI={int(torch._C._GLIBCXX_USE_CXX11_ABI)}"
        compiler = [os.environ.get("CXX", "c++"), "-std=c++20", "-shared", "-fPIC", abi, f"-I{home}/include"]
        subprocess.run([*compiler, SOURCE, f"-L{home}/lib", "-lc10", "-ltorch_cpu", "-o", partial], check=True)
        partial.rename(library)
    return library


library = ctypes.CDLL(str(built()))
# The host's copies for each operation must leave no holes in its heap, since a GPU makes none. -3 is M_MMAP_THRESHOLD.
ctypes.CDLL(None).mallopt(-3, 1 << 16)
os.environ["MKL_DISABLE_FAST_MM"] = "1"  # nor does it keep 4 MiB there for each thread that multiplies
allocated, most_allocated, reserved, limit = (
    ctypes.c_int64.in_dll(library, f"standin_{name}") for name in ("allocated", "most_allocated", "reserved", "limit")
)
module = types.ModuleType("gpu")
vars(module).update(
    is_available=lambda: True,
    is_initialized=lambda: reserved.value > 0,
    current_device=lambda: 0,
    device_count=lambda: 1,
    _is_in_bad_fork=lambda: False,
    manual_seed_all=lambda seed: None,
    get_rng_state=lambda device=None: torch.get_rng_state(),
    set_rng_state=lambda state, device=None: torch.set_rng_state(state),
    device=lambda index: contextlib.nullcontext(),
    get_amp_supported_dtype=lambda: [torch.float16, torch.bfloat16],
    memory_allocated=lambda device=None: allocated.value,
    max_memory_allocated=lambda device=None: most_allocated.value,
    memory_reserved=lambda device=None: reserved.value,
    caching_allocator_alloc=lambda size: library.standin_take(ctypes.c_int64(size)),
    get_device_properties=lambda device=None: types.SimpleNamespace(total_memory=2**34),
    set_per_process_memory_fraction=lambda part: setattr(limit, "value", int(part * 2**34)),
)
torch.utils.rename_privateuse1_backend("gpu")
torch._register_device_module("gpu", module)


# Recurrent layers ask a device for these two, which the CPU does not have.
def gru_cell(from_input, from_hidden, hidden, input_bias=0, hidden_bias=0):
    ours, theirs = (from_input + input_bias).chunk(3, 1), (from_hidden + hidden_bias).chunk(3, 1)
    reset, update = (ours[0] + theirs[0]).sigmoid(), (ours[1] + theirs[1]).sigmoid()
    return (ours[2] + reset * theirs[2]).tanh().lerp(hidden, update), hidden.new_empty(0)


def lstm_cell(from_input, from_hidden, cell, input_bias=0, hidden_bias=0):
    enters, stays, new, leaves = (from_input + from_hidden + input_bias + hidden_bias).chunk(4, 1)
    cell = stays.sigmoid() * cell + enters.sigmoid() * new.tanh()
    return leaves.sigmoid() * cell.tanh(), cell, cell.new_empty(0)


operations = torch.library.Library("aten", "IMPL", "AutogradPrivateUse1")
operations.impl("_thnn_fused_gru_cell", gru_cell)
operations.impl("_thnn_fused_lstm_cell", lstm_cell)
