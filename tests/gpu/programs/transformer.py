"""A small decoder-only transformer, and its training step."""

from collections.abc import Callable

import torch
from torch import nn
from torch.nn import functional

VOCABULARY = 4096
HEAD_WIDTH = 64


class Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.attention_norm = nn.LayerNorm(width)
        self.attention_in = nn.Linear(width, 3 * width, bias=False)
        self.attention_out = nn.Linear(width, width, bias=False)
        self.feed_forward = nn.Sequential(
            nn.LayerNorm(width),
            nn.Linear(width, 4 * width, bias=False),
            nn.GELU(),
            nn.Linear(4 * width, width, bias=False),
        )

    def forward(self, values: torch.Tensor) -> torch.Tensor:
        batch, length, width = values.shape
        projected = self.attention_in(self.attention_norm(values))
        heads = projected.view(batch, length, -1, HEAD_WIDTH).transpose(1, 2)
        query, key, value = heads.chunk(3, dim=1)
        attended = functional.scaled_dot_product_attention(query, key, value, is_causal=True)
        values = values + self.attention_out(attended.transpose(1, 2).reshape(batch, length, width))
        return values + self.feed_forward(values)


class Transformer(nn.Module):
    def __init__(self, width: int, layers: int, length: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(VOCABULARY, width)
        self.positions = nn.Parameter(torch.randn(length, width))
        self.blocks = nn.Sequential(*(Block(width) for _ in range(layers)))
        self.head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, VOCABULARY, bias=False))

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        return self.head(self.blocks(self.embedding(tokens) + self.positions))


def training_step(width: int, layers: int, batch: int, length: int) -> Callable[[], None]:
    """A step never waits for the GPU."""
    torch.manual_seed(0)
    with torch.device("cuda"):
        model = Transformer(width, layers, length).bfloat16()
        tokens = torch.randint(VOCABULARY, (batch, length + 1))
    inputs = tokens[:, :-1].contiguous()
    targets = tokens[:, 1:].flatten()
    # The power that a GPU draws, and so its clock, depends on the values. At this rate they hardly
    # change, and the first step costs what the last one does.
    optimiser = torch.optim.AdamW(model.parameters(), lr=1e-7, fused=True)

    def step() -> None:
        loss = functional.cross_entropy(model(inputs).flatten(0, 1), targets)
        loss.backward()
        optimiser.step()
        optimiser.zero_grad()

    return step
