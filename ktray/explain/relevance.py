"""Measure how much an answer on one skill changes a model's later predictions for another.

One answer in a real history is *flipped* from right to wrong, or the reverse, and the model reads
the history again. The change in each later logit is the *influence* of the flipped response's skill
(the source) on the later response's skill (the target). That needs nothing but predictions. For a
model with attention, the attention that the target pays to the source is averaged as well.

Histories are cut into short *windows*, and only a flip's own window is read again. A response may
exercise several skills, its *skill set*, and then counts 1/n for each of the n. A `member` is one
trained model.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from ktray.data.spans import spans
from ktray.explain.capabilities import HasAttention
from ktray.export.member import Member
from ktray.sequences.histories import Histories
from ktray.sequences.responses import Responses, responses_at, responses_from_tensors
from ktray.sequences.windows import (
    Windows,
    group_by_similar_length,
    training_windows,
    whole_histories,
)

MAX_SKILLS = 1500
LOGIT_EPSILON = 1e-7  # keeps the logit of a probability of 0 or 1 finite

_WINDOW_LENGTH = 50  # responses that are replayed around a flip
_MIN_FLIPS = 2000
_FLIPS_PER_SKILL = 4
_RESPONSES_PER_BATCH = 4096  # padding included
_RANDOM_STUDENTS = 400


@dataclass(frozen=True, kw_only=True)
class Relevance:
    """Mean influence and attention between skills, over sampled pairs of responses.

    The matrices are [source skill, target skill]. A mean is NaN where no pair was sampled.
    """

    skills: np.ndarray  # [skills]: vocabulary indices of the most practised, in ascending order
    pairs: np.ndarray  # how many pairs were sampled; a response with n skills counts 1/n for each
    influence: np.ndarray  # the target's logit after a right answer, minus that after a wrong one
    attention: np.ndarray | None  # that the target pays to the source; None if the model has none

    def totals_in_both_directions(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the summed influence and the number of pairs, whichever skill came first."""
        total_influence = np.nan_to_num(self.influence) * self.pairs
        return total_influence + total_influence.T, self.pairs + self.pairs.T


class _Flips(NamedTuple):
    """The responses whose answers are flipped, one at a time."""

    window: np.ndarray  # [flips]: the index of the window that holds the response
    position: np.ndarray  # [flips]: the response's position in that window


def measure_relevance(member: Member, histories: Histories, rng: np.random.Generator) -> Relevance:
    """Flip a sample of the answers in `histories`, and average the effects by pair of skills."""
    skills = _most_practised_skills(member, histories)
    skill_shares = _skill_shares(histories)[:, skills]  # [skill sets, measured skills]
    # A model's own `window` is the most responses that it can read at once, or 0 for no limit.
    window_length = min(member.model.window or _WINDOW_LENGTH, _WINDOW_LENGTH)
    everyone = whole_histories(histories.offsets, np.arange(histories.students))
    windows = training_windows(everyone, window_length, rng)
    flips = _choose_flips(histories, windows, skill_shares, rng)

    # A flipped response makes a pair with each later response in its window. These are [pairs].
    later_counts = windows.lengths[flips.window] - flips.position - 1
    flip_of_pair = np.repeat(np.arange(len(later_counts)), later_counts)
    target_positions = spans(flips.position + 1, later_counts)
    window_starts = windows.starts[flips.window[flip_of_pair]]
    source_rows = window_starts + flips.position[flip_of_pair]
    target_rows = window_starts + target_positions

    sources = skill_shares[histories.skill_set[source_rows]]  # [pairs, skills], sparse
    targets = skill_shares[histories.skill_set[target_rows]]
    pair_counts = (sources.T @ targets).toarray()  # [source skill, target skill]

    def mean_by_skills(values: np.ndarray) -> np.ndarray:
        """Average values [flips, time] into a matrix [source skill, target skill]."""
        value_of_pair = values[flip_of_pair, target_positions, None]
        totals = (sources.T @ (targets * value_of_pair)).toarray()
        return totals / np.where(pair_counts > 0, pair_counts, np.nan)

    influence, attention = _replay_flips(member, histories, windows, flips)
    return Relevance(
        skills=skills,
        pairs=pair_counts,
        influence=mean_by_skills(influence),
        attention=mean_by_skills(attention) if isinstance(member.model, HasAttention) else None,
    )


def random_histories(member: Member, rng: np.random.Generator) -> Histories:
    """Make up coin-flip answers on random skills, for a run that stores no student's history."""
    skill_count = len(member.skills)
    response_count = _RANDOM_STUDENTS * _WINDOW_LENGTH
    return Histories(
        offsets=np.arange(0, response_count + 1, _WINDOW_LENGTH),
        skill_set=rng.choice(member.trained_skills, response_count),
        item=np.zeros(response_count, np.int32),
        correct=rng.integers(2, size=response_count, dtype=np.int8),
        sets=np.arange(skill_count)[:, None],  # Set i is the single skill i.
        skill_count=skill_count,
        item_count=len(member.items),
    )


def practice_counts(histories: Histories) -> np.ndarray:
    """Count the responses on each skill [skills]. One with n skills counts 1/n for each."""
    responses_by_set = np.bincount(histories.skill_set, minlength=len(histories.sets))
    return responses_by_set @ _skill_shares(histories)


def rank_within_group(sorted_groups: np.ndarray) -> np.ndarray:
    """Number the entries of each group from 0. For example, [4, 4, 7, 7] gives [0, 1, 0, 1]."""
    return np.arange(len(sorted_groups)) - np.searchsorted(sorted_groups, sorted_groups)


