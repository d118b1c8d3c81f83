"""From rows as they were stored to responses: drop, score, merge and sort."""

from dataclasses import replace

import numpy as np
import pandas as pd

from ktray.data import limits
from ktray.data.cleaning.answer_ids import merge_identified, settle_answer_ids
from ktray.data.cleaning.answer_order import sort_rows
from ktray.data.cleaning.given_split import keep_held_out_apart, parse_folds
from ktray.data.cleaning.joins import join_items
from ktray.data.cleaning.leaks.steps import close_leaks
from ktray.data.cleaning.log import Log, without_unused
from ktray.data.cleaning.outcomes import EMPTY, mark_choices, outcomes
from ktray.data.cleaning.skill_sets import names_of_skills, sorted_sets
from ktray.data.cleaning.time_parsing import parse_times
from ktray.data.cleaning.user_columns import parse_own_columns
from ktray.data.interactions import SKILL_SEPARATOR, Interactions, SkillSource
from ktray.data.options import ANSWERED, ASKED, BEFORE, flag_of
from ktray.data.readers.columns import NONE
from ktray.data.readers.names import suggested_flag
from ktray.data.readers.records import Records
from ktray.errors import InputError

_COLUMNS = ["student", "skill", "correct", "row", "item", "time", "file", "fold", "scored"]


def clean(log: Log, item_table: Records | None) -> Interactions:
    _settle_which_is_which(log)
    if "event" in log.frame:
        del log.frame["event"]
    items = join_items(log, item_table) if item_table else None
    skill_source, names = _settle_skills(log, items)
    if log.parts[0].records.has_choices:
        mark_choices(log)
    _drop_incomplete(log)
    keep_held_out_apart(log)
    log.frame["correct"] = outcomes(log)
    if "time" in log.frame:
        parse_times(log)
    if "fold" in log.frame:
        parse_folds(log)
    settle_answer_ids(log)
    if "answer" in log.frame:
        merge_identified(log)
    ordered_by = sort_rows(log)
    close_leaks(log)
    parse_own_columns(log)

    kept = [name for name in (*_COLUMNS, *log.reading.own_columns) if name in log.frame]
    table = pd.DataFrame({name: log.frame[name] for name in kept}, copy=False)
    time_is = log.reading.time_is or _time_is(log)
    for name in ("student", "skill", "item"):
        if name in table:
            table[name] = without_unused(table[name].array)
    is_split = any(part.split != "train" for part in log.parts)
    interactions = Interactions(
        table=table,
        skill_names=names,
        layout=" and ".join(dict.fromkeys(part.records.layout.name for part in log.parts)),
        columns=log.columns,
        ordered_by=tuple(ordered_by),
        dropped=dict(log.dropped),
        merged=dict(log.merged),
        parts={part.label: part.split for part in log.parts} if is_split else {},
        notes=tuple(log.notes),
        warnings=tuple(log.warnings),
        skill_source=skill_source,
        options=log.reading.options,
        precedent=replace(
            log.sets,
            outcome_column=log.columns.get("correct"),
            time_is=time_is,
            rules=log.reading.rules,
        ),
        time_is=time_is,
        unused={name: suggested_flag(name) for name in log.parts[0].records.unused}
        | dict.fromkeys(item_table.unused if item_table else (), flag_of(BEFORE)),
    )
    limits.check_skills(len(interactions.skills), log.source)
    most = table["skill"].cat.categories.str.count(SKILL_SEPARATOR).max() + 1
    limits.check_skills_a_response(most, log.source)
    return interactions


def _time_is(log: Log) -> str:
    if all(part.records.stamps_asking for part in log.parts):
        return ASKED
    return ANSWERED if log.reading.follows is None else log.reading.follows.time_is


def _settle_which_is_which(log: Log) -> None:
    """GIKT has the skills before the items. An item has one skill, so the items are the more."""
    frame, follows = log.frame, log.reading.follows
    if all(part.records.may_be_swapped for part in log.parts):
        skills_first = len(frame["skill"].cat.categories) > len(frame["item"].cat.categories)
        if follows is not None and follows.skills_first is not None:
            skills_first = follows.skills_first
        log.sets = replace(log.sets, skills_first=skills_first)
        if skills_first:
            frame["skill"], frame["item"] = frame["item"], frame["skill"]
            log.columns |= {"skill": "a student's second line", "item": "the third"}
    is_lines = "correct" not in log.columns  # whose items are read whatever the flag says
    if is_lines and log.reading.item_column == NONE and "item" in frame:
        del frame["item"]
        log.columns.pop("item", None)


def _settle_skills(log: Log, listed: pd.DataFrame | None) -> tuple[SkillSource, dict[str, str]]:
    """Where the skills come from, and their names. `listed` is the item table that gave them."""
    frame, source = log.frame, SkillSource.COLUMN
    if "item" in frame and frame["item"].cat.categories.empty:
        del frame["item"]
    if listed is not None:
        source = SkillSource.ITEM_TABLE
    elif "item" in frame and ("skill" not in frame or frame["skill"].cat.categories.empty):
        frame["skill"] = frame["item"]
        log.columns["skill"] = source = SkillSource.ITEMS
    elif "skill" not in frame:
        raise InputError(f"{log.source} has neither skills nor items. Check --skill-column.")
    names, named = {}, frame if listed is None else listed
    if "skill_name" in named:
        names = names_of_skills(named["skill"].array, named.pop("skill_name").array)
    frame["skill"] = sorted_sets(frame["skill"].array)
    return source, names


def _drop_incomplete(log: Log) -> None:
    outcome, students = (log.frame[role].cat.categories for role in ("correct", "student"))
    records = log.parts[0].records
    not_answers = records.layout.not_answers
    no_student, no_skill = log.codes("student") < 0, log.codes("skill") < 0
    no_outcome = (log.codes("correct") < 0) | log.where("correct", outcome.str.lower().isin(EMPTY))
    log.drop(
        {
            "blank": no_student & no_skill & no_outcome,
            "header again": log.where("student", students == records.columns.get("student"))
            & log.where("correct", outcome == records.columns.get("correct")),
            **{
                reason: log.where("correct", outcome.str.lower().map(not_answers.get) == reason)
                for reason in not_answers.values()
            },
            **(_not_first_attempts(log, no_outcome) if "attempt" in log.frame else {}),
            "no student": no_student,
            "no outcome": no_outcome,
            "no skill": no_skill,
        }
    )
    if log.frame.empty:
        reasons = ", ".join(f"{rows:,} ({reason})" for reason, rows in log.dropped.items())
        raise InputError(f"{log.source} has no responses. Rows dropped: {reasons}.")


def _not_first_attempts(log: Log, no_outcome: np.ndarray) -> dict[str, np.ndarray]:
    numbers = pd.to_numeric(log.frame["attempt"].cat.categories, errors="coerce")
    is_later, is_first = (log.where("attempt", marked) for marked in (numbers > 1, numbers == 1))
    if unnumbered := np.count_nonzero(~(is_later | is_first | no_outcome)):
        log.notes.append(
            f"{unnumbered:,} rows have an outcome but no {log.columns['attempt']!r}. Each is taken "
            "as a first attempt."
        )
    return {"later attempt": is_later, "not an attempt": no_outcome & ~is_first}
