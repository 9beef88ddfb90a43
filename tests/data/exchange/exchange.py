#!/usr/bin/env python3
"""Passes weights both ways between PyTorch and tallygrad. Needs torch and safetensors; see docs/weights.md."""

import argparse
import subprocess
import tempfile
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

TOLERANCE = 1e-5


class EveryLayer(nn.Module):
    """The twin of the module in exchange.cpp."""

    def __init__(self) -> None:
        super().__init__()
        self.words = nn.Embedding(11, 4)
        self.gru = nn.GRU(4, 4, num_layers=2, batch_first=True, bidirectional=True)
        self.lstm = nn.LSTM(8, 8, batch_first=True)
        self.norm = nn.LayerNorm(8)
        self.line = nn.Sequential(nn.Conv1d(6, 6, 1), nn.BatchNorm1d(6), nn.ConvTranspose1d(6, 6, 1))
        self.plane = nn.Sequential(
            nn.Conv2d(6, 4, 2, groups=2), nn.BatchNorm2d(4), nn.ConvTranspose2d(4, 6, 2, groups=2)
        )
        self.volume = nn.Sequential(nn.Conv3d(6, 3, 2), nn.BatchNorm3d(3), nn.ConvTranspose3d(3, 1, 2), nn.Flatten())
        self.out = nn.DataParallel(nn.Linear(8, 8))

    def forward(self, tokens: Tensor) -> Tensor:
        features = self.line(self.norm(self.lstm(self.gru(self.words(tokens))[0])[0]))
        result: Tensor = self.out(self.volume(self.plane(features.reshape(-1, 6, 2, 4)).reshape(-1, 6, 2, 2, 2)))
        return result


def narrow_tensors() -> dict[str, Tensor]:
    """Every 16-bit float of both kinds, and each narrow integer type."""
    bits = torch.arange(-(2**15), 2**15).to(torch.int16)
    integers = (torch.int32, torch.uint32, torch.int16, torch.uint16, torch.int8, torch.uint8, torch.bool)
    floats = {str(dtype): bits.clone().view(dtype) for dtype in (torch.float16, torch.bfloat16)}
    return floats | {str(dtype): bits.long().to(dtype) for dtype in integers}


def compare(what: str, ours: Tensor, theirs: Tensor) -> None:
    torch.testing.assert_close(ours, theirs, rtol=0, atol=TOLERANCE)
    print(f"{what}: outputs differ by at most {(ours - theirs).abs().max():.1e}")


def exchange(program: Path, folder: Path) -> None:
    torch.manual_seed(0)
    net, tokens = EveryLayer(), torch.randint(11, (5, 6))
    for _ in range(20):  # so that the running statistics matter
        net(tokens)
    net.eval()
    save_file({"tokens": tokens}, folder / "input")
    save_file(net.state_dict(), folder / "theirs", {"format": "pt"})
    save_file(narrow_tensors(), folder / "narrow")
    subprocess.run([program, folder], check=True)

    answers = load_file(folder / "answers")
    assert (answers["after"] - answers["before"]).abs().max() > 1000 * TOLERANCE
    compare("PyTorch's weights in tallygrad", answers["before"], net(tokens))
    net.load_state_dict(load_file(folder / "ours"))
    compare("tallygrad's weights in PyTorch", answers["after"], net(tokens))

    assert (folder / "theirs-again").read_bytes() == (folder / "theirs").read_bytes()
    print(f"{len(net.state_dict())} tensors, loaded and saved again: the same bytes")

    widened = load_file(folder / "widened")
    for name, tensor in narrow_tensors().items():
        wide = tensor.float() if tensor.is_floating_point() else tensor if tensor.dtype is torch.bool else tensor.long()
        torch.testing.assert_close(widened[name], wide, rtol=0, atol=0, equal_nan=True)
    print(f"{len(widened)} narrow types: widened exactly")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=Path, help="the weights-exchange binary")
    with tempfile.TemporaryDirectory() as folder:
        exchange(parser.parse_args().program.resolve(), Path(folder))


if __name__ == "__main__":
    main()
