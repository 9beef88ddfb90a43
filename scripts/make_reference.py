#!/usr/bin/env python3
"""Regenerates tests/reference/*.json with PyTorch.

The cases are the rows of the C++ tables in tests/ops, each of which starts with its spelling in PyTorch. Inputs and
weights come from the formula of tests/support/formula.h, so only outputs are stored.
"""

import json
import math
import re
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor, nn

TESTS = Path(__file__).resolve().parent.parent / "tests"
MODULUS = 4091
TYPE_NAMES = {torch.float32: "f32", torch.float64: "f64", torch.int64: "i64", torch.bool: "bool"}

Results = dict[str, Tensor]
Run = Callable[[torch.dtype], Results]

# ---- The twin of tests/support/formula.h


def residues(shape: Iterable[int], salt: int) -> Tensor:
    sizes = tuple(shape)
    x = (37 * torch.arange(math.prod(sizes)) + 577 * salt + 101) % MODULUS
    return (x**3 % MODULUS).reshape(sizes)


def reals(shape: Iterable[int], salt: int, dtype: torch.dtype = torch.float64) -> Tensor:
    return (2 * residues(shape, salt) - MODULUS).to(dtype) / 4096


def make_inputs(spec: str, dtype: torch.dtype, first_salt: int = 0) -> list[Tensor]:
    inputs = []
    for salt, word in enumerate(spec.split(), first_salt):
        sizes, _, bound = word.partition("<")
        shape = [int(size) for size in re.findall(r"\d+", sizes)]
        if bound:
            inputs.append(residues(shape, salt) % int(bound))
        else:
            shift = 1.5 if word[-1] in "+=" else 0
            inputs.append((reals(shape, salt, dtype) + shift).requires_grad_(word[-1] != "="))
    return inputs


def fill_parameters(module: nn.Module, dtype: torch.dtype) -> None:
    module.to(dtype)
    for name, parameter in module.named_parameters():
        salt = 0
        for byte in name.encode():
            salt = (31 * salt + byte) % MODULUS
        parameter.data = reals(parameter.shape, salt, dtype) / 2


def weighted_sum(x: Tensor, salt: int) -> Tensor:
    return (x * reals(x.shape, salt, x.dtype)).sum()


# ---- The twins of tests/ops/cases.cpp, layers.cpp and optimizers.cpp


def joined(parts: Iterable[Tensor]) -> Tensor:
    return torch.cat([part.reshape(-1) for part in parts])


def operation_results(expression: str, spec: str, dtype: torch.dtype) -> Results:
    inputs = dict(zip("abcdef", make_inputs(spec, dtype), strict=False))
    output = eval(expression, {"torch": torch, "F": F, "joined": joined, **inputs})
    if output.requires_grad:
        weighted_sum(output, 100).backward()
    gradients = {f"d{name}": x.grad if x.grad is not None else 0 * x for name, x in inputs.items() if x.requires_grad}
    return {"output": output, **gradients}


def layer_results(expression: str, spec: str, dtype: torch.dtype) -> Results:
    layer: nn.Module = eval(expression, dict(vars(nn)))
    fill_parameters(layer, dtype)

    def call(arguments: list[Tensor]) -> list[Tensor]:
        if isinstance(layer, nn.LSTM):
            output, state = layer(arguments[0], tuple(arguments[1:]) or None)
            return [output, *state]
        result = layer(*arguments)
        return list(result) if isinstance(result, tuple) else [result]

    call(make_inputs(spec, dtype, 10))
    inputs = make_inputs(spec, dtype)
    outputs = call(inputs)
    results = {f"output{i}": output for i, output in enumerate(outputs)}
    sources: Results = dict(layer.named_parameters())
    sources |= {f"input{i}": x for i, x in enumerate(inputs) if x.requires_grad}

    wanted = list(sources.values())
    first = torch.autograd.grad([weighted_sum(y.sin(), 100) for y in outputs], wanted, create_graph=True)
    second = torch.autograd.grad([gradient.square().sum() for gradient in first], wanted)
    for name, once, twice in zip(sources, first, second, strict=True):
        results |= {f"d {name}": once, f"dd {name}": twice}

    layer.eval()
    return results | {"eval": call(inputs)[0]} | dict(layer.named_buffers())


