"""Dynamic item response theory is a Bayesian filter over what a student knows.

`ktray.kernels.trait_filter` has the filter. `ktray.models.layers.traits` lists the *traits* that it
follows, and holds the weights, which are learned through the filter.

*Mastery* is the chance of answering an average item of a skill, from the lasting traits alone.
Three rules keep it from moving the wrong way, whatever the weights:

1. No loading is negative, so an answer moves every trait in its own direction.
2. A lasting trait gains from practice only after a right answer.
3. A lasting trait fades only while it is positive. It does so exponentially, so fading over two
   spells equals fading over their sum, and an answer in between does not restart it.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ktray.features import catalog, state_table
from ktray.features.gaps import VisibleGap
from ktray.features.meetings import Elapsed, Timeline, elapsed_before, seconds_between, timeline_of
from ktray.features.tallies import keys_of
from ktray.kernels import Kernels, trait_filter
from ktray.kernels.trait_filter import Belief, Steps
from ktray.models.base import DataShape, Model, setting
from ktray.models.layers.traits import Traits
from ktray.sequences.batches import Batch
from ktray.sequences.histories import Histories
from ktray.sequences.responses import Responses

_CENTRING_PENALTY = 10.0  # the precision that holds the mean easiness of a skill's items at 0


@dataclass(frozen=True, kw_only=True)
class IRTSettings:
    """The penalties are the precisions of normal priors on each skill's and item's weights."""

    abilities: int = setting(8, ge=1, le=64)
    skill_penalty: float = setting(2.0, ge=0)
    item_penalty: float = setting(1.0, ge=0, needs_items=True)


class SkillBeliefs(NamedTuple):
    """What is believed of some skills. Each field is [skills]."""

    skill: Tensor
    mean: Tensor  # of the logit of mastery
    variance: Tensor
    responses: Tensor  # the student's responses on the skill
    right: Tensor


class _Row(NamedTuple):
    """What a live state holds for a key: the student, an item or a skill."""

    responses: Tensor  # [...]
    right: Tensor
    step: Tensor  # the student's number of responses, just after the last with this key
    clock: Tensor  # the student's clock at that moment
    mean: Tensor  # [..., 2], of an item's or a skill's traits
    variance: Tensor


class IRT(Model):
    """Dynamic IRT.

    A live state is the means and the variances of the student's own traits, the student's latest
    time, and then a `state_table` of `_Row`s.
    """

    name = "irt"
    fit_cost = 0.6
    Settings = IRTSettings
    uses_gpu = False

    skill_of_item: Tensor  # [items]: the first of its skills, in training

    def __init__(self, settings: IRTSettings, shape: DataShape) -> None:
        super().__init__(settings, shape)
        self.training_window = 0  # It trains on whole histories.
        self._reads_time = catalog.has_time(shape.columns)
        self.visible_gap = VisibleGap(shape.columns)
        self.traits = Traits(settings.abilities, shape.skills, shape.items)
        self.register_buffer("skill_of_item", torch.zeros(shape.items, dtype=torch.long))
        # The priors are added to a loss that is a mean over the responses.
        self.skill_penalty = settings.skill_penalty / (2 * shape.responses)
        self.item_penalty = settings.item_penalty / (2 * shape.responses)
        self.centring_penalty = _CENTRING_PENALTY / (2 * shape.responses)

    # Training

    def fit_statistics(self, training: Histories) -> None:
        super().fit_statistics(training)
        skill_of_item = np.zeros(len(self.skill_of_item), np.int64)
        skill_of_item[training.item] = training.sets[training.skill_set, 0]
        skill_of_item[0] = 0  # The unknown item may have any skill.
        self.skill_of_item.copy_(torch.from_numpy(skill_of_item))

    def extra_loss(self) -> Tensor | None:
        """Return the priors. The last of them makes a skill's easiness that of its average item."""
        traits = self.traits
        of_skills = torch.cat([traits.skill_rates.flatten(), traits.skill_easiness])
        of_items = torch.cat(
            [traits.item_easiness, traits.item_discrimination, traits.item_memorability]
        )
        zeros = torch.zeros_like(traits.skill_easiness)
        sums = zeros.index_add(0, self.skill_of_item, traits.item_easiness)
        counts = zeros.index_add(0, self.skill_of_item, torch.ones_like(traits.item_easiness))
        return (
            of_skills.dot(of_skills) * self.skill_penalty
            + of_items.dot(of_items) * self.item_penalty
            + sums.dot(sums / counts.clamp(min=1)) * self.centring_penalty
        )

    def packed_logits(self, batch: Batch, ops: Kernels) -> Tensor:
        asked = batch.distinct_skill_sets()
        time = _no_times(batch.correct) if batch.time is None else batch.time
        steps, cells_back, _ = self.prepare_scan(
            asked.skills, asked.rows, batch.items, batch.correct, time, batch.packing.history
        )
        logits, _ = ops.trait_scan(steps, cells_back, batch.packing)
        return logits

    # Whole histories

    def forward(
        self, skills: Tensor, correct: Tensor, items: Tensor, seconds: Tensor | None = None
    ) -> Tensor:
        """Predict padded histories. `seconds` [batch, time] has their times, or NaN for none."""
        students, length = correct.shape
        time = _no_times(correct) if seconds is None else seconds
        rows = torch.arange(students * length, device=correct.device)
        history = rows // length
        # In the table of skill sets, each response has a row of its own.
        flat, cells_back, _ = self.prepare_scan(
            skills.flatten(0, 1), rows, items.flatten(), correct.flatten(), time.flatten(), history
        )
        shape = [students, length, cells_back.size(1)]
        steps = Steps(
            easiness=flat.easiness.view(students, length),
            correct=flat.correct.view(students, length),
            loading=flat.loading.view(shape),
            keep_until_asked=flat.keep_until_asked.view(shape),
            keep_until_answered=flat.keep_until_answered.view(shape),
            gain=flat.gain.view(shape),
            drift=flat.drift,
            is_lasting=flat.is_lasting,
        )
        logits, _ = trait_filter.scan(steps, cells_back.view(shape))
        return torch.sigmoid(logits)

    def _forward(self, responses: Responses) -> Tensor:
        time = self.time_of(responses)
        return self.forward(responses.skills, responses.correct, responses.items, time)

    def time_of(self, responses: Responses) -> Tensor:
        """Return each response's time in seconds, or NaN where there is none."""
        if self._reads_time and responses.columns.size(-1) > 0:
            return responses.columns.select(-1, 0)  # The time is the first column.
        return _no_times(responses.correct)

    def prepare_scan(
        self,
        sets: Tensor,
        set_rows: Tensor,
        items: Tensor,
        correct: Tensor,
        time: Tensor,
        history: Tensor,
    ) -> tuple[Steps, Tensor, Timeline]:
        """Compute the filter's `Steps` and `cells_back` for histories that lie end to end.

        The responses' skills are `sets[set_rows]`. The other arguments are [responses], and
        `history` numbers the history that each belongs to.
        """
        keys = keys_of(sets.index_select(0, set_rows), items)
        timeline = timeline_of(keys, history, time)
        key_count = keys.size(1)
        rows = torch.arange(keys.size(0), device=keys.device)
        last_rows = timeline.previous_cell // key_count
        elapsed = elapsed_before(timeline.clock, rows, last_rows, timeline.meetings)
        gaps = self._gaps(timeline.previous_time, time)
        steps = self.traits(sets, set_rows, items, correct, elapsed, gaps)

        # A skill may have had another place among the keys of the earlier response.
        last_places = timeline.previous_cell - last_rows * key_count
        places_back = torch.arange(key_count, device=keys.device) - last_places
        rows_back = rows.unsqueeze(1) - last_rows
        cells_back = rows_back * steps.loading.size(1) + places_back * self.traits.traits_per_key
        return steps, self.traits.by_trait(cells_back * (timeline.meetings > 0)), timeline

    def _gaps(self, previous_time: Tensor, time: Tensor) -> tuple[Tensor, Tensor] | None:
        """Return the seconds that a prediction may see, and the exact ones for the update."""
        if not self._reads_time:
            return None
        visible = self.visible_gap(time, previous_time)
        return visible.nan_to_num(0.0).clamp(max=2.0**32), seconds_between(previous_time, time)

    # From what is recalled of a student, in a live state or at some point of a history

    def predict_from(
        self, belief: Belief, elapsed: Elapsed, latest_time: Tensor, asked: Responses
    ) -> Tensor:
        """Return P(correct) [questions]. `belief` has each trait as it was last left."""
        return torch.sigmoid(trait_filter.predict(self._steps(elapsed, latest_time, asked), belief))

    def mastery_from(
        self, belief: Belief, elapsed: Elapsed, latest_time: Tensor, skills: Tensor, time: Tensor
    ) -> Belief:
        """Return the belief about the logit of mastery of single skills [questions] at `time`."""
        sets = skills.unsqueeze(1)
        rates = self.traits.rates(sets)
        seconds = elapsed.seconds
        if self._reads_time:
            seconds = seconds + seconds_between(latest_time, time).unsqueeze(1)
        days = self.traits.by_trait((seconds / self.traits.day).float())
        steps = self.traits.by_trait(elapsed.steps.float())
        keep = torch.exp(-rates.fade_by_steps * steps - rates.fade_by_time * days)
        faded = trait_filter.fade(belief, keep, self.traits.is_lasting)
        loading = rates.loading * self.traits.is_lasting
        return trait_filter.belief_about_z(self.traits.easiness(sets), loading, faded)

    def _steps(self, elapsed: Elapsed, latest_time: Tensor, asked: Responses) -> Steps:
        rows = torch.arange(asked.items.size(0), device=asked.items.device)
        gaps = self._gaps(latest_time, self.time_of(asked))
        return self.traits(asked.skills, rows, asked.items, asked.correct, elapsed, gaps)

    # Live

    def initial_state(self) -> list[Tensor]:
        width = self.traits.student_width
        zero = torch.zeros(1, dtype=torch.float64)
        zeros = torch.zeros(1, self.traits.traits_per_key, dtype=torch.float64)
        prior = _join_row(_Row(zero, zero, zero, zero, zeros, zeros + 1))
        no_time = torch.full([1], math.nan, dtype=torch.float64)
        return [torch.zeros(width), torch.ones(width), no_time] + state_table.empty_table(prior[0])  # noqa: RUF005

    def predict_next(self, state: list[Tensor], candidates: Responses) -> Tensor:
        belief, elapsed, _ = self._recall(state, keys_of(candidates.skills, candidates.items))
        return self.predict_from(belief, elapsed, state[2], candidates)

    def update_state(self, state: list[Tensor], response: Responses) -> list[Tensor]:
        latest_time = state[2]
        keys = keys_of(response.skills, response.items)
        belief, elapsed, rows = self._recall(state, keys)
        after = trait_filter.update(self._steps(elapsed, latest_time, response), belief)

        time = self.time_of(response)
        step = rows.step[0, :1] + 1  # The student's key comes first.
        clock = rows.clock[0, :1] + seconds_between(latest_time, time)
        # The student's row does not use its place for two traits, so it may hold the last two.
        width = self.traits.student_width
        first = width - self.traits.traits_per_key
        updated = _Row(
            responses=rows.responses[0] + 1,
            right=rows.right[0] + response.correct,
            step=step.expand(keys.size(1)),
            clock=clock.expand(keys.size(1)),
            mean=after.mean[0, first:].reshape(keys.size(1), -1).double(),
            variance=after.variance[0, first:].reshape(keys.size(1), -1).double(),
        )
        latest_time = torch.where(time.isnan(), latest_time, time)
        of_student = [after.mean[0, :width], after.variance[0, :width], latest_time]
        return of_student + state_table.with_rows(state[3:], keys[0], _join_row(updated))

    @torch.jit.export
    def live_mastery(self, state: list[Tensor], time: Tensor) -> SkillBeliefs:
        """Return the mastery of each known skill that the student has met, at `time` [1] or NaN."""
        table_keys = state[3]
        is_known_skill = (table_keys % 2 == 1) & (table_keys > 1)  # See `keys_of`.
        skills = table_keys[is_known_skill] // 2
        keys = keys_of(skills.unsqueeze(1), torch.zeros_like(skills))
        belief, elapsed, rows = self._recall(state, keys)
        mean, variance = self.mastery_from(belief, elapsed, state[2], skills, time)
        return SkillBeliefs(
            skills, mean, variance, rows.responses[:, 2].long(), rows.right[:, 2].long()
        )

    def _recall(self, state: list[Tensor], keys: Tensor) -> tuple[Belief, Elapsed, _Row]:
        """Look up keys [questions, 2 + k] in a live state."""
        rows = _split_row(state_table.look_up(state[3:], keys))
        of_student = [keys.size(0), self.traits.student_width]
        belief = Belief(
            torch.cat([state[0].expand(of_student), rows.mean[:, 1:].flatten(1).float()], 1),
            torch.cat([state[1].expand(of_student), rows.variance[:, 1:].flatten(1).float()], 1),
        )
        is_met = rows.responses > 0
        steps = (rows.step[:, :1] - rows.step) * is_met  # The student's key comes first.
        seconds = (rows.clock[:, :1] - rows.clock) * is_met
        return belief, Elapsed(rows.responses, steps, seconds), rows


def _no_times(correct: Tensor) -> Tensor:
    return torch.full_like(correct, math.nan, dtype=torch.float64)


def _join_row(row: _Row) -> Tensor:
    """Turn the fields of rows [keys] into one tensor [keys, 8]."""
    numbers = torch.stack([row.responses, row.right, row.step, row.clock], 1)
    return torch.cat([numbers, row.mean, row.variance], 1)


def _split_row(values: Tensor) -> _Row:
    """Undo `_join_row`, for values [..., 8]."""
    numbers, mean, variance = values.split([4, 2, 2], -1)
    responses, right, step, clock = numbers.unbind(-1)
    return _Row(responses, right, step, clock, mean, variance)
