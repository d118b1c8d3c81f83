"""Faults in a log that reading cannot mend.

An obstacle would make a score wrong, so nothing is trained or scored until it is gone. A warning
is for what leaves the score honest.
"""

import re
from collections.abc import Iterator

import numpy as np
import pandas as pd

from ktray.data.cleaning.leaks import format_2_copies
from ktray.data.cleaning.leaks.coded_rows import as_previous
from ktray.data.cleaning.leaks.steps import FEWEST_COPIES
from ktray.data.interactions import SKILL_SEPARATOR, Interactions, Rules, SkillSource
from ktray.data.leaky_columns import leaky_columns
from ktray.data.readers.cells import ROUNDED_NUMBER

MIN_VALID_STUDENTS = 20
MIN_VALID_RESPONSES = 2_000
_MOST_DROPPED = 0.1
_LONG_RUN = 20
_MOST_IN_RUNS = 0.05  # Clean logs have under 2%, and the known bad one 19%.
_FEWEST_IN_RUNS = 200
_OTHER_SEPARATOR = re.compile(r"[;,|_]|(?<=\d) (?= *\d)")
_FEWEST_LISTS = 0.01  # as a share of the responses


def audit(
    interactions: Interactions, validated: np.ndarray, by_time: bool = False
) -> tuple[str, ...]:
    """List all warnings. `validated` counts each student's responses in the validation set."""
    return (*audit_responses(interactions), *small_validation(validated, not by_time))


def audit_responses(interactions: Interactions) -> tuple[str, ...]:
    """List the warnings about a log, whatever its split."""
    warnings = [*interactions.warnings, *_many_dropped(interactions), *_alike_ids(interactions)]
    if interactions.precedent.rules == Rules.FORMAT_2:  # Such a run must go on as it began.
        warnings += [*_format_2_copies(interactions), *_faults(interactions), *_runs(interactions)]
    elif interactions.options.merge_repeats is False:
        warnings += _runs(interactions)
    return tuple(warnings)


def obstacles(interactions: Interactions) -> list[str]:
    """List the reasons why no honest score can be had from a log."""
    if interactions.precedent.rules == Rules.FORMAT_2:
        return []
    faults = _faults(interactions)
    if interactions.options.merge_repeats is not False:
        way_out = "To reproduce a figure that was published with them, give --no-merge-repeats."
        faults += [f"{fault} {way_out}" for fault in _runs(interactions)]
    return faults


def _faults(interactions: Interactions) -> list[str]:
    return [*leaky_columns(interactions), *_rounded_ids(interactions), *_skill_lists(interactions)]


def _format_2_copies(interactions: Interactions) -> Iterator[str]:
    if format_2_copies.MERGED in interactions.merged:
        return  # what still looks alike after --merge-repeats was kept as a retry
    is_copy = format_2_copies.suspected_copies(interactions.table)
    if is_copy.mean() >= FEWEST_COPIES:
        yield (
            f"Scores are inflated: {is_copy.sum():,} responses ({is_copy.mean():.1%}) look like "
            "repeated answers, which this run keeps. A new search or `ktray refit` merges them."
        )


def _runs(interactions: Interactions) -> Iterator[str]:
    """Good students and easy skills give long runs too, but only of right answers."""
    table = interactions.table
    roles = [role for role in ("student", "skill", "correct", "item", "time") if role in table]
    follows = as_previous(table, roles)
    if follows.mean() < _MOST_IN_RUNS / 2:  # which spares most large logs the rest
        return
    lengths = np.diff(np.flatnonzero(~follows), append=len(follows))
    in_run = np.repeat(lengths >= _LONG_RUN, lengths) & interactions.scored
    is_wrong = table["correct"].to_numpy() == 0
    if in_run.sum() < _FEWEST_IN_RUNS or not is_wrong.any():
        return
    if min(in_run.mean(), in_run[is_wrong].mean()) > _MOST_IN_RUNS:
        yield (
            f"{in_run.sum():,} responses ({in_run.mean():.0%}) lie in runs of {_LONG_RUN} or more "
            "with one skill and outcome, as duplicated rows do, and scores on them are inflated. "
            "Use an export without duplicates, or one with an id or a time for each answer."
        )


