"""How much an answer on one skill bears on later predictions for another.

Influence is found by flipping one answer of a history, and needs nothing but predictions.
"""

from dataclasses import dataclass

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from ktray.data.spans import spans
from ktray.explain.capabilities import HasAttention
from ktray.export.member import Member
from ktray.sequences.histories import Histories
from ktray.sequences.responses import Responses, bundled, responses_at
from ktray.sequences.windows import Windows, similar_lengths, training_windows, whole_histories

MOST_SKILLS = 1500
_STRETCH = 50  # responses that are replayed around a flip
_FEWEST_FLIPS, _FLIPS_A_SKILL = 2000, 4
_CELLS_A_BATCH = 4096


@dataclass(frozen=True, kw_only=True)
class Relevance:
    """Means [source, target] over the sampled pairs of responses; NaN where there was none."""

    skills: np.ndarray  # indices into the vocabulary: the most practised, up to MOST_SKILLS
    pairs: np.ndarray  # how many were sampled
    influence: np.ndarray  # the target's logit after a right answer, less that after a wrong one
    attention: np.ndarray | None  # of the target, on the source


def measure_relevance(member: Member, histories: Histories, rng: np.random.Generator) -> Relevance:
    skills = _most_practised(member, histories)
    shares = _set_shares(histories)[:, skills]
    size = min(member.model.window or _STRETCH, _STRETCH)
    whole = whole_histories(histories.offsets, np.arange(histories.students))
    stretches = training_windows(whole, size, rng)
    owner, place = _choose_flips(histories, stretches, shares, rng)

    # A pair is a flipped response and one of those after it in the stretch.
    following = stretches.lengths[owner] - place - 1
    flip, later = np.repeat(np.arange(len(owner)), following), spans(place + 1, following)
    first = stretches.starts[owner[flip]]
    sources, targets = (shares[histories.skill_set[first + at]] for at in (place[flip], later))
    pairs = (sources.T @ targets).toarray()

    def mean(values: np.ndarray) -> np.ndarray:
        total = (sources.T @ (targets * values[flip, later, None])).toarray()
        return total / np.where(pairs > 0, pairs, np.nan)

    influence, attention = _replay(member, histories, stretches, owner, place)
    return Relevance(
        skills=skills,
        pairs=pairs,
        influence=mean(influence),
        attention=mean(attention) if isinstance(member.model, HasAttention) else None,
    )


def random_histories(member: Member, rng: np.random.Generator) -> Histories:
    """Coin-flip answers on random skills, for a run that has stored no student's history."""
    skills, responses = len(member.skills), 400 * _STRETCH
    return Histories(
        offsets=np.arange(0, responses + 1, _STRETCH),
        skill_set=rng.choice(member.trained_skills, responses),
        item=np.zeros(responses, np.int32),
        correct=rng.integers(2, size=responses, dtype=np.int8),
        sets=np.arange(skills)[:, None],
        skill_count=skills,
        item_count=len(member.items),
    )


def practice(histories: Histories) -> np.ndarray:
    """[skills]: the responses on each. One with several skills counts a share for each."""
    return np.bincount(histories.skill_set, minlength=len(histories.sets)) @ _set_shares(histories)


def _most_practised(member: Member, histories: Histories) -> np.ndarray:
    counts = practice(histories)
    met = member.trained_skills[counts[member.trained_skills] > 0]
    return np.sort(met[np.argsort(-counts[met], kind="stable")[:MOST_SKILLS]])


def _set_shares(histories: Histories) -> sparse.csr_array:
    """[sets, skills]: 1 / size for each skill of a set."""
    present = histories.sets >= 0
    sets = np.nonzero(present)[0]
    entries = 1 / present.sum(1)[sets], (sets, histories.sets[present])
    return sparse.csr_array(entries, shape=(len(histories.sets), histories.skill_count))


def _choose_flips(
    histories: Histories, stretches: Windows, shares: sparse.csr_array, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Each flip's stretch and place in it. Sets of skills take turns, so rare ones get theirs."""
    owner = np.repeat(np.arange(len(stretches)), stretches.lengths - 1)
    place = spans(np.zeros_like(stretches.starts), stretches.lengths - 1)
    sets = histories.skill_set[stretches.starts[owner] + place]
    shuffled = rng.permutation(np.flatnonzero(shares.sum(1)[sets] > 0))
    by_set = shuffled[np.argsort(sets[shuffled], kind="stable")]
    turn = np.arange(len(by_set)) - np.searchsorted(sets[by_set], sets[by_set])
    budget = max(_FEWEST_FLIPS, _FLIPS_A_SKILL * shares.shape[1])
    chosen = by_set[np.argsort(turn + rng.random(len(turn)))[:budget]]
    return owner[chosen], place[chosen]


def _replay(
    member: Member, histories: Histories, stretches: Windows, owner: np.ndarray, place: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """[flips, time]: each flip's influence on its stretch, and the attention that it receives."""
    model, used = member.model, np.unique(owner)
    influence, attention = np.zeros((2, len(owner), _STRETCH))
    for group in similar_lengths(stretches.lengths[used], _CELLS_A_BATCH):
        some = np.sort(used[group])
        lengths = stretches.lengths[some, None]
        rows = stretches.starts[some, None] + np.minimum(np.arange(lengths.max()), lengths - 1)
        inputs, time = member.known(responses_at(histories, rows)), rows.shape[1]
        flips = np.flatnonzero(np.isin(owner, some))
        own = np.searchsorted(some, owner[flips])
        before = torch.logit(member(inputs), 1e-7)
        for start in range(0, len(flips), at_once := _CELLS_A_BATCH // time):
            now, theirs = flips[start : start + at_once], own[start : start + at_once]
            copies = bundled([part[theirs] for part in inputs])
            influence[now, :time] = _flip(member, copies, place[now], before[theirs]).numpy()
        if isinstance(model, HasAttention):
            attention[flips, :time] = model._attention(inputs).numpy()[own, :, place[flips] + 1]
    return influence, attention


def _flip(member: Member, inputs: Responses, place: np.ndarray, before: Tensor) -> Tensor:
    at = torch.from_numpy(place).unsqueeze(1)
    answer = 1 - inputs.correct.gather(1, at)
    flipped = inputs._replace(correct=inputs.correct.scatter(1, at, answer))
    after = torch.logit(member(flipped), 1e-7)
    return (after - before) * (2 * answer - 1)
