#!/usr/bin/env python3
"""Holds the examples against PyTorch, with the published weights. Needs timm and transformers; see docs/examples.md."""

import argparse
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import timm
import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from transformers import GPT2LMHeadModel

TOLERANCE = 2e-4
PROMPT = [464, 3139, 286, 4881, 318]
NEW_TOKENS = 40


def saved_bytes(model: nn.Module, forward: Callable[[], Tensor]) -> int:
    """Each storage that the graph saves, once, but for the model's own. The twin of tests/networks/saved_bytes.h."""
    storages = {}

    def pack(tensor: Tensor) -> Tensor:
        storages[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage()
        return tensor.detach()

    with torch.autograd.graph.saved_tensors_hooks(pack, lambda tensor: tensor):
        forward()
    own = {tensor.untyped_storage().data_ptr() for tensor in model.state_dict().values()}
    return sum(storage.nbytes() for address, storage in storages.items() if address not in own)


def pytorch_answers(resnet_weights: Path, gpt2_folder: Path, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
    resnet = timm.create_model("resnet18.a1_in1k").eval()
    resnet.load_state_dict(load_file(resnet_weights))
    mean, std = (torch.tensor(resnet.pretrained_cfg[name]).view(3, 1, 1) for name in ("mean", "std"))
    gpt2 = GPT2LMHeadModel.from_pretrained(gpt2_folder).eval()
    with torch.no_grad():
        answers = {
            "resnet18 logits": resnet((inputs["images"] - mean) / std),
            "gpt2 logits": gpt2(inputs["ids"]).logits,
        }
        ids = torch.tensor([PROMPT])
        for _ in range(NEW_TOKENS):
            ids = torch.cat([ids, gpt2(ids).logits[:, -1].argmax(1, keepdim=True)], 1)
        answers["tokens"] = ids[0, len(PROMPT) :]

    def blocks() -> Tensor:
        x = torch.zeros(1, 512, 768, requires_grad=True).clone()
        for block in gpt2.transformer.h:
            x = block(x)
        return x

    answers["gpt2 saved"] = torch.tensor(saved_bytes(gpt2, blocks))
    answers["resnet18 saved"] = torch.tensor(saved_bytes(resnet.train(), lambda: resnet(torch.rand(8, 3, 224, 224))))
    return answers


def our_answers(
    binaries: Path, resnet_weights: Path, gpt2_folder: Path, inputs: dict[str, Tensor]
) -> dict[str, Tensor]:
    gpt2_weights = gpt2_folder / "model.safetensors"
    with tempfile.TemporaryDirectory() as folder:
        save_file(inputs, Path(folder) / "inputs")
        subprocess.run([binaries / "example-answers", resnet_weights, gpt2_weights, folder], check=True)
        answers: dict[str, Tensor] = load_file(Path(folder) / "answers")
    printed = subprocess.check_output([binaries / "example-gpt2", gpt2_weights, *map(str, PROMPT)], text=True)
    return answers | {"tokens": torch.tensor([int(word) for word in printed.splitlines()[0].split()[1:]])}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binaries", type=Path, help="the folder with example-gpt2 and example-answers")
    parser.add_argument("resnet18", type=Path, help="the folder with timm/resnet18.a1_in1k")
    parser.add_argument("distilgpt2", type=Path, help="the folder with distilbert/distilgpt2")
    arguments = parser.parse_args()

    torch.manual_seed(0)
    inputs = {"images": torch.rand(4, 3, 224, 224), "ids": torch.randint(50257, (2, 64))}
    sources = arguments.resnet18 / "model.safetensors", arguments.distilgpt2, inputs
    ours, theirs = our_answers(arguments.binaries.resolve(), *sources), pytorch_answers(*sources)

    checks = []
    for name in ("resnet18", "gpt2"):
        gap = float((ours[f"{name} logits"] - theirs[f"{name} logits"]).abs().max())
        (plain, checkpointed), limit = ours[f"{name} saved"].tolist(), int(theirs[f"{name} saved"])
        checks += [
            (gap <= TOLERANCE, f"{name}: logits differ by at most {gap:.1e}"),
            (plain <= limit, f"{name}: saves {plain:,} bytes for backward, and PyTorch {limit:,}"),
            (2 * checkpointed <= plain, f"{name}: saves {checkpointed:,} bytes with checkpoints"),
        ]
    same = int((ours["tokens"] == theirs["tokens"]).sum())
    checks.append((same == NEW_TOKENS, f"gpt2: {same} of {NEW_TOKENS} greedy tokens are the same"))
    for passed, text in checks:
        print("ok    " if passed else "FAILED", text)
    sys.exit(not all(passed for passed, _ in checks))


if __name__ == "__main__":
    main()