def _many_dropped(interactions: Interactions) -> Iterator[str]:
    incomplete = {why: rows for why, rows in interactions.dropped.items() if why.startswith("no ")}
    share = sum(incomplete.values()) / (len(interactions.table) + sum(incomplete.values()))
    if share > _MOST_DROPPED:
        yield f"{share:.0%} of the answers were dropped for having {' or '.join(incomplete)}."


def _rounded_ids(interactions: Interactions) -> Iterator[str]:
    for role in interactions.table.columns.intersection(["student", "skill", "item"]):
        ids = interactions.table[role].cat.categories
        rounded = ids[ids.str.fullmatch(ROUNDED_NUMBER)]
        if len(rounded):
            yield (
                f"The {role} id {rounded[0]!r} was rounded by a spreadsheet, which makes different "
                f"{role}s one. Export the ids as text."
            )


def _alike_ids(interactions: Interactions) -> Iterator[str]:
    """Systems that tell ids apart by case are common, so such ids count as they are written."""
    for role, ids in _ids(interactions).items():
        plain = ids.str.normalize("NFKC").str.lower().str.replace("’", "'").str.rstrip(".")
        if plain.has_duplicates:
            first, second = ids[plain == plain[plain.duplicated()][0]][:2]
            yield f"{first!r} and {second!r} are taken as different {role}s: ids count as written."


def _skill_lists(interactions: Interactions) -> Iterator[str]:
    if interactions.options.skill_separator or interactions.skill_source == SkillSource.ITEMS:
        return
    skills = {skill.strip("{}") for skill in interactions.skills}
    underscores = {skill.count("_") for skill in skills}
    is_numbering = len(skills) > 2 and len(underscores) == 1  # as in 3_1, 3_2 and 4_1
    separators = {skill: _separator(skill, skills, is_numbering) for skill in interactions.skills}
    lists = [skill for skill, separator in separators.items() if separator]
    if not lists:
        return
    cells = interactions.table["skill"].array
    has_list = [any(map(separators.get, cell.split(SKILL_SEPARATOR))) for cell in cells.categories]
    if np.array(has_list)[cells.codes].mean() >= _FEWEST_LISTS:
        yield (
            f"The skill {lists[0]!r} may be several. If so, give --skill-separator "
            f"'{separators[lists[0]]}'. If it is one, give --skill-separator '{SKILL_SEPARATOR}'."
        )


def _separator(skill: str, skills: set[str], is_numbering: bool) -> str | None:
    """Give the character that seems to join several skills in this one, if there is one."""
    match = _OTHER_SEPARATOR.search(skill)
    if match is None:
        return None
    parts = [part.strip() for part in skill.strip("{}").split(match[0])]
    are_numbers = all(part.isdigit() for part in parts)
    are_skills = all(part in skills for part in parts)
    if match[0] == "_":  # also in names such as add_fractions
        is_list = are_skills or (are_numbers and not is_numbering)
    elif match[0] == ",":  # also in names such as "Area, irregular"
        is_list = are_skills or are_numbers or skill.startswith("{")
    else:
        is_list = are_numbers or any(part in skills for part in parts)
    return match[0] if is_list else None


def _ids(interactions: Interactions) -> dict[str, pd.Index]:
    return {"student": interactions.students, "skill": pd.Index(interactions.skills, dtype="str")}


def is_too_small(validated: np.ndarray) -> bool:
    """Tell whether trials can hardly be told apart, from each student's validated responses."""
    students = np.count_nonzero(validated)
    return bool(students < MIN_VALID_STUDENTS or validated.sum() < MIN_VALID_RESPONSES)


def small_validation(validated: np.ndarray, more_folds_help: bool) -> Iterator[str]:
    if is_too_small(validated):
        advice = "; --folds 5 chooses each model's settings on more students"
        yield (
            "The validation set is too small to tell trials apart: "
            f"{np.count_nonzero(validated):,} students and {validated.sum():,} responses. "
            f"The winner is partly luck{advice if more_folds_help else ''}."
        )
