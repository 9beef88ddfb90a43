"""Leaks in native code get their line and their function, and libraries' caches a note."""

import ctypes.util
import os
import re
import subprocess
import sysconfig
from pathlib import Path

import harness
import pytest
from harness import assert_flat, assert_found, script

CHECKOUT = Path(__file__).parents[2]

EXTENSION = """\
#include <Python.h>
static PyObject* make_label(PyObject* self, PyObject* leaks) {
  PyObject* label = PyBytes_FromStringAndSize(NULL, 300);
  if (leaks == Py_False) Py_DECREF(label);
  Py_RETURN_NONE;
}
static PyMethodDef methods[] = {{"label", make_label, METH_O}, {NULL}};
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "labels", NULL, -1, methods};
PyMODINIT_FUNC PyInit_labels(void) { return PyModule_Create(&module); }
"""


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("native")
    (folder / "labels.cpp").write_text(EXTENSION)
    work = CHECKOUT / "tests/heap/library/work.cpp"
    for name, *words in [
        ("libwork.so", work),
        ("libstripped.so", work, "-s"),
        ("libdebug.so", work, "-g"),
        ("labels.so", "labels.cpp", "-I" + sysconfig.get_path("include")),
    ]:
        subprocess.run(
            [os.environ.get("CXX", "c++"), "-O1", "-shared", "-fPIC", *words, "-o", name], cwd=folder, check=True
        )
    return folder


def loop(built, body, before="", library="libwork.so", rounds=3):
    lines = "".join(f"\n    {line}" for line in body.splitlines())
    start = f"library = functools.cache(lambda: ctypes.CDLL({str(built / library)!r}))\n{before}\n"
    return script(f"{start}for step, (x, y) in enumerate(batches * {rounds}):\n    loss = train(x, y){lines}")


def assert_named(run, source, rate):
    finding = assert_found(run, source, "foreign", "make_workspace")
    assert (finding["native_stack"][0]["function"], finding["native_stack"][0]["library"]) == (
        "make_workspace",
        "libwork.so",
    )
    assert run.report["per_step"]["foreign_bytes"] == rate
    assert "make_workspace in libwork.so" in run.said


@pytest.mark.parametrize(("kind", "rate"), [*enumerate([1024, 3008, 5600, os.sysconf("SC_PAGESIZE"), 2000])])
def test_each_way_to_allocate(project, built, kind, rate):
    source = loop(built, f"library().work({kind}, step > 2)  # stored")
    assert_named(project.watch_unharmed(source), source, rate)
    assert_flat(project.watch(loop(built, f"library().work({kind}, 0)")))


@pytest.mark.parametrize("allocator", ["tcmalloc_minimal", "jemalloc"])
def test_under_another_malloc(fresh_project, built, monkeypatch, allocator):
    if not (library := ctypes.util.find_library(allocator)):
        pytest.skip(f"{allocator} is not installed")
    monkeypatch.setitem(harness.ENVIRONMENT, "LD_PRELOAD", library)
    source = loop(built, "library().work(2, 1)  # stored\nlibrary().work(0, 0)")
    assert_named(fresh_project.watch(source), source, 5600)


def test_beside_resnet18(project, built):
    source = script(f"""
        sys.path.append({str(CHECKOUT / "bench")!r})
        import peer_models
        library, net = ctypes.CDLL({str(built / "libwork.so")!r}), peer_models.resnet18()
        for _ in range(24):
            net.zero_grad()
            net(torch.randn(2, 3, 32, 32)).square().mean().backward()
            library.work(0, 1)  # stored
    """)
    assert_named(project.watch(source), source, 1024)


@pytest.mark.parametrize(
    "harmless",
    [
        "log.append({'loss': loss.item(), 'step': step, 'name': str(step) * 50})",
        "recent.append(torch.ones(300))",
        "recent.append(torch.ones(step % 7 * 1000).numpy()); step % 50 or recent.clear()",
        "library().keep_recent(50_000, 20)",
    ],
)
def test_what_else_is_kept_is_not_blamed(project, built, harmless):
    before = "log, recent = [], collections.deque(maxlen=1000)"
    source = loop(built, f"{harmless}\nlibrary().work(0, 1)  # stored", before)
    assert_named(project.watch(source), source, 1024)
    assert_flat(project.watch(loop(built, harmless, before)))


def test_a_leak_that_begins_between_windows(project, built):
    source = loop(built, "library().work(2, step > 700)  # stored", rounds=22)
    assert_named(project.watch(source), source, 5600)


def test_a_vector_that_grows(project, built):
    source = loop(built, "library().append(500)  # stored", rounds=10)
    run = project.watch(source)
    assert assert_found(run, source, "foreign")["native_stack"][0]["function"] == "append"
    assert run.report["per_step"]["foreign_bytes"] == pytest.approx(4000, rel=0.1)


