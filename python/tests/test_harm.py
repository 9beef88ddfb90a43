"""A watched script prints, computes and exits as it does alone."""

import signal

import pytest
import torch
from harness import assert_flat, assert_found, script

LEAKY_LOOP = """
total = 0
for x, y in batches:
    total = total + train(x, y)  # stored
"""


def compiles():
    supported = getattr(torch._dynamo, "is_dynamo_supported", None) if hasattr(torch, "_dynamo") else None
    return supported is None or supported()


needs_dynamo = pytest.mark.skipif(not compiles(), reason="this PyTorch cannot compile on this Python")


def test_the_compilers_stand_ins_have_no_size(project):
    source = script("""
        from torch._subclasses import FakeTensorMode
        with FakeTensorMode():
            stand_in = torch.empty(1 << 30)
        for x, y in batches:
            train(x, y)
    """)
    run = project.watch(source)
    assert_flat(run)
    assert run.report["resident"]["parts"]["tensors and arrays"] < 1 << 20


def test_a_node_that_no_operation_made(project):
    source = script("""
        node = model[0].weight.view(-1).grad_fn
        if hasattr(node, "_set_sequence_nr"):
            node._set_sequence_nr(2**64 - 1)
        for x, y in batches:
            train(x, y)
    """)
    assert_flat(project.watch(source))


@needs_dynamo
def test_compiled_module(project):
    source = script("""
        net, total = torch.compile(model, backend="aot_eager", fullgraph=True), 0
        for x, y in batches:
            total = total + train(x, y, net)  # stored
    """)
    run = project.watch_unharmed(source)
    assert_found(run, source, "history", "total")
    assert any("compile" in sentence for sentence in run.report["unwatched"])


@needs_dynamo
@pytest.mark.parametrize("whole_step", [False, True])
def test_the_same_graphs_are_compiled(project, whole_step):
    project.watch_unharmed(
        script(f"""
        def backend(graph, inputs):
            print("compiled", len(graph.graph.nodes))
            return graph.forward
        @torch.compile(backend=backend, fullgraph={not whole_step})
        def step(x, y):
            loss = F.mse_loss(model(x), y)
            if {whole_step}:
                loss.backward()
            return loss
        kept = []
        for x, y in batches * 2:
            kept.append(step(x, y))
        print(sum(kept).item())
        """)
    )


@pytest.mark.parametrize("reentrant", [False, True])
def test_a_checkpointed_block_is_not_run_again(project, reentrant):
    source = script(f"""
        from torch.utils.checkpoint import checkpoint
        def block(x):
            print("block")
            return model(x)
        pending = []
        for x, y in batches:
            x = x.clone().requires_grad_()
            checkpoint(block, x, use_reentrant={reentrant}).sum().backward()
            pending.append(checkpoint(block, x, use_reentrant={reentrant}))  # stored
    """)
    assert_found(project.watch_unharmed(source), source, "kept-graphs", "pending")


@pytest.mark.parametrize(("rounds", "links"), [(30, 10_000), (600, 500)])
def test_a_chain_of_300_000_nodes_can_be_freed(project, rounds, links):
    run = project.watch_unharmed(
        script(f"""
        chain = torch.ones((), requires_grad=True)
        for _ in range({rounds}):
            train(*batches[0])
            for _ in range({links}):
                chain = chain.neg()
        del chain
        print("freed")
        """)
    )
    assert run.report["verdict"] != "flat"
    assert run.report["unwatched"]


@pytest.mark.skipif(not hasattr(torch.utils, "swap_tensors"), reason="this PyTorch has no swap_tensors")
def test_swap_tensors(project):
    project.watch_unharmed(
        script("""
        from torch.utils import swap_tensors
        torch.__future__.set_swap_module_params_on_conversion(True)
        left, right, kept = torch.zeros(3), torch.ones(3), []
        for x, y in batches * 2:
            train(x, y)
            kept.append(x.clone())
            swap_tensors(left, right)
            swap_tensors(kept[0], kept[-1])
            model.double().float()
        print(left, kept[0].sum())
        """)
    )


