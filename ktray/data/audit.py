"""Warnings about data that would make a score mean less than it seems to."""

import re
from collections.abc import Iterator

import numpy as np
import pandas as pd

from ktray.data.interactions import Interactions
from ktray.data.readers.cells import ROUNDED_NUMBER
from ktray.data.repeats import suspected_repeats
from ktray.data.split import VALID

MIN_VALID_STUDENTS = 20
MIN_VALID_RESPONSES = 2_000
_MOST_DROPPED = 0.1
_FEWEST_REPEATS = 0.001  # as a share; fewer leave AUC as it is to about three decimals
_OTHER_SEPARATOR = re.compile(r"\s*[;,|]\s*|(?<=\d) +(?=\d)")
_PLACEHOLDERS = {"na", "n/a", "nan", "null", "none", "#n/a", "\\n"}


def audit(interactions: Interactions, folds: np.ndarray) -> tuple[str, ...]:
    """Everything that is doubtful about the responses and their split."""
    return (*audit_responses(interactions), *_small_validation(interactions, folds))


def audit_responses(interactions: Interactions) -> tuple[str, ...]:
    checks = (_repeats, _many_dropped, _rounded_ids, _placeholders, _respelled_ids, _skill_lists)
    return (*interactions.warnings, *(text for check in checks for text in check(interactions)))


def _repeats(interactions: Interactions) -> Iterator[str]:
    if "suspected copy of an answer" in interactions.merged:
        return  # what still looks alike after --merge-repeats was kept as a retry
    is_copy = suspected_repeats(interactions.table)
    if (copies := np.count_nonzero(is_copy)) >= _FEWEST_REPEATS * len(is_copy):
        yield (
            f"{copies:,} responses ({copies / len(is_copy):.1%}) look like repeated answers: one "
            "answer stored again, as for each of its skills. Such copies leak the outcome and "
            "inflate AUC. --merge-repeats merges them."
        )


def _many_dropped(interactions: Interactions) -> Iterator[str]:
    incomplete = {why: rows for why, rows in interactions.dropped.items() if why.startswith("no ")}
    share = sum(incomplete.values()) / (len(interactions.table) + sum(incomplete.values()))
    if share > _MOST_DROPPED:
        yield f"{share:.0%} of the answers were dropped for having {' or '.join(incomplete)}."


def _rounded_ids(interactions: Interactions) -> Iterator[str]:
    for role in interactions.table.columns.intersection(["student", "skill", "item"]):
        ids = interactions.table[role].cat.categories
        for example in ids[ids.str.fullmatch(ROUNDED_NUMBER)][:1]:
            yield (
                f"The {role} id {example!r} looks rounded by a spreadsheet, which makes different "
                f"{role}s one. Export the ids as text."
            )


def _placeholders(interactions: Interactions) -> Iterator[str]:
    for role, ids in _ids(interactions).items():
        for name in ids[ids.str.lower().isin(_PLACEHOLDERS)]:
            yield f"{name!r} is taken as a {role}. If it means that there is none, empty its cells."


def _respelled_ids(interactions: Interactions) -> Iterator[str]:
    for role, ids in _ids(interactions).items():
        plain = ids.str.normalize("NFKC").str.lower().str.replace("’", "'").str.rstrip(".")
        plain = plain.str.replace(r"^(\d+)\.0$", r"\1", regex=True)
        if plain.has_duplicates:
            first, second = ids[plain == plain[plain.duplicated()][0]][:2]
            yield f"{first!r} and {second!r} are taken as different {role}s: ids count as written."
        elif ids.str.fullmatch(r"\d+\.0").all():
            yield (
                f"The {role} ids are written like {ids[0]!r}, and count as written: "
                f"{plain[0]!r} in another file would be a different {role}."
            )


def _skill_lists(interactions: Interactions) -> Iterator[str]:
    skills = set(interactions.skills)
    for skill in interactions.skills:
        parts = _OTHER_SEPARATOR.split(skill)
        if len(parts) > 1 and (skills.intersection(parts) or all(map(str.isdigit, parts))):
            yield f"{skill!r} is taken as one skill. If it is several, join them with ~~."
            return


def _ids(interactions: Interactions) -> dict[str, pd.Index]:
    return {"student": interactions.students, "skill": pd.Index(interactions.skills, dtype="str")}


def _small_validation(interactions: Interactions, folds: np.ndarray) -> Iterator[str]:
    lengths = np.diff(interactions.offsets)[folds == VALID]
    if len(lengths) < MIN_VALID_STUDENTS or lengths.sum() < MIN_VALID_RESPONSES:
        yield (
            f"The validation set is too small to tell trials apart: {len(lengths):,} students "
            f"and {lengths.sum():,} responses. The winner is partly luck; --folds 5 chooses each "
            "model's settings on more students."
        )
