"""The module that an export holds. All of it is compiled to TorchScript."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from ktray.data.batches import known_items, known_skills
from ktray.data.windows import stride
from ktray.training.fitted import Fitted


class Member(nn.Module):
    """One fit. It treats ids that it never trained on as unknown, and keeps to its window."""

    skills: Tensor
    items: Tensor

    def __init__(self, fitted: Fitted, share: float) -> None:
        super().__init__()
        self.model = fitted.build()
        self.share = float(share)
        self.window = self.model.window
        self.state_size = len(self.model._start())
        self.register_buffer("skills", fitted.known_skills)
        self.register_buffer("items", fitted.known_items)

    def forward(self, skills: Tensor, correct: Tensor, items: Tensor) -> Tensor:
        skills, items = known_skills(skills, self.skills), known_items(items, self.items)
        if self.window == 0:
            return self.model(skills, correct, items)
        longest = min(correct.size(1), self.window)
        at_once = max(500_000 // (longest * longest), 1)  # bounds the attention's memory
        parts = []
        for top in range(0, correct.size(0), at_once):
            end = top + at_once
            parts.append(self.in_windows(skills[top:end], correct[top:end], items[top:end]))
        return torch.cat(parts)

    def in_windows(self, skills: Tensor, correct: Tensor, items: Tensor) -> Tensor:
        """The windows of `ktray.data.windows.scoring_windows`, one after the other."""
        parts = []
        first, scored = 0, 0
        while scored < correct.size(1):
            end = first + self.window
            seen = self.model(skills[:, first:end], correct[:, first:end], items[:, first:end])
            parts.append(seen[:, scored - first :])
            first, scored = first + stride(self.window), end
        return torch.cat(parts, 1)

    def predict(self, state: list[Tensor], skills: Tensor, items: Tensor) -> Tensor:
        skills, items = known_skills(skills, self.skills), known_items(items, self.items)
        return self.model._predict(state, skills, items)

    def update(
        self, state: list[Tensor], skills: Tensor, correct: Tensor, items: Tensor
    ) -> list[Tensor]:
        skills, items = known_skills(skills, self.skills), known_items(items, self.items)
        return self.model._update(state, skills, correct, items)


class Exported(nn.Module):
    """The weighted mean of its members' logits."""

    def __init__(self, fits: Sequence[Fitted], shares: Sequence[float]) -> None:
        super().__init__()
        self.members: Any = nn.ModuleList(Member(f, s) for f, s in zip(fits, shares, strict=True))

    def forward(self, skills: Tensor, correct: Tensor, items: Tensor | None = None) -> Tensor:
        """P(correct) [batch, time]; skills is [batch, time] or [batch, time, k]."""
        if correct.dim() != 2 or skills.shape[:2] != correct.shape:
            raise ValueError("correct must be [batch, time], and skills the same or with a k added")
        if items is not None and items.shape != correct.shape:
            raise ValueError("items must be [batch, time], as correct is")
        logits = torch.zeros(correct.shape, device=correct.device)
        if correct.numel() == 0:
            return logits
        sets = skills.reshape(correct.size(0), correct.size(1), -1).long()
        answers = (correct > 0).long()  # Padding may hold any value.
        asked = torch.zeros_like(answers) if items is None else items.long()
        for member in self.members:
            logits = logits + member.share * torch.logit(member(sets, answers, asked), 1e-7)
        return torch.sigmoid(logits)

    @torch.jit.export
    def start(self) -> list[Tensor]:
        """The state of a student who has answered nothing."""
        state: list[Tensor] = []
        for member in self.members:
            state += member.model._start()
        return state

    @torch.jit.export
    def predict(self, state: list[Tensor], skills: Tensor, items: Tensor | None = None) -> Tensor:
        """P(correct) [candidates] for the next exercise; skills is [candidates] or has a k."""
        if skills.numel() == 0:
            return torch.zeros(0)
        sets = skills.reshape(-1, skills.size(-1) if skills.dim() > 1 else 1).long()
        asked = torch.zeros_like(sets[:, 0]) if items is None else items.reshape(-1).long()
        if asked.size(0) != sets.size(0):
            raise ValueError("items must be [candidates], an item for each entry of skills")
        logits, at = torch.zeros(sets.size(0)), 0
        for member in self.members:
            own = member.predict(state[at : at + member.state_size], sets, asked)
            logits = logits + member.share * torch.logit(own, 1e-7)
            at += member.state_size
        return torch.sigmoid(logits)

    @torch.jit.export
    def update(
        self, state: list[Tensor], skills: Tensor, correct: Tensor, items: Tensor | None = None
    ) -> list[Tensor]:
        """A new state, after one response with these skills. The old state is left as it was."""
        if correct.numel() != 1:
            raise ValueError("update takes one response at a time")
        sets, answer = skills.reshape(1, -1).long(), (correct.reshape(1) > 0).long()
        item = torch.zeros_like(answer) if items is None else items.reshape(1).long()
        after: list[Tensor] = []
        for member in self.members:
            own = state[len(after) : len(after) + member.state_size]
            after += member.update(own, sets, answer, item)
        return after
