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

from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor, nn

from ktray.features.meetings import Elapsed
from ktray.kernels.trait_filter import Belief, FilterInputs, expected_logit
from ktray.models.layers.embeddings import lookup, mean_weights
from ktray.sequences.breaks import DAY

TRAITS_PER_KEY = 2  # of an item, and of a skill


class Rates(NamedTuple):
    """How questions use each of their traits. Each is [questions, width], and not negative."""

    loading: Tensor  # how much the trait counts in the answer's logit
    gain_if_right: Tensor  # from the first practice. Later ones gain less.
    gain_if_wrong: Tensor
    fade_by_steps: Tensor  # for a lasting trait, per response to something else
    fade_by_time: Tensor  # for a lasting trait, per day


@dataclass(frozen=True, kw_only=True)
class _Trait:
    """One trait's `Rates` before training. A rate of 0 stays 0."""

    loading: float
    gain_if_right: float = 0.0
    gain_if_wrong: float = 0.0
    fade_by_steps: float = 0.0
    fade_by_time: float
    drift: float  # the variance that a response adds
    is_lasting: bool = False
    # How far each skill's own weights move the logarithms of the rates
    loading_spread: float = 0.3
    gain_spread: float = 0.5
    fade_spread: float = 0.5

    @property
    def rates(self) -> list[float]:
        return [getattr(self, name) for name in Rates._fields]

    @property
    def spreads(self) -> list[float]:
        gain = self.gain_spread
        return [self.loading_spread, gain, gain, self.fade_spread, self.fade_spread]


# Mastery's guarantees rest on what the three lasting traits leave at 0: their gain from a wrong
# answer, and the abilities' `fade_spread`.
_GENERAL_ABILITY = _Trait(
    is_lasting=True,
    loading=0.7,
    gain_if_right=0.003,
    fade_by_time=0.002,
    drift=0.001,
    fade_spread=0,
)
_TOPIC_ABILITY = replace(
    _GENERAL_ABILITY, loading=0.3, gain_if_right=0.05, fade_by_time=0.02, loading_spread=2.0
)
_GRASP = _Trait(
    is_lasting=True,
    loading=0.4,
    gain_if_right=0.1,
    fade_by_steps=0.001,
    fade_by_time=0.01,
    drift=0.03,
)
_FORM = _Trait(loading=0.4, fade_by_steps=0.05, fade_by_time=0.1, drift=0.001)
_FAMILIAR = _Trait(
    loading=0.5,
    gain_if_right=0.3,
    gain_if_wrong=0.3,
    fade_by_steps=0.03,
    fade_by_time=0.03,
    drift=0.05,
)
_FRESH = _Trait(
    loading=0.5,
    gain_if_right=0.5,
    gain_if_wrong=0.5,
    fade_by_steps=0.5,
    fade_by_time=0.2,
    drift=0.05,
)
_WARM_UP = _Trait(
    loading=0.4,
    gain_if_right=0.1,
    gain_if_wrong=0.1,
    fade_by_steps=0.2,
    fade_by_time=0.1,
    drift=0.03,
)

# Stored weights mean what they do only with these constants, so never change one.
_INITIAL_DIMINISHING = 0.3  # A gain is divided by 1 + this · the earlier meetings.
_COMMON_PACE = 2.0  # The rates that all skills share have far to go, so their weights count double.
_ITEM_SPREAD = 0.4  # how far an item's weights move the logarithms of its loadings
_PASSING_SECONDS = 600.0  # A passing trait fades as a power of 1 + the seconds over this.


