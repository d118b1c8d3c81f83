"""Data ready for a search: read, split by student and audited."""

import hashlib
import json
import os
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import pandas as pd

from ktray.data import limits
from ktray.data.audit import audit, obstacles, small_validation
from ktray.data.groups import read_groups
from ktray.data.interactions import Interactions
from ktray.data.named_sets import NAMED_SETS, fetch, read_skill_names
from ktray.data.options import ReadOptions
from ktray.data.reading import Reading
from ktray.data.simulator import simulate
from ktray.data.sources import Data, read_sources, stem
from ktray.data.split import FOLDS, VALID, parts_of, split_students
from ktray.data.time_split import PARTS, TimeSplit
from ktray.errors import InputError
from ktray.storage import Location

DEMO = "demo"
_CREDITS = {name: named.credit for name, named in NAMED_SETS.items()} | {
    DEMO: "The students of demo are simulated. Use --data for real ones."
}
_DEFAULT_READING = ReadOptions()


@dataclass(frozen=True)
class Dataset:
    name: str
    interactions: Interactions
    folds: np.ndarray  # [students] int8: TEST or a fold, of which 0 validates
    warnings: tuple[str, ...] = ()
    credit: str = ""
    groups: pd.Series | None = None  # [responses]: the column that --by names
    by_time: TimeSplit | None = None  # If it is set, every student's fold is one that trains.

    @cached_property
    def past(self) -> Interactions:
        """The log without what followed the date of a split by time."""
        return self.by_time.past(self.interactions) if self.by_time else self.interactions

    @cached_property
    def past_folds(self) -> np.ndarray:
        """Of the students of `past`."""
        return self.folds[self.by_time.known > 0] if self.by_time else self.folds

    @cached_property
    def data_hash(self) -> str:
        """Equal for equal responses, wherever they were stored and however they were spelled."""
        table = self.interactions.table
        digest = hashlib.sha256()
        roles = ("student", "skill", "correct", "item", "time", "scored")
        for name in (*roles, *self.interactions.own_columns):
            if name in table:
                digest.update(name.encode() + _column_hash(table[name]))
        return digest.hexdigest()[:16]

    @cached_property
    def split_hash(self) -> str:
        """Equal when the same students are in the same folds."""
        cuts = [self.by_time.trained, self.by_time.known] if self.by_time else [self.folds]
        places = json.dumps([self.interactions.students.tolist(), *(c.tolist() for c in cuts)])
        return hashlib.sha256(places.encode()).hexdigest()[:16]


def load_interactions(data: Data, reading: ReadOptions = _DEFAULT_READING) -> Interactions:
    """The responses in a file, folder, URI, DataFrame or named set, however few they are."""
    return _read(data, None, None, reading)


def load_dataset(
    data: Data,
    *,
    valid: Data | None = None,
    test: Data | None = None,
    reading: ReadOptions = _DEFAULT_READING,
    split_seed: int = 0,
    test_after: str | None = None,
    by: str | None = None,
) -> Dataset:
    """As `examine`, but data that no model could be trained and scored on is an error."""
    dataset = examine(data, valid=valid, test=test, reading=reading, split_seed=split_seed)
    if test_after is not None:
        dataset = split_by_time(dataset, test_after)
    if obstacle := obstacle_to_search(dataset):
        raise InputError("\n".join([obstacle, *dataset.interactions.warnings]))
    if by is not None:
        groups = read_groups(by, dataset.interactions, partial(_read, data, valid, test))
        return replace(dataset, groups=groups)
    return dataset


def split_by_time(dataset: Dataset, after: str) -> Dataset:
    interactions = dataset.interactions
    by_time = TimeSplit.of(interactions, after)
    validates = interactions.scored & (by_time.parts(interactions) == PARTS.index("validation"))
    warnings = audit(interactions, _count_by_student(interactions, validates), by_time=True)
    folds = np.full_like(dataset.folds, VALID + 1)
    return replace(dataset, folds=folds, by_time=by_time, warnings=warnings)


def examine(
    data: Data,
    *,
    valid: Data | None = None,
    test: Data | None = None,
    reading: ReadOptions = _DEFAULT_READING,
    split_seed: int = 0,
) -> Dataset:
    """Read, split and audit the data, whether or not it is enough for a search."""
    interactions = _read(data, valid, test, reading)
    folds = split_students(interactions, split_seed)
    credit = _CREDITS.get(data, "") if isinstance(data, str) else ""
    name = reading.data_name or _name(data)
    dataset = Dataset(name, interactions, folds, credit=credit)
    return replace(dataset, warnings=audit(interactions, validated_lengths(dataset, folds=1)))


def validated_lengths(dataset: Dataset, folds: int) -> np.ndarray:
    """Count each student's responses that are scored when so many folds validate."""
    interactions = dataset.interactions
    validates = (dataset.folds >= VALID) & (dataset.folds < folds)
    return _count_by_student(interactions, interactions.scored) * validates


