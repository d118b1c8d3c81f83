"""Load a log as a `Dataset`: cleaned, split into training, validation and test, and audited.

`load_dataset` is what a search calls. `examine` does the same without refusing data that is unfit
for a search, and `load_interactions` only reads and cleans.

Each student has a *fold*: `TEST` (−1), or one of five cross-validation folds, of which `VALID` (0)
validates by default. A response is *scored* if it counts in the loss and the metrics; the others
are only a model's input. A *named set* is a public data set that is given by name and downloaded.
Student s has the rows `offsets[s] : offsets[s + 1]` of the log's table.
"""

import hashlib
import json
import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import pandas as pd

from ktray.data import limits
from ktray.data.audit import audit_responses, check_validation_size, obstacles
from ktray.data.groups import read_groups
from ktray.data.interactions import Interactions
from ktray.data.named_sets import NAMED_SETS, fetch, read_skill_names
from ktray.data.options import ReadOptions
from ktray.data.readers.folders import data_file_stem
from ktray.data.reading import Reading
from ktray.data.simulator import simulate
from ktray.data.sources import Data, read_sources
from ktray.data.split import FOLDS, TEST, VALID, choose_share, split_students, student_masks_by_part
from ktray.data.time_split import PARTS, TimeSplit
from ktray.errors import InputError
from ktray.storage import Location

DEMO = "demo"
# The names that can be given in place of a file, and the credit that is printed for each.
_CREDIT_OF_BUILT_IN = {
    **{name: named_set.credit for name, named_set in NAMED_SETS.items()},
    DEMO: "The students of demo are simulated. Use --data for real ones.",
}
_DEFAULT_READING = ReadOptions()

# Runs store both hashes, so the way in which they are computed must not change.
_HASHED_COLUMNS = ("student", "skill", "correct", "item", "time", "scored")
_HASH_LENGTH = 16  # hexadecimal digits


@dataclass(frozen=True)
class Dataset:
    """A cleaned log with its split, which is by student unless `by_time` is set."""

    name: str
    interactions: Interactions
    folds: np.ndarray  # [students] int8: TEST, or a fold, of which fold 0 validates
    warnings: tuple[str, ...] = ()
    credit: str = ""  # says where a built-in data set comes from
    groups: pd.Series | None = None  # [responses]: the column that --by names
    by_time: TimeSplit | None = None  # If it is set, every student is in a training fold.
    # [students] bool: whom --train-share lets a fit train on. None lets it train on anyone.
    in_share: np.ndarray | None = None

    @cached_property
    def past(self) -> Interactions:
        """The log up to the date of a split by time, or the whole log in a split by student."""
        if self.by_time is None:
            return self.interactions
        return self.by_time.past(self.interactions)

    @cached_property
    def past_folds(self) -> np.ndarray:
        """The folds of the students in `past`, which lacks those who began after the date."""
        return self.folds[self._is_in_past]

    @property
    def past_trainable(self) -> np.ndarray:
        """A mask of the students in `past` whom some fit may train on, such as a final fit."""
        is_trainable = self.folds != TEST
        if self.in_share is not None:
            is_trainable &= self.in_share
        return is_trainable[self._is_in_past]

    def past_seen(self, folds: int) -> np.ndarray:
        """Mask the students in `past` who train or validate, if the first `folds` folds validate.

        Without --train-share, those are all the students outside the test set.
        """
        if self.by_time is None:
            validates = (self.folds >= VALID) & (self.folds < folds)
        else:
            validates = self.by_time.training_lengths < self.by_time.lengths_before_test
        return self.past_trainable | validates[self._is_in_past]

    @property
    def is_training_student(self) -> np.ndarray:
        """A [students] mask of those with responses in the training set, before --train-share."""
        if self.by_time is None:
            return self.folds > VALID
        return self.by_time.training_lengths > 0

    @property
    def _is_in_past(self) -> np.ndarray:
        if self.by_time is None:
            return np.ones(len(self.folds), bool)
        return self.by_time.lengths_before_test > 0

    @cached_property
    def data_hash(self) -> str:
        """A hash of the cleaned responses, which does not depend on how the source stored them."""
        table = self.interactions.table
        digest = hashlib.sha256()
        for name in (*_HASHED_COLUMNS, *self.interactions.user_columns):
            if name in table:
                digest.update(name.encode() + _column_hash(table[name]))
        return digest.hexdigest()[:_HASH_LENGTH]

    @cached_property
    def split_hash(self) -> str:
        """A hash of the student ids with each one's fold.

        In a split by time, the positions at which a history's validation and test responses begin
        take the fold's place.
        """
        students = self.interactions.students.tolist()
        if self.by_time is None:
            split = [students, self.folds.tolist()]
        else:
            split = [
                students,
                self.by_time.training_lengths.tolist(),
                self.by_time.lengths_before_test.tolist(),
            ]
        return hashlib.sha256(json.dumps(split).encode()).hexdigest()[:_HASH_LENGTH]


