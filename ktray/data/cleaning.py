"""From rows as they were stored to responses: drop, score, merge and sort."""

from dataclasses import replace
from decimal import Decimal

import numpy as np
import pandas as pd

from ktray.data import limits
from ktray.data.interactions import NO_SKILL, SKILL_SEPARATOR, Interactions
from ktray.data.log import Log, joined_column, without_unused
from ktray.data.options import ReadOptions
from ktray.data.ordering import stable_order
from ktray.data.outcomes import EMPTY, outcomes
from ktray.data.readers.cells import ROUNDED_NUMBER
from ktray.data.readers.records import Records
from ktray.data.ready_made import keep_held_out_apart, parse_folds
from ktray.data.repeats import merge_identified, merge_suspected
from ktray.data.skill_sets import names_of_skills, skills_of_items, sorted_sets
from ktray.data.times import parse_times
from ktray.errors import InputError

_COLUMNS = ["student", "skill", "correct", "row", "item", "time", "file", "fold"]
_LONGEST_DURATION = 1_000_000  # in any unit; times since 1970 are larger


def clean(log: Log, item_table: Records | None, options: ReadOptions) -> Interactions:
    columns = dict(log.parts[0].records.columns)
    names = _settle_skills(log, item_table, columns)
    _drop_incomplete(log)
    keep_held_out_apart(log)
    log.frame["correct"] = outcomes(log, options.pass_mark)
    if "time" in log.frame:
        parse_times(log, options.time_format)
    if "fold" in log.frame:
        parse_folds(log)
    _settle_answer_ids(log)
    if "answer" in log.frame:
        merge_identified(log)
    _sort(log, options)
    if options.merge_repeats:
        merge_suspected(log)
    if "bundle" in log.frame:
        _note_bundles(log)

    table = pd.DataFrame(
        {name: log.frame[name] for name in _COLUMNS if name in log.frame}, copy=False
    )
    for name in ("student", "skill", "item"):
        if name in table:
            table[name] = without_unused(table[name].array)
    is_split = any(part.split != "train" for part in log.parts)
    interactions = Interactions(
        table=table,
        skill_names=names,
        layout=" and ".join(dict.fromkeys(part.records.layout.name for part in log.parts)),
        columns=columns,
        dropped=dict(log.dropped),
        merged=dict(log.merged),
        parts={part.label: part.split for part in log.parts} if is_split else {},
        warnings=tuple(log.warnings),
        precedent=replace(log.sets, outcome_column=columns.get("correct")),
    )
    limits.check_skills(len(interactions.skills), log.source)
    most = table["skill"].cat.categories.str.count(SKILL_SEPARATOR).max() + 1
    limits.check_skills_a_response(most, log.source)
    return interactions


def _settle_skills(log: Log, item_table: Records | None, columns: dict[str, str]) -> dict[str, str]:
    """Fill `skill` from its own column, the item table or the items. Returns skills' names."""
    frame = named = log.frame
    if "item" in frame and frame["item"].cat.categories.empty:
        del frame["item"]
    if item_table:
        if "item" not in frame or not item_table.rows:
            raise InputError(f"--items needs items both in {log.source} and {item_table.source}.")
        named = pd.DataFrame(
            {role: joined_column(role, [item_table]) for role in item_table.columns}
        )
        frame["skill"] = skills_of_items(frame["item"].array, named)
        columns["skill"] = f"{item_table.columns['skill']} of {item_table.source}"
        if frame["skill"].cat.categories.empty:
            raise InputError(
                f"No item of {log.source} has a skill in {item_table.source}. "
                "Check --items and --item-column."
            )
        _settle_items_without_skills(log)
    elif "item" in frame and ("skill" not in frame or frame["skill"].cat.categories.empty):
        frame["skill"] = frame["item"]
        columns["skill"] = "the items"
    elif "skill" not in frame:
        raise InputError(f"{log.source} has neither skills nor items. Check --skill-column.")
    names = {}
    if "skill_name" in named:
        names = names_of_skills(named["skill"].array, named.pop("skill_name").array)
    frame["skill"] = sorted_sets(frame["skill"].array)
    return names


def _settle_items_without_skills(log: Log) -> None:
    """Training drops their rows. Scoring drops the same items' rows, and keeps those of others."""
    lacking = (log.codes("skill") < 0) & (log.codes("item") >= 0)
    items = log.frame["item"][lacking]
    log.sets = replace(log.sets, items_without_skills=tuple(sorted(items.unique())))
    if log.follows is not None:
        lacking[lacking] = ~items.isin(log.follows.items_without_skills).to_numpy()
        skills = log.frame["skill"]
        skills = skills.cat.set_categories(skills.cat.categories.union([NO_SKILL]))
        log.frame["skill"] = skills.mask(lacking, NO_SKILL)


