"""Bayesian Knowledge Tracing (Corbett and Anderson, 1995) is a hidden Markov model per skill."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn

from ktray.features import state_table
from ktray.models.base import DataShape, setting
from ktray.models.layers.embeddings import lookup, mean_weights
from ktray.models.layers.flat_model import FlatModel
from ktray.sequences.chains import Entries, add_up, sort_chains
from ktray.sequences.responses import Responses

_GUESS_AND_SLIP = slice(2, 4)  # among the logits of `Rates`
# guess + slip < 1 holds exactly if the sum of their logits is below 0. This leaves a margin.
_MAX_SUM_OF_LOGITS = -0.1


@dataclass(frozen=True, kw_only=True)
class BKTSettings:
    forgetting: bool = False
    skill_penalty: float = setting(0.3, ge=0)  # pulls each skill towards the common parameters


class Rates(NamedTuple):
    """BKT's five probabilities, each with the shape of the skills that were looked up."""

    prior: Tensor  # of knowing the skill at the start
    learn: Tensor
    guess: Tensor
    slip: Tensor
    forget: Tensor


class BKT(FlatModel):
    """A response with several skills gets the mean of their predictions, and updates each."""

    name = "bkt"
    fit_cost = 0.5
    Settings = BKTSettings
    uses_gpu = False

    def __init__(self, settings: BKTSettings, shape: DataShape) -> None:
        super().__init__(settings, shape)
        self.training_window = 0  # It trains on whole histories.
        self.forgetting = settings.forgetting
        self.penalty = settings.skill_penalty / (2 * shape.responses)
        # The logits of `Rates`: shared by all skills, and each skill's offset from those.
        self.common = nn.Parameter(torch.logit(torch.tensor([0.5, 0.15, 0.25, 0.12, 0.03])))
        self.by_skill = nn.Parameter(torch.zeros(shape.skills, 5))

    def rates(self, skills: Tensor) -> Rates:
        """Look up the probabilities of skills [...]."""
        logits = self.common + lookup(self.by_skill, skills.clamp(min=0))
        prior, learn, guess, slip, forget = torch.sigmoid(logits).unbind(-1)
        # Even with forgetting off, keep a tiny rate. Otherwise a long run of right answers makes
        # P(unmastered) underflow to 0, which can end in 0 / 0.
        forget = forget * float(self.forgetting) + 1e-15
        return Rates(prior, learn, guess, slip, forget)

    def flat_logits(
        self, history: Tensor, entries: Entries, correct: Tensor, items: Tensor, longest: int
    ) -> Tensor:
        """Compute the logits [responses] with the forward algorithm, without a loop over time.

        An *entry* is one skill of one response, and a *chain* is one student's entries on one
        skill, in order. Each entry gets a 2 × 2 matrix, and the running product along its chain is
        the belief before its answer. State 0 is unmastered, and state 1 mastered.
        """
        order, position = sort_chains(history.index_select(0, entries.response), entries.skill)
        response = entries.response.index_select(0, order)
        prior, learn, guess, slip, forget = self.rates(entries.skill[order])

        is_right = correct[response] > 0
        emission = torch.stack(  # [state, entries]
            [torch.where(is_right, guess, 1 - guess), torch.where(is_right, 1 - slip, slip)]
        )
        # [next state, state, entries]
        transition = torch.stack([1 - learn, forget, learn, 1 - forget]).view(2, 2, -1)
        start = torch.stack([1 - prior, prior]).unsqueeze(1)
        # An entry's matrix applies the previous entry's answer, hence the roll. The first matrix of
        # a chain has the prior in both columns, so either column of a product is the belief.
        matrices = torch.where(position > 0, (transition * emission).roll(1, 2), start)
        belief = _running_products(matrices, position, longest)[:, 0]  # [state, entries]

        by_entry = (belief[0] * guess + belief[1] * (1 - slip)) / belief.sum(0)
        # Average over each response's skills: `share` is 1 / their number.
        probability = add_up(by_entry * entries.share[order], response, correct.size(0))
        return torch.logit(probability, 1e-7)

    def extra_loss(self) -> Tensor | None:
        return self.by_skill.square().sum() * self.penalty

    @torch.no_grad()
    def _bound_weights(self) -> None:
        """Keep guess + slip below 1, so that a right answer is always evidence of knowing.

        The bound is linear in the weights, so an average of bounded weights keeps it too.
        """
        offsets = self.by_skill[:, _GUESS_AND_SLIP]  # [skills, 2], a view of the weights
        sums = (self.common[_GUESS_AND_SLIP] + offsets).sum(1, keepdim=True)
        excess = (sums - _MAX_SUM_OF_LOGITS).clamp(min=0)
        offsets.sub_(excess / 2)

    def initial_state(self) -> list[Tensor]:
        """Return an empty table of P(unmastered) and P(mastered) by skill. Zeros mean the prior."""
        return state_table.empty_table(torch.zeros(2))

    def belief(self, state: list[Tensor], skills: Tensor, prior: Tensor) -> tuple[Tensor, Tensor]:
        """Return a student's P(unmastered) and P(mastered), for each of skills [responses, k].

        A skill that the student has not met has two zeros in the state, and gets its `prior`.
        """
        unmastered, mastered = state_table.look_up(state, skills).unbind(2)
        is_new = unmastered + mastered == 0
        return torch.where(is_new, 1 - prior, unmastered), torch.where(is_new, prior, mastered)

    def predict_next(self, state: list[Tensor], candidates: Responses) -> Tensor:
        """Return each candidate's chance of a right answer, as the mean over its skills."""
        rates = self.rates(candidates.skills)
        unmastered, mastered = self.belief(state, candidates.skills, rates.prior)
        by_skill = unmastered * rates.guess + mastered * (1 - rates.slip)
        return (by_skill * mean_weights(candidates.skills)).sum(1)

    def update_state(self, state: list[Tensor], response: Responses) -> list[Tensor]:
        """Update the belief that each of the response's skills is mastered."""
        prior, learn, guess, slip, forget = self.rates(response.skills)
        unmastered, mastered = self.belief(state, response.skills, prior)

        # Bayes' rule for the answer, and then the chance to learn or to forget.
        is_right = response.correct > 0
        unmastered = unmastered * torch.where(is_right, guess, 1 - guess)
        mastered = mastered * torch.where(is_right, 1 - slip, slip)
        next_unmastered = unmastered * (1 - learn) + mastered * forget
        next_mastered = unmastered * learn + mastered * (1 - forget)
        evidence = (unmastered + mastered).unsqueeze(2)
        belief = torch.stack([next_unmastered, next_mastered], 2) / evidence
        return state_table.with_rows(state, response.skills[0], belief[0])


def _running_products(matrices: Tensor, position: Tensor, longest: int) -> Tensor:
    """Multiply each of matrices [2, 2, entries] by all earlier ones in its chain, up to scale.

    A chain is one student's entries on one skill. Chains lie end to end, `position` [entries]
    counts from 0 in each, and none is longer than `longest`. Each round doubles how far back a
    product reaches, so 50,000 responses take 16 rounds. Products are rescaled against underflow.
    """
    reach = 1
    while reach < longest:
        earlier = matrices.roll(reach, 2)
        # `matrices @ earlier`, written out for 2 × 2 matrices on the first two axes.
        product = matrices[:, :1] * earlier[:1] + matrices[:, 1:] * earlier[1:]
        matrices = torch.where(position >= reach, product / product.detach().sum((0, 1)), matrices)
        reach *= 2
    return matrices