def load_interactions(data: Data, reading: ReadOptions = _DEFAULT_READING) -> Interactions:
    """Read and clean a file, folder, URI, DataFrame or named set, however small it is."""
    return _read(data, valid=None, test=None, options=reading)


def load_dataset(
    data: Data,
    *,
    valid: Data | None = None,
    test: Data | None = None,
    reading: ReadOptions = _DEFAULT_READING,
    split_seed: int = 0,
    test_after: str | None = None,
    train_share: float = 1.0,
    by: str | None = None,
) -> Dataset:
    """Read, split and audit data for a search. Refuse it if no model can be trained and scored.

    `valid` and `test` are optional files of held-out students. The split is by student, unless
    `test_after` gives a date. Only `train_share` of the training students are trained on. `by`
    names a column, such as a school, by whose values the scores will be broken down.
    """
    dataset = examine(data, valid=valid, test=test, reading=reading, split_seed=split_seed)
    if test_after is not None:
        dataset = _split_by_time(dataset, test_after)
    if obstacle := obstacle_to_search(dataset):
        raise InputError("\n".join([obstacle, *dataset.interactions.warnings]))
    if train_share < 1:
        dataset = _with_train_share(dataset, train_share, split_seed)
    if by is None:
        return dataset
    read_again = partial(_read, data, valid, test)  # in case the first read skipped that column
    return replace(dataset, groups=read_groups(by, dataset.interactions, read_again))


def examine(
    data: Data,
    *,
    valid: Data | None = None,
    test: Data | None = None,
    reading: ReadOptions = _DEFAULT_READING,
    split_seed: int = 0,
) -> Dataset:
    """Read the data, split it by student and audit it, whether or not it is fit for a search."""
    interactions = _read(data, valid, test, reading)
    dataset = Dataset(
        name=reading.data_name or _default_name(data),
        interactions=interactions,
        folds=split_students(interactions, split_seed),
        credit=_CREDIT_OF_BUILT_IN.get(data, "") if isinstance(data, str) else "",
    )
    size_warnings = _validation_size_warnings(dataset, folds=1)
    return replace(dataset, warnings=(*audit_responses(interactions), *size_warnings))


def _split_by_time(dataset: Dataset, after: str) -> Dataset:
    """Replace the split by student by one in which the responses later than `after` test."""
    interactions = dataset.interactions
    by_time = TimeSplit.of(interactions, after)
    is_validation = by_time.parts(interactions) == PARTS.index("validation")
    valid_counts = _count_by_student(interactions, is_validation & interactions.scored)
    size_warnings = check_validation_size(valid_counts, suggest_folds=False)
    return replace(
        dataset,
        # No student is held out as a whole, so all are put into a fold that trains.
        folds=np.full_like(dataset.folds, VALID + 1),
        by_time=by_time,
        warnings=(*audit_responses(interactions), *size_warnings),
    )


def _with_train_share(dataset: Dataset, share: float, seed: int) -> Dataset:
    """Choose the share of the students that may be trained on. Refuse one that leaves nobody."""
    is_training = dataset.is_training_student
    count = round(share * is_training.sum())
    if count == 0:
        raise InputError(
            f"--train-share {share:g} leaves none of the {is_training.sum():,} training students "
            f"of {dataset.name}. Give a larger share."
        )
    return replace(dataset, in_share=choose_share(dataset.interactions, is_training, count, seed))


