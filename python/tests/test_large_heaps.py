"""A data set's records are counted as parts of their list. A leak among them must still be seen."""

import pytest
import torch
from harness import assert_found, script

import tallygrad

pytestmark = pytest.mark.usefixtures("no_garbage")


class Record:
    def __init__(self, number):
        self.tokens = [number, number + 1]
        self.outputs = []


def data_set():
    return [Record(number) for number in range(5000)]


def only_finding(step):
    (finding,) = tallygrad.check_growth(step).findings
    return finding


def test_a_data_set_is_flat():
    records = data_set()
    report = tallygrad.check_growth(lambda: torch.tensor(records[7].tokens))
    assert (report.verdict, list(report.notes)) == ("flat", [])


def test_a_leak_inside_one_record():
    records = data_set()
    finding = only_finding(lambda: records[4000].outputs.append(torch.zeros(1024)))
    assert (finding.cause, finding.holder, finding.tensor_bytes) == ("kept-tensors", "Record.outputs", 30 * 4096)
    assert "outputs.append" in finding.source


def test_a_history_inside_one_record():
    records = data_set()
    weight = torch.ones(4, requires_grad=True)
    records[4000].total = 0

    def step():
        records[4000].total += weight.tanh().sum()

    finding = only_finding(step)
    assert (finding.cause, finding.holder) == ("history", "Record.total")
    assert finding.source.startswith("records[4000].total +=")


def test_a_data_set_that_grows():
    rows = [[number] for number in range(5000)]
    finding = only_finding(lambda: rows.extend([number] for number in range(100)))
    assert (finding.cause, finding.holder.split()[0]) == ("kept-objects", "rows")
    assert "rows.extend" in finding.source


def test_an_attribute_of_many_records_keeps_its_name(project):
    """From Python 3.13 they are stored in the order of their names."""
    source = script("""
        class Record:
            def __init__(self):
                self.title, self.notes, self.log = "a", [], []
        records = [Record() for _ in range(200)]
        for x, y in batches:
            records[-1].log.append(train(x, y))  # stored
    """)
    assert_found(project.watch(source), source, "kept-graphs", "Record.log")
