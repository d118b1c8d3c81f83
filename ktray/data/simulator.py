"""Simulate a log of students who learn and forget, with the true probability of every answer.

Skills belong to latent concepts. A student has an aptitude for each concept, learns it with
practice and forgets it over time. An answer follows an item response model:

    P(correct) = GUESS + (1 − GUESS − SLIP) · sigmoid(knowledge − difficulty)

All random draws come from one generator. Changing their order, or their sizes, changes the rows
that a seed gives, and with them the data hash of `demo`.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date
from typing import Self

import numpy as np
import pandas as pd

from ktray.data import limits
from ktray.data.interactions import SKILL_SEPARATOR, CleaningRules, InferredOptions, Interactions
from ktray.errors import InputError

# When students practise. Times are in seconds.
_FIRST_DAY = np.datetime64("2025-01-06", "s")
_DAY = 86_400
_ENROLMENT_PERIOD = 120 * _DAY  # Each student starts at a random time within it.
_MIN_PAUSE = 5
_MEAN_PAUSE_IN_SESSION = 60
_MEAN_PAUSE_BETWEEN_SESSIONS = 5 * _DAY
_END_SESSION_CHANCE = 0.08  # after each response
_SWITCH_SKILL_CHANCE = 0.3  # after each response
_HISTORY_LENGTH_SHAPE = 4  # of the gamma distribution

# What students know. Aptitudes and knowledge are in logits.
_GENERAL_APTITUDE_SD = 0.9
_CONCEPT_APTITUDE_SD = 1.4
_LEARNING_RATE_RANGE = (0.04, 0.16)
_MAX_LEARNED = 3.0
_MEMORY_TIME = 40 * _DAY  # What was learned decays to 1/e in this time.
_GUESS = 0.08
_SLIP = 0.04

# The items. Difficulties are in logits.
_TWO_SKILL_CHANCE = 0.15
_SKILL_DIFFICULTY_MEAN = 0.5
_SKILL_DIFFICULTY_SD = 0.5
_ITEM_DIFFICULTY_SD = 0.7
_DIFFICULTY_SHIFT_SD = 1.5
_ITEM_KINDS = ("choice", "number", "text")  # the easiest first
_ITEM_KIND_BOUNDARIES = (-0.35, 0.35)  # on the scale of difficulty
_AUTHOR_ERROR_SD = 0.35  # of an author's guess at an item's difficulty
_HINTS_PER_ITEM = 3

_MAX_STUDENTS = 1_000_000
_MAX_MEAN_RESPONSES = 100_000
_MAX_ITEMS = 10 * limits.MAX_SKILLS


@dataclass(frozen=True, kw_only=True)
class Simulation:
    """A simulated log and the truth behind it. The arrays and the columns follow its rows."""

    interactions: Interactions
    # user columns: duration and hints (known after), level and kind (before)
    user_column_table: pd.DataFrame
    probability: np.ndarray  # of a correct answer
    mastery: np.ndarray  # of the response's skill just before the answer, from 0 to 1
    concepts: Mapping[str, int]  # skill → concept


@dataclass(frozen=True, kw_only=True)
class _Course:
    """The skills and items that students practise.

    Skill s belongs to concept `s % concepts`. Item i exercises skill `i % skills`, and sometimes
    also the next skill of the same concept.
    """

    concept_of_skill: np.ndarray  # [skills]
    skill_ids: list[str]
    item_skills: np.ndarray  # [items, 2]; an item with one skill has it twice
    skill_difficulty: np.ndarray  # [items]: the mean difficulty of the item's skills
    item_difficulty: np.ndarray  # [items]: what the item adds to that
    shifted_item_difficulty: np.ndarray  # [items]: what it adds from the date of --shift-at

    @classmethod
    def draw(cls, skills: int, concepts: int, items: int, rng: np.random.Generator) -> Self:
        """Draw a random course with so many skills, concepts and items."""
        first_skill = np.arange(items) % skills
        next_skill_of_concept = first_skill + concepts
        has_two_skills = (rng.random(items) < _TWO_SKILL_CHANCE) & (next_skill_of_concept < skills)
        second_skill = np.where(has_two_skills, next_skill_of_concept, first_skill)
        item_skills = np.stack([first_skill, second_skill], axis=1)

        difficulty_of_skill = rng.normal(_SKILL_DIFFICULTY_MEAN, _SKILL_DIFFICULTY_SD, skills)
        item_difficulty = rng.normal(0, _ITEM_DIFFICULTY_SD, items)
        shift = rng.normal(0, _DIFFICULTY_SHIFT_SD, items)  # It applies only with --shift-at.
        return cls(
            concept_of_skill=np.arange(skills) % concepts,
            skill_ids=_numbered_ids("k", skills),
            item_skills=item_skills,
            skill_difficulty=difficulty_of_skill[item_skills].mean(axis=1),
            item_difficulty=item_difficulty,
            shifted_item_difficulty=item_difficulty + shift,
        )

    def skill_sets(self) -> pd.Categorical:
        """Return the [items] skills of each item, as texts such as `k01` or `k01~~k06`."""
        texts = []
        for skills in self.item_skills.tolist():
            skill_ids = {self.skill_ids[skill] for skill in skills}
            texts.append(SKILL_SEPARATOR.join(sorted(skill_ids)))
        return pd.Categorical(texts)


def simulate(
    students: int = 600,
    skills: int = 20,
    concepts: int = 5,
    items: int = 200,
    seed: int = 0,
    shift_at: str | date | None = None,
    responses: int = 67,
) -> Simulation:
    """Simulate a log in which each student gives `responses` answers on average.

    From the date `shift_at` on, the items have other difficulties. Earlier responses are the same
    as without the shift.
    """
    _check_sizes(students, skills, concepts, items, responses, seed)
    shift_time = _seconds_from_first_day(shift_at)
    rng = np.random.default_rng(seed)
    course = _Course.draw(skills, concepts, items, rng)

    gamma_scale = responses / _HISTORY_LENGTH_SHAPE
    lengths = np.ceil(rng.gamma(_HISTORY_LENGTH_SHAPE, gamma_scale, students)).astype(np.int64)
    # From here on, the arrays have the shape [responses], grouped by student.
    item = _draw_items(lengths, skills, items, rng)
    seconds = _draw_times(lengths, rng)
    concept = course.concept_of_skill[course.item_skills[item, 0]]  # An item's skills share it.

    knowledge = _simulate_learning(lengths, concept, concepts, seconds, rng)
    knowledge -= course.skill_difficulty[item]  # Mastery includes this, but not the item's part.
    logit = knowledge - np.where(
        seconds >= shift_time, course.shifted_item_difficulty[item], course.item_difficulty[item]
    )
    probability = chance_of_right_answer(_sigmoid(logit))
    correct = (rng.random(len(item)) < probability).astype(np.int8)

    interactions = Interactions(
        table=_response_table(course, lengths, item, seconds, correct),
        skill_names=_skill_names(course.skill_ids, concepts),
        layout="simulated",
        ordered_by=("time",),
        inferred_options=InferredOptions(has_dates=True, rules=CleaningRules.CURRENT),
    )
    return Simulation(
        interactions=interactions,
        user_column_table=_draw_user_columns(course, item, logit, correct, rng),
        probability=probability,
        mastery=_sigmoid(knowledge),
        concepts=dict(zip(course.skill_ids, course.concept_of_skill.tolist(), strict=True)),
    )


def chance_of_right_answer(mastery: np.ndarray) -> np.ndarray:
    """Add the guesses and the slips to the chance of knowing an answer."""
    return _GUESS + (1 - _GUESS - _SLIP) * mastery


def _draw_items(
    lengths: np.ndarray, skills: int, items: int, rng: np.random.Generator
) -> np.ndarray:
    """Draw the item of each response. A student answers a few items of one skill, then switches.

    `lengths` holds each student's number of responses.
    """
    starts_block = rng.random(lengths.sum()) < _SWITCH_SKILL_CHANCE
    starts_block[_first_rows(lengths)] = True
    skill_of_block = rng.integers(skills, size=starts_block.sum())
    skill = skill_of_block[np.cumsum(starts_block) - 1]

    # The items of skill s are s, s + skills, s + 2 · skills, and so on.
    item_count_of_skill = (items - skill - 1) // skills + 1
    return skill + skills * rng.integers(item_count_of_skill)


def _draw_times(lengths: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Draw each response's time, in seconds from the first day. Sessions are days apart.

    `lengths` holds each student's number of responses.
    """
    starts_session = rng.random(lengths.sum()) < _END_SESSION_CHANCE
    mean_pause = np.where(starts_session, _MEAN_PAUSE_BETWEEN_SESSIONS, _MEAN_PAUSE_IN_SESSION)
    elapsed = np.cumsum(_MIN_PAUSE + rng.exponential(mean_pause).astype(np.int64))

    # `elapsed` runs on through all students. Move each history to start at its student's enrolment.
    enrolment = rng.integers(_ENROLMENT_PERIOD, size=len(lengths))
    return elapsed + np.repeat(enrolment - elapsed[_first_rows(lengths)], lengths)