def _drop_incomplete(log: Log) -> None:
    outcome, students = (log.frame[role].cat.categories for role in ("correct", "student"))
    records = log.parts[0].records
    no_student, no_skill = log.codes("student") < 0, log.codes("skill") < 0
    no_outcome = (log.codes("correct") < 0) | log.where("correct", outcome.str.lower().isin(EMPTY))
    log.drop(
        {
            "blank": no_student & no_skill & no_outcome,
            "header again": log.where("student", students == records.columns.get("student"))
            & log.where("correct", outcome == records.columns.get("correct")),
            "lecture": log.where("correct", outcome.isin(records.layout.lecture)),
            "no student": no_student,
            "no outcome": no_outcome,
            "no skill": no_skill,
        }
    )
    if log.frame.empty:
        reasons = ", ".join(f"{rows:,} ({reason})" for reason, rows in log.dropped.items())
        raise InputError(f"{log.source} has no responses. Rows dropped: {reasons}.")


def _settle_answer_ids(log: Log) -> None:
    """Leave `answer` as numbers if it can order the rows, and as text if it only tells copies."""
    frame = log.frame
    if "repeat" in frame:
        frame["answer"] = np.cumsum(~log.where("repeat", frame["repeat"].cat.categories == "1"))
    elif "answer" in frame and frame["answer"].dtype == "category":
        ids = without_unused(frame["answer"].array)
        ids = ids.remove_categories(ids.categories[ids.categories.str.lower().isin(EMPTY)])
        frame["answer"] = ids
        if len(rounded := ids.categories[ids.categories.str.fullmatch(ROUNDED_NUMBER)]):
            log.warnings.append(
                f"The answer id {rounded[0]!r} looks rounded by a spreadsheet, so the ids neither "
                "order nor merge rows. Export them as text."
            )
            del frame["answer"]
        elif ids.categories.str.fullmatch(r"-?\d+(\.\d*)?").all():
            ranks = _numeric_ranks(ids.categories)
            frame["answer"] = pd.api.extensions.take(ranks, ids.codes, allow_fill=True)


def _numeric_ranks(texts: pd.Index) -> np.ndarray:
    """Exact however many digits the numbers have."""
    numbers = texts.astype(float).to_numpy()
    if np.any(np.abs(numbers) >= 2**53):
        numbers = np.array([Decimal(text) for text in texts])
    return np.unique(numbers, return_inverse=True)[1]


def _sort(log: Log, options: ReadOptions) -> None:
    students, keys = log.codes("student"), []
    answer = log.frame.pop("answer") if "answer" in log.frame else None
    if "time" in log.frame:
        keys.append(log.frame["time"].to_numpy())
    elif answer is not None and answer.dtype != "category":
        keys.append(
            answer.groupby(students).ffill().fillna(-np.inf).to_numpy()
            if answer.hasnans
            else answer.to_numpy()
        )
    order = stable_order(students, keys)
    if "time" in log.frame and not options.time_column:
        _note_durations(log, order)
    del students, keys, answer
    if np.any(order[1:] < order[:-1]):
        log.take(order)


def _note_durations(log: Log, order: np.ndarray) -> None:
    """A column that is called just "time" is often the time taken, and must not order anything."""
    times, name = log.frame["time"], log.parts[0].records.columns.get("time", "")
    if name.lower() == "time" and times.dtype.kind != "M" and times.max() < _LONGEST_DURATION:
        students = log.codes("student")[order]
        if np.any((order[1:] < order[:-1]) & (students[1:] == students[:-1])):
            log.warnings.append(
                f"Answers were reordered by the column {name!r}, whose numbers are small. If it "
                "holds the time taken, give --time-column none."
            )


def _note_bundles(log: Log) -> None:
    student, bundle = log.codes("student"), log.codes("bundle")
    follows = (student[1:] == student[:-1]) & (bundle[1:] == bundle[:-1]) & (bundle[1:] >= 0)
    if later := np.count_nonzero(follows):
        log.warnings.append(
            f"{later:,} responses ({later / len(student):.1%}) follow another in the same bundle. "
            "Models see the earlier outcome, which they would not have in service."
        )
