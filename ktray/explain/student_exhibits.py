"""Build the exhibits about one student: predicted success, mastery and attention over time.

An *exhibit* is a table with its picture. A *trace* has values [rows, positions]: a row for each
skill, concept or slot, and a column for each number of responses seen. A *concept* is a cluster of
related skills, numbered from 1. A *slot* is one cell in the memory of a model such as DKVMN. A
`Member` is one trained model, of which an ensemble has several.
"""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from ktray.data.natural_order import natural_key
from ktray.explain import traces
from ktray.explain.concepts import Concepts
from ktray.explain.drawing import short_label
from ktray.explain.exhibits import DECIMALS, Exhibit
from ktray.explain.plots import MAX_PLOT_ROWS, AnswerMarks, Heatmap, Timeline
from ktray.explain.relevance import practice_counts
from ktray.export.member import Member
from ktray.sequences.histories import Histories

_MAX_DRAWN_SKILLS = 30
_MAX_MARKED_RESPONSES = 300  # In a longer history, the dots would blur together.
_MAX_LISTED_QUERIES = 400
_POSITIONS_PER_TICK = 10
_MAX_ID_LENGTH_IN_FILE_NAME = 40
_NOT_DRAWN = -1


@dataclass(frozen=True)
class StudentExhibits:
    """Builds the exhibits that show what one model believes about one student."""

    student_id: str
    history: Histories  # of this student alone
    model_name: str

    def skills(self, members: Sequence[Member]) -> Exhibit:
        """Show the chance of a right answer on each skill, after each response.

        The picture has all the skills if they fit, and otherwise only those that the student
        practised most.
        """
        vocabulary = members[0].vocabulary
        trace = traces.trace_skills(members, self.history)
        table = _long_table(trace, vocabulary.skill_ids[trace.rows], "skill", "probability")
        table["skill_name"] = np.tile(vocabulary.names[trace.rows], len(trace.positions))

        drawn_skills = trace.rows[:_MAX_DRAWN_SKILLS]  # The most practised come first.
        skill_count = len(members[0].trained_skills)
        if len(drawn_skills) < skill_count:
            practised_count = np.count_nonzero(practice_counts(self.history)[drawn_skills])
            drawn_skills = drawn_skills[: max(practised_count, 1)]
            note = (
                f"{len(drawn_skills)} of {skill_count:,} skills: those that this student "
                "practised most."
            )
        else:
            note = f"All {skill_count} skills."
        labels = vocabulary.labels(drawn_skills)
        alphabetical = sorted(range(len(labels)), key=lambda row: natural_key(labels[row]))
        drawn_skills = drawn_skills[alphabetical]
        picture = Timeline(
            title=self._title("chance of a right answer (not mastery)"),
            note=note,
            rows=vocabulary.labels(drawn_skills),
            positions=trace.positions,
            values=trace.values[alphabetical],  # The drawn skills are the trace's first rows.
            colour_label="chance that the next answer on the skill is right",
            answers=self._answer_marks(drawn_skills, np.arange(len(drawn_skills))),
        )
        return Exhibit(self._file_stem("skills"), table, picture)

    def mastery(self, member: Member, concepts: Concepts) -> Exhibit:
        """Show the mastery of each concept, as read from a model's memory."""
        trace = traces.trace_concepts(member, self.history, concepts)
        row_labels = []
        for number in trace.rows[:MAX_PLOT_ROWS]:
            [most_typical_skill] = member.vocabulary.labels(concepts.skills_of(number)[:1])
            row_labels.append(f"{number}: {most_typical_skill}")
        # An answer is marked on the row of its skill's concept, and concept n has the row n − 1.
        is_drawn = concepts.numbers <= MAX_PLOT_ROWS  # [skills]
        picture = Timeline(
            title=self._title("mastery of concepts"),
            note="Each concept has its number and its most typical skill.",
            rows=row_labels,
            positions=trace.positions,
            values=trace.values[:MAX_PLOT_ROWS],
            colour_label="mastery",
            answers=self._answer_marks(concepts.skills[is_drawn], concepts.numbers[is_drawn] - 1),
        )
        table = _long_table(trace, trace.rows, "concept", "mastery")
        return Exhibit(self._file_stem("mastery"), table, picture)

    def slots(self, member: Member) -> Exhibit:
        """Show the mastery in each slot of a model's memory. Those that change most are drawn."""
        trace = traces.trace_slots(member, self.history)
        most_changed_first = np.argsort(-np.ptp(trace.values, axis=1), kind="stable")
        drawn_slots = np.sort(most_changed_first[:MAX_PLOT_ROWS])
        # An answer is marked on the slot that its skill weighs most, if that slot is drawn.
        skills = member.trained_skills
        main_slot = traces.slot_weights(member, skills).argmax(dim=1).numpy()  # [skills]
        is_drawn = np.isin(main_slot, drawn_slots)
        plot_rows = drawn_slots.searchsorted(main_slot[is_drawn])
        picture = Timeline(
            title=self._title("mastery of memory slots"),
            note=f"{len(drawn_slots)} of {len(trace.rows)} slots. An answer is marked on the slot "
            "that its skill weighs most.",
            rows=[f"slot {number}" for number in trace.rows[drawn_slots]],
            positions=trace.positions,
            values=trace.values[drawn_slots],
            colour_label="mastery",
            answers=self._answer_marks(skills[is_drawn], plot_rows),
        )
        table = _long_table(trace, trace.rows, "slot", "mastery")
        return Exhibit(self._file_stem("slots"), table, picture)

    def attention(self, member: Member) -> Exhibit:
        """Show which earlier responses each of the student's last responses attended to."""
        positions, weights = traces.trace_attention(member, self.history)
        drawn = positions[-MAX_PLOT_ROWS:]
        ticks = {
            float(column): str(position)
            for column, position in enumerate(drawn)
            if position % _POSITIONS_PER_TICK == 0
        }
        picture = Heatmap(
            title=self._title("attention"),
            note=f"The last {len(drawn)} responses, by position: ● right, ○ wrong.",
            rows=self._response_labels(member, drawn),
            values=_attention_between_responses(weights)[-len(drawn) :, -len(drawn) :],
            colour_label="attention, the mean over heads and blocks",
            x_label="position of the earlier response",
            x_ticks=ticks,
        )
        return Exhibit(self._file_stem("attention"), _attention_table(positions, weights), picture)

    def _response_labels(self, member: Member, positions: np.ndarray) -> list[str]:
        """Label responses by their first skill, position and outcome, as in "Area · 12 ●"."""
        first_skills = self.history.sets[self.history.skill_set[positions], 0]
        skill_labels = member.vocabulary.labels(first_skills)
        marks = np.where(self.history.correct[positions], "●", "○")
        return [
            f"{skill} · {position} {mark}"
            for skill, position, mark in zip(skill_labels, positions, marks, strict=True)
        ]

    def _title(self, subject: str) -> str:
        return student_title(self.model_name, self.student_id, subject)

    def _file_stem(self, subject: str) -> str:
        return student_file_stem(self.model_name, self.student_id, subject)

    def _answer_marks(self, skills: np.ndarray, plot_rows: np.ndarray) -> AnswerMarks:
        """Place a dot for each of the student's answers on one of `skills`.

        An answer on `skills[i]` goes in the picture's row `plot_rows[i]`, and one with several
        skills gets several dots. A very long history gets no dots, as they would blur together.
        """
        history = self.history
        # Each response's list of skills is padded with −1, which indexes the extra last entry.
        plot_row_of_skill = np.full(history.skill_count + 1, _NOT_DRAWN)
        if history.responses <= _MAX_MARKED_RESPONSES:
            plot_row_of_skill[skills] = plot_rows
        rows = plot_row_of_skill[history.sets[history.skill_set]]  # [responses, skills of one]
        is_marked = rows != _NOT_DRAWN
        responses, _ = np.nonzero(is_marked)
        responses_so_far = responses + 1
        return AnswerMarks(rows[is_marked], responses_so_far, history.correct[responses])


