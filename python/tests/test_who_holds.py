import weakref

import pytest
import torch
from torch import nn

import tallygrad

pytestmark = pytest.mark.usefixtures("no_garbage")


def small_model():
    return nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 1))


def test_an_optimizer(capsys):
    model = small_model()
    optimizer = torch.optim.Adam(model.parameters())
    ways = tallygrad.who_holds(model)
    assert ways == ["model in test_an_optimizer()", 'optimizer.param_groups[i]["params"][i] in test_an_optimizer()']
    assert capsys.readouterr().out.splitlines()[1:] == [f"  {way}" for way in ways]
    del optimizer
    assert tallygrad.who_holds(model) == ways[:1]


def test_every_variable_that_must_go_is_listed():
    model = nn.Linear(4, 1)
    results = {"loss": model(torch.ones(4)).sum(), "best": model.state_dict()}
    optimizer = torch.optim.Adam(model.parameters())
    schedule = torch.optim.lr_scheduler.StepLR(optimizer, 5)
    starts = {way.split(" in ")[0].split(".param_groups")[0] for way in tallygrad.who_holds(model)}
    expected = {"model", 'results["loss"]', 'results["best"]["weight"]', "optimizer", "schedule.optimizer"}
    assert starts == expected, (results, schedule)


def test_each_attribute_of_a_trainer():
    class Trainer:
        def __init__(self):
            self.model = nn.Linear(4, 1)

    trainer = Trainer()
    trainer.optimizer = torch.optim.Adam(trainer.model.parameters())
    starts = {way.split(" in ")[0].split(".param_groups")[0] for way in tallygrad.who_holds(trainer.model)}
    assert starts == {"trainer.model", "trainer.optimizer"}


def test_the_graph_of_an_output():
    model = small_model()
    output, bias = model(torch.ones(4)), weakref.ref(model[2].bias)
    del model
    assert tallygrad.who_holds(bias) == ["output in test_the_graph_of_an_output(), through its graph"]
    del output
    assert bias() is None


def test_the_cache_of_a_library(project):
    project.write(
        "import functools, torch\n"
        "class Net(torch.nn.Linear):\n"
        "    @functools.lru_cache(maxsize=8)\n"
        "    def anchors(self):\n"
        "        return 1\n",
        "vendor/nets.py",
    )
    project.write("nets.py,,\n", "vendor/nets-1.0.dist-info/RECORD")
    project.write(
        "import sys, weakref, tallygrad\n"
        "sys.path.insert(0, 'vendor')\n"
        "import nets\n"
        "model = nets.Net(2, 2)\n"
        "model.anchors()\n"
        "alive = weakref.ref(model)\n"
        "del model\n"
        "tallygrad.who_holds(alive)\n"
    )
    assert project.run("train.py").out == "This Net is held by:\n  nets.Net.anchors[i]\n"


def test_a_view_holds_the_memory_of_a_tensor():
    whole = torch.ones(100)
    rows = {"first": whole[:2].detach()}
    assert any(way.startswith('rows["first"]') for way in tallygrad.who_holds(whole)), rows


def test_what_has_been_freed(capsys):
    freed = weakref.ref(small_model())
    assert tallygrad.who_holds(freed) == []
    assert "has been freed" in capsys.readouterr().out
