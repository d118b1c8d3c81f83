"""Bayesian Knowledge Tracing (Corbett and Anderson, 1995): a hidden Markov model a skill."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from ktray.features import state_table
from ktray.models.base import DataShape, setting
from ktray.models.layers.embeddings import lookup, shares
from ktray.models.layers.flat_model import Entries, FlatModel
from ktray.sequences.chains import add_up, sort_chains
from ktray.sequences.responses import Responses


@dataclass(frozen=True, kw_only=True)
class BKTSettings:
    forgetting: bool = False
    skill_penalty: float = setting(0.3, ge=0)  # pulls each skill towards the common parameters


class BKT(FlatModel):
    """A response with several skills gets the mean of their predictions, and updates each."""

    name = "bkt"
    fit_cost = 0.5
    Settings = BKTSettings
    uses_gpu = False

    def __init__(self, settings: BKTSettings, shape: DataShape) -> None:
        super().__init__(settings, shape)
        self.training_window = 0
        self.forgetting = settings.forgetting
        self.penalty = settings.skill_penalty / (2 * shape.responses)
        self.common = nn.Parameter(torch.logit(torch.tensor([0.5, 0.15, 0.25, 0.12, 0.03])))
        self.by_skill = nn.Parameter(torch.zeros(shape.skills, 5))

    def rates(self, skills: Tensor) -> Tensor:
        """[..., 5]: prior, learn, guess, slip and forget."""
        return torch.sigmoid(self.common + lookup(self.by_skill, skills.clamp(min=0)))

    def flat_logits(
        self, history: Tensor, skills: Entries, correct: Tensor, items: Tensor, longest: int
    ) -> Tensor:
        owner, skill, share = skills
        order, place = sort_chains(history.index_select(0, owner), skill)
        owner = owner.index_select(0, order)
        prior, learn, guess, slip, forget = self.rates(skill[order]).unbind(1)
        # The trace of forgetting keeps a long run of right answers from underflowing to 0 / 0.
        forget = forget * float(self.forgetting) + 1e-15
        right = correct[owner] > 0
        emission = torch.stack(
            [torch.where(right, guess, 1 - guess), torch.where(right, 1 - slip, slip)]
        )
        transition = torch.stack([1 - learn, forget, learn, 1 - forget]).view(2, 2, -1)
        start = torch.stack([1 - prior, prior]).unsqueeze(1)
        steps = torch.where(place > 0, (transition * emission).roll(1, 2), start)
        belief = _running_products(steps, place, longest)[:, 0]
        each = (belief[0] * guess + belief[1] * (1 - slip)) / belief.sum(0)
        return torch.logit(add_up(each * share[order], owner, correct.size(0)), 1e-7)

    def extra_loss(self) -> Tensor | None:
        return self.by_skill.square().sum() * self.penalty

    def initial_state(self) -> list[Tensor]:
        """Each skill's chances of being unknown and known. Zeros stand for the prior."""
        return state_table.empty_table(torch.zeros(2))

    def belief(self, state: list[Tensor], skills: Tensor, prior: Tensor) -> tuple[Tensor, Tensor]:
        unknown, known = state_table.look_up(state, skills).unbind(2)
        new = unknown + known == 0
        return torch.where(new, 1 - prior, unknown), torch.where(new, prior, known)

    def predict_next(self, state: list[Tensor], candidates: Responses) -> Tensor:
        prior, _, guess, slip, _ = self.rates(candidates.skills).unbind(2)
        unknown, known = self.belief(state, candidates.skills, prior)
        return ((unknown * guess + known * (1 - slip)) * shares(candidates.skills)).sum(1)

    def update_state(self, state: list[Tensor], response: Responses) -> list[Tensor]:
        prior, learn, guess, slip, forget = self.rates(response.skills).unbind(2)
        unknown, known = self.belief(state, response.skills, prior)
        forget, right = forget * float(self.forgetting) + 1e-15, response.correct > 0
        unknown = unknown * torch.where(right, guess, 1 - guess)
        known = known * torch.where(right, 1 - slip, slip)
        after = [unknown * (1 - learn) + known * forget, unknown * learn + known * (1 - forget)]
        belief = torch.stack(after, 2) / (unknown + known).unsqueeze(2)
        return state_table.stored(state, response.skills[0], belief[0])


def _running_products(steps: Tensor, place: Tensor, longest: int) -> Tensor:
    """The forward recursion: each chain's products of matrices [2, 2, entries], up to scale.

    Each round doubles the reach, so a history of 50,000 responses takes 16 rounds.
    """
    reach = 1
    while reach < longest:
        earlier = steps.roll(reach, 2)
        product = steps[:, :1] * earlier[:1] + steps[:, 1:] * earlier[1:]
        steps = torch.where(place >= reach, product / product.detach().sum((0, 1)), steps)
        reach *= 2
    return steps
