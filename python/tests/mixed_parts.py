"""The parts that mixed loops are made of: ordinary practices, and leaks.

Each is a function of a `Training`. It returns what the loop calls with the batch: in every step for a practice, and in
the steps where it strikes for a leak. A leak's storing line ends in a comment "@" and the leak's name.
"""

import collections
import ctypes
import random
from typing import NamedTuple

import torch
from torch import nn

INPUTS, WIDTH = 6, 12
PRACTICES, LEAKS = [], []


class Training:
    """What one loop's parts share."""

    def __init__(self, seed, steps):
        self.random = random.Random(seed)
        self.steps, self.step = steps, 0
        self.epoch = max(10, self.share(0.05, 0.4))
        self.first, self.head, self.cell = nn.Linear(INPUTS, WIDTH), nn.Linear(WIDTH, 1), nn.Linear(WIDTH, WIDTH)
        self.batch_size = lambda: 8

    def share(self, low, high):
        """A length in steps, as a share of the run."""
        return self.random.randint(max(2, int(low * self.steps)), max(2, int(high * self.steps)))

    def epoch_ends(self):
        return self.step % self.epoch == 0


class Batch(NamedTuple):
    x: torch.Tensor
    hidden: torch.Tensor
    loss: torch.Tensor  # it has been through its backward


class Leak(NamedTuple):
    make: object
    cause: str
    verdict: str


def practice(make):
    PRACTICES.append(make)


def leak(cause, verdict="grows"):
    return lambda make: LEAKS.append(Leak(make, cause, verdict))


def features(b):
    """Large enough to be more than a note, however rarely it is kept."""
    return b.hidden.detach()[0].repeat(256)  # @lost_tuple


def filled_ring(t):
    slots = t.share(0.05, 0.5) if t.random.random() < 0.5 else t.share(1.1, 1.6)
    return [torch.randn(256 * WIDTH) for _ in range(slots)]


@practice
def replay_ring(t):
    ring = filled_ring(t)

    def part(b):
        ring[t.step % len(ring)] = features(b)

    return part


@practice
def reservoir(t):
    ring = filled_ring(t)

    def part(b):
        ring[t.random.randrange(len(ring))] = features(b)

    return part


@practice
def replay_deque(t):
    ring = collections.deque(filled_ring(t))

    def part(b):
        ring.popleft()
        ring.append(features(b))

    return part


@practice
def last_few(t):
    recent, most, what = [], t.share(0.02, 0.5), t.random.randrange(3)

    def part(b):
        recent.append((b.loss.detach(), b.loss, b.hidden.detach())[what])
        del recent[:-most]

    return part


@practice
def queue_of_varying_length(t):
    queue = []

    def part(b):
        queue.append(b.hidden.detach())
        del queue[: -t.random.randint(2, 9)]

    return part


@practice
def truncated_backpropagation(t):
    state, total, window = torch.zeros(WIDTH), 0, t.share(0.01, 0.4)

    def part(b):
        nonlocal state, total
        state = (t.cell(state) + b.hidden.detach()[0]).tanh()
        total = total + state.sum()
        if t.step % window == 0 or t.epoch_ends():
            total.backward()
            state, total = state.detach(), 0

    return part


