"""This is the logistic regression Best-LR (Gervet, Koedinger, Schneider and Mitchell, 2020)."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from ktray.features import state_table
from ktray.features.tallies import keys_of
from ktray.models.base import DataShape, setting
from ktray.models.layers.embeddings import ItemDifficulty, lookup, mean_weights
from ktray.models.layers.flat_model import FlatModel
from ktray.sequences.chains import Entries, add_up, sort_chains, unsort
from ktray.sequences.responses import Responses


@dataclass(frozen=True, kw_only=True)
class LogisticSettings:
    """The precisions of the normal priors on the items' and the skills' weights."""

    item_penalty: float = setting(1.0, ge=0, needs_items=True)
    skill_penalty: float = setting(1.0, ge=0)


class Logistic(FlatModel):
    """A logit from the item, the skills, and log(1 + count) of earlier attempts and successes.

    The counts are kept overall, on the item and on each skill.
    """

    name = "logistic"
    fit_cost = 0.4
    Settings = LogisticSettings
    uses_gpu = False

    def __init__(self, settings: LogisticSettings, shape: DataShape) -> None:
        super().__init__(settings, shape)
        self.training_window = 0  # It trains on whole histories.
        self.penalty = settings.skill_penalty / (2 * shape.responses)
        # Weights for a constant, the attempts and the successes: shared, and each skill's offset.
        self.common = nn.Parameter(torch.zeros(3))
        self.by_skill = nn.Parameter(torch.zeros(shape.skills, 3))
        # Weights for the attempts and the successes on the item, and for those on everything.
        self.on_item = nn.Parameter(torch.zeros(2))
        self.overall = nn.Parameter(torch.zeros(2))
        self.difficulty = ItemDifficulty(True, settings.item_penalty, shape, dim=0)

    def flat_logits(
        self, history: Tensor, entries: Entries, correct: Tensor, items: Tensor, longest: int
    ) -> Tensor:
        """Compute the logits [responses] of histories that lie end to end, numbered by `history`.

        `entries` has one entry for each skill of each response. Its `share` is 1 / the response's
        number of skills, so that the skills' terms are averaged.
        """
        response, skill, share = entries
        skill_counts = _earlier_counts(history[response], skill, correct[response])
        skill_terms = self.skill_terms(skill, skill_counts)
        # With one id for all responses, every earlier response of the student counts.
        overall_counts = _earlier_counts(history, torch.zeros_like(items), correct)
        item_counts = _earlier_counts(history, items, correct)
        other_terms = self.item_and_student_terms(items, overall_counts, item_counts)
        return add_up(skill_terms * share, response, correct.size(0)) + other_terms

    def skill_terms(self, skills: Tensor, counts: Tensor) -> Tensor:
        """Compute each skill's logit term [...] from the attempts and successes [..., 2] on it."""
        inputs = nn.functional.pad(torch.log1p(counts.float()), (1, 0), value=1.0)
        return ((self.common + lookup(self.by_skill, skills.clamp(min=0))) * inputs).sum(-1)

    def item_and_student_terms(
        self, items: Tensor, overall_counts: Tensor, item_counts: Tensor
    ) -> Tensor:
        """Compute the logit's terms [responses] that do not depend on the skills.

        Both counts are [responses, 2]: earlier attempts, then successes. Item 0 stands for every
        unknown item, so its counts are ignored.
        """
        logits = torch.log1p(overall_counts.float()) @ self.overall + self.difficulty(items)
        return logits + torch.log1p(item_counts.float()) @ self.on_item * (items > 0)

    def extra_loss(self) -> Tensor | None:
        skill_prior = self.by_skill.square().sum() * self.penalty
        item_prior = self.difficulty.loss()
        return skill_prior if item_prior is None else skill_prior + item_prior

    def initial_state(self) -> list[Tensor]:
        """Return an empty table of attempts and successes, by the keys of `keys_of`."""
        return state_table.empty_table(torch.zeros(2, dtype=torch.long))

    def predict_next(self, state: list[Tensor], candidates: Responses) -> Tensor:
        """Return each candidate's chance of a right answer, from the student's counts so far."""
        skills = candidates.skills
        # [candidates, 2 + k, 2]: attempts and successes overall, on the item, and on each skill.
        counts = state_table.look_up(state, keys_of(skills, candidates.items))
        overall_counts = counts[:, 0]
        item_counts = counts[:, 1]
        skill_counts = counts[:, 2:]
        skill_terms = (self.skill_terms(skills, skill_counts) * mean_weights(skills)).sum(-1)
        other_terms = self.item_and_student_terms(candidates.items, overall_counts, item_counts)
        return torch.sigmoid(skill_terms + other_terms)

    def update_state(self, state: list[Tensor], response: Responses) -> list[Tensor]:
        """Count one response [1] in the student's rows: overall, for its item and its skills."""
        keys = keys_of(response.skills, response.items)
        attempt_and_success = torch.cat([torch.ones_like(response.correct), response.correct])
        counts = state_table.look_up(state, keys)[0] + attempt_and_success
        return state_table.with_rows(state, keys[0], counts)


def _earlier_counts(history: Tensor, ids: Tensor, correct: Tensor) -> Tensor:
    """Count the same student's earlier attempts and successes on the same id: [entries, 2].

    Each argument is [entries], in order of time, and `history` tells the students apart. For one
    student, the ids [7, 7, 9] and the answers [1, 0, 1] give [[0, 0], [1, 1], [0, 0]].
    """
    # Sort into chains of one student and one id. The position in a chain is the earlier attempts.
    order, attempts = sort_chains(history, ids)
    answers = correct.index_select(0, order)
    running_successes = answers.cumsum(0) - answers
    chain_start = torch.arange(order.size(0), device=order.device) - attempts
    successes = running_successes - running_successes.index_select(0, chain_start)
    return unsort(torch.stack([attempts, successes], 1), order)