def optimizer_results(expression: str, spec: str, dtype: torch.dtype) -> Results:
    a, b = make_inputs(spec, dtype)
    optimizer = eval(expression, {**vars(torch.optim), "p": [a, b]})
    for step in range(6):
        optimizer.zero_grad()
        weighted_sum(a.sin(), 100 + step).backward()
        if step % 2 == 1:
            weighted_sum(b.square(), 100 + step).backward()
        optimizer.step()
    return {"a": a, "b": b}


def schedule_results(expression: str, spec: str, dtype: torch.dtype) -> Results:
    (a,) = make_inputs(spec, dtype)
    optimizer = torch.optim.SGD([a], 0.5)
    schedule = eval(expression, {**vars(torch.optim.lr_scheduler), "o": optimizer})
    rates, norms = [], []
    for step in range(12):
        optimizer.zero_grad()
        weighted_sum(a.sin(), 100 + step).backward()
        norms.append(nn.utils.clip_grad_norm_([a], 2.8))
        optimizer.step()
        schedule.step()
        if step == 4:
            optimizer.param_groups[0]["lr"] /= 2
        rates.append(optimizer.param_groups[0]["lr"])
    return {"a": a, "norms": torch.stack(norms), "rates": torch.tensor(rates, dtype=torch.float64)}


# ---- The twins of scenarios/models.h and tests/ops/models.cpp


def training_results(
    model: nn.Module, optimizer: torch.optim.Optimizer, loss_at: Callable[[int], Tensor], dtype: torch.dtype
) -> Results:
    fill_parameters(model, dtype)
    results = {}
    for step in range(3):
        optimizer.zero_grad()
        results[f"loss{step}"] = loss = loss_at(step)
        loss.backward()
        optimizer.step()
    return {**results, **model.state_dict()}


def classification_loss(net: nn.Module, shape: tuple[int, ...], dtype: torch.dtype, step: int) -> Tensor:
    return F.cross_entropy(net(reals(shape, step, dtype)), residues(shape[:1], step) % 10)


def named(**layers: nn.Module) -> nn.Sequential:
    return nn.Sequential(OrderedDict(layers))


def cifar(dtype: torch.dtype, channels: int = 3) -> Results:
    net = nn.Sequential(
        nn.Conv2d(3, channels, 5), nn.ReLU(), nn.MaxPool2d(2),
        nn.Conv2d(channels, channels, 5), nn.ReLU(), nn.MaxPool2d(2),
        nn.Flatten(), nn.Linear(channels * 5 * 5, 120), nn.ReLU(),
        nn.Linear(120, 84), nn.ReLU(), nn.Linear(84, 10),
    )  # fmt: skip
    optimizer = torch.optim.SGD(net.parameters(), 1e-3, momentum=0.9)
    return training_results(net, optimizer, partial(classification_loss, net, (2, 3, 32, 32), dtype), dtype)


def mnist(dtype: torch.dtype, channels: int = 3) -> Results:
    net = named(
        conv1=nn.Conv2d(1, channels, 3, padding=1), pool1=nn.MaxPool2d(2), relu1=nn.ReLU(),
        conv2=nn.Conv2d(channels, channels, 3, padding=1), pool2=nn.MaxPool2d(2), relu2=nn.ReLU(),
        conv3=nn.Conv2d(channels, channels, 3, padding=1), pool3=nn.MaxPool2d(2, padding=1), relu3=nn.ReLU(),
        flatten=nn.Flatten(), classify=nn.Linear(4 * 4 * channels, 10),
    )  # fmt: skip
    optimizer = torch.optim.Adam(net.parameters())
    return training_results(net, optimizer, partial(classification_loss, net, (5, 1, 28, 28), dtype), dtype)


