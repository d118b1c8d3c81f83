"""`Exported` is the module inside an export file. All of it is compiled to TorchScript.

A *member* is the model from one training run (a *fit*), and its *share* is its weight in the
mean. The methods take these tensors:

- `skills`: indices. A last axis k holds the skills of a question that has several, padded with −1.
- `correct`: 0 or 1.
- `items`: the questions' indices. 0, the default, is the unknown item.
- `columns`: float64, with a last axis for the time and the other feature columns.
"""

from collections.abc import Sequence
from typing import Any, cast

import torch
from torch import Tensor, nn

from ktray.export.further_items import further_items_of
from ktray.export.member import Member
from ktray.sequences.responses import Responses, responses_from_tensors
from ktray.training.fitted import Fitted


class Exported(nn.Module):
    """Predicts from the weighted mean of its members' logits.

    `forward` scores whole histories. `start`, `predict` and `update` serve a live session, whose
    state is the members' states one after the other.
    """

    __jit_ignored_attributes__ = ("schema",)

    def __init__(self, fits: Sequence[Fitted], shares: Sequence[float]) -> None:
        super().__init__()
        further_items = further_items_of(fits)
        self.members: Any = nn.ModuleList(
            Member(fit, share=share, further_items=further_items)
            for fit, share in zip(fits, shares, strict=True)
        )
        self.schema = fits[0].shape.columns  # It describes each feature column. All fits share it.
        # How many columns it reads: 0 if no member has features.
        self.columns: int = max(cast(Member, member).columns for member in self.members)

    def bundle(
        self,
        skills: Tensor,
        correct: Tensor,
        items: Tensor | None = None,
        columns: Tensor | None = None,
    ) -> Responses:
        """Gather a caller's tensors into `Responses`, in the shapes and dtypes that members take.

        The shape of `correct`, such as [batch, time] or [candidates], gives all their leading axes.
        """
        axes = list(correct.shape)
        answers = (correct > 0).long()  # Padding may hold any value.
        item_ids = torch.zeros_like(answers) if items is None else items.reshape(axes).long()
        responses = responses_from_tensors([skills.reshape(axes + [-1]).long(), answers, item_ids])  # noqa: RUF005
        if columns is None or self.columns == 0:
            return responses
        # In float32, a time since 1970 would be accurate only to two minutes.
        if columns.dtype != torch.float64 or columns.numel() != correct.numel() * self.columns:
            raise ValueError("columns must be float64, with those of vocabulary.json as last axis")
        cells = columns.reshape(axes + [self.columns])  # noqa: RUF005
        return responses_from_tensors(
            [responses.skills, answers, item_ids, responses.features, cells]
        )

    def forward(
        self,
        skills: Tensor,
        correct: Tensor,
        items: Tensor | None = None,
        columns: Tensor | None = None,
    ) -> Tensor:
        """Return P(correct) [batch, time]. `skills` is [batch, time] or [batch, time, k]."""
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
        """Return the state of a student who has answered nothing."""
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
        """Return P(correct) [candidates] for the questions that could be asked next.

        `skills` is [candidates] or [candidates, k].
        """
        if skills.numel() == 0:
            return torch.zeros(0)
        skills_per_candidate = skills.size(-1) if skills.dim() > 1 else 1
        count = skills.numel() // skills_per_candidate
        if items is not None and items.numel() != count:
            raise ValueError("items must be [candidates], an item for each entry of skills")
        no_answers = torch.zeros(count)  # `bundle` needs answers, and no member reads these.
        candidates = self.bundle(skills, no_answers, items, columns)
        logits = torch.zeros(count)
        offset = 0
        for member in self.members:
            probability = member.predict(state[offset : offset + member.state_size], candidates)
            logits = logits + member.share * torch.logit(probability, 1e-7)
            offset += member.state_size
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
        """Return the state after one more response. The old state is left as it was."""
        if correct.numel() != 1:
            raise ValueError("update takes one response at a time")
        response = self.bundle(skills, correct.reshape(1), items, columns)
        next_state: list[Tensor] = []
        offset = 0
        for member in self.members:
            next_state += member.update(state[offset : offset + member.state_size], response)
            offset += member.state_size
        return next_state
