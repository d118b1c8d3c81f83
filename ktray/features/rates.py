"""How often the training students answered each skill and item correctly."""

import numpy as np
import torch
from torch import Tensor, nn

from ktray.features.shape import DataShape
from ktray.sequences.histories import Histories
from ktray.sequences.responses import FEATURE_STEPS, ROUND_UP_FROM, Responses

PRIOR_RESPONSES = 5.0  # A rate is smoothed as if this many responses had shown the broader one.


def fixed(x: Tensor, steps: int = FEATURE_STEPS, up_from: float = ROUND_UP_FROM) -> Tensor:
    """Rounded to the features' grid, so that sums in any order lead a tree the same way."""
    return (x * steps).add_(1 - up_from).floor_().mul_(1 / steps)


def count_answers(histories: Histories) -> tuple[Tensor, Tensor]:
    """The right answers and all answers, [2, skills] and [2, items]. The unknown have none."""
    sets, skill = np.nonzero(histories.sets > 0)[0], histories.sets[histories.sets > 0]
    by_skill, by_item = [], []
    for weights in (histories.correct, None):
        by_set = np.bincount(histories.skill_set, weights, len(histories.sets))
        by_skill.append(np.bincount(skill, by_set[sets], histories.skill_count))
        by_item.append(np.bincount(histories.item, weights, histories.item_count))
    of_items = torch.from_numpy(np.stack(by_item))
    of_items[:, 0] = 0
    return torch.from_numpy(np.stack(by_skill)), of_items


class Rates(nn.Module):
    """An item's rate is smoothed towards its skills', and a skill's towards that of all."""

    overall: Tensor
    of_skills: Tensor
    of_items: Tensor

    def __init__(self, shape: DataShape) -> None:
        super().__init__()
        self.prior = PRIOR_RESPONSES
        self.register_buffer("overall", torch.full([1], 0.5, dtype=torch.float64))
        self.register_buffer("of_skills", torch.zeros(2, shape.skills))
        self.register_buffer("of_items", torch.zeros(2, shape.items))

    def observe(self, training: Histories) -> None:
        self.overall.fill_((training.correct.sum() + 1) / (training.responses + 2))
        self.of_skills[:], self.of_items[:] = count_answers(training)

    def leave_out(self, students: Histories) -> None:
        of_skills, of_items = count_answers(students)
        self.of_skills -= of_skills
        self.of_items -= of_items

    def forward(self, flat: Responses) -> tuple[Tensor, Tensor]:
        """Each response's usual rate, and [responses, 4]: the logit of its skills' rate, that of
        its item's, log(1 + the item's responses), and whether the item is known.
        """
        present = flat.skills >= 0
        counts = self.of_skills[:, flat.skills.clamp(min=0)].double()
        each = (counts[0] + self.prior * self.overall) / (counts[1] + self.prior)
        of_skills = (each * present).sum(1) / present.sum(1)
        counts = self.of_items.index_select(1, flat.items).double()
        usual = (counts[0] + self.prior * of_skills) / (counts[1] + self.prior)
        known = (flat.items > 0).double()
        described = [of_skills.logit(), usual.logit() * known, torch.log1p(counts[1]), known]
        return fixed(usual), torch.stack(described, 1)
