"""No leak: a key-value cache grows within each generation.

Usage: python hard_generate.py leaky|fixed
"""

import sys

import torch
from transformers import GPT2Config, GPT2LMHeadModel

LEAKY = sys.argv[1] == "leaky"
torch.manual_seed(0)

model = GPT2LMHeadModel(GPT2Config(vocab_size=100, n_positions=64, n_embd=32, n_layer=2, n_head=2)).eval()
for _ in range(1 if LEAKY else 8):
    model.generate(torch.randint(100, (1, 4)), max_new_tokens=30, min_new_tokens=30, pad_token_id=0, eos_token_id=1)