class Gaps(NamedTuple):
    """The seconds [questions] from a student's previous response to each question."""

    until_asked: Tensor  # as far as a prediction may see them
    until_answered: Tensor
    # If the student has given no time yet: the usual seconds between two responses. Otherwise 0.
    assumed_per_step: Tensor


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
        constants = {
            "initial_rates": torch.tensor([trait.rates for trait in traits]).T,
            "skill_spread": torch.tensor([trait.spreads for trait in traits]).T,
            "initial_drift": torch.tensor([trait.drift for trait in traits]),
            "is_lasting": torch.tensor([trait.is_lasting for trait in traits]),
            "is_ability": torch.tensor([place < abilities for place in range(len(traits))]),
            "is_of_item": torch.tensor([trait in (_FAMILIAR, _FRESH) for trait in traits]),
        }
        for name, constant in constants.items():
            self.register_buffer(name, constant.contiguous())

        self.common_rates = nn.Parameter(torch.zeros(self.initial_rates.shape))
        self.skill_rates = nn.Parameter(torch.zeros(skills, *self.initial_rates.shape))
        # Equal loadings would get equal gradients, and the topic abilities would never part.
        skill_loadings = Rates._make(self.skill_rates.detach().unbind(1)).loading  # a view
        nn.init.normal_(skill_loadings[:, 1:abilities], std=0.5)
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
        rates = self.initial_rates * torch.exp(log_factors)
        loading, if_right, if_wrong, by_steps, by_time = rates.unbind(2)  # each [sets, k, traits]
        # Practising a skill trains those abilities that it draws on.
        if_right = torch.where(self.is_ability, if_right * loading, if_right)

        share = mean_weights(skills).unsqueeze(2)  # [sets, k, 1], and 0 for padding
        others = torch.stack([if_right, if_wrong, by_steps, by_time])  # [4, sets, k, traits]
        weighted_loading = (loading * share).unsqueeze(0)
        first_own = self.shared_width
        shared = torch.cat([weighted_loading, others * share])[..., :first_own].sum(2)
        of_skills = torch.cat([weighted_loading, others])[..., first_own:].flatten(2)
        loading, if_right, if_wrong, by_steps, by_time = torch.cat([shared, of_skills], 2).unbind(0)
        return Rates(loading, if_right, if_wrong, by_steps, by_time)

    def easiness(self, skills: Tensor) -> Tensor:
        """Return the easiness [sets] of an average item of each set of skills [sets, k]."""
        by_skill = lookup(self.skill_easiness, skills.clamp(min=0))
        return self.common_easiness + (by_skill * mean_weights(skills)).sum(1)

    def mastery_terms(self, skills: Tensor) -> tuple[Rates, Tensor]:
        """Return the rates by which single skills give their mastery, and a factor [skills].

        Mastery is an average over the passing traits, each as the prior has it. So their loadings
        are 0 here, and the factor draws the logit towards 0 in their place.
        """
        loading, if_right, if_wrong, by_steps, by_time = self.rates(skills.unsqueeze(1))
        passing_variance = (loading * ~self.is_lasting).square().sum(1)
        factor = expected_logit(Belief(torch.ones_like(passing_variance), passing_variance))
        return Rates(loading * self.is_lasting, if_right, if_wrong, by_steps, by_time), factor

    def forward(
        self,
        sets: Tensor,
        set_rows: Tensor,
        items: Tensor,
        correct: Tensor,
        elapsed: Elapsed,
        gaps: Gaps | None,
    ) -> FilterInputs:
        """Compute the filter's inputs for questions [questions], whose skills are `sets[set_rows]`.

        `gaps` is None for a model that was trained without times.
        """
        k = sets.size(1)
        rates = self.rates(sets)
        is_lasting = self._for_k_skills(self.is_lasting, k)

        repeats = elapsed.meetings[:, 1].float()  # The item is the second key.
        repeat_terms = torch.stack([repeats.sign(), repeats.log1p()], 1) @ self.repeat_easiness
        easiness = self.easiness(sets).index_select(0, set_rows)
        easiness = easiness + self.item_easiness.index_select(0, items) + repeat_terms

        item_factor = torch.where(
            self._for_k_skills(self.is_of_item, k),
            self._item_factor(self.item_memorability, items),
            self._item_factor(self.item_discrimination, items),
        )
        loading = rates.loading.index_select(0, set_rows) * item_factor

        gains = torch.cat([rates.gain_if_wrong, rates.gain_if_right])  # one table above the other
        gain = gains.index_select(0, correct * sets.size(0) + set_rows)
        diminishing = self.initial_diminishing * self._for_k_skills(self.diminishing, k).exp()
        # [2 + k, width]: 1 where a trait belongs to a key. A product is quicker than `by_trait`.
        keys = torch.arange(k + 2, device=sets.device).unsqueeze(0)
        owns = (self.by_trait(keys) == keys.T).float()
        gain = gain / (1 + elapsed.meetings.float() @ (owns * diminishing))

        # A lasting trait fades exponentially, and a passing one as a power. So each key has two
        # measures of its steps and of its time, and this gives each trait the one that it needs.
        measure_of_trait = torch.cat([owns * is_lasting, owns * ~is_lasting])
        steps = elapsed.steps.float()
        # With 2 + steps, a passing trait fades a little even if it is used again at once.
        steps = torch.cat([steps, torch.log(2 + steps)], 1) @ measure_of_trait
        log_keep = -rates.fade_by_steps.index_select(0, set_rows) * steps
        if gaps is None:
            keep_until_asked = torch.exp(log_keep)
            keep_until_answered = keep_until_asked
        else:
            by_time = -rates.fade_by_time.index_select(0, set_rows)
            until_asked = self._measures_of_time(elapsed, gaps.until_asked, gaps) @ measure_of_trait
            until_answered = (
                self._measures_of_time(elapsed, gaps.until_answered, gaps) @ measure_of_trait
            )
            keep_until_asked = torch.exp(log_keep + by_time * until_asked)
            keep_until_answered = torch.exp(log_keep + by_time * until_answered)

        return FilterInputs(
            easiness=easiness,
            correct=correct.float(),
            loading=loading,
            keep_until_asked=keep_until_asked,
            keep_until_answered=keep_until_answered,
            gain=gain,
            drift=self._for_k_skills(self.initial_drift * self.drift.exp(), k),
            is_lasting=is_lasting,
        )

    def by_trait(self, by_key: Tensor) -> Tensor:
        """Repeat each key's value [questions, 2 + k] for each of its traits: [questions, width]."""
        of_student = by_key[:, :1].expand(-1, self.student_width)
        of_others = torch.stack([by_key[:, 1:]] * self.traits_per_key, 2).flatten(1)
        return torch.cat([of_student, of_others], 1)

    @torch.jit.export
    def cells_of(self, entries: Tensor, key_count: int) -> Tensor:
        """Find the traits of some keys in a flattened array of [responses, their width].

        `entries` [questions, 2 + k] index that array's keys, [responses, `key_count`] flattened.
        The result is [questions, width]. A skill may have another place there than in the question.
        """
        array_width = self.student_width + (key_count - 1) * self.traits_per_key
        rows = entries // key_count
        places_further = (
            entries - rows * key_count - torch.arange(entries.size(1), device=rows.device)
        )
        shifts = self.by_trait(rows * array_width + places_further * self.traits_per_key)
        return shifts + torch.arange(shifts.size(1), device=rows.device)

    def _for_k_skills(self, values: Tensor, k: int) -> Tensor:
        """Turn [traits] into [width], by repeating a skill's own traits k times."""
        of_skill = values[self.shared_width :]
        return torch.cat([values[: self.shared_width], of_skill.repeat(k)])

    def _item_factor(self, weights: Tensor, items: Tensor) -> Tensor:
        return torch.exp(weights.index_select(0, items) * self.item_spread).unsqueeze(1)

    def _measures_of_time(self, elapsed: Elapsed, gap: Tensor, gaps: Gaps) -> Tensor:
        """Return [questions, 2 · (2 + k)]: the days since each key, then a logarithm of each.

        Without any time, passing traits would outlive what they were trained to. So they assume the
        usual pace. Lasting ones do not, or a right answer would age the student's mastery.
        """
        seconds = (elapsed.seconds + gap.unsqueeze(1)).float()
        assumed = (elapsed.steps + 1) * gaps.assumed_per_step.unsqueeze(1)
        logarithm = torch.log1p((seconds + assumed.float()) / self.passing_seconds)
        return torch.cat([seconds / self.day, logarithm], 1)
