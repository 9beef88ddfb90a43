"""Tensors on a GPU, or with TALLY_DEVICE=gpu on the stand-in. It needs no pytest: `python test_cuda.py` runs it too."""

import gc
import json
import os
import tempfile
import unittest
from pathlib import Path

import torch
from harness import ForkedPython, Project, Python, assert_found, script

import tallygrad

MIB = 2**20
DEVICE = os.environ.get("TALLY_DEVICE", "cuda")
# The start of each script, and of this one.
SETUP = f"""\
import sys, torch
if {DEVICE!r} == "gpu":
    sys.path.append({str(Path(__file__).parent.resolve())!r})
    import device.standin
DEVICE, gpu = {DEVICE!r}, getattr(torch, {DEVICE!r})
"""
exec(SETUP, {})
gpu = getattr(torch, DEVICE)


@unittest.skipUnless(gpu.is_available(), "there is no GPU")
class OnCuda(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        # Forks save time, but a child cannot use CUDA if any import has started it.
        cls.python = Python() if DEVICE == "cuda" else ForkedPython("torch", "torch._dynamo")
        cls.addClassCleanup(getattr(cls.python, "close", lambda: None))

    def setUp(self):
        gc.collect()
        layers = torch.nn.Linear(256, 1024), torch.nn.Tanh(), torch.nn.Linear(1024, 1)
        self.model = torch.nn.Sequential(*layers).to(DEVICE)
        self.x = torch.randn(256, 256, device=DEVICE)
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.project = Project(self.python, Path(folder.name))

    def train(self):
        self.model.zero_grad()
        loss = self.model(self.x).square().mean()
        loss.backward()
        return loss

    def only_finding(self, report, cause):
        self.assertEqual([finding.cause for finding in report.findings], [cause], report)
        return report.findings[0]

    def test_a_sound_step_is_flat(self):
        tallygrad.assert_no_growth(self.train)

    def test_a_summed_loss(self):
        total = torch.zeros((), device=DEVICE)
        report = tallygrad.check_growth(lambda: total.add_(self.train()))
        self.assertIn("total.add_", self.only_finding(report, "history").source)

    def test_the_rate_is_the_allocators(self):
        kept = []
        self.model(self.x)  # cuBLAS takes its workspace
        before = gpu.memory_allocated()
        report = tallygrad.check_growth(lambda: kept.append(self.model(self.x)), steps=30)
        rate = (gpu.memory_allocated() - before) / 30
        self.only_finding(report, "kept-graphs")
        self.assertAlmostEqual(json.loads(report.to_json())["per_step"]["tensor_bytes"] / rate, 1, delta=0.05)
        self.assertIn(f"{DEVICE}:0", str(report))

    def test_a_pinned_view(self):
        kept = []
        report = tallygrad.check_growth(lambda: kept.append(self.model[0](self.x).detach()[0]))
        self.assertGreater(self.only_finding(report, "pinned-view").tensor_bytes, 25 * MIB)

    def test_memory_that_no_tensor_explains_is_seen_by_the_allocator(self):
        report = tallygrad.check_growth(lambda: gpu.caching_allocator_alloc(MIB))
        self.only_finding(report, "foreign")
        self.assertIn("on the device", str(report))

    def test_cache_is_no_leak(self):
        sizes = iter(range(20, 100, 2))
        report = tallygrad.check_growth(
            lambda: torch.empty(next(sizes) * MIB, dtype=torch.uint8, device=DEVICE).numel()
        )
        self.assertFalse(report.grows)
        self.assertRegex(str(report), "cache or fragmentation.*expandable_segments")

    def test_the_peak_is_the_allocators(self):
        source = SETUP + script("""
            net = nn.Sequential(nn.Linear(16, 4096), nn.Tanh(), nn.Linear(4096, 1)).to(DEVICE)
            for x, _ in batches:
                net(x.repeat(100, 1).to(DEVICE)).mean().backward()
            print(gpu.max_memory_allocated(), file=open("most", "w"))
        """)
        report = self.project.watch(source).report
        most = int((self.project.folder / "most").read_text())
        self.assertAlmostEqual(report["peak_live_bytes"] / most, 1, delta=0.01)
        (balance,) = report["devices"]
        self.assertEqual((balance["name"], sum(balance["parts"].values())), (f"{DEVICE}:0", balance["bytes"]))
        self.assertGreater(balance["parts"]["cache"], balance["parts"]["net"])

    def test_a_script_is_unharmed_and_its_leak_named(self):
        source = SETUP + script("""
            model.to(DEVICE)
            total = 0
            for x, y in batches:
                total += train(x.to(DEVICE), y.to(DEVICE))  # stored
                print(gpu.memory_allocated())
        """)
        assert_found(self.project.watch_unharmed(source), source, "history", "total")

    def test_a_script_on_the_cpu_does_not_start_cuda(self):
        source = script("for x, _ in batches:\n    model(x)\nprint(torch.cuda.is_initialized())")
        child = "if not os.fork():\n    torch.ones(1, device=DEVICE)\n    os._exit(0)\nprint(os.wait()[1])\n"
        self.project.watch_unharmed(SETUP + source + "sys.stdout.flush()\n" + child)

    def test_out_of_memory_is_explained(self):
        source = SETUP + script("""
            model.to(DEVICE)
            gpu.set_per_process_memory_fraction(2**31 / gpu.get_device_properties(0).total_memory)
            hoard = []
            for x, y in batches * 2:
                train(x.to(DEVICE), y.to(DEVICE))
                hoard.append(torch.empty(2**26, dtype=torch.uint8, device=DEVICE))
        """)
        run = self.project.watch(source)
        self.assertEqual(run.status, 1)
        self.assertIn("out of memory", run.own_err)
        self.assertIn("A leak", run.said)
        self.assertIn("hoard", run.report["findings"][0]["holder"])


if __name__ == "__main__":
    unittest.main(buffer=True)