def _most_practised_skills(member: Member, histories: Histories) -> np.ndarray:
    """Return up to `MAX_SKILLS` trained skills that occur most in `histories`, by index."""
    counts = practice_counts(histories)
    practised = member.trained_skills[counts[member.trained_skills] > 0]
    most_practised_first = practised[np.argsort(-counts[practised], kind="stable")]
    return np.sort(most_practised_first[:MAX_SKILLS])


def _skill_shares(histories: Histories) -> sparse.csr_array:
    """Make a matrix [skill sets, skills] that holds 1/n for each of a set's n skills."""
    is_skill = histories.sets >= 0  # False for padding
    set_indices, _ = np.nonzero(is_skill)
    skill_indices = histories.sets[is_skill]
    shares = 1 / is_skill.sum(axis=1)[set_indices]
    shape = (len(histories.sets), histories.skill_count)
    return sparse.csr_array((shares, (set_indices, skill_indices)), shape=shape)


def _choose_flips(
    histories: Histories, windows: Windows, skill_shares: sparse.csr_array, rng: np.random.Generator
) -> _Flips:
    """Sample the responses to flip, evenly over skill sets so that rare skills are measured too.

    `skill_shares` is [skill sets, measured skills]. A set without any such skill is never flipped.
    """
    # Any response can be flipped but a window's last, which has nothing after it to influence.
    flippable_counts = windows.lengths - 1
    # The next four arrays are [flippable responses].
    window = np.repeat(np.arange(len(windows)), flippable_counts)
    position = spans(np.zeros_like(windows.starts), flippable_counts)
    skill_sets = histories.skill_set[windows.starts[window] + position]
    has_measured_skill = skill_shares.sum(axis=1)[skill_sets] > 0

    # Each skill set gets a first flip before any gets a second. `rounds` numbers the responses of
    # each set 0, 1, 2, … in random order, and the noise below 1 shuffles those of the same round.
    shuffled = rng.permutation(np.flatnonzero(has_measured_skill))
    by_skill_set = shuffled[np.argsort(skill_sets[shuffled], kind="stable")]
    rounds = rank_within_group(skill_sets[by_skill_set])
    flip_count = max(_MIN_FLIPS, _FLIPS_PER_SKILL * skill_shares.shape[1])
    chosen = by_skill_set[np.argsort(rounds + rng.random(len(rounds)))[:flip_count]]
    return _Flips(window[chosen], position[chosen])


def _replay_flips(
    member: Member, histories: Histories, windows: Windows, flips: _Flips
) -> tuple[np.ndarray, np.ndarray]:
    """Run the model on each flip's window, with and without the flip.

    Return two arrays [flips, time]: the flip's influence on each response of its window, and the
    attention that each pays to the flipped response (zero for a model without attention).
    """
    influence = np.zeros((len(flips.window), _WINDOW_LENGTH))
    attention = np.zeros_like(influence)
    flipped_windows = np.unique(flips.window)
    for group in group_by_similar_length(windows.lengths[flipped_windows], _RESPONSES_PER_BATCH):
        batch_windows = np.sort(flipped_windows[group])
        rows = _padded_rows(windows[batch_windows])
        # Skills and items that the model never trained on are mapped to its unknown id.
        inputs = member.with_known_ids(responses_at(histories, rows))
        time = rows.shape[1]

        # The flips that lie in this batch, and for each the row of `inputs` that holds its window
        batch_flips = np.flatnonzero(np.isin(flips.window, batch_windows))
        batch_rows = np.searchsorted(batch_windows, flips.window[batch_flips])
        positions = flips.position[batch_flips]
        influence[batch_flips, :time] = _influence_of_flips(member, inputs, batch_rows, positions)
        if isinstance(member.model, HasAttention):
            weights = member.model.explain_attention(inputs).numpy()  # [windows, queries, keys]
            keys = positions + 1  # Key 0 is the start token.
            attention[batch_flips, :time] = weights[batch_rows, :, keys]
    return influence, attention


def _padded_rows(windows: Windows) -> np.ndarray:
    """List the windows' rows as [windows, longest]. A short window is padded with its last row."""
    last_positions = windows.lengths[:, None] - 1
    positions = np.minimum(np.arange(windows.lengths.max()), last_positions)
    return windows.starts[:, None] + positions


def _influence_of_flips(
    member: Member, inputs: Responses, batch_rows: np.ndarray, positions: np.ndarray
) -> np.ndarray:
    """Return [flips, time]: the logits after a right answer, minus those after a wrong one.

    `inputs` is [windows, time]. Flip i changes the answer at `[batch_rows[i], positions[i]]`.
    """
    original_logits = torch.logit(member(inputs), LOGIT_EPSILON)
    flips_at_once = _RESPONSES_PER_BATCH // inputs.correct.size(1)
    influences = []
    for start in range(0, len(batch_rows), flips_at_once):
        chunk = slice(start, start + flips_at_once)
        # Each flip gets its own copy of its window, in all the input tensors: [flips, time]
        copies = responses_from_tensors([part[batch_rows[chunk]] for part in inputs])
        flipped, new_answers = _flip_answers(copies, positions[chunk])
        flipped_logits = torch.logit(member(flipped), LOGIT_EPSILON)
        signs = 2 * new_answers - 1  # +1 if the flip made the answer right, −1 if wrong
        influences.append((flipped_logits - original_logits[batch_rows[chunk]]) * signs)
    return torch.cat(influences).numpy()


def _flip_answers(inputs: Responses, positions: np.ndarray) -> tuple[Responses, Tensor]:
    """Flip one answer in each row of `inputs`. Also return the new answers [rows, 1]."""
    index = torch.from_numpy(positions).unsqueeze(1)
    new_answers = 1 - inputs.correct.gather(1, index)
    return inputs._replace(correct=inputs.correct.scatter(1, index, new_answers)), new_answers
