"""The attention models share these hyperparameters, and the layers that follow an attention."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from ktray.kernels import Kernels
from ktray.models.base import setting
from ktray.models.layers.embeddings import ItemSettings


@dataclass(frozen=True, kw_only=True)
class AttentionSettings(ItemSettings):
    """The hyperparameters of SAKT, AKT and simpleKT. `seq_len` is the model's window."""

    dim: int = setting(64, ge=1, le=2048)
    heads: int = setting(4, ge=1, le=64)
    blocks: int = setting(1, ge=1, le=16)
    seq_len: int = setting(200, ge=2, le=4096)
    dropout: float = setting(0.1, ge=0, lt=1)

    def __post_init__(self) -> None:
        if self.dim % self.heads:
            raise ValueError(f"dim={self.dim} is not a multiple of heads={self.heads}")


class AfterAttention(nn.Module):
    """The rest of a Transformer block: the heads' output projection and a feed-forward network.

    Each of the two is followed by a residual connection and a layer norm.
    """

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
        """Combine the block's input `x` with the attention's output. Both are [..., dim]."""
        x = self.first_norm(x + self.join(attended))
        return self.second_norm(x + self.outer(torch.relu(self.inner(x))))

    def packed(self, x: Tensor, attended: Tensor, ops: Kernels) -> Tensor:
        """Compute `forward` on [responses, dim] with fused kernels, and dropout while training."""
        dropout = self.dropout if self.training else 0.0
        x = ops.residual_norm(x, ops.linear(attended, self.join), self.first_norm, dropout)
        feed_forward = ops.linear(ops.relu_dropout(ops.linear(x, self.inner), dropout), self.outer)
        return ops.residual_norm(x, feed_forward, self.second_norm, dropout)


def distance_slopes(heads: int, enabled: bool) -> nn.Parameter:
    """Make the slopes [heads] by which attention scores fall with log(1 + distance).

    If this bias is not `enabled`, they are fixed at zero.
    """
    slopes = torch.linspace(2.0, 0.25, heads) if enabled else torch.zeros(heads)
    return nn.Parameter(slopes, requires_grad=enabled)
