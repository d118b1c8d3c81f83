"""Build the exhibit of one student's mastery over time, from a trained `irt`.

An *exhibit* is a table with its picture. The `members` are all the fits of the model, and `history`
holds this one student. `end_time` is the log's last time in seconds, or NaN if it has none.
"""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from ktray.explain.exhibits import DECIMALS, Exhibit
from ktray.explain.mastery_panels import (
    MAX_ANSWERS_IN_PANEL,
    MasteryPanels,
    SkillPanel,
    panels_that_fit,
)
from ktray.explain.mastery_times import describe_end, seconds_of, time_cells
from ktray.explain.student_exhibits import student_file_stem, student_title
from ktray.export.member import Member
from ktray.mastery.estimates import Queries, mastery_in_histories
from ktray.sequences.histories import Histories

_MEANING = (
    "Mastery is the chance of getting a new, average question on the skill right. A wrong answer "
    "never raises it, and a right one never lowers it.\n"
    "Remembering a repeated question does not count as mastery. Between answers, the grey line "
    "moves with forgetting and with answers on other skills."
)


def student_mastery_exhibits(
    model_name: str, members: Sequence[Member], student_id: str, history: Histories, end_time: float
) -> Iterator[Exhibit]:
    """Show how each answer changed the mastery of its skills, and what was forgotten in between.

    The table has all the skills, and the picture those that the student practised most. Yield
    nothing if the model has trained on none of them.
    """
    vocabulary = members[0].vocabulary
    trained = np.concatenate([member.trained_skills for member in members])
    points = _list_points(history, trained, end_time)
    if points.empty:
        return
    queries = Queries(
        student=np.zeros(len(points), np.int64),
        responses_seen=points["position"].to_numpy(copy=True),
        skill=points["skill"].to_numpy(copy=True),
        time=points["time"].to_numpy(copy=True),
    )
    estimates = mastery_in_histories(members, history, queries)
    points = points.assign(mastery=estimates.mastery, low=estimates.low, high=estimates.high)

    answer_counts = points[points["moment"] == "after"].groupby("skill").size()
    most_practised_first = answer_counts.sort_values(ascending=False, kind="stable").index
    drawn_skills = most_practised_first[: panels_that_fit(answer_counts.max())].to_numpy()
    panels = [
        _panel(label, points[points["skill"] == skill])
        for skill, label in zip(drawn_skills, vocabulary.labels(drawn_skills), strict=True)
    ]
    if len(panels) < len(answer_counts):
        selection = f"The {len(panels)} most practised of {len(answer_counts):,} skills met."
    else:
        selection = "Every skill that the student has practised."
    picture = MasteryPanels(
        title=student_title(model_name, student_id, "mastery over time"),
        note=f"{_MEANING}\n{selection} {describe_end(history, end_time)}",
        panels=panels,
    )

    table = points.round(dict.fromkeys(["mastery", "low", "high"], DECIMALS)).assign(
        skill=vocabulary.skill_ids[queries.skill],
        time=time_cells(vocabulary, queries.time),
        skill_name=vocabulary.names[queries.skill],
    )
    yield Exhibit(student_file_stem(model_name, student_id, "mastery"), table, picture)


def _list_points(history: Histories, trained: np.ndarray, end_time: float) -> pd.DataFrame:
    """List when mastery is wanted for each `trained` skill: around its answers, and at the end.

    The rows are sorted by skill, and then in order of time. `position` counts the student's
    responses so far. The point before an answer has that answer's time, so it shows the forgetting
    up to then.
    """
    skills = history.sets[history.skill_set]  # [responses, skills of one]
    is_trained = np.isin(skills, trained)
    rows, _ = np.nonzero(is_trained)
    # To the model, a response without a time is given at the time of the one before it.
    seconds = pd.Series(seconds_of(history)).ffill().to_numpy()
    before = pd.DataFrame(
        {"skill": skills[is_trained], "position": rows, "moment": "before", "time": seconds[rows]}
    )
    correct = pd.array(history.correct[rows], "Int8")
    after = before.assign(position=rows + 1, moment="after", correct=correct)
    end = before.drop_duplicates("skill").assign(
        position=history.responses, moment="end", time=end_time
    )
    # The sort is stable, so at one position the previous answer comes before what follows it.
    points = pd.concat([after, before, end])
    return points.sort_values(["skill", "position"], kind="stable", ignore_index=True)


def _panel(label: str, points: pd.DataFrame) -> SkillPanel:
    """Make a panel from the points of one skill. Of very many answers, it has the last ones."""
    answer_count = points["correct"].count()
    drawn = points.tail(2 * MAX_ANSWERS_IN_PANEL + 1)
    correct = drawn["correct"].dropna().to_numpy(np.int8)
    summary = f"{correct.sum()} of {len(correct)} right"
    if len(correct) < answer_count:
        summary = f"the last {len(correct)} of {answer_count:,} answers: {summary}"
    return SkillPanel(
        label=label,
        summary=summary,
        correct=correct,
        seconds_after=np.diff(drawn.loc[drawn["moment"] != "before", "time"]),
        mastery=drawn["mastery"].to_numpy(),
        low=drawn["low"].to_numpy(),
        high=drawn["high"].to_numpy(),
    )
