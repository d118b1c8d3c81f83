"""The exhibits of irt's mastery: one student over time, and a class."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from ktray.data.interactions import Interactions
from ktray.explain.class_mastery import class_mastery_exhibits
from ktray.explain.drawing import render
from ktray.explain.mastery_times import last_time
from ktray.explain.parameters import log_parts
from ktray.explain.student_mastery import student_mastery_exhibits
from ktray.export.member import Member
from ktray.sequences.breaks import DAY
from ktray.sequences.vocabulary import Vocabulary
from tests.explain.awkward import NAMES, STUDENT, texts_of
from tests.small_runs import SMALL
from tests.untrained import COLUMNS, SHAPE, untrained

SKILLS = [f"k{index}" for index in range(1, 301)]
START = 1.7e9  # 2023-11-14


@pytest.fixture(scope="module")
def members():
    """Two fits of irt, for 300 skills. The first few have awkward names."""
    vocabulary = Vocabulary(
        skills={skill: index for index, skill in enumerate(SKILLS, 1)},
        skill_names=dict(zip(SKILLS, NAMES, strict=False)),
        columns=COLUMNS[:1],
    )
    shape = replace(SHAPE, skills=len(SKILLS) + 1, columns=COLUMNS[:1])
    return [Member(untrained("irt", SMALL["irt"], seed, shape), vocabulary) for seed in (0, 1)]


def make_log(**columns):
    table = pd.DataFrame({"student": STUDENT} | columns)
    return Interactions(table=table.astype({"student": "category", "skill": "category"}))


def random_log(students, responses, skills):
    """Sessions of about ten responses, a tenth of which have a second skill."""
    rng = np.random.default_rng(0)
    count = students * responses
    first = rng.integers(skills, size=count)
    cells = [
        f"{SKILLS[index]}~~{SKILLS[index - 1]}" if index and rng.random() < 0.1 else SKILLS[index]
        for index in first
    ]
    gaps = np.where(rng.random(count) < 0.1, rng.exponential(3 * DAY, count), 60).round()
    return make_log(
        student=np.repeat([f"s{number:03}" for number in range(students)], responses),
        skill=cells,
        correct=rng.integers(2, size=count),
        time=START + gaps.reshape(students, responses).cumsum(axis=1).ravel(),
    )


def of_student(members, log):
    vocabulary = members[0].vocabulary
    end_time = last_time(vocabulary, log)
    [exhibit] = student_mastery_exhibits("irt", members, STUDENT, vocabulary.encode(log), end_time)
    return exhibit


def of_class(members, log):
    [exhibit] = class_mastery_exhibits("irt", members, log, "the class")
    return exhibit


def test_what_is_forgotten_in_a_break_is_drawn_apart_from_the_answer_after_it(members):
    times = START + np.array([0, 60, 120, 180, 90 * DAY])
    exhibit = of_student(members, make_log(skill="k9", correct=[1] * 5, time=times))
    *_, before_break, after_break, after_answer, _ = exhibit.table["mastery"]
    assert after_break < before_break
    assert after_break < after_answer
    assert exhibit.table["time"].iloc[-3] == pd.Timestamp(times[-1], unit="s")

    [axes] = exhibit.picture.draw().axes
    _, right_answers, _, shade = axes.collections
    (answer_x, answer_start), (_, answer_end) = right_answers.get_segments()[-1]
    assert (answer_start, answer_end) == pytest.approx((after_break, after_answer), abs=1e-5)
    assert shade.get_paths()[0].get_extents().x1 == pytest.approx(answer_x)
    assert [label.get_text() for label in axes.get_xticklabels()] == ["90 days"]


def test_each_answer_moves_its_skills_only_its_own_way_even_if_some_times_are_missing(members):
    log = random_log(students=1, responses=5_000, skills=300)
    log.table.loc[::7, "time"] = np.nan
    exhibit = of_student(members, log)
    before = exhibit.table.query("moment == 'before'")
    after = exhibit.table.query("moment == 'after'")
    assert len(after) == log.table["skill"].str.count("k").sum()
    change = after["mastery"].to_numpy() - before["mastery"].to_numpy()
    assert (np.sign(change) == np.where(after["correct"], 1, -1)).all()

    drawn_counts = [len(panel.correct) for panel in exhibit.picture.panels]
    assert drawn_counts == after["skill"].value_counts().head(12).tolist()
    assert "12 most practised of 300" in exhibit.picture.note


def test_a_panel_shows_the_last_of_very_many_answers_and_the_table_all(members):
    exhibit = of_student(members, random_log(students=1, responses=5_000, skills=1))
    [panel] = exhibit.picture.panels
    assert len(exhibit.table) == 2 * 5_000 + 1
    assert "last 300 of 5,000" in panel.summary
    np.testing.assert_allclose(panel.mastery, exhibit.table["mastery"].tail(601), atol=1e-5)


@pytest.mark.parametrize("make_exhibit", [of_student, of_class])
def test_one_response_without_a_time_is_enough(members, make_exhibit):
    texts = texts_of(render(make_exhibit(members, make_log(skill=["k9"], correct=[0])).picture).svg)
    assert "k9" in texts
    assert any("needs times" in text for text in texts)


@pytest.mark.parametrize("make_exhibit", [of_student, of_class])
def test_awkward_names_stay_text(members, make_exhibit):
    exhibit = make_exhibit(members, make_log(skill=SKILLS[: len(NAMES)], correct=1))
    texts = texts_of(render(exhibit.picture).svg)
    assert set(NAMES) <= set(texts)
    assert any(STUDENT in text for text in texts)


def test_a_class_has_its_weakest_students_and_skills_first_and_gaps_for_skills_not_met(members):
    exhibit = of_class(members, random_log(students=8, responses=6, skills=5))
    picture = exhibit.picture
    listed = exhibit.table.pivot(index="student", columns="skill_name", values="mastery")
    listed = listed.loc[listed.mean(axis=1).sort_values().index, listed.mean().sort_values().index]
    assert picture.students == listed.index.tolist()
    assert picture.skills == listed.columns.tolist()
    np.testing.assert_allclose(picture.mastery, listed, atol=1e-5)
    [dots] = picture.draw().axes[0].lines
    assert listed.isna().any(axis=None)
    assert dots.get_xydata()[:, ::-1].tolist() == np.argwhere(listed.isna()).tolist()


def test_students_who_each_have_their_own_clock_are_shown_as_of_their_last_answers(members):
    columns = {"skill": "k9", "correct": 1}
    alone = of_class(members, make_log(student="a", time=[0.0, 60.0], **columns))
    times = [0, 60, 0, 90 * DAY]
    beside_another = of_class(members, make_log(student=[*"aabb"], time=times, **columns))
    assert beside_another.table["mastery"][0] == pytest.approx(alone.table["mastery"][0], abs=2e-5)
    assert "each student's last answer" in beside_another.picture.note


def test_a_large_class_is_listed_whole_and_drawn_in_part_and_says_so(members, monkeypatch):
    log = random_log(students=70, responses=30, skills=300)
    at_once = of_class(members, log).table
    monkeypatch.setattr(log_parts, "RESPONSES_PER_PART", 500)
    exhibit = of_class(members, log)
    pd.testing.assert_frame_equal(exhibit.table, at_once, atol=2e-5)
    means = exhibit.table.groupby("student")["mastery"].mean()
    assert exhibit.picture.students == means.nsmallest(50).index.tolist()
    assert exhibit.picture.mastery.shape == (50, 40)
    assert "50 weakest of 70 students" in exhibit.picture.note
    assert f"40 of {at_once['skill'].nunique()} skills" in exhibit.picture.note
