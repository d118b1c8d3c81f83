"""The module that an export holds. All of it is compiled to TorchScript."""

from collections.abc import Sequence
from typing import Any, cast

import torch
from torch import Tensor, nn

from ktray.export.member import Member
from ktray.sequences.responses import Responses, bundled
from ktray.training.fitted import Fitted


class Exported(nn.Module):
    """The weighted mean of its members' logits."""

    __jit_ignored_attributes__ = ("schema",)

    def __init__(self, fits: Sequence[Fitted], shares: Sequence[float]) -> None:
        super().__init__()
        self.members: Any = nn.ModuleList(
            Member(fit, share=share) for fit, share in zip(fits, shares, strict=True)
        )
        self.schema = fits[0].shape.columns
        self.columns: int = max(cast(Member, member).columns for member in self.members)

    def bundle(
        self,
        skills: Tensor,
        correct: Tensor,
        items: Tensor | None = None,
        columns: Tensor | None = None,
    ) -> Responses:
        """A caller's tensors, each given the axes of `correct`."""
        axes = list(correct.shape)
        answers = (correct > 0).long()  # Padding may hold any value.
        asked = torch.zeros_like(answers) if items is None else items.reshape(axes).long()
        bare = bundled([skills.reshape(axes + [-1]).long(), answers, asked])  # noqa: RUF005
        if columns is None or self.columns == 0:
            return bare
        # A time in float32 is good to two minutes.
        if columns.dtype != torch.float64 or columns.numel() != correct.numel() * self.columns:
            raise ValueError("columns must be float64, with those of vocabulary.json as last axis")
        cells = columns.reshape(axes + [self.columns])  # noqa: RUF005
        return Responses(bare.skills, answers, asked, bare.features, cells)

    def forward(
        self,
        skills: Tensor,
        correct: Tensor,
        items: Tensor | None = None,
        columns: Tensor | None = None,
    ) -> Tensor:
        """P(correct) [batch, time]; skills is [batch, time] or [batch, time, k]."""
        if correct.dim() != 2 or skills.shape[:2] != correct.shape:
            raise ValueError("correct must be [batch, time], and skills the same or with a k added")
        if items is not None and items.shape != correct.shape:
            raise ValueError("items must be [batch, time], as correct is")
        logits = torch.zeros(correct.shape, device=correct.device)
        if correct.numel() == 0:
            return logits
        responses = self.bundle(skills, correct, items, columns)
        for member in self.members:
            logits = logits + member.share * torch.logit(member(responses), 1e-7)
        return torch.sigmoid(logits)

    @torch.jit.export
    def start(self) -> list[Tensor]:
        """The state of a student who has answered nothing."""
        state: list[Tensor] = []
        for member in self.members:
            state += member.start()
        return state

    @torch.jit.export
    def predict(
        self,
        state: list[Tensor],
        skills: Tensor,
        items: Tensor | None = None,
        columns: Tensor | None = None,
    ) -> Tensor:
        """P(correct) [candidates] for the next exercise; skills is [candidates] or has a k."""
        if skills.numel() == 0:
            return torch.zeros(0)
        logits, at = torch.zeros(skills.numel() // (skills.size(-1) if skills.dim() > 1 else 1)), 0
        if items is not None and items.numel() != logits.size(0):
            raise ValueError("items must be [candidates], an item for each entry of skills")
        candidates = self.bundle(skills, logits, items, columns)
        for member in self.members:
            own = member.predict(state[at : at + member.state_size], candidates)
            logits = logits + member.share * torch.logit(own, 1e-7)
            at += member.state_size
        return torch.sigmoid(logits)

    @torch.jit.export
    def update(
        self,
        state: list[Tensor],
        skills: Tensor,
        correct: Tensor,
        items: Tensor | None = None,
        columns: Tensor | None = None,
    ) -> list[Tensor]:
        """A new state, after one response with these skills. The old state is left as it was."""
        if correct.numel() != 1:
            raise ValueError("update takes one response at a time")
        response = self.bundle(skills, correct.reshape(1), items, columns)
        after: list[Tensor] = []
        for member in self.members:
            own = state[len(after) : len(after) + member.state_size]
            after += member.update(own, response)
        return after
