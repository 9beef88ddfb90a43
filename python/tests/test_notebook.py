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
    assert listed["findings"][0]["file"] == "<cell 2>"
    assert sound["verdict"] == "flat", sound
    assert "ipykernel_" not in json.dumps(listed)


def test_a_captured_cell_lends_no_line_to_the_next(tmp_path):
    cells = [
        "%load_ext tallygrad\nimport torch\nmodel, kept = torch.nn.Linear(16, 4), []",
        "%%capture\ndef remember(y):\n    kept.append(y)\ninnocent = 1",
        "%%tallygrad\nfor _ in range(40):\n    remember(model(torch.ones(99, 16)))",
    ]
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(cell) for cell in cells])
    client = nbclient.NotebookClient(notebook, timeout=180, kernel_name="python3")
    client.execute(cwd=str(tmp_path), env=ENVIRONMENT | {"IPYTHONDIR": str(tmp_path)})
    said = notebook.cells[2].outputs[-1].data["text/plain"]
    assert "kept.append(y)" in said and "<cell 3>:3    remember(" in said and "innocent" not in said


MAGIC_CELLS = [
    "%load_ext tallygrad\nimport torch\nmodel, call = torch.nn.Linear(16, 4), torch.nn.Module.__call__",
    "%%tallygrad\n\ntotal = 0\nfor _ in range(40):\n    loss = model(torch.randn(8, 16)).sum()\n"
    "    loss.backward()\n    total += loss\n6 * 7",
    "%%tallygrad\nfor _ in range(40):\n    model(torch.randn(8, 16)).sum().backward()",
    "%%tallygrad\nkept = []\nfor _ in range(200):\n    kept.append(torch.randn(4000))\nraise KeyError('mine')",
    "%%tallygrad --ignore outs\nouts = []\nfor _ in range(40):\n    outs.append(model(torch.ones(999, 16)).data)",
    "%%tallygrad\nfor x in torch.utils.data.DataLoader(torch.ones(40, 16), num_workers=1):\n    model(x)",
    "%%tallygrad\n%%time\nmore = []\nfor _ in range(40):\n    more.append(model(torch.ones(999, 16)))",
    "%%tallygrad --steps 3\nprint('ran')",
    "print(torch.nn.Module.__call__ is call, total.requires_grad, len(kept))",
    "import tallygrad\ntallygrad.who_holds(kept)",
]


def test_the_magic_watches_a_cell_as_it_stands(tmp_path):
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(cell) for cell in MAGIC_CELLS])
    client = nbclient.NotebookClient(notebook, timeout=180, kernel_name="python3", allow_errors=True)
    client.execute(cwd=str(tmp_path), env=ENVIRONMENT | {"IPYTHONDIR": str(tmp_path)})
    _, leaky, sound, failing, ignored, forking, timed, misused, after, asked = (cell.outputs for cell in notebook.cells)

    def text_of(outputs):
        return next(each.data["text/plain"] for each in outputs if each.output_type == "display_data")

    assert "held by    total\n  stored at  <cell 2>:7    total += loss" in text_of(leaky)
    assert "run_cell_magic" not in text_of(leaky) and "stored at  <timed exec>:" in text_of(timed)
    assert "<iframe" in leaky[0].data["text/html"] and leaky[1].data["text/plain"] == "42"
    assert text_of(sound).startswith("flat over 40 steps")
    assert "<cell 4>:4    kept.append" in text_of(failing) and failing[-1].ename == "KeyError"
    assert "notebook.py" not in "".join(failing[-1].traceback)
    assert text_of(ignored).startswith("flat")
    assert "not watched: child processes" in text_of(forking)
    assert "--steps" in str(misused) and "ran" not in str(misused)
    assert after[0].text == "True True 200\n"
    assert {each.output_type for each in asked} == {"stream"}


def test_the_manuals_ways_to_free_what_a_notebook_keeps(tmp_path):
    make = "big = torch.nn.Linear(4, 4); alive = weakref.ref(big)"
    ask = "gc.collect(); print(alive() is not None)"
    shown = ["import gc, torch, weakref", make, "big", "%xdel big", ask]
    failed = [make, "big(torch.ones(3))", "del big", ask, "1 / 0", ask]
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(cell) for cell in shown + failed])
    client = nbclient.NotebookClient(notebook, timeout=180, kernel_name="python3", allow_errors=True)
    client.execute(cwd=str(tmp_path), env=ENVIRONMENT | {"IPYTHONDIR": str(tmp_path)})
    assert [cell.outputs[0].text for cell in notebook.cells if cell.source == ask] == ["False\n", "True\n", "False\n"]
