"""A Trainer subclass sums the loss for its log.

Held by: `.running`
Usage: python transformers_trainer.py leaky|fixed
"""

import sys
import tempfile

import torch
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments

LEAKY = sys.argv[1] == "leaky"
torch.manual_seed(0)


class LoggingTrainer(Trainer):
    running = 0

    def compute_loss(self, model, inputs, **_):
        loss = model(**inputs).loss
        self.running = self.running + (loss if LEAKY else loss.detach())  # HOLDER history
        return loss


model = GPT2LMHeadModel(GPT2Config(vocab_size=100, n_positions=16, n_embd=32, n_layer=2, n_head=2))
data = [{"input_ids": ids, "labels": ids} for ids in torch.randint(100, (320, 16))]
with tempfile.TemporaryDirectory() as folder:
    arguments = TrainingArguments(
        folder,
        per_device_train_batch_size=4,
        gradient_accumulation_steps=2,
        use_cpu=True,
        num_train_epochs=1,
        logging_steps=5,
        save_strategy="no",
        report_to=[],
    )
    LoggingTrainer(model, arguments, train_dataset=data).train()
