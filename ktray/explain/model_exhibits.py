"""Build the exhibits about a model's skills: concepts, the relevance graph and mean attention.

An *exhibit* is a table with its picture. None of these shows any student's data, so they can go
into the report.

A skill's *influence* on another is how much flipping an answer on it changes the model's later
logits for the other. A `Relevance` holds that, and the mean attention, as matrices [source skill,
target skill]. A *concept* is a cluster of skills that influence one another, and its most *typical*
skills do so most. A `member` is one trained model.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from ktray.explain.concepts import Concepts, affinity, concepts_table, find_concepts
from ktray.explain.exhibits import DECIMALS, Exhibit
from ktray.explain.plots import MAX_PLOT_ROWS, Edge, Graph, Heatmap
from ktray.explain.relevance import Relevance, measure_relevance, random_histories
from ktray.export.member import Member
from ktray.sequences.histories import Histories

_LISTED_INFLUENCES_PER_SKILL = 10
_LISTED_ATTENTION_PER_SKILL = 50
_DRAWN_EDGES_PER_SKILL = 3
_MAX_CONCEPT_TICKS = 13  # More labels on an axis would touch.


class _Selection(NamedTuple):
    """The skills that fit into a picture."""

    concepts: Concepts
    submatrix: tuple[np.ndarray, ...]  # an index that takes these skills from a `Relevance` matrix
    description: str  # such as "50 typical skills of 1,200"


@dataclass(frozen=True)
class SkillStructure:
    """What a model has learned about how skills belong together."""

    member: Member
    relevance: Relevance
    concepts: Concepts

    @classmethod
    def of(cls, member: Member, histories: Histories | None, count: int | None = None) -> Self:
        """Measure a model on `histories`, or on random ones, and find `count` concepts.

        Without `count`, the number that fits best is used.
        """
        rng = np.random.default_rng(0)
        if histories is None:
            histories = random_histories(member, rng)
        relevance = measure_relevance(member, histories, rng)
        return cls(member, relevance, find_concepts(member, relevance, count))

    def exhibits(self) -> list[Exhibit]:
        """Build the concepts exhibit. A model with attention also gets two more."""
        exhibits = [self._concepts_exhibit()]
        attention = self.relevance.attention
        if attention is not None:
            exhibits += [self._relevance_exhibit(), self._attention_exhibit(attention)]
        return exhibits

    def _concepts_exhibit(self) -> Exhibit:
        """List each skill's concept, and draw the influence between skills as a heatmap."""
        name = self.member.name
        total_influence, pair_counts = self.relevance.totals_in_both_directions()
        noun = "concepts" if self.concepts.count > 1 else "concept"
        picture = self._heatmap(
            total_influence / np.where(pair_counts > 0, pair_counts, np.nan),
            title=f"{name}: {self.concepts.count} {noun}",
            colour_label="influence, in logits (grey: not measured)",
            x_label="the same skills, by concept",
        )
        return Exhibit(f"{name}-concepts", concepts_table(self.member, self.concepts), picture)

    def _relevance_exhibit(self) -> Exhibit:
        """List the other skills that influence each skill most, and draw them as a graph."""
        between_skills = self.relevance.influence.copy()
        np.fill_diagonal(between_skills, 0)
        table = self._strongest_pairs_table(between_skills, _LISTED_INFLUENCES_PER_SKILL)
        return Exhibit(f"{self.member.name}-relevance", table, self._graph())

    def _attention_exhibit(self, attention: np.ndarray) -> Exhibit:
        """List the skills that each skill attends to most, and draw attention as a heatmap."""
        name = self.member.name
        picture = self._heatmap(
            attention.T,  # [target, source], so that a row shows what its skill attends to
            title=f"{name}: mean attention",
            colour_label="attention of row on column (grey: not measured)",
            x_label="the skill answered earlier, by concept",
        )
        table = self._strongest_pairs_table(attention, _LISTED_ATTENTION_PER_SKILL)
        return Exhibit(f"{name}-attention", table, picture)

    def _select_skills(self) -> _Selection:
        """Choose the skills to draw: all measured ones, or the most typical of each concept."""
        shown = self.concepts.most_typical(self.relevance.skills, MAX_PLOT_ROWS)
        # From indices into the vocabulary to rows of the matrices, which cover only some skills
        indices = np.searchsorted(self.relevance.skills, shown.skills)
        total = len(self.concepts.skills)
        if len(shown.skills) == total:
            description = f"All {total} skills"
        else:
            description = f"{len(shown.skills)} typical skills of {total:,}"
        return _Selection(shown, np.ix_(indices, indices), description)

    def _heatmap(
        self, matrix: np.ndarray, *, title: str, colour_label: str, x_label: str
    ) -> Heatmap:
        """Plot a [skills, skills] matrix by concept, with a square around each concept's block."""
        selection = self._select_skills()
        numbers, first_rows, sizes = np.unique(
            selection.concepts.numbers, return_index=True, return_counts=True
        )
        # The x axis has a concept's number below the middle of its block, or every few if many.
        centres = (first_rows + (sizes - 1) / 2).tolist()
        tick_step = 1 + len(numbers) // _MAX_CONCEPT_TICKS
        ticks = {centres[index]: str(numbers[index]) for index in range(0, len(numbers), tick_step)}
        return Heatmap(
            title=title,
            note=f"{selection.description}. Each outlined square is a concept.",
            rows=self.member.vocabulary.labels(selection.concepts.skills),
            values=matrix[selection.submatrix],
            colour_label=colour_label,
            x_label=x_label,
            x_ticks=ticks,
            blocks=list(zip(first_rows.tolist(), sizes.tolist(), strict=True)),
        )

    def _graph(self) -> Graph:
        """Plot the skills as nodes, each with edges to the few that it is most related to."""
        selection = self._select_skills()
        weights = affinity(self.relevance)[selection.submatrix]
        sources, targets = _strongest_sources(weights, _DRAWN_EDGES_PER_SKILL)
        # Each edge once, as (upper row, lower row) of the picture, which has a row for each skill
        undirected = {(min(ends), max(ends)) for ends in zip(sources, targets, strict=True)}
        edges = [
            Edge(int(upper), int(lower), float(weights[upper, lower]))
            for upper, lower in sorted(undirected)
        ]
        return Graph(
            title=f"{self.member.name}: relevance graph",
            note=f"{selection.description}, each with its {_DRAWN_EDGES_PER_SKILL} strongest ties "
            "by influence.",
            rows=self.member.vocabulary.labels(selection.concepts.skills),
            concepts=selection.concepts.numbers,
            edges=edges,
        )

    def _strongest_pairs_table(self, weights: np.ndarray, per_target: int) -> pd.DataFrame:
        """List the `per_target` source skills with the largest `weights` for each target skill.

        Each row has the pair's influence, its attention, and the number of sampled pairs of
        responses behind them. Only a model with attention gets such tables.
        """
        relevance = self.relevance
        vocabulary = self.member.vocabulary
        assert relevance.attention is not None
        sources, targets = _strongest_sources(weights, per_target)
        source_skills = relevance.skills[sources]
        target_skills = relevance.skills[targets]
        return pd.DataFrame(
            {
                "source": vocabulary.skill_ids[source_skills],
                "target": vocabulary.skill_ids[target_skills],
                "influence": relevance.influence[sources, targets].round(DECIMALS),
                "attention": relevance.attention[sources, targets].round(DECIMALS),
                "pairs": relevance.pairs[sources, targets].round(2),
                "source_name": vocabulary.names[source_skills],
                "target_name": vocabulary.names[target_skills],
            }
        )


def _strongest_sources(weights: np.ndarray, per_target: int) -> tuple[np.ndarray, np.ndarray]:
    """Find the largest positive entries in each column of `weights` [sources, targets].

    Return their row and column indices, by column and then from the largest down.
    """
    sources = np.argsort(-np.nan_to_num(weights.T), axis=1, kind="stable")[:, :per_target]
    targets = np.broadcast_to(np.arange(len(weights))[:, None], sources.shape)
    is_positive = weights[sources, targets] > 0
    return sources[is_positive], targets[is_positive]
