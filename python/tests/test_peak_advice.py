"""Each kind of advice is followed, and the peak falls by what was promised. None is given without its evidence."""

import pytest
from harness import marked_lines

PRELUDE = """\
import contextlib, sys
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

FOLLOWED = sys.argv[1] == "followed"
torch.manual_seed(0)

def deep(depth, width=64):
    return nn.Sequential(*(layer for _ in range(depth) for layer in (nn.Linear(width, width), nn.GELU())))

def train(model, optimizer, rows):
    optimizer.zero_grad()
    model(torch.randn(rows, 64)).square().mean().backward()  # trains
    optimizer.step()
"""

VALIDATION = """
model = deep(12)
optimizer = torch.optim.Adam(model.parameters())
for step in range(1, 31):
    train(model, optimizer, ROWS)
    if step % 10 == 0:
        with torch.no_grad() if FOLLOWED else contextlib.nullcontext():
            for _ in range(3):
                prediction = model(torch.randn(2048, 64))  # stored
"""

SHARED_HELPER = """
model = deep(12)
def loss_of(rows):
    return model(torch.randn(rows, 64)).square().mean()
for step in range(1, 15):
    loss_of(64).backward()
    if step == 7:
        with torch.set_grad_enabled(not FOLLOWED):
            error = loss_of(2048).item()  # stored
"""

DETACHED_FAKES = """
maker, critic = deep(6), nn.Linear(64, 1)
for _ in range(6):
    with torch.set_grad_enabled(not FOLLOWED):
        fake = maker(torch.randn(2048, 64))  # stored
    critic(fake.detach()).mean().backward()
    critic(maker(torch.randn(2048, 64))).mean().backward()
"""

LAST_RESULT = """
model = nn.Sequential(nn.Linear(64, 64), nn.GELU(), nn.Linear(64, 1024))
with torch.no_grad():
    for _ in range(14):
        scores = model(torch.randn(1024, 64))  # stored
        if FOLLOWED:
            del scores
"""

LAST_LOGITS = """
model = nn.Sequential(nn.Linear(64, 64), nn.GELU(), nn.Linear(64, 1024))
for _ in range(14):
    logits = model(torch.randn(1024, 64))  # stored
    nn.functional.cross_entropy(logits, torch.zeros(1024, dtype=torch.long)).backward()
    if not FOLLOWED:
        last = logits
    del logits
"""

BLOCKS = """
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.LayerNorm(64), nn.Linear(64, 256), nn.GELU(), nn.Linear(256, 64)) for _ in range(6)
        )
        self.head = nn.Linear(64, CLASSES)

    def forward(self, x):
        for block in self.blocks:
            x = x + (checkpoint(block, x, use_reentrant=False) if FOLLOWED else block(x))
        return self.head(x)

model = Net()
optimizer = torch.optim.Adam(model.parameters())
for _ in range(4):
    train(model, optimizer, 1024)
"""

THIN_LAYERS = """
class InRuns(nn.Sequential):
    def forward(self, x):
        for first in range(0, len(self), 6):
            x = checkpoint(nn.Sequential(*list(self)[first : first + 6]), x, use_reentrant=False)
        return x

model = InRuns(*deep(18)) if FOLLOWED else deep(18)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for _ in range(4):
    train(model, optimizer, 2048)
"""

ONE_LARGE_BATCH = """
model = deep(8)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for step in range(30):
    optimizer.zero_grad()
    rows = 4096 if step == 17 and not FOLLOWED else 400 + step * 37 % 200
    model(torch.randn(rows, 64)).square().mean().backward()  # stored
    optimizer.step()
"""

CASES = {
    "validation": ("no_grad", VALIDATION.replace("ROWS", "64")),
    "validation beside large training batches": ("no_grad", VALIDATION.replace("ROWS", "2560")),
    "a helper that training shares": ("no_grad", SHARED_HELPER),
    "fakes that are detached": ("no_grad", DETACHED_FAKES),
    "the last result": ("del", LAST_RESULT),
    "the last logits": ("del", LAST_LOGITS),
    "blocks": ("checkpoint", BLOCKS.replace("CLASSES", "4")),
    "blocks under a wide head": ("checkpoint", BLOCKS.replace("CLASSES", "1024")),
    "thin layers": ("checkpoint", THIN_LAYERS),
    "one large batch": ("batch", ONE_LARGE_BATCH),
}


