"""The weights of the model `irt`: which traits a question draws on, and at what rates they change.

A *trait* is a hidden number about a student (see `ktray.kernels.trait_filter`). A question with k
skills draws on `width` traits, in this order:

    belongs to    trait       lasting   meaning
    the student   abilities   yes       The first is general. Skills load on the others by topic.
    the student   form        no        a good or a bad day
    the item      familiar    no        remembering this very question
    the item      fresh       no        having just seen it
    each skill    grasp       yes       what the student knows of it, beyond their abilities
    each skill    warm-up     no        having just practised it

A trait that is not lasting is *passing*. The student, the item and each skill are the question's
2 + k *keys*.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from ktray.features.meetings import Elapsed
from ktray.kernels.trait_filter import Steps
from ktray.models.layers.embeddings import lookup, mean_weights
from ktray.sequences.breaks import DAY

TRAITS_PER_KEY = 2  # of an item, and of a skill


class Rates(NamedTuple):
    """How questions use each of their traits. Each is [questions, width], and not negative."""

    loading: Tensor
    gain_if_right: Tensor  # from the first practice. Later ones gain less.
    gain_if_wrong: Tensor
    fade_by_steps: Tensor  # for a lasting trait, per response to something else
    fade_by_time: Tensor  # for a lasting trait, per day


class _Trait(NamedTuple):
    """How one trait is set up. Each tuple is in the order of `Rates`."""

    is_lasting: bool
    initial_rates: tuple[float, ...]  # A rate of 0 stays 0.
    skill_spread: tuple[
        float, ...
    ]  # A skill's weight times this offsets the logarithm of its rate.
    initial_drift: float  # the variance that a response adds


# No lasting trait gains from a wrong answer. An ability fades alike whichever skill is asked.
_GENERAL_ABILITY = _Trait(True, (0.7, 0.003, 0, 0, 0.002), (0.3, 0.5, 0, 0, 0), 0.001)
_TOPIC_ABILITY = _Trait(True, (0.3, 0.05, 0, 0, 0.02), (2.0, 0.5, 0, 0, 0), 0.001)
_FORM = _Trait(False, (0.4, 0, 0, 0.05, 0.1), (0.3, 0, 0, 0.5, 0.5), 0.001)
_FAMILIAR = _Trait(False, (0.5, 0.3, 0.3, 0.03, 0.03), (0.3, 0.5, 0.5, 0.5, 0.5), 0.05)
_FRESH = _Trait(False, (0.5, 0.5, 0.5, 0.5, 0.2), (0.3, 0.5, 0.5, 0.5, 0.5), 0.05)
_GRASP = _Trait(True, (0.4, 0.1, 0, 0.001, 0.01), (0.3, 0.5, 0, 0.5, 0.5), 0.03)
_WARM_UP = _Trait(False, (0.4, 0.1, 0.1, 0.2, 0.1), (0.3, 0.5, 0.5, 0.5, 0.5), 0.03)

_INITIAL_DIMINISHING = 0.3  # A gain is divided by 1 + this · the earlier meetings.
_COMMON_PACE = 2.0  # The rates that all skills share have far to go, so their weights count double.
_ITEM_SPREAD = 0.4  # An item's weight times this offsets the logarithm of its loadings.
_PASSING_SECONDS = 600.0  # A passing trait fades as a power of 1 + the seconds over this.


class Traits(nn.Module):
    """Turns questions, and what has elapsed before them, into the inputs of the filter.

    Every weight starts at or near 0. A rate is its initial value times the exponential of weights.
    """

    # The last axis of each has the traits of a question with one skill.
    initial_rates: Tensor  # [5, traits]
    skill_spread: Tensor  # [5, traits]
    initial_drift: Tensor
    is_lasting: Tensor
    is_ability: Tensor
    is_of_item: Tensor

    def __init__(self, abilities: int, skills: int, items: int) -> None:
        super().__init__()
        of_student = [_GENERAL_ABILITY, *[_TOPIC_ABILITY] * (abilities - 1), _FORM]
        traits = [*of_student, _FAMILIAR, _FRESH, _GRASP, _WARM_UP]
        self.student_width = len(of_student)
        self.shared_width = self.student_width + TRAITS_PER_KEY  # all before the skills' own
        position = torch.arange(len(traits))
        constants = {
            "initial_rates": torch.tensor([trait.initial_rates for trait in traits]).T,
            "skill_spread": torch.tensor([trait.skill_spread for trait in traits]).T,
            "initial_drift": torch.tensor([trait.initial_drift for trait in traits]),
            "is_lasting": torch.tensor([trait.is_lasting for trait in traits]),
            "is_ability": position < abilities,
            "is_of_item": (position >= self.student_width) & (position < self.shared_width),
        }
        for name, constant in constants.items():
            self.register_buffer(name, constant.contiguous())

        self.common_rates = nn.Parameter(torch.zeros(self.initial_rates.shape))
        self.skill_rates = nn.Parameter(torch.zeros(skills, *self.initial_rates.shape))
        # Equal loadings would get equal gradients, and the topic abilities would never part.
        nn.init.normal_(self.skill_rates[:, 0, 1:abilities], std=0.5)
        self.drift = nn.Parameter(torch.zeros(len(traits)))
        self.diminishing = nn.Parameter(torch.zeros(len(traits)))
        self.item_memorability = nn.Parameter(torch.zeros(items))  # scales its own two loadings
        self.item_discrimination = nn.Parameter(torch.zeros(items))  # scales all the others

        self.common_easiness = nn.Parameter(torch.zeros(1))
        self.skill_easiness = nn.Parameter(torch.zeros(skills))
        self.item_easiness = nn.Parameter(torch.zeros(items))
        self.repeat_easiness = nn.Parameter(torch.zeros(2))  # for any repeat, and for their number

        # TorchScript reads attributes, but no globals.
        self.traits_per_key = TRAITS_PER_KEY
        self.initial_diminishing = _INITIAL_DIMINISHING
        self.item_spread = _ITEM_SPREAD
        self.common_pace = _COMMON_PACE
        self.passing_seconds = _PASSING_SECONDS
        self.day = DAY

    def rates(self, skills: Tensor) -> Rates:
        """Return the rates of an average item of each set of skills [sets, k].

        The student's and the item's traits get the mean of the skills' rates. A skill's own traits
        get its share of the loading.
        """
        offsets = lookup(self.skill_rates, skills.clamp(min=0)) * self.skill_spread
        log_factors = self.common_rates * self.common_pace + offsets  # [sets, k, 5, traits]
        by_skill = self.initial_rates * torch.exp(log_factors)
        loading, if_right, if_wrong, by_steps, by_time = by_skill.unbind(2)
        # Practising a skill trains those abilities that it draws on.
        if_right = torch.where(self.is_ability, if_right * loading, if_right)
        by_skill = torch.stack([loading, if_right, if_wrong, by_steps, by_time])

        share = mean_weights(skills).unsqueeze(2)  # [sets, k, 1], and 0 for padding
        shared = (by_skill[..., : self.shared_width] * share).sum(2)
        of_skills = by_skill[..., self.shared_width :]
        of_skills = torch.cat([of_skills[:1] * share, of_skills[1:]]).flatten(2)
        loading, if_right, if_wrong, by_steps, by_time = torch.cat([shared, of_skills], 2).unbind(0)
        return Rates(loading, if_right, if_wrong, by_steps, by_time)

    def easiness(self, skills: Tensor) -> Tensor:
        """Return the easiness [sets] of an average item of each set of skills [sets, k]."""
        by_skill = lookup(self.skill_easiness, skills.clamp(min=0))
        return self.common_easiness + (by_skill * mean_weights(skills)).sum(1)

    def forward(
        self,
        sets: Tensor,
        set_rows: Tensor,
        items: Tensor,
        correct: Tensor,
        elapsed: Elapsed,
        gaps: tuple[Tensor, Tensor] | None,
    ) -> Steps:
        """Compute the filter's inputs for questions [questions], whose skills are `sets[set_rows]`.

        `gaps` has the seconds from the student's previous response until each question is asked,
        and until it is answered. It is None for a log without times.
        """
        skill_count = sets.size(1)
        rates = self.rates(sets)
        is_lasting = self.widen(self.is_lasting, skill_count)

        repeats = elapsed.meetings[:, 1].float()  # of the item
        repeat_terms = torch.stack([repeats.sign(), repeats.log1p()], 1) @ self.repeat_easiness
        easiness = self.easiness(sets).index_select(0, set_rows)
        easiness = easiness + self.item_easiness.index_select(0, items) + repeat_terms

        item_factor = torch.where(
            self.widen(self.is_of_item, skill_count),
            self._item_factor(self.item_memorability, items),
            self._item_factor(self.item_discrimination, items),
        )
        loading = rates.loading.index_select(0, set_rows) * item_factor

        gains = torch.cat([rates.gain_if_wrong, rates.gain_if_right])
        gain = gains.index_select(0, correct * sets.size(0) + set_rows)
        diminishing = self.initial_diminishing * self.widen(self.diminishing, skill_count).exp()
        # [2 + k, width]: 1 where a trait belongs to a key. A product is quicker than `by_trait`.
        keys = torch.arange(skill_count + 2, device=sets.device).unsqueeze(0)
        owns = (self.by_trait(keys) == keys.T).float()
        gain = gain / (1 + elapsed.meetings.float() @ (owns * diminishing))

        # A lasting trait fades exponentially, and a passing one as a power. So each key has two
        # measures of its steps and of its time, and this gives each trait the one that it needs.
        measure_of_trait = torch.cat([owns * is_lasting, owns * ~is_lasting])
        steps = elapsed.steps.float()
        steps = torch.cat([steps, torch.log(2 + steps)], 1) @ measure_of_trait
        log_keep = -rates.fade_by_steps.index_select(0, set_rows) * steps
        if gaps is None:
            keep_until_asked = torch.exp(log_keep)
            keep_until_answered = keep_until_asked
        else:
            by_time = -rates.fade_by_time.index_select(0, set_rows)
            until_asked = self._measures_of_time(elapsed, gaps[0]) @ measure_of_trait
            until_answered = self._measures_of_time(elapsed, gaps[1]) @ measure_of_trait
            keep_until_asked = torch.exp(log_keep + by_time * until_asked)
            keep_until_answered = torch.exp(log_keep + by_time * until_answered)

        return Steps(
            easiness=easiness,
            correct=correct.float(),
            loading=loading,
            keep_until_asked=keep_until_asked,
            keep_until_answered=keep_until_answered,
            gain=gain,
            drift=self.widen(self.initial_drift * self.drift.exp(), skill_count),
            is_lasting=is_lasting,
        )

    def by_trait(self, by_key: Tensor) -> Tensor:
        """Repeat each key's value [questions, 2 + k] for each of its traits: [questions, width]."""
        of_student = by_key[:, :1].expand(-1, self.student_width)
        of_others = torch.stack([by_key[:, 1:]] * self.traits_per_key, 2).flatten(1)
        return torch.cat([of_student, of_others], 1)

    def widen(self, by_trait: Tensor, skill_count: int) -> Tensor:
        """Turn [traits] into [width], by repeating a skill's own traits for each skill."""
        of_skill = by_trait[self.shared_width :]
        return torch.cat([by_trait[: self.shared_width], of_skill.repeat(skill_count)])

    def _item_factor(self, weights: Tensor, items: Tensor) -> Tensor:
        return torch.exp(weights.index_select(0, items) * self.item_spread).unsqueeze(1)

    def _measures_of_time(self, elapsed: Elapsed, gap: Tensor) -> Tensor:
        """Return [questions, 2 · (2 + k)]: the days since each key, then a logarithm of each."""
        seconds = (elapsed.seconds + gap.unsqueeze(1)).float()
        return torch.cat([seconds / self.day, torch.log1p(seconds / self.passing_seconds)], 1)