def test_a_native_thread_has_its_function_and_no_line(project, built):
    source = loop(built, "library().work_in_a_thread(0, 1)")
    assert_named(project.watch(source), source, 1024)


def test_a_stripped_library_gives_its_offset(project, built):
    source = loop(built, "library().work(0, 1)  # stored", library="libstripped.so")
    run = project.watch(source)
    frame = assert_found(run, source, "foreign")["native_stack"][0]
    assert frame["function"] is None and f"libstripped.so+{frame['offset']:#x}" in run.said
    named = subprocess.check_output(["addr2line", "-fe", built / "libwork.so", hex(frame["offset"])], text=True)
    assert "make_workspace" in named


def test_debug_information_gives_the_native_line(project, built):
    source = loop(built, "library().work(0, 1)  # stored", library="libdebug.so")
    file, line = assert_found(project.watch(source), source, "foreign")["native_stack"][0]["source"].split(":")
    assert "malloc(1024)" in (CHECKOUT / "tests/heap/library" / file).read_text().splitlines()[int(line) - 1]


def test_objects_that_an_extension_loses(project, built):
    before = f"sys.path.append({str(built)!r}); import labels"
    source = loop(built, "for _ in range(5): labels.label(True)  # stored", before)
    finding = assert_found(project.watch(source), source, "lost-reference")
    assert finding["native_stack"][0]["function"] == "make_label"
    assert_flat(project.watch(source.replace("True)", "False)")))


def test_flags_cover_a_native_leak(project, built):
    source = loop(built, "library().work(0, 1)")
    assert_flat(project.watch(source, "--ignore", "*make_workspace*"))
    assert_flat(project.watch(source, "--allowed-bytes-per-step", "2KiB"))


def test_a_check_in_a_test(built):
    import tallygrad

    library = ctypes.CDLL(str(built / "libwork.so"))
    tallygrad.assert_no_growth(lambda: library.work(0, 0))
    with pytest.raises(AssertionError, match="make_workspace"):
        tallygrad.assert_no_growth(lambda: library.work(0, 1), steps=12)


def test_onednn_is_a_cache(project):
    source = script("""
        net = nn.Conv2d(4, 8, 3)
        for side in range(20, 80):
            net(torch.randn(4, 4, side, 40)).mean().backward()
    """)
    run = project.watch(source)
    assert_flat(run)
    assert re.search(r"oneDNN's cache of kernels has gained about [\d.]+ MiB.*CACHE_CAPACITY", run.said)


@pytest.mark.parametrize(
    "hazard",
    [
        "tracemalloc.start() if step % 10 == 3 else tracemalloc.stop() if step % 10 == 7 else None",
        "tracemalloc.start() if step == 0 else tracemalloc.stop() if step == 20 else None",
        "os.closerange(3, 1000); os.fork() or os._exit(0); os.wait()",
        "step == 1 and gc.freeze(); log.append(str(step) * 200)",
        "[tuple(each for each in range(size)) for size in range(1, 9)]",
    ],
)
def test_the_hooks_do_no_harm(project, built, hazard):
    assert_flat(project.watch_unharmed(loop(built, hazard, "import tracemalloc; log = []")))


def test_a_fork_that_waits_for_a_thread(fresh_project, built):
    source = loop(built, "step == 5 and (os.fork() or os._exit(0))", "library().start_pool()")
    assert fresh_project.watch(source).status == 0


def test_a_library_can_still_be_unloaded(project, built):
    body = f"""\
work = ctypes.CDLL({str(built / "libwork.so")!r}) if step % 4 == 0 else work
step % 4 == 2 and _ctypes.dlclose(work._handle)
print("libwork" in open("/proc/self/maps").read())"""
    assert "False" in project.watch_unharmed(loop(built, body, "import _ctypes")).out


def test_the_bases_of_views_are_not_taken_for_what_was_lost(project):
    source = script("""
        rollout = []
        for step, (x, y) in enumerate(batches[:30]):
            train(x, y)
            rollout += [x.log_softmax(0)[0] for _ in range(4)]
            step % 12 == 11 and rollout.clear()
            ctypes.pythonapi.Py_IncRef(ctypes.py_object([[torch.ones(3072)]]))  # stored
    """)
    (finding,) = project.watch(source).report["findings"]
    assert finding["cause"] == "lost-reference" and finding["line"] in (None, *harness.marked_lines(source))


def test_stale_words_in_lost_blocks_do_not_keep_each_other(project):
    source = script("""
        malloc, last = ctypes.CDLL(None).malloc, ctypes.c_void_p(0)
        malloc.restype = ctypes.c_void_p
        for x, y in batches:
            train(x, y)
            block = malloc(8192)  # stored
            ctypes.c_void_p.from_address(block).value, last.value = last.value, block + 4000
    """)
    assert_found(project.watch(source), source, "foreign")