def validation_counts_by_student(dataset: Dataset, folds: int) -> np.ndarray:
    """Count each student's scored validation responses, if the first `folds` folds validate.

    The result has the shape [students], and is 0 for the students of other folds and of the test.
    """
    interactions = dataset.interactions
    is_validation_student = (dataset.folds >= VALID) & (dataset.folds < folds)
    counts = _count_by_student(interactions, interactions.scored)
    return np.where(is_validation_student, counts, 0)


def warnings_with_folds(dataset: Dataset, folds: int) -> tuple[str, ...]:
    """Return the data's warnings for a search that cross-validates on `folds` folds.

    `Dataset.warnings` may warn that the validation set is too small, counting only fold 0. That
    warning is taken out, and is worked out again for the `folds` folds together.
    """
    if folds == 1:
        return dataset.warnings
    one_fold_warnings = _validation_size_warnings(dataset, folds=1)
    other_warnings = [warning for warning in dataset.warnings if warning not in one_fold_warnings]
    return (*other_warnings, *_validation_size_warnings(dataset, folds))


def _validation_size_warnings(dataset: Dataset, folds: int) -> list[str]:
    return check_validation_size(
        validation_counts_by_student(dataset, folds), suggest_folds=folds < FOLDS
    )


def _count_by_student(interactions: Interactions, is_counted: np.ndarray) -> np.ndarray:
    """Sum a [responses] mask for each student."""
    return np.add.reduceat(is_counted, interactions.offsets[:-1], dtype=np.int32)


def obstacle_to_search(dataset: Dataset) -> str | None:
    """Say why no model can be trained and scored on the data, or return None if one can."""
    faults = obstacles(dataset.interactions)
    if faults:
        return "\n".join(faults)

    student_count = len(dataset.folds)
    if student_count < limits.MIN_STUDENTS:
        return (
            f"{dataset.name} has too few students: {student_count}, where a search needs at least "
            f"{limits.MIN_STUDENTS}. If there should be more, check --student-column."
        )
    if outcome := _only_outcome(dataset.interactions.table["correct"].to_numpy()):
        return (
            f"All answers in {dataset.name} are {outcome}, so there is nothing to predict. "
            "Check --correct-column, --correct-values and --pass-mark."
        )
    if dataset.by_time is None:
        return _obstacle_in_student_split(dataset)
    return _obstacle_in_time_split(dataset, dataset.by_time)


def _obstacle_in_student_split(dataset: Dataset) -> str | None:
    """Name the first of training, validation and test that lacks right or wrong answers."""
    correct = dataset.interactions.table["correct"].to_numpy()
    first_rows = dataset.interactions.offsets[:-1]
    # Two outcomes for each student are enough to tell whether a set has both 0s and 1s.
    lowest = np.minimum.reduceat(correct, first_rows)
    highest = np.maximum.reduceat(correct, first_rows)
    extremes = np.stack([lowest, highest], axis=1)  # [students, 2]

    advice = "Add students, try another --split-seed, or give a split with --valid and --test."
    for part, is_in_part in student_masks_by_part(dataset.folds).items():
        if not is_in_part.any():
            return f"{dataset.name} has too few students: none falls in the {part} set. {advice}"
        if outcome := _only_outcome(extremes[is_in_part]):
            return f"All answers in the {part} set of {dataset.name} are {outcome}. {advice}"
    return None


def _obstacle_in_time_split(dataset: Dataset, by_time: TimeSplit) -> str | None:
    """Name the first of training, validation and test that lacks right or wrong answers."""
    correct = dataset.interactions.table["correct"].to_numpy()
    part_of_response = by_time.parts(dataset.interactions)
    for index, part in enumerate(PARTS):
        if outcome := _only_outcome(correct[part_of_response == index]):
            return f"All {part} answers of {dataset.name} are {outcome}. Give another --test-after."
    return None


def _only_outcome(correct: np.ndarray) -> str | None:
    """Return "correct" if the outcomes are all 1, "wrong" if they are all 0, and else None."""
    if correct.min() == 1:
        return "correct"
    if correct.max() == 0:
        return "wrong"
    return None


