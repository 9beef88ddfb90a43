import json

import pytest
from harness import ENVIRONMENT

nbclient = pytest.importorskip("nbclient")
nbformat = pytest.importorskip("nbformat")
pytest.importorskip("ipykernel")

CELLS = [
    "import torch, tallygrad\nmodel = torch.nn.Linear(16, 4)\nlosses = []",
    "def step():\n    loss = model(torch.randn(8, 16)).sum()\n    loss.backward()\n    losses.append(loss)",
    "report = tallygrad.check_growth(step)\nreport",
    "print(report.to_json())",
    """\
monitor, total = tallygrad.GrowthMonitor(), 0
for _ in range(30):
    total += model(torch.randn(8, 16)).sum()
    monitor.step()
print(monitor.report().to_json())""",
    "print(tallygrad.check_growth(lambda: model(torch.randn(8, 16)).sum().backward()).to_json())",
]


def test_a_notebook_shows_its_report_and_names_lines_in_cells(tmp_path):
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(cell) for cell in CELLS])
    client = nbclient.NotebookClient(notebook, timeout=180, kernel_name="python3")
    client.execute(cwd=str(tmp_path), env=ENVIRONMENT | {"IPYTHONDIR": str(tmp_path)})

    shown = notebook.cells[2].outputs[-1].data
    assert "losses.append(loss)" in shown["text/html"]
    assert "kept-graphs" in shown["text/plain"]
    listed, summed, sound = (json.loads(cell.outputs[-1].text) for cell in notebook.cells[3:])
    for report, holder, line, source in [(listed, "losses", 4, "losses.append"), (summed, "total", 3, "total +=")]:
        (finding,) = report["findings"]
        assert holder in finding["holder"] and finding["line"] == line and source in finding["source"], finding
    assert sound["verdict"] == "flat", sound
