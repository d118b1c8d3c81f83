"""Dynamic item response theory is a Bayesian filter over what a student knows.

`ktray.kernels.trait_filter` has the filter. `ktray.models.layers.traits` lists the *traits* that it
follows, and holds the weights, which are learned through the filter.

A question's logit is a sum of traits, each times its *loading*. Some traits are *lasting*, and the
others pass. *Mastery* is the chance of answering an average item of a skill, from the lasting
traits alone. Three rules keep it from moving the wrong way, whatever the weights:

1. No loading is negative, so an answer moves every trait in its own direction.
2. A lasting trait gains from practice only after a right answer.
3. A lasting trait fades only while it is positive. It does so exponentially, at a rate that does
   not depend on what is asked. So fading over two spells equals fading over their sum, and an
   answer in between neither restarts nor hastens it.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ktray.features import catalog, state_table
from ktray.features.definitions import SESSION_BREAK
from ktray.features.gaps import VisibleGap
from ktray.features.meetings import (
    LONGEST_GAP,
    Elapsed,
    Timeline,
    elapsed_before,
    seconds_between,
    timeline_of,
)
from ktray.features.tallies import keys_of, skills_among
from ktray.kernels import Kernels, trait_filter
from ktray.kernels.trait_filter import Belief, FilterInputs
from ktray.models.base import DataShape, Model, setting
from ktray.models.layers.traits import Gaps, Traits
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


class _State(NamedTuple):
    """A student's live state."""

    mean: Tensor  # [student_width], of the student's own traits
    variance: Tensor
    latest_time: Tensor  # [1]; NaN until a response has a time
    table: list[Tensor]  # a `state_table` of `_Row`s


class _Row(NamedTuple):
    """What a live state holds for a key: the student, an item or a skill."""

    responses: Tensor  # [...]
    right: Tensor
    position: Tensor  # the student's number of responses, just after the last with this key
    clock: Tensor  # the student's clock at that moment
    mean: Tensor  # [..., 2], of an item's or a skill's traits
    variance: Tensor


