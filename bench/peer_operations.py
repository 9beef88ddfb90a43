"""The cases of operations.cpp, in PyTorch."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import nn, optim

x, unit, w = torch.randn(512, 768), torch.rand(512, 768) * 0.98 + 0.01, torch.randn(768)
q, image, logits = torch.randn(4, 12, 128, 64), torch.randn(8, 64, 56, 56), torch.randn(256, 10_000)
table, square, sequence = torch.randn(10_000, 768), torch.randn(1024, 1024), torch.randn(32, 16, 128)
depthwise, weights = torch.randn(64, 1, 3, 3), torch.randn(1024, 1024, requires_grad=True)
labels, places, mask = torch.randint(0, 10_000, (256,)), torch.randint(0, 768, (512, 768)), x > 0
lstm, conv1d, conv3d = nn.LSTM(128, 256), nn.Conv1d(64, 64, 5), nn.Conv3d(8, 16, 3)
conv_transpose, norm = nn.ConvTranspose2d(64, 32, 4, 2, 1), nn.BatchNorm2d(64)
leaves = [each.requires_grad_() for each in (x, unit, w, q, image, logits, table, square, sequence, depthwise)]
leaves += nn.ModuleList([lstm, conv1d, conv3d, conv_transpose, norm]).parameters()
weights.grad = torch.randn_like(weights)
sgd, adamw = optim.SGD([weights], momentum=0.9, fused=True), optim.AdamW([weights], fused=True)
adadelta, rmsprop = optim.Adadelta([weights]), optim.RMSprop([weights])

FORWARDS: dict[str, Callable[[], Any]] = {
    # The commonest
    "layer_norm+grad": lambda: F.layer_norm(x, [768], w, w),
    "gelu+grad": lambda: F.gelu(x),
    "silu+grad": lambda: F.silu(x),
    "dropout+grad": lambda: F.dropout(x, 0.1),
    "attention+grad": lambda: F.scaled_dot_product_attention(q, q, q, is_causal=True),
    "cross_entropy+grad": lambda: F.cross_entropy(logits, labels),
    "bce_with_logits+grad": lambda: F.binary_cross_entropy_with_logits(x, x.detach()),
    "embedding+grad": lambda: F.embedding(labels, table),
    "avg_pool+grad": lambda: F.avg_pool2d(image, 2),
    "global_pool+grad": lambda: F.adaptive_avg_pool2d(image, 1),
    "max_pool+grad": lambda: F.max_pool2d(image, 2),
    "bilinear+grad": lambda: F.interpolate(image, scale_factor=2, mode="bilinear"),
    "depthwise+grad": lambda: F.conv2d(image, depthwise, padding=1, groups=64),
    "lstm+grad": lambda: lstm(sequence)[0],
    "var+grad": lambda: x.var(1),
    "cumsum": lambda: logits.cumsum(1),
    "sort": lambda: x.sort(1),
    "argmax": lambda: logits.argmax(1),
    "transpose": lambda: square.t().contiguous(),
    "cat": lambda: torch.cat([x, x], 1),
    "where": lambda: torch.where(x > 0, x, 0),
    "column_sum": lambda: logits.sum(0),
    "randn": lambda: torch.randn(512, 768),
    "matmul": lambda: square @ square,
    # Creation
    "zeros": lambda: torch.zeros(512, 768),
    "arange": lambda: torch.arange(400_000),
    "rand": lambda: torch.rand(512, 768),
    "randint": lambda: torch.randint(0, 1000, (512, 768)),
    "randperm": lambda: torch.randperm(60_000),
    "convert": lambda: x.double(),
    # Element-wise
    "bias+grad": lambda: x + w,
    "divide+grad": lambda: x / unit,
    "pow+grad": lambda: unit.pow(1.5),
    "cube+grad": lambda: x.pow(3),
    "clamp+grad": lambda: x.clamp(-1, 1),
    "maximum+grad": lambda: torch.maximum(x, unit),
    "abs+grad": lambda: x.abs(),
    "log+grad": lambda: unit.log(),
    "log1p+grad": lambda: unit.log1p(),
    "rsqrt+grad": lambda: unit.rsqrt(),
    "erf+grad": lambda: x.erf(),
    "sin+grad": lambda: x.sin(),
    "tanh+grad": lambda: x.tanh(),
    "leaky_relu+grad": lambda: F.leaky_relu(x),
    "softplus+grad": lambda: F.softplus(x),
    # Masks
    "compare": lambda: x > unit,
    "logic": lambda: mask & ~mask,
    "any": lambda: mask.any(1),
    "count": lambda: mask.sum(),
    "masked_select+grad": lambda: x[mask],
    "masked_fill+grad": lambda: x.masked_fill(mask, 0),
    "tril": lambda: square.tril(),
    # Along a dimension
    "mean+grad": lambda: image.mean((0, 2, 3)),
    "norm+grad": lambda: x.norm(2, 1),
    "max": lambda: logits.max(),
    "column_max": lambda: logits.max(0),
    "topk": lambda: logits.topk(5),
    "long_sort": lambda: x.flatten().sort(),
    "column_cumsum": lambda: logits.cumsum(0),
    "multinomial": lambda: unit.multinomial(1),
    "softmax+grad": lambda: logits.softmax(1),
    "channel_softmax+grad": lambda: image.log_softmax(1),
    # Shapes, and writes to a part
    "permute": lambda: image.permute(0, 2, 3, 1).contiguous(),
    "repeat+grad": lambda: x.repeat(2, 2),
    "slice+grad": lambda: image[..., ::2],
    "stack+grad": lambda: torch.stack(image.unbind(1), 3),
    "gather+grad": lambda: x.gather(1, places),
    "index_select+grad": lambda: logits.index_select(1, labels),
    "scatter+grad": lambda: x.clone().scatter_(1, places, unit),
    "index_put+grad": lambda: x.clone().index_put_([mask], torch.zeros(())),
    # Layers
    "linear+grad": lambda: F.linear(x, unit),
    "batched_matmul+grad": lambda: q @ q.mT,
    "conv1d+grad": lambda: conv1d(image.flatten(2)),
    "conv3d+grad": lambda: conv3d(image.view(8, 8, 8, 56, 56)),
    "conv_transpose+grad": lambda: conv_transpose(image),
    "sliding_avg_pool+grad": lambda: F.avg_pool2d(image, 3, 2, 1),
    "nearest+grad": lambda: F.interpolate(image, scale_factor=2),
    "batch_norm+grad": lambda: norm(image),
    # Losses
    "soft_cross_entropy+grad": lambda: F.cross_entropy(x, unit.detach()),
    "bce+grad": lambda: F.binary_cross_entropy(unit, unit.detach()),
    "mse+grad": lambda: F.mse_loss(x, unit),
    "smooth_l1+grad": lambda: F.smooth_l1_loss(x, unit),
    # Training
    "init": lambda: torch.nn.init.xavier_uniform_(weights),
    "clip": lambda: torch.nn.utils.clip_grad_norm_([weights], 1e9),
    "sgd": lambda: sgd.step(),
    "adamw": lambda: adamw.step(),
    "adadelta": lambda: adadelta.step(),
    "rmsprop": lambda: rmsprop.step(),
}


def operation(name: str) -> Callable[[], object]:
    forward = FORWARDS[name]
    if name.endswith("+grad"):
        return lambda: torch.autograd.grad(forward().sum(), leaves, allow_unused=True)
    return forward
