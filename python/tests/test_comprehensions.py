"""A loop that is written as a comprehension, whose result no variable holds until it ends."""

import pytest
from harness import WATCH, Python, assert_flat, assert_found, script

GROWING = {
    "list": ("kept-graphs", "list", "outputs = [model(x) for x, _ in batches * 3]"),
    "dict": ("kept-graphs", "dict", "outputs = {i: model(x) for i, (x, _) in enumerate(batches * 3)}"),
    "generator": ("kept-graphs", "list", "outputs = list(model(x) for x, _ in batches * 3)"),
    "training": ("kept-graphs", "list", "losses = [train(x, y) for x, y in batches * 3]"),
    "no graphs": ("kept-tensors", "list", "features = [model[0](x).detach() for x, _ in batches * 3]"),
    "arrays": ("kept-tensors", "list", "features = [model[0](x).detach().numpy() for x, _ in batches * 3]"),
    "batch as a list": ("kept-graphs", "list", "outputs = [model(b[0]) for b in map(list, batches * 3)]"),
    "nested": ("kept-graphs", "list", "outputs = [[model(x) for _ in range(2)] for x, _ in batches * 3]"),
    "sum of spent losses": ("history", "sum()", "total = sum(train(x, y) for x, y in batches * 3)"),
    "sum": ("history", "sum()", "total = sum(F.mse_loss(model(x), y) for x, y in batches * 3)"),
}

VALIDATION = """
    def validate():
        return torch.cat([model(x) for x, _ in batches]).mean().item()  # stored
    for epoch in range(4):
        for x, y in batches:
            train(x, y)
        with torch.set_grad_enabled({}):
            print(validate())
"""


@pytest.mark.parametrize("name", GROWING)
def test_its_line_is_named(project, name):
    cause, holder, line = GROWING[name]
    source = script(line + "  # stored")
    assert_found(project.watch_unharmed(source), source, cause, holder)


def test_validation_with_graphs_ramps(project):
    source = script(VALIDATION.format(True))
    run = project.watch_unharmed(source)
    assert_found(run, source, "kept-graphs", "comprehension", "ramps")
    assert run.report["ramp"]["graph_nodes"] > 50


def test_a_sum_in_each_epoch_ramps(project):
    source = script("for epoch in range(4):\n    mean = sum(train(x, y) for x, y in batches).item()  # stored")
    assert_found(project.watch_unharmed(source), source, "history", "sum()", "ramps")


def test_validation_without_graphs_is_flat(project):
    assert_flat(project.watch(script(VALIDATION.format(False))))


@pytest.mark.parametrize("lengths", ["12 + 5 * (episode % 4)", "40 - 3 * episode", "10 + 29 * (episode % 2)"])
def test_episodes_that_a_backward_uses_are_flat(project, lengths):
    source = script(f"""
        for episode in range(9):
            torch.stack([model(x).log_softmax(0)[0] for x, _ in batches[: {lengths}]]).sum().backward()
    """)
    assert_flat(project.watch(source))


def test_a_small_log_is_no_alarm(project):
    assert_flat(project.watch(script("losses = [train(x, y).detach().clone() for x, y in batches * 3]")))


def test_plain_tensors_take_the_allowance(project):
    assert_flat(project.watch(script(GROWING["no graphs"][2]), "--allowed-bytes-per-step", "16KiB"))


@pytest.mark.parametrize("loop", ["[step(x, y) for x, y in batches * 3]", "sum(step(x, y) for x, y in batches * 3)"])
def test_it_is_not_blamed_for_a_lost_reference(project, loop):
    source = script(f"""
        def step(x, y):
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(x.clone()))  # stored
            return train(x, y).item()
        losses = {loop}
    """)
    assert_found(project.watch(source), source, "lost-reference")


def test_the_one_that_only_follows_the_loop_is_not_blamed(project):
    source = script("""
        def evaluate():
            return [model(x) for x, _ in batches * 3]  # stored
        means = [output.mean() for output in evaluate()]
    """)
    run = project.watch(source)
    assert_found(run, source, "kept-graphs", "list")
    assert "perhaps" not in run.said


@pytest.mark.parametrize("name", ["list", "sum"])
def test_one_that_comes_late(project, name):
    cause, holder, line = GROWING[name]
    source = script(f"losses = [train(x, y).item() for x, y in batches * 10]\n{line}  # stored")
    assert_found(project.watch(source), source, cause, holder)


def test_one_over_a_generator(project):
    source = script("""
        def predictions():
            for x, _ in batches * 3:
                yield model(x)
        outputs = [output for output in predictions()]  # stored
    """)
    assert_found(project.watch(source), source, "kept-graphs", "list")


def test_reading_the_source_repeats_no_warning(project):
    project.write(script('pattern = "\\d" + "\\\\d"\n' + GROWING["list"][2]))
    run = Python().run(project.folder, "-W", "always", *WATCH, "train.py")
    assert run.err.count("invalid escape") == 1
    assert "comprehension" in run.said


@pytest.mark.parametrize("name", ["list", "sum"])
def test_a_tuple_that_another_thread_is_filling_is_unharmed(project, name):
    source = script(f"""
        import threading
        is_done = False
        def fill():
            while not is_done:
                tuple(each for each in range(100_000))
        thread = threading.Thread(target=fill)
        sys.setswitchinterval(1e-4)
        thread.start()
        {GROWING[name][2]}
        for x, y in batches:
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(x.clone()))
            train(x, y)
        is_done = True
        thread.join()
    """)
    project.watch_unharmed(source)
