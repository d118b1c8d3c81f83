"""Run a trained `irt` over whole histories once, and then look up any point of them.

A *cut* is such a point: the student has given their responses before that row, and none from it on.
A *key* is the student, an item or a skill, and an *entry* is one key of one response.
"""

import math
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ktray.features.meetings import Elapsed, Timeline, elapsed_before
from ktray.features.tallies import keys_of
from ktray.kernels import Kernels, trait_filter
from ktray.kernels.trait_filter import Belief, FilterInputs
from ktray.models.irt import SkillBeliefs
from ktray.sequences.packing import Packing
from ktray.sequences.responses import Responses


class _Recalled(NamedTuple):
    """What a live state would hold of some questions' keys."""

    belief: Belief  # [questions, width]
    elapsed: Elapsed  # [questions, 2 + k]
    latest_time: Tensor  # [questions]
    right: Tensor  # [questions, 2 + k]: the right answers among `elapsed.meetings`


class FilteredHistories:
    """The beliefs after every response of some histories.

    `model` is an `IRT`, or its TorchScript form in an export. The `responses` lie end to end as
    `packing` says, and have only ids that the model knows (see `ModelRunner.with_known_ids`).
    """

    def __init__(self, model: Any, responses: Responses, packing: Packing) -> None:
        self._model = model
        self._offsets = packing.offsets
        sets, set_rows = _distinct_rows(responses.skills)
        time = model.time_of(responses)
        inputs, cells_back, timeline = model.prepare_scan(
            sets, set_rows, responses.items, responses.correct, time, packing.history
        )
        # An export returns named tuples of classes of its own.
        self._timeline = Timeline(*timeline)
        _, self._after = Kernels("cpu").trait_scan(FilterInputs(*inputs), cells_back, packing)

        # An entry's *code* is one number that sorts by its key first, and then by its index.
        keys = keys_of(responses.skills, responses.items)
        self._key_count = keys.size(1)
        self._entry_count = keys.numel()
        codes = keys.flatten() * self._entry_count + torch.arange(self._entry_count)
        self._sorted_codes = torch.from_numpy(np.sort(codes.numpy()))  # quicker than PyTorch's
        sorted_rows = self._sorted_codes % self._entry_count // self._key_count
        self._right_before = torch.nn.functional.pad(
            responses.correct[sorted_rows].cumsum(0), (1, 0)
        )

    def predict(self, students: Tensor, cuts: Tensor, asked: Responses) -> Tensor:
        """Return P(correct) [questions] for questions that `students` are asked at their `cuts`."""
        recalled = self._recall(students, cuts, keys_of(asked.skills, asked.items))
        return self._model.predict_from(
            recalled.belief, recalled.elapsed, recalled.latest_time, asked
        )

    def mastery(self, students: Tensor, cuts: Tensor, skills: Tensor, time: Tensor) -> SkillBeliefs:
        """Return the mastery of `skills` that `students` have at their `cuts`, as of `time`.

        Each argument is [questions]. A time of NaN stands for that of the student's last response.
        """
        keys = keys_of(skills.unsqueeze(1), torch.zeros_like(skills))
        belief, elapsed, latest_time, right = self._recall(students, cuts, keys)
        mean, variance = self._model.mastery_from(belief, elapsed, latest_time, skills, time)
        responses = elapsed.meetings[:, -1]  # The skill is the last key.
        return SkillBeliefs(skills, mean, variance, responses, right[:, -1])

    def _recall(self, students: Tensor, cuts: Tensor, keys: Tensor) -> _Recalled:
        """Find each of keys [questions, 2 + k] among the student's responses before the cut."""
        starts = self._offsets[students]
        # Among the sorted codes, the student's entries with a key are those from `first` to `end`.
        first = self._count_codes_before(keys, starts)
        end = self._count_codes_before(keys, cuts)
        meetings = (end - first) * (keys >= 0)
        is_met = meetings > 0
        last_entries = self._sorted_codes[end - 1] % self._entry_count
        last_rows = last_entries // self._key_count

        traits = self._model.traits
        has_belief = traits.by_trait(is_met)  # [questions, width]
        cells = traits.cells_of(last_entries, self._key_count) * has_belief
        latest_time = self._timeline.latest_time[cuts - 1].masked_fill(cuts == starts, math.nan)
        return _Recalled(
            belief=trait_filter.recall(self._after, cells, has_belief),
            elapsed=elapsed_before(self._timeline.clock, cuts, last_rows, meetings),
            latest_time=latest_time,
            right=(self._right_before[end] - self._right_before[first]) * is_met,
        )

    def _count_codes_before(self, keys: Tensor, rows: Tensor) -> Tensor:
        """Count the entries that have a lower key, or the same key in an earlier row."""
        wanted = keys * self._entry_count + rows.unsqueeze(1) * self._key_count
        return torch.searchsorted(self._sorted_codes, wanted)


def _distinct_rows(skills: Tensor) -> tuple[Tensor, Tensor]:
    """Return a table of skill sets, and each response's row of it, from skills [responses, k]."""
    rows = torch.zeros(len(skills), dtype=torch.long)
    # Tell the sets apart by one column after another, which is far quicker than `unique(dim=0)`.
    for column in skills.unbind(1):
        pairs = rows * (1 << 32) + (column + 1)  # one number for the set so far and its next skill
        _, rows = torch.unique(pairs, return_inverse=True)
    sets = skills.new_empty(int(rows.max()) + 1, skills.size(1))
    sets[rows] = skills
    return sets, rows
