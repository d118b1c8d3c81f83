"""Exhibits about the skills: concepts, the relevance graph and attention. They show no student."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from ktray.explain.concepts import Concepts, affinity, concepts_table, find_concepts
from ktray.explain.exhibits import Exhibit
from ktray.explain.plots import MOST_ROWS, Graph, Heatmap
from ktray.explain.relevance import Relevance, measure_relevance, random_histories
from ktray.export.member import Member
from ktray.sequences.histories import Histories

_LISTED_EDGES, _DRAWN_EDGES, _LISTED_ATTENTION = 10, 3, 50  # for each skill


@dataclass(frozen=True)
class Structure:
    """What a model has learned about how skills belong together."""

    member: Member
    relevance: Relevance
    concepts: Concepts

    @classmethod
    def of(cls, member: Member, histories: Histories | None, count: int | None = None) -> Self:
        rng = np.random.default_rng(0)
        relevance = measure_relevance(member, histories or random_histories(member, rng), rng)
        return cls(member, relevance, find_concepts(member, relevance, count))

    def exhibits(self) -> list[Exhibit]:
        name, relevance = self.member.name, self.relevance
        influence = self._heatmap(
            f"{name}: {self.concepts.count} concept{'s' * (self.concepts.count > 1)}",
            _both_ways(relevance),
            "influence, in logits (grey: not measured)",
            "the same skills, by concept",
        )
        found = [Exhibit(f"{name}-concepts", concepts_table(self.member, self.concepts), influence)]
        if relevance.attention is None:
            return found
        attention = self._heatmap(
            f"{name}: mean attention",
            relevance.attention.T,
            "attention of row on column (grey: not measured)",
            "the skill answered earlier, by concept",
        )
        edges = self._edges(relevance.influence, _LISTED_EDGES, loops=False)
        cells = self._edges(relevance.attention, _LISTED_ATTENTION, loops=True)
        return [
            *found,
            Exhibit(f"{name}-relevance", edges, self._graph()),
            Exhibit(f"{name}-attention", cells, attention),
        ]

    def _shown(self) -> tuple[Concepts, tuple[np.ndarray, ...], str]:
        """The skills in a picture, their square in the relevance, and a note on the choice."""
        shown = self.concepts.typical(self.relevance.skills, MOST_ROWS)
        places = np.searchsorted(self.relevance.skills, shown.skills)
        some, total = len(shown.skills), len(self.concepts.skills)
        note = f"All {total} skills" if some == total else f"{some} typical skills of {total:,}"
        return shown, np.ix_(places, places), note

    def _heatmap(self, title: str, values: np.ndarray, scale: str, across: str) -> Heatmap:
        shown, square, note = self._shown()
        numbers, firsts, sizes = np.unique(shown.numbers, return_index=True, return_counts=True)
        every = 1 + len(numbers) // 13  # so that the labels do not touch
        middles = (firsts + (sizes - 1) / 2).tolist()
        return Heatmap(
            title=title,
            note=f"{note}. Each outlined square is a concept.",
            rows=self.member.vocabulary.labels(shown.skills),
            values=values[square],
            scale=scale,
            across=across,
            ticks=dict(zip(middles[::every], map(str, numbers[::every]), strict=True)),
            blocks=list(zip(firsts.tolist(), sizes.tolist(), strict=True)),
        )

    def _graph(self) -> Graph:
        shown, square, note = self._shown()
        weights = affinity(self.relevance)[square]
        ends = {
            (min(pair), max(pair)) for pair in zip(*_strongest(weights, _DRAWN_EDGES), strict=True)
        }
        return Graph(
            title=f"{self.member.name}: relevance graph",
            note=f"{note}, each with its {_DRAWN_EDGES} strongest ties by influence.",
            rows=self.member.vocabulary.labels(shown.skills),
            concepts=shown.numbers,
            edges=[(int(a), int(b), float(weights[a, b])) for a, b in sorted(ends)],
        )

    def _edges(self, weights: np.ndarray, most: int, *, loops: bool) -> pd.DataFrame:
        relevance, member = self.relevance, self.member
        assert relevance.attention is not None
        pairs = _strongest(weights if loops else weights * (1 - np.eye(len(weights))), most)
        source, target = (relevance.skills[side] for side in pairs)
        return pd.DataFrame(
            {
                "source": member.vocabulary.skill_ids[source],
                "target": member.vocabulary.skill_ids[target],
                "influence": relevance.influence[pairs].round(5),
                "attention": relevance.attention[pairs].round(5),
                "pairs": relevance.pairs[pairs].round(2),
                "source_name": member.vocabulary.names[source],
                "target_name": member.vocabulary.names[target],
            }
        )


def _both_ways(relevance: Relevance) -> np.ndarray:
    total, pairs = np.nan_to_num(relevance.influence) * relevance.pairs, relevance.pairs
    return (total + total.T) / np.where(pairs + pairs.T > 0, pairs + pairs.T, np.nan)


def _strongest(weights: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray]:
    """Sources and targets: for each target, the `most` sources of the largest positive weight."""
    sources = np.argsort(-np.nan_to_num(weights.T), axis=1, kind="stable")[:, :most]
    targets = np.broadcast_to(np.arange(len(weights))[:, None], sources.shape)
    positive = weights[sources, targets] > 0
    return sources[positive], targets[positive]
