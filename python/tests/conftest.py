import gc
import importlib.util
import signal

import pytest

pytest.register_assert_rewrite("harness")

from harness import ForkedPython, Project, Python  # noqa: E402

# A shell's background job ignores Ctrl-C, and so would every script that it starts.
signal.signal(signal.SIGINT, signal.default_int_handler)

# An optimizer imports Dynamo, which takes as long as PyTorch itself.
TORCH = ("torch", "torch._dynamo")
LIBRARIES = ("torchmetrics", "lightning", "transformers.trainer", "transformers.models.gpt2.modeling_gpt2")


@pytest.fixture(scope="session")
def python_with_torch():
    python = ForkedPython(*TORCH)
    yield python
    python.close()


@pytest.fixture(scope="session")
def python_with_libraries():
    python = ForkedPython(*TORCH, *(name for name in LIBRARIES if importlib.util.find_spec(name.split(".")[0])))
    yield python
    python.close()


@pytest.fixture(scope="session")
def python_with_a_device():
    import torch

    if not hasattr(torch, "accelerator"):
        pytest.skip("the stand-in needs PyTorch 2.6")
    python = ForkedPython(*TORCH, "device.by_default")
    yield python
    python.close()


@pytest.fixture
def device_project(python_with_a_device, tmp_path):
    return Project(python_with_a_device, tmp_path)


@pytest.fixture
def project(python_with_torch, tmp_path):
    return Project(python_with_torch, tmp_path)


@pytest.fixture
def library_project(python_with_libraries, tmp_path):
    return Project(python_with_libraries, tmp_path)


@pytest.fixture
def fresh_project(tmp_path):
    return Project(Python(), tmp_path)


@pytest.fixture
def no_garbage():
    """Keeps an earlier test's cycles from being freed in the middle of a check."""
    gc.collect()


@pytest.fixture
def print_score(capsys):
    def show(text):
        with capsys.disabled():
            print(f"\n{text}")

    return show
