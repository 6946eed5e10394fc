"""zoo.h in PyTorch. One seed gives both the same weights."""

from collections.abc import Iterable

import torch
from gpt import Block
from torch import Tensor, nn
from torch.nn import functional

EXPERTS = 8
PATCH = 16


def heads_of(x: Tensor) -> Tensor:
    b, t, d = x.shape
    return x.view(b, t, d // 64, 64).transpose(1, 2)


class BlockByHand(Block):
    def __init__(self, d: int) -> None:
        super().__init__(d)
        self.register_buffer("mask", torch.ones(1024, 1024).tril())

    def forward(self, x: Tensor) -> Tensor:
        b, t, d = x.shape
        q, k, v = (heads_of(part) for part in self.qkv(self.norm1(x)).split(d, 2))
        scores = (q @ k.transpose(-2, -1) * 0.125).masked_fill(self.mask[:t, :t] == 0, -torch.inf)
        x = x + self.out((scores.softmax(-1) @ v).transpose(1, 2).contiguous().view(b, t, d))
        return x + self.down(functional.gelu(self.up(self.norm2(x))))


class RmsNorm(nn.Module):
    def __init__(self, d: int) -> None:
        super().__init__()
        self.gain = nn.Parameter(torch.ones(d))

    def forward(self, x: Tensor) -> Tensor:
        return x * torch.rsqrt(x.pow(2).mean(-1, True) + 1e-5) * self.gain


class LlamaBlock(nn.Module):
    def __init__(self, d: int) -> None:
        super().__init__()
        self.norm1, self.norm2 = RmsNorm(d), RmsNorm(d)
        self.q, self.k, self.v, self.out = (nn.Linear(d, d, bias=False) for _ in range(4))
        self.gate, self.up = (nn.Linear(d, d * 11 // 4, bias=False) for _ in range(2))
        self.down = nn.Linear(d * 11 // 4, d, bias=False)
        frequencies = 1e4 ** (-torch.arange(0.0, 64, 2) / 64)
        angles = torch.outer(torch.arange(1024.0), frequencies).repeat(1, 2)
        self.register_buffer("cos", angles.cos())
        self.register_buffer("sin", angles.sin())

    def rotate(self, x: Tensor) -> Tensor:
        first, second = x.chunk(2, -1)
        return x * self.cos[: x.size(2)] + torch.cat([-second, first], -1) * self.sin[: x.size(2)]

    def forward(self, x: Tensor) -> Tensor:
        h = self.norm1(x)
        q, k, v = (heads_of(layer(h)) for layer in (self.q, self.k, self.v))
        y = functional.scaled_dot_product_attention(
            self.rotate(q), self.rotate(k), v, is_causal=True
        )
        x = x + self.out(y.transpose(1, 2).reshape(x.shape))
        h = self.norm2(x)
        return x + self.down(functional.silu(self.gate(h)) * self.up(h))


def attend(qkv: Tensor, causal: bool) -> Tensor:
    q, k, v = (heads_of(part) for part in qkv.split(qkv.size(2) // 3, 2))
    y = functional.scaled_dot_product_attention(q, k, v, is_causal=causal)
    return y.transpose(1, 2).flatten(2)


class Expert(nn.Module):
    def __init__(self, d: int) -> None:
        super().__init__()
        self.gate, self.up = (nn.Linear(d, 2 * d, bias=False) for _ in range(2))
        self.down = nn.Linear(2 * d, d, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        return self.down(functional.silu(self.gate(x)) * self.up(x))


class Mixture(nn.Module):
    def __init__(self, d: int) -> None:
        super().__init__()
        self.router = nn.Linear(d, EXPERTS, bias=False)
        self.experts = nn.ModuleList(Expert(d) for _ in range(EXPERTS))

    # Apart from the loop, whose graph breaks would keep torch.compile from compiling it.
    def route(self, tokens: Tensor) -> tuple[Tensor, Tensor]:
        weights, chosen = self.router(tokens).softmax(-1, torch.float).topk(2)
        return weights / weights.sum(-1, True), chosen

    def forward(self, x: Tensor) -> Tensor:
        tokens = x.flatten(0, 1)
        weights, chosen = self.route(tokens)
        mixed = torch.zeros_like(tokens)
        for i, expert in enumerate(self.experts):
            rows, ranks = torch.where(chosen == i)
            mixed.index_add_(0, rows, expert(tokens[rows]) * weights[rows, ranks].unsqueeze(1))
        return mixed.view_as(x)


class MoeBlock(nn.Module):
    def __init__(self, d: int) -> None:
        super().__init__()
        self.norm1, self.norm2 = RmsNorm(d), RmsNorm(d)
        self.qkv, self.out = nn.Linear(d, 3 * d, bias=False), nn.Linear(d, d, bias=False)
        self.mixture = Mixture(d)

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.out(attend(self.qkv(self.norm1(x)), causal=True))
        return x + self.mixture(self.norm2(x))


class LanguageModel(nn.Module):
    def __init__(
        self, vocabulary: int, layer: type[nn.Module], layers: int, d: int, last: nn.Module
    ) -> None:
        super().__init__()
        self.body = nn.Sequential(*(layer(d) for _ in range(layers)), last)
        self.tokens = nn.Embedding(vocabulary, d)
        nn.init.normal_(self.tokens.weight, 0, 0.02)

    def forward(self, ids: Tensor) -> Tensor:
        return functional.linear(self.body(self.tokens(ids)), self.tokens.weight)


class EncoderBlock(Block):
    def forward(self, x: Tensor) -> Tensor:
        x = x + self.out(attend(self.qkv(self.norm1(x)), causal=False))
        return x + self.down(functional.gelu(self.up(self.norm2(x))))


class VisionTransformer(nn.Module):
    def __init__(self, layers: int, d: int, side: int) -> None:
        super().__init__()
        self.patches = nn.Conv2d(3, d, PATCH, PATCH)
        self.token = nn.Parameter(torch.zeros(1, 1, d))
        self.positions = nn.Parameter(0.02 * torch.randn(1, (side // PATCH) ** 2 + 1, d))
        self.norm, self.head = nn.LayerNorm(d), nn.Linear(d, 1000)
        self.blocks = nn.Sequential(*(EncoderBlock(d) for _ in range(layers)))

    def forward(self, images: Tensor) -> Tensor:
        x = self.patches(images).flatten(2).transpose(1, 2)
        x = torch.cat([self.token.expand(x.size(0), -1, -1), x], 1) + self.positions
        return self.head(self.norm(self.blocks(x))[:, 0])


class Residual(nn.Module):
    def __init__(self, body: Iterable[nn.Module], shortcut: Iterable[nn.Module] = ()) -> None:
        super().__init__()
        self.body, self.shortcut = nn.Sequential(*body), nn.Sequential(*shortcut)

    def forward(self, x: Tensor) -> Tensor:
        return self.body(x) + self.shortcut(x)


def convolution(before: int, after: int, size: int, stride: int = 1) -> nn.Module:
    return nn.Conv2d(before, after, size, stride, size // 2, bias=False)


def normed_convolution(before: int, after: int, size: int, stride: int = 1) -> list[nn.Module]:
    return [convolution(before, after, size, stride), nn.BatchNorm2d(after)]


def classifier(channels: int, classes: int) -> list[nn.Module]:
    return [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, classes)]


def bottleneck(before: int, width: int, stride: int) -> list[nn.Module]:
    body = [*normed_convolution(before, width, 1), nn.ReLU()]
    body += [*normed_convolution(width, width, 3, stride), nn.ReLU()]
    body += normed_convolution(width, 4 * width, 1)
    shortcut = normed_convolution(before, 4 * width, 1, stride) if before != 4 * width else []
    return [Residual(body, shortcut), nn.ReLU()]


def bottleneck_net(depth: int, width: int) -> nn.Module:
    layers = [*normed_convolution(3, width, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1)]
    channels = width
    for stage, blocks in enumerate([3, 4, 6, 3]):
        for block in range(min(blocks, depth)):
            layers += bottleneck(channels, width << stage, 2 if block == 0 and stage > 0 else 1)
            channels = 4 * width << stage
    return nn.Sequential(*layers, *classifier(channels, 1000))


def denoiser(blocks: int, channels: int) -> nn.Module:
    def half() -> list[nn.Module]:
        return [nn.GroupNorm(32, channels), nn.SiLU(), convolution(channels, channels, 3)]

    stem = convolution(3, channels, 3)
    body = [Residual(half() + half()) for _ in range(blocks)]
    return nn.Sequential(stem, *body, *classifier(channels, 16))


def policy(width: int) -> nn.Module:
    hidden = [nn.Linear(64, width), nn.Tanh(), nn.Linear(width, width), nn.Tanh()]
    return nn.Sequential(*hidden, nn.Linear(width, 16))