def skip_thought(dtype: torch.dtype, forced: bool, vocabulary: int = 11, embed: int = 3, width: int = 4) -> Results:
    table, encoder = nn.Embedding(vocabulary, embed), nn.GRU(embed, width)
    decoders = nn.ModuleList([nn.GRU(embed + width, width), nn.GRU(embed + width, width)])
    key, to_word = nn.Linear(width, width, bias=False), nn.Linear(2 * width, vocabulary)
    net = named(table=table, encoder=encoder, decoders=decoders, key=key, to_word=to_word)
    state = torch.zeros(1, width, dtype=dtype)

    # Written without the batch dimension, so that it shares no permutation with the C++ model.
    def loss_at(step: int) -> Tensor:
        nonlocal state
        sentence, *neighbours = (residues([length], 10 * step + length) % vocabulary for length in (4, 3, 5))
        memory, state = encoder(table(sentence).tanh(), state.detach())
        losses = []
        for decoder, targets in zip(decoders, neighbours, strict=True):
            hidden, word = state, torch.tensor(0)
            for target in targets:
                context = (key(memory) @ hidden[0]).softmax(0) @ memory
                _, hidden = decoder(joined([table(word).tanh(), context])[None], hidden)
                scores = to_word(joined([hidden, context]))
                losses.append(F.cross_entropy(scores, target))
                word = target if forced else scores.argmax()
        return joined(losses).sum()

    return training_results(net, torch.optim.SGD(net.parameters(), 0.1), loss_at, dtype)


def upsampler(dtype: torch.dtype, channels: int = 2) -> Results:
    stage1 = [nn.ConvTranspose3d(channels, channels, 4, 2, 1), nn.LeakyReLU(0.1), nn.BatchNorm3d(channels)]
    net = named(stage1=nn.Sequential(*stage1), stage2=nn.ConvTranspose3d(channels, 1, 4, 2, 1))

    def loss_at(step: int) -> Tensor:
        return torch.square(net(reals((1, channels, 2, 3, 4), step, dtype))).mean()

    return training_results(net, torch.optim.SGD(net.parameters(), 0.1), loss_at, dtype)


def penalty(dtype: torch.dtype, channels: int = 3) -> Results:
    norm = nn.BatchNorm2d(channels)

    def loss_at(step: int) -> Tensor:
        x = reals((2, channels, 4, 5), step, dtype).requires_grad_()
        return torch.autograd.grad(norm(x).relu().sum(), x, create_graph=True)[0].square().sum()

    return training_results(norm, torch.optim.SGD(norm.parameters(), 1e-3), loss_at, dtype)


MODELS: dict[str, Run] = {
    "cifar": cifar,
    "mnist": mnist,
    "skip-thought": partial(skip_thought, forced=True),
    "free-running": partial(skip_thought, forced=False),
    "upsampler": upsampler,
    "penalty": penalty,
}

# ---- Reading the tables and writing the files


def table(files: str, macro: str, results: Callable[[str, str, torch.dtype], Results]) -> Iterator[tuple[str, Run]]:
    row = re.compile(rf'^ +{macro}\w*\(\s*(?:\d,\s*)?"([^"]*)",\s*"([^"]*)",', re.MULTILINE)
    for path in sorted((TESTS / "ops").glob(files)):
        for expression, spec in row.findall(path.read_text()):
            yield f"{expression} of {spec}", partial(results, expression, spec)


def digest(tensor: Tensor) -> list[float | str]:
    """The twin of digest() in tests/ops/compare.cpp. JSON has no NaN or infinity, so those become strings."""
    values = tensor.detach().double().flatten()
    if len(values) > 6:
        values = torch.stack([weighted_sum(values, 200 + k) for k in range(6)]) / math.sqrt(len(values))
    return [round(x, 12) if math.isfinite(x) else str(x) for x in values.tolist()]


def write(file: str, runs: Iterable[tuple[str, Run]]) -> None:
    """One line for each case. The run in f32 gives result types only: its values are held against those in f64."""
    lines = []
    for key, run in runs:
        try:
            double, single = run(torch.float64), run(torch.float32)
        except Exception as error:
            error.add_note(f"in the case {key}")
            raise
        entry = {
            name: [TYPE_NAMES[x.dtype], TYPE_NAMES[single[name].dtype], list(x.shape), digest(x)]
            for name, x in double.items()
        }
        lines.append(f"{json.dumps(key)}:{json.dumps(entry, separators=(',', ':'))}")
    path = TESTS / "reference" / f"{file}.json"
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n")
    print(f"{path.name}: {len(lines)} cases, {path.stat().st_size} bytes, from PyTorch {torch.__version__}")


def main() -> None:
    torch.set_num_threads(1)
    write("ops", table("cases_*.cpp", "CASE", operation_results))
    write("layers", table("layers.cpp", "LAYER", layer_results))
    write("optimizers", table("optimizers.cpp", "OPTIMIZER", optimizer_results))
    write("schedules", table("optimizers.cpp", "SCHEDULE", schedule_results))
    write("models", MODELS.items())


if __name__ == "__main__":
    main()