@pytest.mark.skipif(not hasattr(torch.jit, "script"), reason="this PyTorch has no TorchScript")
def test_torchscript(project):
    source = script("""
        import warnings
        warnings.simplefilter("ignore")
        @torch.jit.script
        def slope(x: torch.Tensor):
            return torch.autograd.grad([(x * x).sum()], [x])[0]
        scripted, traced, total = torch.jit.script(model), torch.jit.trace(model, batches[0][0]), 0
        for x, y in batches:
            total = total + train(x, y, scripted) + train(x, y, traced)
            print(slope(x.clone().requires_grad_()).sum().item())
    """)
    project.watch_unharmed(source)


HAZARDS = {
    "tensors die when they are let go": """
        import weakref
        def main():
            total = 0
            for x, y in batches * 2:
                scratch = x.clone()
                alive = weakref.ref(scratch)
                total = total + train(scratch + 1, y)
                del scratch
                print(alive())
        main()
    """,
    "an in-place write is still an error": """
        kept = []
        for x, y in batches:
            out = model(x).exp()
            kept.append(out)
            out.add_(1)
            train(x, y)
        try:
            kept[3].sum().backward()
        except RuntimeError as error:
            print("modified by an inplace operation" in str(error))
    """,
    "a view whose base was written": """
        kept = []
        for x, y in batches:
            base = model(x).clone()
            kept.append(base.unbind()[0])
            base.mul_(2)
            train(x, y)
    """,
    "unpack hooks are not called": """
        kept = []
        with torch.autograd.graph.saved_tensors_hooks(lambda t: [t.detach()], lambda box: print("unpack") or box[0]):
            for x, y in batches:
                kept.append(model(x))
                train(x, y)
    """,
    "the script's own code is not called": """
        import weakref
        class Touchy:
            def __getattribute__(self, name):
                print("read", name)
                return object.__getattribute__(self, name)
            def __repr__(self):
                print("repr")
                return "touchy"
            def __len__(self):
                print("len")
                return 0
        class Loud(torch.Tensor):
            @classmethod
            def __torch_function__(cls, function, types, args=(), kwargs=None):
                print(function.__name__)
                return super().__torch_function__(function, types, args, kwargs)
        dead, owner, kept = weakref.proxy(Touchy()), Touchy(), {}
        owner.kept = kept
        for x, y in batches:
            kept[Touchy()] = (train(x, y), x.as_subclass(Loud), dead)
    """,
    "a function mode sees nothing more": """
        class Count(torch.overrides.TorchFunctionMode):
            calls = 0
            def __torch_function__(self, function, types, args=(), kwargs=None):
                Count.calls += 1
                return function(*args, **(kwargs or {}))
        total = 0
        with Count():
            for x, y in batches:
                total = total + train(x, y)
        print(Count.calls)
    """,
    "tensors without plain memory": """
        from torch._subclasses import FakeTensorMode
        kept = []
        for x, y in batches:
            with FakeTensorMode():
                kept.append(torch.empty(4))
            kept += [x.to_sparse(), x.to("meta"), x[:0], x.to(torch.cfloat).conj(), nn.UninitializedParameter()]
            with torch.inference_mode():
                kept.append(x + 1)
            train(x, y)
    """,
    "function transforms and tracing": """
        import torch.fx
        total = 0
        for x, y in batches:
            print(torch.func.vmap(torch.func.grad(lambda row: model(row).sum()))(x).sum().item())
            total = total + train(x, y)
        print(torch.fx.symbolic_trace(model).code)
    """,
    "copies and pickles": """
        import copy, io
        total = 0
        for x, y in batches:
            total = total + train(x, y)
            file = io.BytesIO()
            torch.save([copy.deepcopy(model), opt.state_dict()], file)
            print(file.tell(), sorted(vars(model[0].weight)))
    """,
    "the script's own trace function": """
        calls = collections.Counter()
        def tracer(frame, event, argument):
            if frame.f_code is train.__code__:
                calls[event] += 1
                return tracer
        sys.settrace(tracer)
        total = 0
        for x, y in batches:
            total = total + train(x, y)
        print(sys.gettrace() is tracer, calls)
        sys.settrace(None)
    """,
    "the collector's settings and random numbers": """
        import random
        random.seed(1)
        gc.disable()
        gc.set_threshold(123, 4, 5)
        total = 0
        for x, y in batches * 5:
            total = total + train(x, y)
        print(gc.isenabled(), gc.get_threshold(), gc.get_debug(), gc.garbage, random.random())
    """,
    "a thread that outlives the main one": """
        import threading
        def fit():
            threading.main_thread().join()
            for x, y in batches:
                train(x, y)
        threading.Thread(target=fit).start()
    """,
    "a Function that is defined in each step": """
        import weakref
        alive = []
        for x, y in batches:
            def scaled(factor):
                class Scale(torch.autograd.Function):
                    forward = staticmethod(lambda ctx, x: x * factor.sum())
                    backward = staticmethod(lambda ctx, grad: grad)
                alive.append(weakref.ref(factor))
                return Scale.apply
            loss = train(x, y, lambda x: scaled(torch.ones(4))(model(x)))
        del loss
        gc.collect(), gc.collect()
        print(sum(each() is not None for each in alive))
    """,
    "nodes that accumulate gradients": """
        nodes = [p.expand_as(p).grad_fn.next_functions[0][0] for p in model.parameters()]
        for x, y in batches:
            train(x, y)
    """,
    "a cycle through a tensor": """
        gc.disable()
        for x, y in batches:
            loss = train(x, y).detach()
            loss.about = {"owner": loss}
    """,
    "a function that a bare thread ran first": """
        import queue, threading
        inbox = queue.Queue()
        threading.Thread(target=inbox.get, daemon=True).start()
        gc.disable()
        for x, y in batches:
            train(x, y)
        threading.Thread(target=lambda: inbox.get(), daemon=True).start()
        for x, y in batches:
            train(x, y)
    """,
    "what is wrapped can be pickled": """
        import pickle
        for each in (nn.Module.__call__, model.__call__, torch.autograd.grad, type(iter(DataLoader([]))).__next__):
            print(pickle.loads(pickle.dumps(each)).__name__)
    """,
    "a trace that calls a module in a loop": """
        import warnings
        warnings.simplefilter("ignore")
        cell = nn.Linear(16, 16).requires_grad_(False)
        def unrolled(x):
            for _ in range(30):
                x = cell(x)
            return x
        print(len(list(torch.jit._trace.trace(unrolled, torch.ones(2, 16)).graph.nodes())))
    """,
    "a traceback that the script prints": """
        import traceback
        try:
            model(torch.ones(3))
        except RuntimeError as error:
            print([each.name for each in traceback.extract_tb(error.__traceback__)] * (sys.version_info > (3, 11)))
    """,
    "a forked child": """
        total = 0
        for x, y in batches:
            total = total + train(x, y)
        sys.stdout.flush()
        if os.fork() == 0:
            sys.exit(5)
        print(os.waitstatus_to_exitcode(os.wait()[1]))
    """,
}