class IRT(Model):
    """Dynamic IRT. A live state holds the student's own traits, and a row for each key met."""

    name = "irt"
    fit_cost = 0.7
    Settings = IRTSettings
    uses_gpu = False

    skill_of_item: Tensor  # [items]: the first of its skills, in training
    usual_gap: Tensor  # [1]: the mean seconds between two responses, with long breaks cut short

    def __init__(self, settings: IRTSettings, shape: DataShape) -> None:
        super().__init__(settings, shape)
        self.training_window = 0  # It trains on whole histories.
        self._reads_time = catalog.has_time(shape.columns)
        self.visible_gap = VisibleGap(shape.columns)
        self.traits = Traits(settings.abilities, shape.skills, shape.items)
        self.register_buffer("skill_of_item", torch.zeros(shape.items, dtype=torch.long))
        self.register_buffer("usual_gap", torch.zeros(1, dtype=torch.float64))
        self.longest_gap = LONGEST_GAP  # TorchScript reads attributes, but no globals.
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

        if self._reads_time and training.columns is not None:
            gaps = np.diff(training.columns[:, catalog.TIME_COLUMN])
            gaps = np.delete(gaps, training.offsets[1:-1] - 1)  # those between two students
            gaps = gaps[gaps >= 0].clip(max=SESSION_BREAK)
            self.usual_gap.fill_(gaps.sum() / max(len(gaps), 1))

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
        off_centre = sums.dot(sums / counts.clamp(min=1))  # Σ count · mean², over the skills
        return (
            of_skills.dot(of_skills) * self.skill_penalty
            + of_items.dot(of_items) * self.item_penalty
            + off_centre * self.centring_penalty
        )

    def packed_logits(self, batch: Batch, ops: Kernels) -> Tensor:
        asked = batch.distinct_skill_sets()
        time = _no_times(batch.correct) if batch.time is None else batch.time
        inputs, cells_back, _ = self.prepare_scan(
            asked.skills, asked.rows, batch.items, batch.correct, time, batch.packing.history
        )
        logits, _ = ops.trait_scan(inputs, cells_back, batch.packing)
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
        inputs = FilterInputs(
            easiness=flat.easiness.view(students, length),
            correct=flat.correct.view(students, length),
            loading=flat.loading.view(shape),
            keep_until_asked=flat.keep_until_asked.view(shape),
            keep_until_answered=flat.keep_until_answered.view(shape),
            gain=flat.gain.view(shape),
            drift=flat.drift,
            is_lasting=flat.is_lasting,
        )
        logits, _ = trait_filter.scan(inputs, cells_back.view(shape))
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
    ) -> tuple[FilterInputs, Tensor, Timeline]:
        """Compute the filter's `FilterInputs` and `cells_back` for histories that lie end to end.

        The responses' skills are `sets[set_rows]`. The other arguments are [responses], and
        `history` numbers the history that each belongs to.
        """
        keys = keys_of(sets.index_select(0, set_rows), items)
        timeline = timeline_of(keys, history, time)
        rows = torch.arange(keys.size(0), device=keys.device)
        last_rows = timeline.previous_entry // keys.size(1)
        elapsed = elapsed_before(timeline.clock, rows, last_rows, timeline.meetings)
        gaps = self._gaps(timeline.previous_time, time)
        inputs = self.traits(sets, set_rows, items, correct, elapsed, gaps)

        # A key that is new points at itself, so that its traits lie 0 cells back.
        entries = torch.arange(keys.numel(), device=keys.device).view_as(keys)
        sources = torch.where(timeline.meetings > 0, timeline.previous_entry, entries)
        source_cells = self.traits.cells_of(sources, keys.size(1))
        cells = torch.arange(source_cells.numel(), device=keys.device).view_as(source_cells)
        return inputs, cells - source_cells, timeline

    def _gaps(self, previous_time: Tensor, time: Tensor) -> Gaps | None:
        if not self._reads_time:
            return None
        visible = self.visible_gap(time, previous_time)
        return Gaps(
            until_asked=visible.nan_to_num(0.0).clamp(max=self.longest_gap),
            until_answered=seconds_between(previous_time, time),
            assumed_per_step=previous_time.isnan() * self.usual_gap,
        )

    # From what is recalled of a student, in a live state or at some point of a history

    def predict_from(
        self, belief: Belief, elapsed: Elapsed, latest_time: Tensor, asked: Responses
    ) -> Tensor:
        """Return P(correct) [questions]. `belief` has each trait as it was last left."""
        return torch.sigmoid(
            trait_filter.predict(self._inputs(elapsed, latest_time, asked), belief)
        )

    def mastery_from(
        self, belief: Belief, elapsed: Elapsed, latest_time: Tensor, skills: Tensor, time: Tensor
    ) -> Belief:
        """Return the belief about the logit of mastery of single skills [questions] at `time`."""
        distinct_skills, rows = torch.unique(skills, return_inverse=True)
        rates, factor = self.traits.mastery_terms(distinct_skills)
        easiness = self.traits.easiness(distinct_skills.unsqueeze(1))
        seconds = elapsed.seconds
        if self._reads_time:
            seconds = seconds + seconds_between(latest_time, time).unsqueeze(1)
        days = self.traits.by_trait((seconds / self.traits.day).float())
        steps = self.traits.by_trait(elapsed.steps.float())
        by_steps = rates.fade_by_steps.index_select(0, rows)
        by_time = rates.fade_by_time.index_select(0, rows)
        keep = torch.exp(-by_steps * steps - by_time * days)
        faded = trait_filter.fade(belief, keep, self.traits.is_lasting)
        z = trait_filter.belief_about_z(easiness[rows], rates.loading.index_select(0, rows), faded)
        # The filter takes its weights for exact, and is too sure. So the variance is not shrunk.
        return Belief(z.mean * factor[rows], z.variance)

    def _inputs(self, elapsed: Elapsed, latest_time: Tensor, asked: Responses) -> FilterInputs:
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
        table = state_table.empty_table(prior[0])
        return _join_state(_State(torch.zeros(width), torch.ones(width), no_time, table))

    def predict_next(self, state: list[Tensor], candidates: Responses) -> Tensor:
        student = _split_state(state)
        belief, elapsed, _ = self._recall(student, keys_of(candidates.skills, candidates.items))
        return self.predict_from(belief, elapsed, student.latest_time, candidates)

    def update_state(self, state: list[Tensor], response: Responses) -> list[Tensor]:
        student = _split_state(state)
        keys = keys_of(response.skills, response.items)  # [1, 2 + k], with the student's first
        key_count = keys.size(1)
        belief, elapsed, rows = self._recall(student, keys)
        after = trait_filter.update(self._inputs(elapsed, student.latest_time, response), belief)

        time = self.time_of(response)
        position = rows.position[0, :1] + 1
        clock = rows.clock[0, :1] + seconds_between(student.latest_time, time)
        # The student's row has room for two traits that are never read. Filling it with those just
        # before the item's lets one reshape serve all the keys.
        width = self.traits.student_width
        first = width - self.traits.traits_per_key
        updated = _Row(
            responses=rows.responses[0] + 1,
            right=rows.right[0] + response.correct,
            position=position.expand(key_count),
            clock=clock.expand(key_count),
            mean=after.mean[0, first:].reshape(key_count, -1).double(),
            variance=after.variance[0, first:].reshape(key_count, -1).double(),
        )
        next_state = _State(
            mean=after.mean[0, :width],
            variance=after.variance[0, :width],
            latest_time=torch.where(time.isnan(), student.latest_time, time),
            table=state_table.with_rows(student.table, keys[0], _join_row(updated)),
        )
        return _join_state(next_state)

    @torch.jit.export
    def live_mastery(self, state: list[Tensor], time: Tensor) -> SkillBeliefs:
        """Return the mastery of each known skill that the student has met, at `time` [1] or NaN."""
        student = _split_state(state)
        met_keys, _ = student.table
        skills = skills_among(met_keys)
        keys = keys_of(skills.unsqueeze(1), torch.zeros_like(skills))  # The skill's is the last.
        belief, elapsed, rows = self._recall(student, keys)
        mean, variance = self.mastery_from(belief, elapsed, student.latest_time, skills, time)
        responses = rows.responses[:, -1].long()
        return SkillBeliefs(skills, mean, variance, responses, rows.right[:, -1].long())

    def _recall(self, student: _State, keys: Tensor) -> tuple[Belief, Elapsed, _Row]:
        """Look up keys [questions, 2 + k], of which the first is the student's, in a live state."""
        rows = _split_row(state_table.look_up(student.table, keys))
        shape = [keys.size(0), self.traits.student_width]
        other_means = rows.mean[:, 1:].flatten(1).float()
        other_variances = rows.variance[:, 1:].flatten(1).float()
        belief = Belief(
            torch.cat([student.mean.expand(shape), other_means], 1),
            torch.cat([student.variance.expand(shape), other_variances], 1),
        )
        is_met = rows.responses > 0
        steps = (rows.position[:, :1] - rows.position) * is_met
        seconds = (rows.clock[:, :1] - rows.clock) * is_met
        return belief, Elapsed(rows.responses, steps, seconds), rows


def _no_times(like: Tensor) -> Tensor:
    """Return NaN seconds in the shape of `like`."""
    return torch.full_like(like, math.nan, dtype=torch.float64)


def _join_state(state: _State) -> list[Tensor]:
    table_keys, table_values = state.table
    return [state.mean, state.variance, state.latest_time, table_keys, table_values]


def _split_state(state: list[Tensor]) -> _State:
    mean, variance, latest_time, table_keys, table_values = state
    return _State(mean, variance, latest_time, [table_keys, table_values])


def _join_row(row: _Row) -> Tensor:
    """Turn the fields of rows [keys] into one tensor [keys, 8]."""
    numbers = torch.stack([row.responses, row.right, row.position, row.clock], 1)
    return torch.cat([numbers, row.mean, row.variance], 1)


def _split_row(values: Tensor) -> _Row:
    """Undo `_join_row`, for values [..., 8]."""
    numbers, mean, variance = values.split([4, 2, 2], -1)
    responses, right, position, clock = numbers.unbind(-1)
    return _Row(responses, right, position, clock, mean, variance)