@practice
def policy_gradient(t):
    log_probs, longest = [], t.share(0.1, 0.35)
    length = t.random.randint(longest // 2, longest)

    def part(b):
        nonlocal length
        log_probs.append(t.cell(torch.randn(WIDTH)).log_softmax(0)[0])
        if len(log_probs) >= length:
            torch.stack(log_probs).sum().backward()
            log_probs.clear()
            length = t.random.randint(1, longest)

    return part


@practice
def epoch_list(t):
    outputs, what = [], t.random.randrange(2)

    def part(b):
        outputs.append((b.loss, b.hidden)[what].detach())
        if t.epoch_ends():
            outputs.clear()

    return part


@practice
def epoch_cat(t):
    outputs = torch.zeros(0, WIDTH)

    def part(b):
        nonlocal outputs
        outputs = torch.zeros(0, WIDTH) if t.epoch_ends() else torch.cat([outputs, b.hidden.detach()])

    return part


@practice
def sliding_window(t):
    window, most = torch.zeros(0, 256 * WIDTH), t.share(0.05, 0.4)

    def part(b):
        nonlocal window
        window = torch.cat([window, features(b)[None]])[-most:]

    return part


@practice
def epoch_of_host_values(t):
    values = []

    def part(b):
        values.append(b.hidden.tolist())
        if t.epoch_ends():
            values.clear()

    return part


@practice
def host_batch(t):
    held = {}
    return lambda b: held.update(batch=bytes(t.random.randint(400, 8000)))


@practice
def validation(t):
    outputs = []

    def part(b):
        if t.epoch_ends():
            with torch.no_grad():
                outputs[:] = [t.head(t.first(b.x)).mean() for _ in range(5)]

    return part


@practice
def log_of_numbers(t):
    log = []
    return lambda b: log.append(b.loss.item())


@practice
def best_copy(t):
    best = {}

    def part(b):
        if t.random.randint(0, t.step // 2) <= 1:  # ever more rarely
            best.update((name, value.clone()) for name, value in t.first.state_dict().items())

    return part


@practice
def buffer_appears(t):
    buffer, at = [], t.share(0.2, 0.9)

    def part(b):
        if t.step == at:
            buffer.extend([bytearray(100_000), *(torch.zeros(500) for _ in range(10))])

    return part


@practice
def buffer_fills_midway(t):
    buffer, start, count = [], t.share(0.1, 0.4), t.share(0.05, 0.3)

    def part(b):
        if t.step >= start and len(buffer) < count:
            buffer.append(b.hidden.detach())

    return part


@practice
def cache_by_key(t):
    cache, keys = {}, t.share(0.01, 0.05)
    return lambda b: cache.setdefault(t.random.randrange(keys), torch.zeros(200))


@practice
def moving_average(t):
    average = torch.zeros(WIDTH)

    def part(b):
        nonlocal average
        average = 0.9 * average + 0.1 * b.hidden.detach().mean(0)

    return part


@practice
def last_outputs(t):
    last = {"mean": torch.zeros(WIDTH)}

    def part(b):
        centred = b.hidden.detach() - last["mean"]
        last.update(loss=b.loss, centred=centred, mean=centred.mean(0))

    return part


@practice
def passing_hook(t):
    handles = []

    def part(b):
        if handles:
            handles.pop().remove()
        seen = features(b)
        handles.append(t.head.weight.register_hook(lambda grad, seen=seen: None))

    return part


@practice
def gradient_penalty(t):
    period = t.random.randint(1, 8)

    def part(b):
        if t.step % period == 0:
            x = b.x.detach().requires_grad_()
            torch.autograd.grad(t.first(x).tanh().sum(), x, create_graph=True)[0].square().sum().backward()

    return part


@leak("history")
def summed(t):
    total = torch.zeros(())

    def part(b):
        total.add_(b.loss)  # @summed

    return part


@leak("history")
def averaged(t):
    average = torch.zeros(WIDTH)

    def part(b):
        nonlocal average
        average = 0.9 * average + 0.1 * b.hidden.mean(0)  # @averaged

    return part


@leak("history")
def carried_state(t):
    state = torch.zeros(WIDTH)

    def part(b):
        nonlocal state
        following = t.cell(state).tanh()
        state = following  # @carried_state

    return part


@leak("history")
def gradient_graphs(t):
    weight = torch.randn(INPUTS, requires_grad=True)

    def part(b):
        (b.x * weight).tanh().sum().backward(create_graph=True)  # @gradient_graphs

    return part


@leak("kept-graphs")
def losses(t):
    kept = []

    def part(b):
        kept.append(b.loss)  # @losses

    return part


@leak("kept-graphs")
def evaluations(t):
    kept = collections.deque()

    def part(b):
        kept.append(t.head(t.first(b.x).relu()))  # @evaluations

    return part


@leak("kept-graphs")
def uncleared_episode(t):
    log_probs = []

    def part(b):
        log_probs.append(t.cell(torch.randn(WIDTH)).log_softmax(0)[0])  # @uncleared_episode
        log_probs[-1].backward()

    return part


@leak("kept-tensors")
def features_by_step(t):
    kept = {}

    def part(b):
        kept[t.step] = features(b)  # @features_by_step

    return part


@leak("kept-tensors")
def slow_consumer(t):
    queue = collections.deque()

    def part(b):
        for _ in range(3):
            queue.append(features(b))  # @slow_consumer
        queue.popleft()

    return part


@leak("kept-tensors")
def concatenated(t):
    bank = torch.zeros(0)

    def part(b):
        nonlocal bank
        bank = torch.cat([bank, features(b)])  # @concatenated

    return part


@leak("kept-tensors")
def copied_into_larger(t):
    bank = torch.zeros(1)

    def part(b):
        nonlocal bank
        larger = torch.zeros(len(bank) + 3000)
        larger[: len(bank)] = bank
        bank = larger  # @copied_into_larger

    return part


@leak("kept-tensors")
def hooks(t):
    weight = torch.zeros(1, requires_grad=True)

    def part(b):
        seen = features(b)
        weight.register_hook(lambda grad: grad * len(seen))  # @hooks

    return part


@leak("pinned-view")
def rows(t):
    kept = []

    def part(b):
        kept.append(features(b)[:WIDTH])  # @rows

    return part


@leak("cycle")
def hook_cycle(t):
    def part(b):
        y = t.first(b.x)
        z = y.tanh()
        y.register_hook(lambda grad: grad * z)  # @hook_cycle

    return part


@leak("lost-reference")
def lost_tuple(t):
    return lambda b: ctypes.pythonapi.Py_IncRef(ctypes.py_object((features(b),)))


@leak("kept-objects")
def host_lists(t):
    kept = []

    def part(b):
        kept.append(features(b)[:500].tolist())  # @host_lists

    return part


@leak("history", "ramps")
def epoch_total(t):
    total = 0

    def part(b):
        nonlocal total
        total = total + b.loss  # @epoch_total
        if t.epoch_ends():
            total = 0

    return part


@leak("kept-graphs", "ramps")
def epoch_of_graphs(t):
    kept = []

    def part(b):
        kept.append(t.head(b.hidden))  # @epoch_of_graphs
        if t.epoch_ends():
            kept.clear()

    return part