@pytest.mark.parametrize("name", HAZARDS)
def test_hazard(project, name):
    project.watch_unharmed(script(HAZARDS[name]))


@pytest.mark.parametrize(("ending", "status"), [("sys.exit()", 0), ("sys.exit(3)", 3), ("sys.exit('no more data')", 1)])
def test_exit(project, ending, status):
    source = script(LEAKY_LOOP + ending)
    assert_found(project.watch_unharmed(source, status), source, "history", "total")


# An optimizer would double the time that a new interpreter takes.
NO_OPTIMIZER = """\
import signal
import torch
model, total = torch.nn.Linear(4, 2), 0
for _ in range(30):
    loss = model(torch.ones(4)).sum()
    loss.backward()
    total += loss  # stored
"""
ENDINGS = {
    "exception": ("model(torch.ones(5))", 1),
    "Ctrl-C": ("signal.signal(2, signal.default_int_handler)\nsignal.raise_signal(2)", -signal.SIGINT),
    "out of memory": ("torch.empty(2**60, dtype=torch.uint8)", 1),
}


@pytest.mark.parametrize("name", ENDINGS)
def test_a_script_that_dies_has_the_same_traceback_and_a_report(fresh_project, name):
    ending, status = ENDINGS[name]
    source = NO_OPTIMIZER + ending + "\n"
    run = fresh_project.watch_unharmed(source, status)
    assert "Traceback" in run.own_err
    assert_found(run, source, "history", "total")


