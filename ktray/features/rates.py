"""The rates say how often the training students answered each skill and item correctly."""

import numpy as np
import torch
from torch import Tensor, nn

from ktray.features.definitions import Ease
from ktray.features.shape import DataShape
from ktray.sequences.histories import Histories
from ktray.sequences.responses import Responses, round_to_grid

PRIOR_RESPONSES = 5.0  # A rate is smoothed as if this many more responses had the broader rate.


def count_answers(histories: Histories) -> tuple[Tensor, Tensor]:
    """Count the answers by skill [2, skills] and by item [2, items].

    Row 0 counts the right answers and row 1 all answers. The unknown skill and item get none.
    """
    # Answers are counted for each distinct set of skills, and then credited to each skill in it.
    is_skill = histories.sets > 0  # [sets, k]
    set_of_cell = np.nonzero(is_skill)[0]
    skill_of_cell = histories.sets[is_skill]

    by_skill = []
    by_item = []
    for weights in (histories.correct, None):  # the right answers, and then all answers
        by_set = np.bincount(histories.skill_set, weights, len(histories.sets))
        by_skill.append(np.bincount(skill_of_cell, by_set[set_of_cell], histories.skill_count))
        by_item.append(np.bincount(histories.item, weights, histories.item_count))
    item_counts = torch.from_numpy(np.stack(by_item))
    item_counts[:, 0] = 0
    return torch.from_numpy(np.stack(by_skill)), item_counts


class Rates(nn.Module):
    """Rates of right answers. An item's is smoothed towards its skills', a skill's towards all."""

    overall: Tensor  # [1]: the rate over all training responses
    of_skills: Tensor  # [2, skills], from `count_answers`
    of_items: Tensor  # [2, items]

    def __init__(self, shape: DataShape) -> None:
        super().__init__()
        self.prior = PRIOR_RESPONSES
        self.register_buffer("overall", torch.full([1], 0.5, dtype=torch.float64))
        self.register_buffer("of_skills", torch.zeros(2, shape.skills))
        self.register_buffer("of_items", torch.zeros(2, shape.items))

    def fit(self, training: Histories) -> None:
        """Count the answers in the training data."""
        self.overall.fill_((training.correct.sum() + 1) / (training.responses + 2))
        skill_counts, item_counts = count_answers(training)
        self.of_skills.copy_(skill_counts)
        self.of_items.copy_(item_counts)

    def leave_out(self, students: Histories) -> None:
        """Subtract some training students' answers from the counts."""
        skill_counts, item_counts = count_answers(students)
        self.of_skills -= skill_counts
        self.of_items -= item_counts

    def forward(self, responses: Responses) -> Ease:
        """Look up how easy the skills and the item of each of [responses] are."""
        # Each rate is smoothed by `self.prior` imaginary responses at the broader rate.
        is_skill = responses.skills >= 0  # [responses, k]; −1 is padding
        right, total = self.of_skills[:, responses.skills.clamp(min=0)].double().unbind(0)
        rate_by_skill = (right + self.prior * self.overall) / (total + self.prior)
        skill_rate = (rate_by_skill * is_skill).sum(1) / is_skill.sum(1)

        right, total = self.of_items.index_select(1, responses.items).double().unbind(0)
        item_rate = (right + self.prior * skill_rate) / (total + self.prior)
        item_is_known = (responses.items > 0).double()
        return Ease(
            skill_logit=skill_rate.logit(),
            item_logit=item_rate.logit() * item_is_known,
            item_log_responses=torch.log1p(total),
            item_is_known=item_is_known,
            expected=round_to_grid(item_rate),
        )
