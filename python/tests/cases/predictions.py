"""A batch-inference job collects its answers, and joins them at the end.

Held by: `answers`
"""

import sys

import numpy as np
import torch

model, answers = torch.nn.Linear(64, 1000), []
with torch.inference_mode():
    for batch in torch.utils.data.DataLoader(torch.randn(400, 64), batch_size=4):
        scores = model(batch)
        kept = scores[:, :5] if sys.argv[1] == "leaky" else scores.topk(5).values
        answers.append(kept.numpy())  # HOLDER pinned-view
answers = np.concatenate(answers)