def warnings_with_folds(dataset: Dataset, folds: int) -> tuple[str, ...]:
    """Return the data's warnings, with the size of the validation set judged over its folds."""
    if folds == 1:
        return dataset.warnings
    of_one_fold = set(small_validation(validated_lengths(dataset, 1), more_folds_help=True))
    others = [warning for warning in dataset.warnings if warning not in of_one_fold]
    return *others, *small_validation(validated_lengths(dataset, folds), folds < FOLDS)


def obstacle_to_search(dataset: Dataset) -> str | None:
    """Why no model can be trained and scored on this data, if that is so."""
    name, folds, interactions = dataset.name, dataset.folds, dataset.interactions
    faults = obstacles(interactions)
    if faults:
        return "\n".join(faults)
    if len(folds) < limits.MIN_STUDENTS:
        return (
            f"{name} has too few students: {len(folds)}, where a search needs at least "
            f"{limits.MIN_STUDENTS}. If there should be more, check --student-column."
        )
    correct, starts = interactions.table["correct"].to_numpy(), interactions.offsets[:-1]
    worst, best = np.minimum.reduceat(correct, starts), np.maximum.reduceat(correct, starts)
    if worst.min() == best.max():
        return (
            f"All answers in {name} are {'correct' if best.max() else 'wrong'}, so there is "
            "nothing to predict. Check --correct-column, --correct-values and --pass-mark."
        )
    if dataset.by_time:
        parts = dataset.by_time.parts(interactions)
        alike = (part for n, part in enumerate(PARTS) if np.ptp(correct[parts == n]) == 0)
        advice = "Give another --test-after."
        return next((f"All {part} answers of {name} are alike. {advice}" for part in alike), None)
    way_out = "Add students, try another --split-seed, or give a split with --valid and --test."
    for part, students in parts_of(folds).items():
        if not students.any():
            return f"{name} has too few students: none falls in the {part} set. {way_out}"
        if worst[students].min() == best[students].max():
            outcome = "correct" if best[students].max() else "wrong"
            return f"All answers in the {part} set of {name} are {outcome}. {way_out}"
    return None


def summary(dataset: Dataset) -> str:
    """Describe the data for the start of a search. The caller prints warnings and credit."""
    interactions, table = dataset.interactions, dataset.interactions.table
    sizes = [
        f"{len(interactions.students):,} students",
        f"{len(table):,} responses",
        f"{len(interactions.skills):,} skills",
        *([f"{len(table['item'].cat.categories):,} items"] if "item" in table else []),
        f"{table['correct'].mean():.0%} correct",
    ]
    split = ", ".join(f"{mask.sum():,} {part}" for part, mask in parts_of(dataset.folds).items())
    split = dataset.by_time.describe(interactions) if dataset.by_time else f"Students: {split}."
    changes = [
        f" Rows {verb}: {', '.join(f'{rows:,} ({reason})' for reason, rows in counts.items())}."
        for verb, counts in (("dropped", interactions.dropped), ("merged", interactions.merged))
        if counts
    ]
    order = "" if interactions.ordered_by else " Answers are taken in file order."
    lines = [
        f"{dataset.name} ({interactions.layout}): {', '.join(sizes)}.",
        f"{split}{''.join(changes)}{order}",
        *interactions.notes,
    ]
    return "\n".join(lines)


def _count_by_student(interactions: Interactions, is_marked: np.ndarray) -> np.ndarray:
    return np.add.reduceat(is_marked, interactions.offsets[:-1], dtype=np.int32)


def _read(data: Data, valid: Data | None, test: Data | None, options: ReadOptions) -> Interactions:
    reading = options if isinstance(options, Reading) else Reading(**options.chosen)
    held_out = {part: at for part, at in (("valid", valid), ("test", test)) if at is not None}
    if not isinstance(data, str) or data not in _CREDITS:
        return read_sources({"train": data, **held_out}, reading)
    if held_out:
        raise InputError(f"{data} has its own split. Leave out --valid and --test.")
    if data == DEMO:
        return _demo(reading)
    files = fetch(data)
    names = read_skill_names(files.pop("names")) if "names" in files else {}
    published = read_sources(files, replace(reading, is_published=True))
    return replace(published, skill_names=names)


def _demo(reading: Reading) -> Interactions:
    simulation = simulate()
    plain = simulation.interactions
    log = plain.table.drop(columns="row").join(simulation.others)
    own = {name: getattr(reading, name) for name in ("known_before", "known_after", "time_is")}
    read = read_sources(
        {"train": log}, Reading(**own, follows=reading.follows, rules=reading.rules)
    )
    return replace(read, skill_names=plain.skill_names, layout=plain.layout)


def _name(data: Data) -> str:
    if isinstance(data, pd.DataFrame):
        return "dataframe"
    return os.fspath(data) if data in _CREDITS else stem(Location.parse(data).name)


def _column_hash(column: pd.Series) -> bytes:
    digest = hashlib.sha256()
    if isinstance(column.dtype, pd.CategoricalDtype):
        digest.update(json.dumps(column.cat.categories.tolist()).encode())
        values = column.array.codes  # as narrow as the number of categories allows
    else:
        values = column.to_numpy()
    digest.update(np.ascontiguousarray(values).view(np.uint8).data)
    return digest.digest()