def student_title(model_name: str, student_id: str, subject: str) -> str:
    """Return the title of a picture about one student."""
    return f"{model_name}: {subject}, student {short_label(student_id)}"


def student_file_stem(model_name: str, student_id: str, subject: str) -> str:
    """Name the files of an exhibit about one student, as in `dkt-student-s0042-skills`.

    An id that has to be changed to be safe in a file name also gets a hash, so that two students
    never share a file.
    """
    safe_id = re.sub(r"[^a-z0-9_-]+", "_", student_id.lower())
    safe_id = safe_id[:_MAX_ID_LENGTH_IN_FILE_NAME]
    if safe_id != student_id:
        safe_id += "-" + hashlib.sha256(student_id.encode()).hexdigest()[:8]
    return f"{model_name}-student-{safe_id}-{subject}"


def _long_table(
    trace: traces.Trace, row_names: np.ndarray, name_column: str, value_column: str
) -> pd.DataFrame:
    """Turn a trace into a table with a line for each position and each of the trace's rows."""
    return pd.DataFrame(
        {
            "position": np.repeat(trace.positions, len(row_names)),
            name_column: np.tile(row_names, len(trace.positions)),
            value_column: trace.values.T.ravel().round(DECIMALS),
        }
    )


def _attention_table(positions: np.ndarray, weights: np.ndarray) -> pd.DataFrame:
    """List the attention `weights` [queries, keys] of the last responses on all before them.

    Query t is the response at `positions[t]` in the history. Key 0 is the start token, whose
    `attended_position` is empty, and key t + 1 is the response of query t.
    """
    queries, keys = np.tril_indices(len(positions))
    is_listed = queries >= len(positions) - _MAX_LISTED_QUERIES
    queries = queries[is_listed]
    keys = keys[is_listed]
    return pd.DataFrame(
        {
            "position": positions[queries],
            "attended_position": pd.Series(positions[keys - 1], dtype="Int64").mask(keys == 0),
            "attention": weights[queries, keys].round(DECIMALS),
        }
    )


def _attention_between_responses(weights: np.ndarray) -> np.ndarray:
    """Convert attention [queries, keys] to [response, earlier response], with NaN elsewhere."""
    visible = np.where(np.tri(len(weights)), weights, np.nan)
    # Key 0 is the start token, and key t + 1 is response t. No query comes after the last response,
    # so that has no key, and a column of NaN makes the matrix square again.
    without_start = visible[:, 1:]
    return np.pad(without_start, [(0, 0), (0, 1)], constant_values=np.nan)