def summary(dataset: Dataset) -> str:
    """Describe the data's size, split and cleaning, for the start of a search.

    The caller prints the warnings, and the credit to a public data set's authors.
    """
    interactions = dataset.interactions
    sentences = [_describe_split(dataset)]
    if dataset.in_share is not None:
        is_training = dataset.is_training_student
        sentences.append(
            f"--train-share keeps {dataset.in_share[is_training].sum():,} of the "
            f"{is_training.sum():,} training students."
        )
    if interactions.dropped:
        sentences.append(f"Rows dropped: {_describe_reasons(interactions.dropped)}.")
    if interactions.merged:
        sentences.append(f"Rows merged: {_describe_reasons(interactions.merged)}.")
    if not interactions.ordered_by:
        sentences.append("Answers are taken in file order.")

    headline = f"{dataset.name} ({interactions.layout}): {_describe_size(interactions)}."
    return "\n".join([headline, " ".join(sentences), *interactions.notes])


def _describe_size(interactions: Interactions) -> str:
    table = interactions.table
    facts = [
        f"{len(interactions.students):,} students",
        f"{len(table):,} responses",
        f"{len(interactions.skills):,} skills",
    ]
    if "item" in table:
        facts.append(f"{len(table['item'].cat.categories):,} items")
    facts.append(f"{table['correct'].mean():.0%} correct")
    return ", ".join(facts)


def _describe_split(dataset: Dataset) -> str:
    if dataset.by_time is not None:
        return dataset.by_time.describe(dataset.interactions)
    sizes = [
        f"{mask.sum():,} {part}" for part, mask in student_masks_by_part(dataset.folds).items()
    ]
    return f"Students: {', '.join(sizes)}."


def _describe_reasons(rows_by_reason: Mapping[str, int]) -> str:
    return ", ".join(f"{rows:,} ({reason})" for reason, rows in rows_by_reason.items())


def _read(data: Data, valid: Data | None, test: Data | None, options: ReadOptions) -> Interactions:
    """Read and clean the user's data with its held-out files, or a built-in data set by name."""
    # A `Reading` is `ReadOptions` plus what a trained model knows of its training data. Keep that.
    reading = options if isinstance(options, Reading) else Reading(**options.non_default_options)
    held_out: dict[str, Data] = {}
    if valid is not None:
        held_out["valid"] = valid
    if test is not None:
        held_out["test"] = test

    if not isinstance(data, str) or data not in _CREDIT_OF_BUILT_IN:  # the user's own data
        return read_sources({"train": data, **held_out}, reading)
    if held_out:
        raise InputError(f"{data} has its own split. Leave out --valid and --test.")
    if data == DEMO:
        return _read_demo(reading)
    return _read_named_set(data, reading)


def _read_named_set(name: str, reading: Reading) -> Interactions:
    """Read a public data set as its authors published it, downloading it if it is not cached."""
    files = fetch(name)
    skill_names = read_skill_names(files.pop("names")) if "names" in files else {}
    interactions = read_sources(files, replace(reading, is_published=True))
    return replace(interactions, skill_names=skill_names)


def _read_demo(reading: Reading) -> Interactions:
    """Simulate the log of `--data demo`, and read it as if it were the user's DataFrame.

    That lets --known-before and --known-after choose among its extra columns, such as `hints`.
    Flags that describe a file, such as --student-column, are ignored.
    """
    simulation = simulate()
    simulated = simulation.interactions
    frame = simulated.table.drop(columns="row").join(simulation.user_column_table)
    demo_reading = Reading(
        known_before=reading.known_before,
        known_after=reading.known_after,
        time_is=reading.time_is,
        inferred_in_training=reading.inferred_in_training,
        rules=reading.rules,
    )
    interactions = read_sources({"train": frame}, demo_reading)
    return replace(interactions, skill_names=simulated.skill_names, layout=simulated.layout)


def _default_name(data: Data) -> str:
    """Name the data by its built-in name, or by its file's name without the extension."""
    if isinstance(data, pd.DataFrame):
        return "dataframe"
    if data in _CREDIT_OF_BUILT_IN:
        return os.fspath(data)
    return data_file_stem(Location.parse(data).name)


def _column_hash(column: pd.Series) -> bytes:
    """Hash a column's values. For a text column, those are its categories and its codes."""
    digest = hashlib.sha256()
    if isinstance(column.dtype, pd.CategoricalDtype):
        digest.update(json.dumps(column.cat.categories.tolist()).encode())
        values = column.array.codes  # Their integer type depends only on the number of categories.
    else:
        values = column.to_numpy()
    digest.update(np.ascontiguousarray(values).view(np.uint8).data)
    return digest.digest()
