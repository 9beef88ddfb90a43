"""Tensors on a GPU. It needs no pytest: `python test_cuda.py` runs it too."""

import gc
import json
import tempfile
import unittest
from pathlib import Path

import torch
from harness import Project, Python, assert_found, script

import tallygrad

MIB = 2**20


@unittest.skipUnless(torch.cuda.is_available(), "there is no GPU")
class OnCuda(unittest.TestCase):
    def setUp(self):
        gc.collect()
        layers = torch.nn.Linear(256, 1024), torch.nn.Tanh(), torch.nn.Linear(1024, 1)
        self.model = torch.nn.Sequential(*layers).cuda()
        self.x = torch.randn(256, 256, device="cuda")
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.project = Project(Python(), Path(folder.name))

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
        total = torch.zeros((), device="cuda")
        report = tallygrad.check_growth(lambda: total.add_(self.train()))
        self.assertIn("total.add_", self.only_finding(report, "history").source)

    def test_the_rate_is_the_allocators(self):
        kept = []
        self.model(self.x)  # cuBLAS takes its workspace
        before = torch.cuda.memory_allocated()
        report = tallygrad.check_growth(lambda: kept.append(self.model(self.x)), steps=30)
        rate = (torch.cuda.memory_allocated() - before) / 30
        self.only_finding(report, "kept-graphs")
        self.assertAlmostEqual(json.loads(report.to_json())["per_step"]["tensor_bytes"] / rate, 1, delta=0.05)
        self.assertIn("cuda:0", str(report))

    def test_a_pinned_view(self):
        kept = []
        report = tallygrad.check_growth(lambda: kept.append(self.model[0](self.x).detach()[0]))
        self.assertGreater(self.only_finding(report, "pinned-view").tensor_bytes, 25 * MIB)

    def test_memory_that_no_tensor_explains_is_seen_by_the_allocator(self):
        blocks = []
        try:
            report = tallygrad.check_growth(lambda: blocks.append(torch.cuda.caching_allocator_alloc(MIB)))
        finally:
            for block in blocks:
                torch.cuda.caching_allocator_delete(block)
        self.only_finding(report, "foreign")

    def test_cache_is_no_leak(self):
        sizes = iter(range(20, 100, 2))
        tallygrad.assert_no_growth(lambda: torch.empty(next(sizes) * MIB, dtype=torch.uint8, device="cuda").numel())

    def test_a_script_is_unharmed_and_its_leak_named(self):
        source = script("""
            model.cuda()
            total = 0
            for x, y in batches:
                total += train(x.cuda(), y.cuda())  # stored
                print(torch.cuda.memory_allocated())
        """)
        assert_found(self.project.watch_unharmed(source), source, "history", "total")

    def test_a_script_on_the_cpu_does_not_start_cuda(self):
        source = script("for x, _ in batches:\n    model(x)\nprint(torch.cuda.is_initialized())")
        self.project.watch_unharmed(source)

    def test_out_of_memory_is_explained(self):
        source = script("""
            model.cuda()
            torch.cuda.set_per_process_memory_fraction(2**31 / torch.cuda.get_device_properties(0).total_memory)
            hoard = []
            for x, y in batches * 2:
                train(x.cuda(), y.cuda())
                hoard.append(torch.empty(2**26, dtype=torch.uint8, device="cuda"))
        """)
        run = self.project.watch(source)
        self.assertEqual(run.status, 1)
        self.assertIn("out of memory", run.own_err)
        self.assertIn("hoard", run.report["findings"][0]["holder"])


if __name__ == "__main__":
    unittest.main(buffer=True)
