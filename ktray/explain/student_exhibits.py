"""Exhibits about one student: success on each skill, mastery and attention, over time."""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from ktray.explain import traces
from ktray.explain.concepts import Concepts
from ktray.explain.drawing import short_label
from ktray.explain.exhibits import Exhibit
from ktray.explain.plots import MOST_ROWS, Heatmap, Timeline
from ktray.explain.relevance import practice
from ktray.export.member import Member
from ktray.sequences.histories import Histories

_DRAWN_SKILLS, _DRAWN_ANSWERS, _LISTED_QUERIES = 30, 300, 400


@dataclass(frozen=True)
class Student:
    id: str
    history: Histories
    model: str

    def skills(self, members: Sequence[Member]) -> Exhibit:
        member, trace = members[0], traces.trace_skills(members, self.history)
        table = _long(trace, "skill", member.vocabulary.skill_ids[trace.rows], "probability")
        table["skill_name"] = np.tile(member.vocabulary.names[trace.rows], len(trace.positions))
        shown, total = trace.rows[:_DRAWN_SKILLS], len(member.trained_skills)
        note = f"All {total} skills."
        if len(shown) < total:
            shown = shown[: max(np.count_nonzero(practice(self.history)[shown]), 1)]
            note = f"{len(shown)} of {total:,} skills: those that this student practised most."
        order = np.argsort(member.vocabulary.labels(shown), kind="stable")
        picture = Timeline(
            title=self._title("predicted success"),
            note=note,
            rows=member.vocabulary.labels(shown[order]),
            positions=trace.positions,
            values=trace.values[order],
            scale="chance of a right answer on the skill",
            answers=self._answers(shown[order], np.arange(len(shown))),
        )
        return Exhibit(self._name("skills"), table, picture)

    def mastery(self, member: Member, concepts: Concepts) -> Exhibit:
        trace = traces.trace_concepts(member, self.history, concepts)
        shown, drawn = trace.rows[:MOST_ROWS], concepts.numbers <= MOST_ROWS
        typical = member.vocabulary.labels(
            np.array([concepts.members(number)[0] for number in shown])
        )
        picture = Timeline(
            title=self._title("mastery of concepts"),
            note="Each concept has its number and its most typical skill.",
            rows=[f"{number}: {label}" for number, label in zip(shown, typical, strict=True)],
            positions=trace.positions,
            values=trace.values[:MOST_ROWS],
            scale="mastery",
            answers=self._answers(concepts.skills[drawn], concepts.numbers[drawn] - 1),
        )
        return Exhibit(
            self._name("mastery"), _long(trace, "concept", trace.rows, "mastery"), picture
        )

    def slots(self, member: Member) -> Exhibit:
        trace = traces.trace_slots(member, self.history)
        shown = np.sort(np.argsort(-np.ptp(trace.values, axis=1), kind="stable")[:MOST_ROWS])
        heaviest = traces.slot_weights(member, member.trained_skills).argmax(1).numpy()
        drawn = np.isin(heaviest, shown)
        picture = Timeline(
            title=self._title("mastery of memory slots"),
            note=f"{len(shown)} of {len(trace.rows)} slots. An answer is marked on the slot "
            "that its skill weighs most.",
            rows=[f"slot {number}" for number in trace.rows[shown]],
            positions=trace.positions,
            values=trace.values[shown],
            scale="mastery",
            answers=self._answers(
                member.trained_skills[drawn], shown.searchsorted(heaviest[drawn])
            ),
        )
        return Exhibit(self._name("slots"), _long(trace, "slot", trace.rows, "mastery"), picture)

    def attention(self, member: Member) -> Exhibit:
        positions, weights = traces.trace_attention(member, self.history)
        query, key = np.tril_indices(len(positions))
        listed = query >= len(positions) - _LISTED_QUERIES
        query, key = query[listed], key[listed]
        table = pd.DataFrame(
            {
                "position": positions[query],
                "attended_position": pd.Series(positions[key - 1], dtype="Int64").mask(key == 0),
                "attention": weights[query, key].round(5),
            }
        )
        shown, skills = positions[-MOST_ROWS:], self.history.sets[self.history.skill_set, 0]
        marks = np.where(self.history.correct[shown], "●", "○")
        labels = zip(member.vocabulary.labels(skills[shown]), shown, marks, strict=True)
        by_response = np.where(np.tri(len(positions)), weights, np.nan)[-len(shown) :, 1:]
        picture = Heatmap(
            title=self._title("attention"),
            note=f"The last {len(shown)} responses, by position: ● right, ○ wrong.",
            rows=[f"{label} · {position} {mark}" for label, position, mark in labels],
            values=np.pad(by_response, [(0, 0), (0, 1)], constant_values=np.nan)[:, -len(shown) :],
            scale="attention, the mean over heads and blocks",
            across="position of the earlier response",
            ticks={column: str(at) for column, at in enumerate(shown) if at % 10 == 0},
        )
        return Exhibit(self._name("attention"), table, picture)

    def _title(self, what: str) -> str:
        return f"{self.model}: {what}, student {short_label(self.id)}"

    def _name(self, what: str) -> str:
        """An id that is no plain file name gets a hash, so that two students never share a file."""
        plain = re.sub(r"[^a-z0-9_-]+", "_", self.id.lower())[:40]
        digest = "" if plain == self.id else "-" + hashlib.sha256(self.id.encode()).hexdigest()[:8]
        return f"{self.model}-student-{plain}{digest}-{what}"

    def _answers(self, skills: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Marks for a `Timeline` with these skills on these rows; none if they would blur."""
        row_of = np.full(self.history.skill_count + 1, -1)  # The last is for a set's filling.
        row_of[skills] = rows
        found = row_of[self.history.sets[self.history.skill_set]]
        position, place = np.nonzero((found >= 0) & (self.history.responses <= _DRAWN_ANSWERS))
        return np.column_stack(
            [found[position, place], position + 1, self.history.correct[position]]
        )


def _long(trace: traces.Trace, row: str, names: np.ndarray, value: str) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "position": np.repeat(trace.positions, len(names)),
            row: np.tile(names, len(trace.positions)),
            value: trace.values.T.ravel().round(5),
        }
    )
