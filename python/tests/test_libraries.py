"""Loops that a library runs, and stores that it makes."""

import importlib.util

import pytest
from harness import assert_flat, assert_found, sides

# fmt: off
CASES = {
    "lightning": (["lightning"], "kept-graphs", "Regressor.step_losses", """
 import lightning
 class Regressor(lightning.LightningModule):
     def __init__(self):
         super().__init__()
         self.net, self.step_losses = model, []
     def training_step(self, batch, index):
         loss = F.mse_loss(self.net(batch[0]), batch[1])
         print(loss.item().hex())
         self.log("train", loss)
-        self.step_losses.append(loss)  # stored
+        self.step_losses.append(loss.item())
         return loss
     def validation_step(self, batch, index):
         self.log("validation", F.mse_loss(self.net(batch[0]), batch[1]))
     def configure_optimizers(self):
         return opt
 loader = DataLoader(TensorDataset(torch.randn(64, 16), torch.randn(64, 1)), batch_size=4)
 quiet = dict(logger=False, enable_checkpointing=False, enable_progress_bar=False, enable_model_summary=False)
 lightning.Trainer(max_epochs=3, accelerator="cpu", **quiet).fit(Regressor(), loader, loader)
"""),
    "Trainer": (["transformers", "accelerate"], "history", "Counting.entropy", """
 import transformers
 class Counting(transformers.Trainer):
     entropy = 0
     def compute_loss(self, model, inputs, **unused):
         out = model(**inputs)
         print(out.loss.item().hex())
-        self.entropy += out.logits.logsumexp(-1).mean()  # stored
+        self.entropy += out.logits.logsumexp(-1).mean().item()
         return out.loss
 shape = transformers.GPT2Config(vocab_size=64, n_positions=8, n_embd=16, n_layer=1, n_head=2)
 texts = [{"input_ids": row, "labels": row} for row in torch.randint(64, (96, 8))]
 settings = transformers.TrainingArguments(
     "out", use_cpu=True, per_device_train_batch_size=4, num_train_epochs=2, save_strategy="no", report_to=[])
 trainer = Counting(transformers.GPT2LMHeadModel(shape), settings, train_dataset=texts)
 trainer.remove_callback(transformers.ProgressCallback)
 trainer.remove_callback(transformers.PrinterCallback)
 trainer.train()
"""),
    "torchmetrics update": (["torchmetrics"], "kept-tensors", "SpearmanCorrCoef", """
 import torchmetrics
 rank = torchmetrics.SpearmanCorrCoef()
 for x, y in batches * 2:
     train(x, y)
     rank.update(torch.randn(512), torch.randn(512))  # stored
+    rank.reset()
"""),
    "torchmetrics forward": (["torchmetrics"], "kept-tensors", "CatMetric", """
 import torchmetrics
 everything = torchmetrics.CatMetric()
 for x, y in batches * 2:
     train(x, y)
     everything(torch.randn(512))  # stored
+    everything.reset()
"""),
}
# fmt: on


@pytest.fixture(params=CASES)
def case(request):
    for module in CASES[request.param][0]:
        if not importlib.util.find_spec(module):
            pytest.skip(f"{module} is not installed")
    return CASES[request.param]


def test_leak(case, library_project):
    modules, cause, holder, diff = case
    source = sides(diff)[0]
    run = library_project.watch(source)
    assert (run.status, run.out) == (0, library_project.run("train.py").out)
    inner = assert_found(run, source, cause, holder)["library_line"]
    assert "torchmetrics" in inner["file"] if modules == ["torchmetrics"] else inner is None


def test_twin(case, library_project):
    assert_flat(library_project.watch(sides(case[3])[1]))