def _simulate_learning(
    lengths: np.ndarray,
    concept: np.ndarray,
    concepts: int,
    seconds: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    """Return how well the student knows each response's concept just before answering, in logits.

    `concept` and `seconds` give each response's concept and time. Knowledge is a fixed aptitude
    plus a learned part. Each response moves that part a step towards `_MAX_LEARNED`, whatever the
    answer, and it decays exponentially between responses.
    """
    students = len(lengths)
    general_aptitude = rng.normal(0, _GENERAL_APTITUDE_SD, (students, 1))
    aptitude = general_aptitude + rng.normal(0, _CONCEPT_APTITUDE_SD, (students, concepts))
    learning_rate = rng.uniform(*_LEARNING_RATE_RANGE, students)

    learned = np.zeros((students, concepts))
    last_practised = np.zeros((students, concepts))
    knowledge = np.empty(len(concept))
    first_rows = _first_rows(lengths)
    for position in range(lengths.max()):  # All students take their nth response at once.
        active_students = np.flatnonzero(lengths > position)
        rows = first_rows[active_students] + position
        practised = (active_students, concept[rows])  # indexes the [students, concepts] arrays

        time_since_practice = seconds[rows] - last_practised[practised]
        retained = learned[practised] * np.exp(-time_since_practice / _MEMORY_TIME)
        knowledge[rows] = aptitude[practised] + retained
        learned[practised] = retained + learning_rate[active_students] * (_MAX_LEARNED - retained)
        last_practised[practised] = seconds[rows]
    return knowledge


def _draw_user_columns(
    course: _Course,
    item: np.ndarray,
    logit: np.ndarray,
    correct: np.ndarray,
    rng: np.random.Generator,
) -> pd.DataFrame:
    """Draw each response's `duration`, `hints`, `level` and `kind`.

    A student is slower and takes more hints where `logit`, knowledge less difficulty, is low, and
    more so before a wrong answer. An item's level (1 to 9) and kind are two noisy guesses by its
    author at its difficulty before any shift.
    """
    item_count = len(course.item_difficulty)
    guess_for_level = course.item_difficulty + rng.normal(0, _AUTHOR_ERROR_SD, item_count)
    guess_for_kind = course.item_difficulty + rng.normal(0, _AUTHOR_ERROR_SD, item_count)
    level_of_item = np.clip(np.rint(5 + 2.5 * guess_for_level), 1, 9).astype(np.int64)
    kind_of_item = np.digitize(guess_for_kind, _ITEM_KIND_BOUNDARIES)

    wrong = 1 - correct
    # Durations are log-normal around e³, which is 20 seconds.
    duration = np.exp(3 - 0.25 * logit + 0.3 * wrong + rng.normal(0, 0.35, len(item)))
    hint_chance = _sigmoid(-logit - 3 + 2 * wrong)
    takes_hint = rng.random((_HINTS_PER_ITEM, len(item))) < hint_chance
    return pd.DataFrame(
        {
            "duration": duration.round(1),
            "hints": takes_hint.sum(axis=0),
            "level": level_of_item[item],
            "kind": pd.Categorical.from_codes(kind_of_item[item], _ITEM_KINDS),
        }
    )


def _response_table(
    course: _Course, lengths: np.ndarray, item: np.ndarray, seconds: np.ndarray, correct: np.ndarray
) -> pd.DataFrame:
    """Put the simulated responses into the form of `Interactions.table`.

    `lengths` holds each student's number of responses. The other arrays are [responses], grouped
    by student, and `seconds` counts from `_FIRST_DAY`.
    """
    student_ids = _numbered_ids("s", len(lengths))
    item_ids = _numbered_ids("q", len(course.item_skills))
    student = np.repeat(np.arange(len(lengths)), lengths)
    return pd.DataFrame(
        {
            "student": pd.Categorical.from_codes(student, student_ids),
            "skill": course.skill_sets()[item].remove_unused_categories(),
            "correct": correct,
            "row": np.arange(len(item)),
            "item": pd.Categorical.from_codes(item, item_ids).remove_unused_categories(),
            "time": (_FIRST_DAY + seconds).astype("datetime64[us]"),
        }
    )


def _skill_names(skill_ids: list[str], concepts: int) -> dict[str, str]:
    """Name each skill after its concept and its place in it, as in "Topic 2, skill 1"."""
    names = {}
    for index, skill_id in enumerate(skill_ids):
        place_in_concept, concept = divmod(index, concepts)
        names[skill_id] = f"Topic {concept + 1}, skill {place_in_concept + 1}"
    return names


def _first_rows(lengths: np.ndarray) -> np.ndarray:
    """Return the row at which each student's history starts, given the histories' lengths."""
    return np.cumsum(lengths) - lengths


def _numbered_ids(prefix: str, count: int) -> list[str]:
    """Make ids such as k01 to k20. The zeros make them sort as text in their numeric order."""
    width = len(str(count))
    return [f"{prefix}{number:0{width}}" for number in range(1, count + 1)]


def _sigmoid(logit: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-logit))


