"""More parts for mixed loops: values that get larger however they are spelled, and memory that is not a tensor's."""

import io
import resource

import torch
from mixed_parts import WIDTH, Leak, features

MORE_PRACTICES, MORE_LEAKS = [], []


def leak(cause):
    return lambda make: MORE_LEAKS.append(Leak(make, cause, "grows"))


@MORE_PRACTICES.append
def work_list(t):
    done, waiting = [], [torch.zeros(300) for _ in range(t.steps)]
    return lambda b: done.append(waiting.pop())


@MORE_PRACTICES.append
def cache_of_a_request(t):
    cache = {"keys": torch.zeros(0, 64 * WIDTH)}

    def part(b):
        kept = cache["keys"][: 0 if t.epoch_ends() else None]
        cache["keys"] = torch.cat([kept, b.hidden.detach()[:1].repeat(1, 64)])

    return part


@MORE_PRACTICES.append
def buffer_that_is_flushed(t):
    pending = bytearray()

    def part(b):
        pending.extend(bytes(3000))
        if t.epoch_ends():
            pending.clear()

    return part


@MORE_PRACTICES.append
def log_of_records(t):
    log = []
    return lambda b: log.append({"step": t.step, "loss": b.loss.detach()})


@leak("kept-tensors")
def joined_under_a_key(t):
    store = {"features": torch.zeros(0)}

    def part(b):
        for key, old in store.items():
            store[key] = torch.cat([old, features(b)])  # @joined_under_a_key

    return part


@leak("kept-objects")
def bytes_in_a_row(t):
    row = bytearray()

    def part(b):
        row.extend(features(b).numpy().tobytes() * 8)  # @bytes_in_a_row

    return part


@leak("kept-objects")
def text_in_a_row(t):
    text = ""

    def part(b):
        nonlocal text
        text = text + "step " * 20_000  # @text_in_a_row

    return part


@leak("kept-objects")
def stream_of_bytes(t):
    stream = io.BytesIO()

    def part(b):
        stream.write(bytes(100_000))  # @stream_of_bytes

    return part


@leak("kept-tensors")
def sparse_gradient(t):
    table = torch.nn.Embedding(100, 256, sparse=True)

    def part(b):
        table(torch.randint(100, (64,))).sum().backward()  # @sparse_gradient

    return part


@leak("kept-tensors")
def hung_on_a_record(t):
    records = []

    def part(b):
        record = {"step": t.step, "extras": {}}
        records.append(record)
        record["extras"]["features"] = features(b)  # @hung_on_a_record

    return part


@leak("shared-memory")
def shared_batches(t):
    kept = []
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)

    def part(b):
        kept.append(torch.zeros(4).share_memory_())  # @shared_batches

    return part
