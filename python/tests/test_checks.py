"""check_growth, assert_no_growth, GrowthMonitor and their report."""

import gc
import json
import linecache
import sys
import weakref

import pytest
import torch
from torch import nn

import tallygrad

pytestmark = pytest.mark.usefixtures("no_garbage")


class Loop:
    def __init__(self):
        self.model = nn.Sequential(nn.Linear(16, 64), nn.Tanh(), nn.Linear(64, 1))
        self.calls, self.total, self.outputs = 0, 0, []

    def sound(self):
        self.calls += 1
        self.model.zero_grad()
        loss = self.model(torch.randn(8, 16)).square().mean()
        loss.backward()
        return loss

    def summing(self):
        self.total = self.total + self.sound()  # a < b

    def collecting(self):
        self.sound()
        self.outputs.append(torch.zeros(1024))


def test_a_sound_step_is_flat():
    loop = Loop()
    report = tallygrad.check_growth(loop.sound)
    assert (report.grows, report.verdict, report.steps, list(report.findings)) == (False, "flat", 30, [])
    assert loop.calls == 30
    tallygrad.assert_no_growth(loop.sound)


def test_frozen_parameters_count_as_parameters():
    def parameters_in(report):
        return str(report).split(" = parameters ")[1].split(" + ")[0]

    loop = Loop()
    trained = parameters_in(tallygrad.check_growth(loop.sound))
    loop.model[0].requires_grad_(False)
    assert parameters_in(tallygrad.check_growth(loop.sound)) == trained


def test_a_finding():
    loop = Loop()
    report = tallygrad.check_growth(loop.summing, steps=20)
    assert (report.grows, report.verdict, report.steps, loop.calls) == (True, "grows", 20, 20)
    (finding,) = report.findings
    assert (finding.cause, finding.file) == ("history", __file__)
    assert "Loop.total" in finding.holder
    assert finding.source == linecache.getline(__file__, finding.line).strip()
    assert finding.source.startswith("self.total = self.total +")
    assert "detach()" in finding.fix
    for part in (finding.cause, finding.holder, f"test_checks.py:{finding.line}"):
        assert part in str(report)


def test_the_fewest_steps_are_enough():
    (finding,) = tallygrad.check_growth(Loop().summing, steps=12).findings
    assert finding.source.startswith("self.total =")


def test_json():
    report = tallygrad.check_growth(Loop().collecting)
    data = json.loads(report.to_json())
    assert (data["verdict"], data["grows"], data["steps"], data["conclusive"]) == ("grows", True, 30, True)
    assert data.keys() >= {"since_step", "ramp", "notes", "unwatched", "peak_live_bytes", "peak_reserved_bytes"}
    assert data["per_step"].keys() >= {"tensor_bytes", "graph_nodes", "objects", "foreign_bytes", "reserved_bytes"}
    assert data["per_step"]["tensor_bytes"] == pytest.approx(4096, rel=0.05)
    assert (data["peak_live_bytes"], data["peak_reserved_bytes"]) == (
        data["peak"]["bytes"],
        None,
    )  # the CPU has no cache
    (finding,) = data["findings"]
    for key in ("cause", "holder", "file", "line", "source", "fix", "tensor_bytes"):
        assert finding[key] == getattr(report.findings[0], key)
    assert finding["library_line"] is None
    assert 26 * 4096 <= finding["tensor_bytes"] <= 30 * 4096


def test_html_has_the_line_escaped():
    report = tallygrad.check_growth(Loop().summing)
    for page in (report.to_html(), report._repr_html_()):
        assert "Loop.total" in page and "self.sound()" in page and "a < b" not in page


def test_a_failing_assertion_has_the_report():
    with pytest.raises(AssertionError, match=r"Loop\.total"):
        tallygrad.assert_no_growth(Loop().summing)


def test_the_allowance_covers_plain_tensors_up_to_its_size():
    tallygrad.assert_no_growth(Loop().collecting, allowed_bytes_per_step=4096)
    assert tallygrad.check_growth(Loop().collecting, allowed_bytes_per_step=2048).grows


def test_the_allowance_does_not_cover_graphs():
    assert tallygrad.check_growth(Loop().summing, allowed_bytes_per_step=2**30).grows


def test_a_few_bytes_with_no_graph_are_a_note():
    loop = Loop()
    report = tallygrad.check_growth(lambda: loop.outputs.append(loop.sound().detach()))
    assert not report.grows and report.notes, report


def test_a_monitor_reports_more_than_once():
    loop, monitor = Loop(), tallygrad.GrowthMonitor()
    for step, verdict, steps in [(loop.sound, "flat", 20), (loop.summing, "grows", 40)]:
        for _ in range(20):
            step()
            monitor.step()
        report = monitor.report()
        assert (report.verdict, report.steps) == (verdict, steps), report


def test_a_monitor_takes_an_allowance():
    loop, monitor = Loop(), tallygrad.GrowthMonitor(allowed_bytes_per_step=5000)
    for _ in range(20):
        loop.collecting()
        monitor.step()
    assert not monitor.report().grows


def test_too_few_steps_are_an_error():
    monitor = tallygrad.GrowthMonitor()
    for _ in range(11):
        monitor.step()
    with pytest.raises(ValueError, match="12"):
        monitor.report()
    with pytest.raises(ValueError, match="12"):
        tallygrad.check_growth(Loop().sound, steps=11)


def test_an_earlier_leak_is_not_blamed_on_a_later_step():
    loop = Loop()
    assert tallygrad.check_growth(loop.summing).grows
    tallygrad.assert_no_growth(loop.sound)


def test_a_report_keeps_nothing_alive():
    loop = Loop()
    report = tallygrad.check_growth(loop.collecting)
    alive = weakref.ref(loop), weakref.ref(loop.outputs[9])
    del loop
    assert report.grows and [each() for each in alive] == [None, None]


def hooks():
    return sys.gettrace(), sys.getprofile(), list(gc.callbacks), nn.Module.__call__, torch.autograd.backward


def test_a_check_leaves_no_hook_even_if_the_step_raises():
    loop, before = Loop(), hooks()

    def step():
        loop.summing()
        if loop.calls == 45:
            raise KeyError("the step's own")

    tallygrad.check_growth(step)
    assert hooks() == before
    with pytest.raises(KeyError, match="the step's own"):
        tallygrad.check_growth(step)
    assert hooks() == before


def test_a_dropped_monitor_leaves_no_hook():
    loop, before = Loop(), hooks()
    monitor = tallygrad.GrowthMonitor()
    for _ in range(11):
        loop.summing()
        monitor.step()
    del monitor
    gc.collect()
    assert hooks() == before


def test_a_monitor_can_die_with_the_frame_that_it_traces(fresh_project):
    fresh_project.write("""\
import torch, tallygrad
model = torch.nn.Linear(8, 8)
def main(steps):
    kept, monitor = [], tallygrad.GrowthMonitor()
    for _ in range(steps):
        kept.append(model(torch.ones(8)))
        monitor.step()
for steps in range(1, 33):
    main(steps)
""")
    assert fresh_project.run("-X", "dev", "train.py").status == 0  # which overwrites freed objects


def test_earlier_cycles_are_not_blamed_on_a_later_step():
    def cycle():
        hidden = loop.model(torch.randn(8, 16))
        out = hidden.tanh()
        hidden.register_hook(lambda grad: grad * out)

    loop = Loop()
    assert [finding.cause for finding in tallygrad.check_growth(cycle).findings] == ["cycle"]
    assert [finding.cause for finding in tallygrad.check_growth(loop.collecting).findings] == ["kept-tensors"]
