"""A worker thread keeps what it is sent.

Held by: `written`
Usage: python hard_thread_queue.py leaky|fixed
"""

import queue
import sys
import threading

import torch
from torch import nn

LEAKY = sys.argv[1] == "leaky"
torch.manual_seed(0)
model = nn.Sequential(nn.Linear(16, 128), nn.Tanh(), nn.Linear(128, 1))
batches = [(torch.randn(32, 16), torch.randn(32, 1)) for _ in range(40)]

inbox = queue.Queue()


def writer():
    written = []
    while True:
        item = inbox.get()
        written.append(item if LEAKY else None)  # HOLDER kept-tensors
        inbox.task_done()


threading.Thread(target=writer, daemon=True).start()
for x, y in batches:
    inbox.put(model(x).detach())
    inbox.join()
