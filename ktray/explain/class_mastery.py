"""Build the exhibit of a class's mastery, from a trained `irt`.

An *exhibit* is a table with its picture. This one names students, so it is not for the report. The
`members` are all the fits of the model.
"""

from collections.abc import Iterator, Sequence

import pandas as pd

from ktray.data.interactions import Interactions
from ktray.explain.class_heatmap import ClassHeatmap
from ktray.explain.exhibits import DECIMALS, Exhibit
from ktray.explain.mastery_times import describe_end, last_time
from ktray.explain.parameters.log_parts import log_parts
from ktray.explain.plots import MAX_PLOT_ROWS
from ktray.export.member import Member
from ktray.mastery.estimates import Queries, mastery_in_histories
from ktray.sequences.histories import Histories

_MAX_DRAWN_SKILLS = 40
_MEANING = "Mastery is the chance, in %, of getting a new, average question on the skill right."


def class_mastery_exhibits(
    model_name: str, members: Sequence[Member], log: Interactions, class_name: str
) -> Iterator[Exhibit]:
    """Show each student's mastery of each skill that they have met, as of the log's last time.

    The table has all of them, and the picture as many as fit. `class_name` says in its title who
    the students are. Yield nothing if the model has trained on none of the log's skills.
    """
    vocabulary = members[0].vocabulary
    end_time = last_time(vocabulary, log)
    histories = vocabulary.encode(log)
    estimates = _estimate_in_parts(members, histories, end_time)
    if estimates.empty:
        return

    student_means = estimates.groupby("student")["mastery"].mean().sort_values(kind="stable")
    skill_means = estimates.groupby("skill")["mastery"].mean().sort_values(kind="stable")
    drawn_students = student_means.index[:MAX_PLOT_ROWS]
    drawn = estimates[estimates["student"].isin(drawn_students)]
    drawn_skills = _choose_skills(drawn, skill_means.index)
    grid = drawn.pivot(index="student", columns="skill", values="mastery")

    note_lines = [
        _MEANING,
        describe_end(histories, end_time),
        *_describe_selection(len(student_means), len(skill_means)),
    ]
    picture = ClassHeatmap(
        title=f"{model_name}: mastery of {class_name}",
        note="\n".join(note_lines),
        students=log.students[drawn_students].tolist(),
        skills=vocabulary.labels(drawn_skills.to_numpy()),
        mastery=grid.reindex(index=drawn_students, columns=drawn_skills).to_numpy(),
        student_means=student_means.loc[drawn_students].to_numpy(),
        skill_means=skill_means.loc[drawn_skills].to_numpy(),
        class_mean=student_means.mean(),
    )
    table = estimates.round(DECIMALS).assign(
        student=log.students[estimates["student"]],
        skill=vocabulary.skill_ids[estimates["skill"]],
        skill_name=vocabulary.names[estimates["skill"]],
    )
    yield Exhibit(f"{model_name}-class-mastery", table, picture)


def _estimate_in_parts(
    members: Sequence[Member], histories: Histories, end_time: float
) -> pd.DataFrame:
    """Tabulate the mastery of each met skill that has one. Students and skills are indices."""
    tables = []
    first_student = 0
    for _, part in log_parts(histories):
        queries = Queries.at_end(part, end_time)
        estimates = mastery_in_histories(members, part, queries)
        students = first_student + queries.student
        tables.append(pd.DataFrame({"student": students, **estimates._asdict()}))
        first_student += part.students
    return pd.concat(tables).dropna(subset="mastery", ignore_index=True)


def _choose_skills(drawn: pd.DataFrame, weakest_first: pd.Index) -> pd.Index:
    """Keep as many skills as fit, in their order: those that most `drawn` students have met."""
    student_counts = drawn["skill"].value_counts().reindex(weakest_first, fill_value=0)
    most_met = student_counts.nlargest(_MAX_DRAWN_SKILLS).index  # The weaker wins a tie.
    return weakest_first[weakest_first.isin(most_met)]


def _describe_selection(student_count: int, skill_count: int) -> list[str]:
    """Say how the picture is ordered and what it leaves out, in a line for each fact."""
    order = "by their mean over the skills that they have met."
    if student_count > MAX_PLOT_ROWS:
        lines = [
            f"Only the {MAX_PLOT_ROWS} weakest of {student_count:,} students are shown, {order}",
            "The top row and the CSV file cover all the students.",
        ]
    else:
        lines = [f"The weakest students are at the top, {order}"]
    if skill_count > _MAX_DRAWN_SKILLS:
        lines.append(
            f"Only {_MAX_DRAWN_SKILLS} of {skill_count:,} skills are shown: those that most of "
            "these students have met. The CSV file has all."
        )
    return lines