def _seconds_from_first_day(shift_at: str | date | None) -> float:
    """Convert the date of --shift-at to the simulation's clock. No date gives infinity."""
    if shift_at is None:
        return np.inf
    try:
        return float((np.datetime64(shift_at, "s") - _FIRST_DAY).astype(np.int64))
    except ValueError:
        raise InputError(f"--shift-at is {shift_at!r}. Give a date such as 2025-04-01.") from None


def _check_sizes(
    students: int, skills: int, concepts: int, items: int, responses: int, seed: int
) -> None:
    """Refuse settings that are impossible, or too large to simulate."""
    if min(students, concepts, responses) < 1 or seed < 0:
        raise InputError(
            "--students, --concepts and --responses must be at least 1, and --seed at least 0."
        )
    if not concepts <= skills <= items:
        raise InputError(
            f"Each concept needs a skill and each skill an item, but --concepts is {concepts}, "
            f"--skills {skills} and --items {items}."
        )
    _check_limit("--students times --responses", students * responses, limits.MAX_SIMULATED_ROWS)
    _check_limit("--students times --concepts", students * concepts, limits.MAX_SIMULATED_ROWS)
    _check_limit("--students", students, _MAX_STUDENTS)
    _check_limit("--responses", responses, _MAX_MEAN_RESPONSES)
    _check_limit("--skills", skills, limits.MAX_SKILLS)
    _check_limit("--items", items, _MAX_ITEMS)


def _check_limit(setting: str, size: int, limit: int) -> None:
    if size > limit:
        raise InputError(f"{setting} is {size:,}, and the simulator's limit is {limit:,}.")
