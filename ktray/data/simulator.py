"""Simulated students who learn and forget, with the true probability of every answer."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date
from typing import Self

import numpy as np
import pandas as pd

from ktray.data import limits
from ktray.data.interactions import SKILL_SEPARATOR, InferredOptions, Interactions, Rules
from ktray.errors import InputError

FIRST_DAY = np.datetime64("2025-01-06", "s")
ENROLMENT_DAYS = 120
DAY = 86_400
GUESS, SLIP = 0.08, 0.04
MEMORY_DAYS = 40  # what was learned decays to 1/e in this time
MOST_LEARNED = 3.0  # in logits
TWO_SKILL_SHARE = 0.15
SWITCH_SKILL, END_SESSION = 0.3, 0.08  # chances after each response
KINDS = ("choice", "number", "text")  # of item, the easiest first


@dataclass(frozen=True, kw_only=True)
class Simulation:
    """The responses, and the truth behind them. The arrays have an entry a row of the table."""

    interactions: Interactions
    others: pd.DataFrame  # duration and hints, known after; level and kind, the item's
    probability: np.ndarray  # of a correct answer
    mastery: np.ndarray  # of the row's skill just before the answer, from 0 to 1
    concepts: Mapping[str, int]  # skill → concept


@dataclass(frozen=True, kw_only=True)
class _Course:
    """Skill s belongs to concept s mod concepts, and item i to skill i mod skills."""

    concept: np.ndarray  # [skills]
    skill_ids: list[str]
    item_skills: np.ndarray  # [items, 2]; the same skill twice where an item has only one
    skill_difficulty: np.ndarray  # [items], the mean over the item's skills
    item_difficulty: np.ndarray  # [2, items], before and after the shift

    @classmethod
    def draw(cls, skills: int, concepts: int, items: int, rng: np.random.Generator) -> Self:
        first = np.arange(items) % skills
        has_two = (rng.random(items) < TWO_SKILL_SHARE) & (first + concepts < skills)
        item_skills = np.stack([first, np.where(has_two, first + concepts, first)], axis=1)
        return cls(
            concept=np.arange(skills) % concepts,
            skill_ids=_ids("k", skills),
            item_skills=item_skills,
            skill_difficulty=rng.normal(0.5, 0.5, skills)[item_skills].mean(axis=1),
            item_difficulty=rng.normal(0, [[0.7], [1.5]], (2, items)).cumsum(axis=0),
        )


def simulate(
    students: int = 600,
    skills: int = 20,
    concepts: int = 5,
    items: int = 200,
    seed: int = 0,
    shift_at: str | date | None = None,
    responses: int = 67,
) -> Simulation:
    """Histories of `responses` answers on average. From `shift_at` on, items change difficulty."""
    _check_sizes(students, skills, concepts, items, responses, seed)
    shift = _seconds_until(shift_at)
    rng = np.random.default_rng(seed)
    course = _Course.draw(skills, concepts, items, rng)
    lengths = np.ceil(rng.gamma(4, responses / 4, students)).astype(np.int64)
    student = np.repeat(np.arange(students), lengths)
    item, seconds = _practise(lengths, skills, items, rng)

    concept = course.concept[course.item_skills[item, 0]]
    knowledge = _knowledge(lengths, concept, concepts, seconds, rng) - course.skill_difficulty[item]
    difficulty = course.item_difficulty[(seconds >= shift).astype(int), item]
    probability = GUESS + (1 - GUESS - SLIP) * _sigmoid(knowledge - difficulty)
    table = pd.DataFrame(
        {
            "student": pd.Categorical.from_codes(student, _ids("s", students)),
            "skill": _skill_sets(course)[item].remove_unused_categories(),
            "correct": (rng.random(len(item)) < probability).astype(np.int8),
            "row": np.arange(len(item)),
            "item": pd.Categorical.from_codes(item, _ids("q", items)).remove_unused_categories(),
            "time": (FIRST_DAY + seconds).astype("datetime64[us]"),
        }
    )
    names = {
        skill: f"Topic {index % concepts + 1}, skill {index // concepts + 1}"
        for index, skill in enumerate(course.skill_ids)
    }
    return Simulation(
        interactions=Interactions(
            table=table,
            skill_names=names,
            layout="simulated",
            ordered_by=("time",),
            precedent=InferredOptions(has_dates=True, rules=Rules.CURRENT),
        ),
        others=_other_columns(course, item, knowledge - difficulty, table["correct"], rng),
        probability=probability,
        mastery=_sigmoid(knowledge),
        concepts=dict(zip(course.skill_ids, course.concept.tolist(), strict=True)),
    )


def _practise(
    lengths: np.ndarray, skills: int, items: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Each response's item and time: a few items of a skill in a row, in sessions days apart."""
    count, starts = lengths.sum(), np.cumsum(lengths) - lengths
    switches = rng.random(count) < SWITCH_SKILL
    switches[starts] = True
    skill = rng.integers(skills, size=switches.sum())[np.cumsum(switches) - 1]
    item = skill + skills * rng.integers((items - skill - 1) // skills + 1)

    pause = np.where(rng.random(count) < END_SESSION, 5 * DAY, 60)
    elapsed = np.cumsum(5 + rng.exponential(pause).astype(np.int64))
    enrolled = rng.integers(ENROLMENT_DAYS * DAY, size=len(lengths))
    return item, elapsed + np.repeat(enrolled - elapsed[starts], lengths)


def _knowledge(
    lengths: np.ndarray,
    concept: np.ndarray,
    concepts: int,
    seconds: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    """In logits, how well the student knows each response's concept when answering."""
    students, starts = len(lengths), np.cumsum(lengths) - lengths
    aptitude = rng.normal(0, 0.9, (students, 1)) + rng.normal(0, 1.4, (students, concepts))
    pace = rng.uniform(0.04, 0.16, students)
    learned, last_practised = np.zeros((2, students, concepts))
    knowledge = np.empty(len(concept))
    for position in range(lengths.max()):
        active = np.flatnonzero(lengths > position)
        rows = starts[active] + position
        cell = (active, concept[rows])
        kept = learned[cell] * np.exp((last_practised[cell] - seconds[rows]) / (MEMORY_DAYS * DAY))
        knowledge[rows] = aptitude[cell] + kept
        learned[cell] = kept + pace[active] * (MOST_LEARNED - kept)
        last_practised[cell] = seconds[rows]
    return knowledge


def _other_columns(
    course: _Course,
    item: np.ndarray,
    ease: np.ndarray,
    correct: pd.Series,
    rng: np.random.Generator,
) -> pd.DataFrame:
    """Students are slower and take more hints where they struggle, whatever they then answer.

    An item's level and kind are its author's two rough guesses at its first difficulty.
    """
    wrong, first = 1 - correct.to_numpy(), course.item_difficulty[0]
    level, kind = first + rng.normal(0, 0.35, (2, len(first)))
    seconds = np.exp(3 - 0.25 * ease + 0.3 * wrong + rng.normal(0, 0.35, len(item)))
    hints = (rng.random((3, len(item))) < _sigmoid(-ease - 3 + 2 * wrong)).sum(axis=0)
    return pd.DataFrame(
        {
            "duration": seconds.round(1),
            "hints": hints,
            "level": np.clip(np.rint(5 + 2.5 * level), 1, 9).astype(np.int64)[item],
            "kind": pd.Categorical.from_codes(np.digitize(kind, [-0.35, 0.35])[item], KINDS),
        }
    )


def _skill_sets(course: _Course) -> pd.Categorical:
    return pd.Categorical(
        [
            SKILL_SEPARATOR.join(sorted({course.skill_ids[skill] for skill in pair}))
            for pair in course.item_skills.tolist()
        ]
    )


def _ids(prefix: str, count: int) -> list[str]:
    """Padded with zeros, so that their order as text is their order as numbers."""
    return [f"{prefix}{number:0{len(str(count))}}" for number in range(1, count + 1)]


def _sigmoid(logit: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-logit))


def _seconds_until(day: str | date | None) -> float:
    if day is None:
        return np.inf
    try:
        return float((np.datetime64(day, "s") - FIRST_DAY).astype(np.int64))
    except ValueError:
        raise InputError(f"--shift-at is {day!r}. Give a date such as 2025-04-01.") from None


def _check_sizes(
    students: int, skills: int, concepts: int, items: int, responses: int, seed: int
) -> None:
    if min(students, concepts, responses) < 1 or seed < 0:
        raise InputError(
            "--students, --concepts and --responses must be at least 1, and --seed at least 0."
        )
    if not concepts <= skills <= items:
        raise InputError(
            f"Each concept needs a skill and each skill an item, but --concepts is {concepts}, "
            f"--skills {skills} and --items {items}."
        )
    sizes = {
        "--students times --responses": (students * responses, limits.MAX_SIMULATED_ROWS),
        "--students times --concepts": (students * concepts, limits.MAX_SIMULATED_ROWS),
        "--students": (students, 1_000_000),
        "--responses": (responses, 100_000),
        "--skills": (skills, limits.MAX_SKILLS),
        "--items": (items, 10 * limits.MAX_SKILLS),
    }
    for what, (size, most) in sizes.items():
        if size > most:
            raise InputError(f"{what} is {size:,}, and the simulator's limit is {most:,}.")
