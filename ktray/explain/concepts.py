"""Concepts: groups of skills whose answers move one another's predictions."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch

from ktray.errors import InputError
from ktray.explain.clustering import cluster
from ktray.explain.relevance import Relevance
from ktray.export.member import Member
from ktray.sequences.responses import of_skills, stretch

_PROBE_LENGTH = 48
_CANDIDATES_AT_ONCE = 4096


@dataclass(frozen=True)
class Concepts:
    """Every skill that the fit trained on: by concept, and within one the most typical first."""

    skills: np.ndarray
    numbers: np.ndarray  # from 1, the largest concept first

    @property
    def count(self) -> int:
        return int(self.numbers.max())

    def members(self, number: int) -> np.ndarray:
        return self.skills[self.numbers == number]

    def typical(self, among: np.ndarray, most: int) -> "Concepts":
        """Up to `most` of the skills `among`, which the concepts give in turns."""
        eligible = np.flatnonzero(np.isin(self.skills, among))
        numbers = self.numbers[eligible]
        turn = np.arange(len(numbers)) - np.searchsorted(numbers, numbers)
        kept = np.sort(eligible[np.argsort(turn, kind="stable")[:most]])
        return Concepts(self.skills[kept], self.numbers[kept])


def find_concepts(member: Member, relevance: Relevance, count: int | None = None) -> Concepts:
    """Without `count`, their number comes from the data."""
    weights = affinity(relevance)
    linked = weights.any(1)
    if count and count > max(linked.sum(), 1):
        raise InputError(
            f"--concepts {count} is too many: {member.name} relates {linked.sum():,} "
            "skills to others. Ask for fewer, or leave it out."
        )
    if not linked.any():
        return Concepts(member.trained_skills, np.ones_like(member.trained_skills))
    weights = weights[np.ix_(linked, linked)]
    labels = cluster(weights, count)
    strength = weights.sum(1, where=labels[:, None] == labels)
    order = np.argsort(-strength, kind="stable")
    skills, labels = relevance.skills[linked][order], labels[order]
    if len(rest := np.setdiff1d(member.trained_skills, skills)):
        labels = np.append(labels, _place(member, rest, skills, labels))
        skills = np.append(skills, rest)
    numbers = np.argsort(np.argsort(-np.bincount(labels), kind="stable"))[labels] + 1
    order = np.argsort(numbers, kind="stable")
    return Concepts(skills[order], numbers[order])


def affinity(relevance: Relevance) -> np.ndarray:
    """[skills, skills]: the positive influence between two skills, whichever came first."""
    total = np.nan_to_num(relevance.influence) * relevance.pairs
    # One imagined pair without influence keeps a pair seen once from counting in full.
    weights = ((total + total.T) / (relevance.pairs + relevance.pairs.T + 1)).clip(min=0)
    np.fill_diagonal(weights, 0)
    return np.where(weights > 1e-5, weights, 0)  # What is smaller is rounding.


def concepts_table(member: Member, concepts: Concepts) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "skill": member.vocabulary.skill_ids[concepts.skills],
            "concept": concepts.numbers,
            "skill_name": member.vocabulary.names[concepts.skills],
        }
    )


def _place(member: Member, rest: np.ndarray, placed: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Skills that the sample missed join the concept whose typical skills move them most.

    The probe holds skills of every concept, since attention can choose only among what it sees.
    """
    count = labels.max() + 1
    typical = [np.flatnonzero(labels == n)[: max(_PROBE_LENGTH // count, 1)] for n in range(count)]
    probe = np.random.default_rng(0).permutation(np.concatenate(typical))
    answers, asked, moves = np.arange(len(probe)) % 2, np.append(rest, placed), []
    for label in range(count):
        right, wrong = (
            _after(member, placed[probe], np.where(labels[probe] == label, answer, answers), asked)
            for answer in (1, 0)
        )
        of_rest, of_placed = np.split(right - wrong, [len(rest)])
        moves.append(of_rest / max(of_placed[labels == label].mean(), 1e-6))
    return np.argmax(moves, 0)


def _after(
    member: Member, skills: np.ndarray, answers: np.ndarray, asked: np.ndarray
) -> np.ndarray:
    """Logits for the skills `asked`, after a history of these skills and answers."""
    state, probe = member.start(), of_skills(torch.from_numpy(skills), torch.from_numpy(answers))
    for step in range(len(skills)):
        state = member.update(state, stretch(probe, 0, step, step + 1))
    parts = [
        member.predict(state, of_skills(some))
        for some in torch.from_numpy(asked).split(_CANDIDATES_AT_ONCE)
    ]
    return torch.logit(torch.cat(parts), 1e-7).numpy()
