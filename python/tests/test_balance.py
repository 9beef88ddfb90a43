"""What is said beside the findings, and what is passed over."""

import json
import re

import pytest
from harness import ENVIRONMENT, assert_flat, assert_found, marked_lines, script

from tallygrad import _native

TWO_LEAKS = script("""
    class Cache:
        pass
    cache, kept = Cache(), []
    cache.rows = {"all": []}
    for x, y in batches:
        train(x, y)
        cache.rows["all"].append(torch.zeros(4096))
        kept.append(torch.zeros(1024))  # stored
""")


@pytest.mark.parametrize("pattern", ["cache", "Cache.rows", 'cache.rows["all"]', "*.ro*", "rows"])
def test_ignore_hides_one_leak_and_not_a_second(project, pattern):
    run = project.watch(TWO_LEAKS, "--ignore", pattern)
    assert_found(run, TWO_LEAKS, "kept-tensors", "kept")
    assert any("is ignored" in note for note in run.report["notes"])


def test_ignore_may_be_repeated_and_needs_a_whole_name(project):
    assert_flat(project.watch(TWO_LEAKS, "--ignore", "cache", "--ignore", "kept"))
    assert len(project.watch(TWO_LEAKS, "--ignore", "kep").report["findings"]) == 2


def test_a_job_under_a_cap_dies_near_the_step_that_was_forecast(project):
    source = script("""
        import resource
        train(*batches[0])
        with open("/proc/self/statm") as file:
            mapped = int(file.read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (mapped + 600 * 2**20, resource.RLIM_INFINITY))
        hoard = []
        for x, y in batches * 100:
            train(x, y)
            hoard.append(torch.ones(2**19))
    """)
    run = project.watch(source)
    forecast = int(re.search(r"so far it .*\n.* fills its ulimit of .* at step (\d+)", run.said)[1])
    assert run.status == 1 and forecast == pytest.approx(run.report["steps"], rel=0.2)


def test_an_early_finding_that_was_a_buffer_filling_is_withdrawn(project):
    source = script("""
        replay = []
        for x, y in batches * 8:
            train(x, y)
            replay.append(x.clone())
            del replay[:-100]
    """)
    run = project.watch(source)
    assert_flat(run)
    assert re.search(r"so far it GROWS(?s:.*)withdrawn: replay(?s:.*)flat over", run.said)


def test_a_small_log_gets_no_note(project):
    run = project.watch(script("log = []\nfor x, y in batches * 10:\n    log.append(train(x, y).item())"))
    assert (run.report["verdict"], run.report["notes"]) == ("flat", [])
    assert [line.split()[0] for line in run.said.splitlines()] == ["tallygrad:", "live", "resident", "peak"]


@pytest.mark.parametrize("ending", ["raise KeyError", "sys.exit(3)"])
def test_the_last_look_sees_the_frames_of_an_exception(project, ending):
    source = script(f"""
        def main():
            kept = []
            for step in range(500):
                train(*batches[0])
                kept.append(torch.zeros(10_000))  # stored
            {ending}
        main()
    """)
    finding = assert_found(project.watch(source), source, "kept-tensors", "kept in main()")
    assert finding["tensor_bytes"] == 500 * 40_000


def test_a_test_phase_does_not_mend_a_leak_of_training(project):
    source = script("""
        def fit():
            kept = []
            for x, y in batches:
                train(x, y)
                kept.append(x.clone())  # stored
        fit()
        with torch.no_grad():
            for x, _ in batches * 4:
                model(x)
    """)
    assert_found(project.watch(source), source, "kept-tensors", "kept in fit()")


def test_a_bounded_buffer_does_not_excuse_a_list_of_the_same_tensors(project):
    source = script("""
        recent, every = collections.deque(maxlen=10_000), []
        for x, y in batches:
            train(x, y)
            recent.append(x.clone())
            every.append(recent[-1])  # stored
    """)
    assert_found(project.watch(source), source, "kept-tensors", "every")


def test_files_that_stay_open_are_no_log(project):
    source = script("""
        files = []
        for x, y in batches:
            train(x, y)
            files.append(open(os.devnull, "rb", buffering=0))  # stored
    """)
    assert "close" in assert_found(project.watch(source), source, "kept-objects", "files")["fix"]


LIBRARY = """\
import torch
for _ in range(1000):
    pass

class Probe:
    def __init__(self, x):
        self.copy = x.repeat(256, 1)
        self.me = self  # stored

def measure(x):
    return len(Probe(x).copy)
"""


def test_a_cycle_of_a_library_ramps_wherever_that_is_installed(project):
    project.write(LIBRARY, "vendor/probes.py")
    project.write("probes.py,,\n", "vendor/probes-1.0.dist-info/RECORD")
    source = script("""
        sys.path.insert(0, "vendor")
        import probes
        for x, y in batches * 10:
            train(x, y)
            probes.measure(x)
    """)
    run = project.watch(source)
    finding = assert_found(run, source, "cycle", "Probe.me", "ramps")
    assert finding["library_line"]["line"] == marked_lines(LIBRARY)[0]


def test_the_loops_of_an_import_are_no_steps(project):
    project.write(LIBRARY, "probes.py")
    assert project.watch("import torch, probes\nfor _ in range(24):\n    torch.ones(3)").report["steps"] in (23, 24)


def test_a_recording_replays_to_the_same_verdict(fresh_project, monkeypatch):
    monkeypatch.setitem(ENVIRONMENT, "TALLY_RECORDING", "recording.json")
    run = fresh_project.watch(TWO_LEAKS)
    again = json.loads(_native.replay((fresh_project.folder / "recording.json").read_text(), False).to_json())
    assert len(again["findings"]) == 2
    for key in ("verdict", "steps", "per_step", "resident", "forecast"):
        assert again[key] == run.report[key]
    assert [each | {"rank": None} for each in again["findings"]] == run.report["findings"]


def test_descriptors_have_a_forecast_of_their_own(project):
    source = script("""
        import resource
        resource.setrlimit(resource.RLIMIT_NOFILE, (200, 200))
        for x, y in batches:
            train(x, y)
            os.open(os.devnull, os.O_RDONLY)
    """)
    forecast = project.watch(source).report["forecast"]
    assert "200 open descriptors" in forecast["limit"] and forecast["step"] == pytest.approx(195, abs=5)


def test_a_pattern_that_matches_nothing_is_mentioned(project):
    assert "nothing that grows is called kpet" in project.watch(TWO_LEAKS, "--ignore", "kpet").said


def test_a_for_over_a_longer_list_in_each_epoch_is_flat(project):
    source = script("""
        for epoch in range(8):
            for x in [torch.randn(64, 16) for _ in range(4 + 2 * epoch)]:
                model(x).mean().backward()
    """)
    assert_flat(project.watch(source))


def test_pythons_spare_tuples_are_not_lost_blocks(project):
    """Each is made with ten places and then shrunk, so it joins a list of spares that it was not taken from."""
    source = script("""
        gc.collect()
        for x, y in batches:
            train(x, y)
            for _ in range(45):
                tuple(each for each in range(7))
    """)
    assert_flat(project.watch(source))