def peak_of(project, source, how="as written"):
    project.write(PRELUDE + source)
    run = project.run_watched("train.py", how)
    assert run.status == 0
    return run.report["peak"]


@pytest.mark.parametrize("name", CASES)
def test_the_peak_falls_by_what_was_promised(project, name):
    kind, source = CASES[name]
    before, after = peak_of(project, source), peak_of(project, source, "followed")
    advice = before["advice"][0]
    assert (advice["kind"], advice["line"]) == (
        kind,
        (marked_lines(PRELUDE + source) or marked_lines(PRELUDE, "# trains"))[0],
    )
    assert before["bytes"] - after["bytes"] == pytest.approx(advice["bytes"], rel=0.1)
    assert kind not in [each["kind"] for each in after["advice"]]
    if kind == "checkpoint":
        assert (advice["modules"], advice["run_length"]) == (("*", 6) if "thin" in name else ("blocks.*", 1))


INNOCENT = {
    "a state that the next step takes": """
model, state = nn.Linear(64, 64), torch.zeros(8192, 64)
with torch.no_grad():
    for _ in range(14):
        state = model(state)
""",
    "graphs that one backward uses at the end": """
model = deep(4)
for _ in range(3):
    sum([model(torch.randn(1024, 64)).sum() for _ in range(6)]).backward()
""",
    "gradients of the input, in evaluation": """
model = deep(8).eval()
for _ in range(14):
    x = torch.randn(1024, 64, requires_grad=True)
    torch.autograd.grad(model(x).sum(), x, retain_graph=True)
""",
    "batches that vary": """
model = deep(8)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for step in range(30):
    train(model, optimizer, 256 * (1 + step % 8))
""",
    "a teacher on the line that trains": """
student, teacher = deep(1), deep(12)
for _ in range(6):
    x = torch.randn(1024, 64)
    nn.functional.mse_loss(student(x), teacher(x).detach()).backward()
""",
    "training, and then many small calls": """
model = deep(8)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for _ in range(6):
    train(model, optimizer, 1024)
with torch.no_grad():
    for _ in range(100):
        model(torch.randn(1, 64))
""",
    "results that are all kept": """
model, kept = nn.Linear(64, 512), []
with torch.no_grad():
    for _ in range(4):
        kept.append(model(torch.randn(1024, 64)))
""",
}


@pytest.mark.parametrize("name", INNOCENT)
def test_no_advice_that_would_break_the_script(project, name):
    assert {each["kind"] for each in peak_of(project, INNOCENT[name])["advice"]} <= {"checkpoint"}


def test_an_unused_branch_is_named_and_not_the_call_that_trains(project):
    source = """
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.main, self.side = deep(1), deep(12)

    def forward(self, x):
        self.report = self.side(x)  # stored
        return self.main(x)

model = Net()
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for _ in range(4):
    train(model, optimizer, 1024)
"""
    advice = peak_of(project, source)["advice"][0]
    assert (advice["kind"], [advice["line"]]) == ("no_grad", marked_lines(PRELUDE + source))


def test_a_checkpoint_would_update_running_statistics_twice(project):
    source = """
model = nn.Sequential(*(nn.Sequential(nn.Linear(64, 64), nn.BatchNorm1d(64), nn.GELU()) for _ in range(6)))
train(model, torch.optim.SGD(model.parameters(), lr=0.1), 2048)
"""
    assert "statistics twice" in peak_of(project, source)["advice"][0]["text"]


def test_slices_of_a_model_are_no_steps(project):
    project.write(
        PRELUDE
        + """
model = deep(12)
for _ in range(13):
    x = torch.randn(64, 64)
    for first in range(0, 24, 3):
        x = checkpoint(model[first : first + 3], x, use_reentrant=False)
    x.sum().backward()
"""
    )
    assert project.run_watched("train.py", "").report["steps"] == 13