def test_a_leak_that_exhausts_memory_is_named(project):
    source = script("""
        import resource
        train(*batches[0])
        with open("/proc/self/statm") as file:
            mapped = int(file.read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (mapped + 30 * 2**26, resource.RLIM_INFINITY))
        hoard = []
        for x, y in batches * 2:
            train(x, y)
            hoard.append(torch.empty(2**26, dtype=torch.uint8))
    """)
    run = project.watch(source)
    assert run.status == 1 and "allocate" in run.own_err
    assert "hoard" in run.report["findings"][0]["holder"]


SURROUNDINGS = """\
import argparse, atexit, sys
parser = argparse.ArgumentParser()
parser.add_argument("--steps", type=int)
parser.add_argument("--json")
parser.add_argument("rest", nargs="*")
atexit.register(print, "at exit")
print(parser.parse_args(), sys.argv, sys.path[0], "torch" in sys.modules)
print(__name__, __file__, __package__, __spec__ and __spec__.name, sys.modules["__main__"].__dict__ is globals())
"""


@pytest.mark.parametrize("words", [["tool/main.py"], ["-m", "tool.main"], ["-m", "tool"]], ids=" ".join)
def test_the_script_has_its_own_arguments_and_surroundings(fresh_project, words):
    for name in ("main", "__main__"):
        fresh_project.write(SURROUNDINGS, f"tool/{name}.py")
    fresh_project.write("", "tool/__init__.py")
    run = fresh_project.run_unharmed(*words, "--steps", "3", "--json", "theirs.json", "a b")
    assert run.report["verdict"] == "inconclusive"
    assert not (fresh_project.folder / "theirs.json").exists()


@pytest.mark.parametrize(("argument", "status"), [("--help", 0), ("--steps=many", 2)])
def test_the_scripts_own_usage(fresh_project, argument, status):
    fresh_project.write(SURROUNDINGS)
    fresh_project.run_unharmed("train.py", argument, status=status)


def test_a_syntax_error(fresh_project):
    fresh_project.watch_unharmed("for\n", status=1)


def test_a_leak_in_a_module_run_by_name(project):
    source = script(LEAKY_LOOP)
    project.write(source)
    assert_found(project.run_unharmed("-m", "train"), source, "history", "total")


def test_a_fault_in_the_watcher_is_its_own_and_the_script_runs_on(project):
    sabotage = """
import tallygrad.pytorch
def broken(*args, **kwargs):
    raise ZeroDivisionError("planted")
tallygrad.pytorch.Reader.read_tensor = broken
"""
    run = project.watch(script(sabotage + LEAKY_LOOP), "--fail-on-growth")
    assert (run.status, run.out, run.own_err) == (1, project.run("train.py").out, "")  # a failed check is no pass
    assert "the watcher failed" in run.said and "planted" in run.said
    assert run.report["verdict"] == "inconclusive"
