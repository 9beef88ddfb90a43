#!/usr/bin/env python3
"""Watches a training loop on real releases from PyPI that leak, and on those that mend them. Prints a Markdown table.

Run it with a Python that has PyTorch and tallygrad. It downloads each release into build/releases.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

HOME = Path(__file__).resolve().parents[1] / "build" / "releases"
SCRIPT = """\
import torch
{setup}
model = torch.nn.Linear(16, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
def prepare(i):
    {call}
for step in range({steps}):
    for i in range({batch}):
        prepare(step * {batch} + i)
    optimizer.zero_grad()
    model(torch.randn({batch}, 16)).square().mean().backward()
    optimizer.step()
"""


@dataclass
class Release:
    leaky: str  # requirements, with the package at fault first
    mended: str
    report: str  # on GitHub
    setup: str
    call: str  # for each sample of a batch
    beside: str = ""  # what both releases need
    batch: int = 32
    steps: int = 100


RELEASES = [
    Release(
        "pandas==2.0.3",
        "pandas==2.1.4",
        "pandas-dev/pandas/issues/54352",
        "import pandas\nframe = pandas.DataFrame({name: range(100) for name in 'xyz'})",
        "frame.copy()",
        beside="numpy==1.26.4 pytz pyarrow==16.1.0",
    ),
    Release(
        "pillow==10.1.0",
        "pillow==10.2.0",
        "python-pillow/Pillow/issues/7540",
        "from PIL import Image, ImageDraw, ImageFont\nfont = ImageFont.load_default(16)",
        "ImageDraw.Draw(Image.new('L', (64, 20))).text((0, 0), str(i), font=font)",
    ),
    Release(
        "tokenizers==0.20.3",
        "tokenizers==0.21.0",
        "huggingface/tokenizers/issues/1539",
        "import tokenizers\ndigits = tokenizers.Tokenizer(tokenizers.models.BPE({str(d): d for d in range(10)}, []))",
        "digits.encode(f'{i:04}' * 300)",
    ),
    Release(
        "transformers==5.5.3 tokenizers==0.22.2 huggingface-hub==1.10.1 httpx httpcore h11 certifi",
        "transformers==5.27.1",
        "huggingface/transformers/issues/45412",
        "import gc, transformers as t\n"
        "backbone = t.RTDetrResNetConfig(hidden_sizes=[32] * 4, depths=[1] * 4, out_indices=[2, 3, 4])\n"
        "config = t.RTDetrConfig(backbone_config=backbone, encoder_in_channels=[32] * 3,"
        " decoder_layers=1, num_queries=8)",
        "gc.collect(); t.RTDetrModel(config).eval().requires_grad_(False)(torch.ones(1, 3, 64, 64))",
        batch=1,
        steps=20,
    ),
    Release("numpy==2.4.0", "numpy==2.4.1", "numpy/numpy/issues/30547", "import numpy", "numpy.diag(numpy.ones(32))"),
    Release(
        "scipy==1.16.1",
        "scipy==1.16.2",
        "scipy/scipy/pull/23563",
        "import numpy, scipy.linalg\ncovariance = numpy.cov(numpy.random.default_rng(0).random((32, 100)))",
        "scipy.linalg.sqrtm(covariance)",
        beside="numpy==2.4.1",
    ),
    Release(
        "h5py==3.15.1",
        "h5py==3.16.0",
        "h5py/h5py/issues/2771",
        "import h5py, io, numpy\nfile = h5py.File(io.BytesIO(), 'w')\nfile['x'] = numpy.ones((64, 32))\n"
        "file['x'].attrs['scale'] = 2.0",
        "file['x'][i % 64] * file['x'].attrs['scale']",
    ),
    Release(
        "pydantic==2.7.0 pydantic-core==2.18.1",
        "pydantic==2.7.1 pydantic-core==2.18.2",
        "pydantic/pydantic/issues/9243",
        "import pydantic, typing\nclass Sample(pydantic.BaseModel):\n    tokens: typing.Iterable[int]",
        "Sample(tokens=[1] * 512)",
        beside="annotated-types",
    ),
    Release(
        "msgspec==0.18.6",
        "msgspec==0.19.0",
        "msgspec/msgspec/pull/709",
        "import msgspec\nrecord = msgspec.msgpack.encode(bytes(16384))",
        "msgspec.msgpack.decode(record, type=msgspec.Raw).copy()",
    ),
    Release(
        "ujson==5.11.0",
        "ujson==5.12.1",
        "ultrajson/ultrajson/issues/631",
        "import ujson",
        "ujson.dumps({'tag': object()}, default=lambda _: 'é' * 1000 + str(i))",
    ),
    Release(
        "multidict==6.3.1",
        "multidict==6.4.4",
        "aio-libs/multidict/issues/1117",
        "import multidict",
        "multidict.CIMultiDict({f'Key-{k}': str(i) for k in range(10)})",
    ),
]


def folder_of(requirement: str) -> str:
    folder = HOME / f"{sys.implementation.cache_tag}-{requirement}"
    if not folder.exists():
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--only-binary=:all:"]
        done = subprocess.run([*pip, "--target", str(folder), requirement], capture_output=True, text=True)
        if done.returncode != 0:
            raise SystemExit(f"pip could not install {requirement}:\n{done.stderr}")
    return str(folder)


def watched(release: Release, requirements: str) -> Any:
    path = os.pathsep.join(map(folder_of, f"{requirements} {release.beside}".split()))
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "train.py").write_text(SCRIPT.format(**vars(release)), encoding="utf-8")
        command = [sys.executable, "-m", "tallygrad", "watch", "--json", "report.json", "train.py"]
        done = subprocess.run(
            command, cwd=folder, env=os.environ | {"PYTHONPATH": path}, capture_output=True, text=True
        )
        if done.returncode != 0:
            raise SystemExit(f"the loop failed on {requirements}:\n{done.stderr}")
        return json.loads(Path(folder, "report.json").read_text(encoding="utf-8"))


def in_brief(release: Release, report: Any) -> str:
    words = [report["verdict"]]
    for finding in report["findings"]:
        line = "no line" if not finding["line"] else "the call" if finding["source"] == release.call else "ANOTHER LINE"
        frames = finding["native_stack"] or [{}]
        holder = frames[0].get("function") or frames[0].get("library") or finding["holder"]
        words.append(f"`{finding['cause']}` at {line}, by `{holder}`")
    return "; ".join(words)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("packages", nargs="*", help="all of them, if none is named")
    wanted = parser.parse_args().packages
    releases = {each.leaky.partition("==")[0]: each for each in RELEASES}
    if unknown := set(wanted) - set(releases):
        parser.error(f"expected some of {', '.join(releases)}, got {', '.join(unknown)}")
    print("| release | KiB a step | the watcher says | mended release | it says |\n|---|--:|---|---|---|")
    for release in map(releases.__getitem__, wanted or releases):
        leaky, mended = watched(release, release.leaky), watched(release, release.mended)
        cells = [
            f"[{release.leaky.split()[0].replace('==', ' ')}](https://github.com/{release.report})",
            f"{leaky['per_step']['bytes'] / 1024:,.0f}",
            in_brief(release, leaky),
            release.mended.split()[0].partition("==")[2],
            in_brief(release, mended),
        ]
        print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
