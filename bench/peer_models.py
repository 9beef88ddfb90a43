"""The networks of examples/ in plain PyTorch, with random weights."""

from torch import Tensor, nn, zeros
from torch.nn import functional


def normalised_convolution(inputs: int, outputs: int, size: int, stride: int) -> nn.Module:
    return nn.Sequential(nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False), nn.BatchNorm2d(outputs))


class ResidualBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = outputs // inputs
        first, second = (
            normalised_convolution(inputs, outputs, 3, stride),
            normalised_convolution(outputs, outputs, 3, 1),
        )
        self.body = nn.Sequential(first, nn.ReLU(inplace=True), second)
        self.shortcut = nn.Identity() if stride == 1 else normalised_convolution(inputs, outputs, 1, stride)

    def forward(self, x: Tensor) -> Tensor:
        return functional.relu(self.body(x).add_(self.shortcut(x)), inplace=True)


def resnet18() -> nn.Module:
    blocks = map(ResidualBlock, [64, 64, 64, 128, 128, 256, 256, 512], [64, 64, 128, 128, 256, 256, 512, 512])
    stem = normalised_convolution(3, 64, 7, 2), nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1)
    return nn.Sequential(*stem, *blocks, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, 1000))


VOCABULARY, POSITIONS, WIDTH, HEADS, LAYERS, DROPOUT = 50257, 1024, 768, 12, 6, 0.1


class Gpt2Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.to_qkv = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 3 * WIDTH))
        self.from_heads = nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.Dropout(DROPOUT))
        self.mlp = nn.Sequential(
            nn.LayerNorm(WIDTH),
            nn.Linear(WIDTH, 4 * WIDTH),
            nn.GELU("tanh"),
            nn.Linear(4 * WIDTH, WIDTH),
            nn.Dropout(DROPOUT),
        )

    def forward(self, x: Tensor, cache: Tensor | None, past: int) -> Tensor:
        batch, length, _ = x.shape
        query, key, value = self.to_qkv(x).view(batch, length, 3, HEADS, -1).permute(2, 0, 3, 1, 4)
        if cache is not None:
            cache[0, :, :, past : past + length], cache[1, :, :, past : past + length] = key, value
            key, value = cache[:, :, :, : past + length]
        dropout = DROPOUT if self.training else 0
        mixed = functional.scaled_dot_product_attention(query, key, value, dropout_p=dropout, is_causal=past == 0)
        x = x + self.from_heads(mixed.transpose(1, 2).reshape(x.shape))
        return x.add(self.mlp(x))


class DistilGpt2(nn.Module):
    """It has less Python in a step than transformers' has. After `past` cached tokens, it takes one at a time."""

    def __init__(self) -> None:
        super().__init__()
        self.words, self.positions = nn.Embedding(VOCABULARY, WIDTH), nn.Embedding(POSITIONS, WIDTH)
        for table in (self.words, self.positions):
            nn.init.normal_(table.weight, std=0.02)
        self.blocks, self.norm = nn.ModuleList(Gpt2Block() for _ in range(LAYERS)), nn.LayerNorm(WIDTH)

    def make_caches(self, capacity: int) -> Tensor:
        return zeros(LAYERS, 2, 1, HEADS, capacity, WIDTH // HEADS, device=self.words.weight.device)

    def forward(self, ids: Tensor, caches: Tensor | None = None, past: int = 0) -> Tensor:
        x = self.words(ids) + self.positions.weight[past : past + ids.shape[1]]
        x = functional.dropout(x, DROPOUT, self.training)
        for number, block in enumerate(self.blocks):
            x = block(x, None if caches is None else caches[number], past)
        return functional.linear(self.norm(x), self.words.weight)
