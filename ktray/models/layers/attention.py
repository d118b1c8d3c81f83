"""What the attention models share: their sizes, and the layers around the attention."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from ktray.kernels import Kernels
from ktray.models.base import setting
from ktray.models.layers.embeddings import ItemSettings


@dataclass(frozen=True, kw_only=True)
class AttentionSettings(ItemSettings):
    dim: int = setting(64, ge=1, le=2048)
    heads: int = setting(4, ge=1, le=64)
    blocks: int = setting(1, ge=1, le=16)
    seq_len: int = setting(200, ge=2, le=4096)
    dropout: float = setting(0.1, ge=0, lt=1)

    def __post_init__(self) -> None:
        if self.dim % self.heads:
            raise ValueError(f"dim={self.dim} is not a multiple of heads={self.heads}")


class AfterAttention(nn.Module):
    """The heads' projection and the feed-forward layers, each with dropout, residual and norm."""

    def __init__(self, settings: AttentionSettings) -> None:
        super().__init__()
        dim = settings.dim
        self.dropout = settings.dropout
        self.join = nn.Linear(dim, dim)
        self.first_norm = nn.LayerNorm(dim)
        self.inner = nn.Linear(dim, dim)
        self.outer = nn.Linear(dim, dim)
        self.second_norm = nn.LayerNorm(dim)

    def forward(self, x: Tensor, attended: Tensor) -> Tensor:
        x = self.first_norm(x + self.join(attended))
        return self.second_norm(x + self.outer(torch.relu(self.inner(x))))

    def packed(self, x: Tensor, attended: Tensor, ops: Kernels) -> Tensor:
        rate = self.dropout if self.training else 0.0
        x = ops.residual_norm(x, ops.linear(attended, self.join), self.first_norm, rate)
        branch = ops.linear(ops.relu_dropout(ops.linear(x, self.inner), rate), self.outer)
        return ops.residual_norm(x, branch, self.second_norm, rate)


def distance_slopes(heads: int, enabled: bool) -> nn.Parameter:
    """Each head's slope of the distance bias. Without the bias they stay at zero."""
    return nn.Parameter(torch.linspace(2.0, 0.25, heads) * enabled, requires_grad=enabled)
