"""Encode a data set as a model's indices, and select the responses that train and that are scored.

A data set is split either by student or by time. In a split by student, each fold has whole
histories. In a split by time, each history has up to three stretches:

    responses:  0 ……… train ……… | ……… validation ……… | ……… test ……… end

For each student, the two cuts lie at `by_time.training_lengths` and `by_time.lengths_before_test`.

A *fit* is one training run, which holds out one cross-validation fold for validation. The *final
fit* (`FINAL_FOLD`) holds out none. A *window* is a stretch of one student's history. Its *context*
is the leading responses that a model reads but is not scored on. `histories.scored` can exclude
further responses from scoring, such as suspected duplicates.
"""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from ktray.data.dataset import Dataset
from ktray.data.split import FINAL_FOLD, TEST, VALID
from ktray.sequences.breaks import HIDDEN_BREAKS_NOTE, Breaks
from ktray.sequences.feature_columns import feature_columns
from ktray.sequences.histories import Histories
from ktray.sequences.vocabulary import Vocabulary
from ktray.sequences.windows import Split, Windows

Repeat = tuple[int, int]  # the fold and the seed of one fit

_HASH_LENGTH = 16  # hexadecimal digits


@dataclass(frozen=True)
class TrainingData:
    """The training and validation responses. Trials receive only this, and never see the test."""

    histories: Histories
    folds: np.ndarray  # [students]: each student's cross-validation fold
    skill_ids: tuple[str, ...] = ()  # by index
    item_ids: tuple[str, ...] = ()  # by index
    trained: np.ndarray | None = None  # [students]: in a split by time, how many responses train
    # [students]: whom --train-share lets a fit train on. The others can only be validated on.
    is_trainable: np.ndarray | None = None
    # [responses]: the log's item ids. They are given only with --train-share, which leaves some
    # validation items out of the vocabulary. A model may still have vectors for those.
    item_cells: pd.Categorical | None = None

    def split(self, fold: int) -> Split:
        """Return the responses that a fit for this fold trains on, and those it is validated on.

        The final fit holds nothing out, and is scored on the usual validation responses. It has
        trained on those, or on a share of them, so the score only shows a fault in training.
        """
        histories = self.histories
        # [students]: how many of each student's first responses are trained on
        if fold == FINAL_FOLD:
            training_lengths = histories.lengths
            scored = self.split(VALID).scored
        elif self.trained is not None:  # A split by time has one validation period, and no folds.
            training_lengths = self.trained
            scored = _windows_scored_between(histories, self.trained, histories.lengths)
        else:
            is_held_out = self.folds == fold
            training_lengths = np.where(is_held_out, 0, histories.lengths)
            scored = _whole_windows(histories, is_held_out)

        if self.is_trainable is not None:
            training_lengths = np.where(self.is_trainable, training_lengths, 0)
        from_the_start = np.zeros_like(training_lengths)
        train = _windows_scored_between(histories, from_the_start, training_lengths)
        return Split(train=train, scored=scored)


@dataclass(frozen=True)
class EncodedDataset:
    """A whole data set, test included, with the vocabulary that turned its ids into indices.

    Where a method takes a `fold`, that is a cross-validation fold or `TEST`.
    """

    dataset: Dataset
    vocabulary: Vocabulary
    histories: Histories  # of all students

    @classmethod
    def of(cls, dataset: Dataset) -> Self:
        """Build a vocabulary from the responses that may be trained on, and encode them all."""
        vocabulary = _build_vocabulary(dataset)
        # Tell the user if models may not see the time between answers, since it gives outcomes
        # away.
        if any(column.breaks == Breaks.HIDDEN for column in vocabulary.columns):
            notes = (*dataset.interactions.notes, HIDDEN_BREAKS_NOTE)
            dataset = replace(dataset, interactions=replace(dataset.interactions, notes=notes))
        return cls(dataset, vocabulary, vocabulary.encode(dataset.interactions))

    @cached_property
    def training(self) -> TrainingData:
        """The data without its test responses, which is all that a trial receives."""
        dataset = self.dataset
        skill_ids = tuple(self.vocabulary.skill_ids)
        item_ids = self.vocabulary.item_ids
        if dataset.by_time is None:
            students = np.flatnonzero(dataset.folds != TEST)
            histories = self.histories.take(students)
            return TrainingData(
                histories,
                dataset.folds[students],
                skill_ids,
                item_ids,
                is_trainable=dataset.past_trainable[students],
                item_cells=_item_cells_outside_test(dataset),
            )

        # In a split by time, `dataset.past` is the log before the test period. It lacks the
        # students who began later, so they are left out of `trained` too.
        answered_before_test = dataset.by_time.lengths_before_test > 0
        trained = dataset.by_time.training_lengths[answered_before_test]
        histories = self.vocabulary.encode(dataset.past)
        return TrainingData(
            histories,
            dataset.past_folds,
            skill_ids,
            item_ids,
            trained,
            dataset.past_trainable,
            _item_cells_outside_test(dataset),
        )

    def students(self, fold: int) -> np.ndarray:
        """Return the indices of the students who are scored in a fold."""
        # A window starts at its student's first row, so that row's place in `offsets` is the
        # student.
        return self.histories.offsets.searchsorted(self.scored_windows(fold).starts)

    def scored_windows(self, fold: int) -> Windows:
        """Return a window for each student who is scored in a fold.

        A window starts at the student's first response. In a split by time, the responses before
        the scored period are its context.
        """
        histories = self.histories
        by_time = self.dataset.by_time
        if by_time is None:
            return _whole_windows(histories, self.dataset.folds == fold)
        if fold == TEST:
            return _windows_scored_between(
                histories, by_time.lengths_before_test, histories.lengths
            )
        return _windows_scored_between(
            histories, by_time.training_lengths, by_time.lengths_before_test
        )

    def fold_histories(self, fold: int) -> Histories:
        """Return the histories that a model reads when it is scored on a fold, context included."""
        windows = self.scored_windows(fold)
        return self.histories.cut(windows.starts, windows.lengths)

    def answers(self, fold: int) -> np.ndarray:
        """Return the outcomes (0 or 1) of a fold's scored responses."""
        return self.histories.correct[self.scored_windows(fold).scored_rows()]

    @cached_property
    def scored_hash(self) -> str:
        """A hash that is equal for runs that validate and test on the same students' answers.

        It shows whether two runs' scores can be compared. Leaderboards store it, so the way in
        which it is computed must not change.
        """
        digest = hashlib.sha256()
        student_ids = self.dataset.interactions.students
        for fold in (VALID, TEST):
            histories = self.fold_histories(fold)
            layout = [student_ids[self.students(fold)].tolist(), histories.lengths.tolist()]
            if self.dataset.by_time is not None:
                layout.append(self.scored_windows(fold).context.tolist())
            digest.update(json.dumps(layout).encode() + histories.correct.tobytes())
            if histories.scored is not None:
                digest.update(histories.scored.tobytes())
        return digest.hexdigest()[:_HASH_LENGTH]

    def predictions_table(self, predictions: Mapping[Repeat, np.ndarray]) -> pd.DataFrame:
        """Build the table for `predictions/MODEL.parquet`: each response with its prediction.

        `predictions` maps each (fold, seed) to the probabilities of that fold's scored responses.
        """
        repeats = tuple(sorted(predictions))
        probability = np.concatenate([predictions[repeat] for repeat in repeats])
        # All columns but `probability` depend only on the folds and seeds, which most models share.
        # So the latest table of them is kept.
        cache = self._response_table_cache
        if repeats not in cache:
            cache.clear()
            cache[repeats] = self._response_table(repeats)
        return cache[repeats].assign(probability=probability)

    @cached_property
    def _response_table_cache(self) -> dict[tuple[Repeat, ...], pd.DataFrame]:
        """The latest `_response_table`, since the next model most likely has the same folds."""
        return {}

    def _response_table(self, repeats: Sequence[Repeat]) -> pd.DataFrame:
        """List the scored responses of each (fold, seed), one after the other."""
        parts = (self._scored_responses(fold, seed) for fold, seed in repeats)
        table = pd.concat(parts, ignore_index=True)
        # A categorical column is saved with all its categories. Dropping the unused ones keeps the
        # training students' ids out of the file.
        for column in ("student", "skill", "item"):
            table[column] = table[column].astype("category").cat.remove_unused_categories()
        return table

    def _scored_responses(self, fold: int, seed: int) -> pd.DataFrame:
        """List a fold's scored responses with their original ids, labelled by fold and seed."""
        windows = self.scored_windows(fold)
        responses = self.dataset.interactions.table.iloc[windows.scored_rows()]
        split_names = ["valid", "test"]
        split_code = split_names.index("test" if fold == TEST else "valid")
        split_codes = np.full(len(responses), split_code, np.int8)
        if "item" in responses:
            items = responses["item"].array
        else:
            all_missing = np.full(len(responses), -1)
            items = pd.Categorical.from_codes(all_missing, pd.Index([], dtype="str"))
        return pd.DataFrame(
            {
                "split": pd.Categorical.from_codes(split_codes, split_names),
                "fold": np.int8(fold),
                "seed": np.int64(seed),
                "student": responses["student"].array,
                "position": windows.positions()[windows.scored_mask()],
                "skill": responses["skill"].array,
                "item": items,
                "correct": responses["correct"].to_numpy(),
            }
        )


def _build_vocabulary(dataset: Dataset) -> Vocabulary:
    """Collect the ids and the categories of the students whom some fit may train on."""
    # `past` is the log before the test period of a split by time, or else the whole log.
    past = dataset.past
    vocabulary = Vocabulary.of(past, np.flatnonzero(dataset.past_trainable))
    if dataset.in_share is None or "time" not in past.table:
        return vocabulary
    # A few students may not show that the time between answers gives outcomes away, and a small
    # share would then score too well. So that is judged on everyone outside the test.
    is_outside_test = np.repeat(dataset.past_folds != TEST, np.diff(past.offsets))
    time_column, *_ = feature_columns(past, is_outside_test)
    _, *user_columns = vocabulary.columns
    return replace(vocabulary, columns=(time_column, *user_columns))


def _item_cells_outside_test(dataset: Dataset) -> pd.Categorical | None:
    """Return `TrainingData.item_cells`, or None if the vocabulary has all of those items."""
    past = dataset.past
    if dataset.in_share is None or "item" not in past.table:
        return None
    is_outside_test = np.repeat(dataset.past_folds != TEST, np.diff(past.offsets))
    return past.table["item"].array[is_outside_test].remove_unused_categories()


def _whole_windows(histories: Histories, is_chosen: np.ndarray) -> Windows:
    """Make a window of the whole history of each student that `is_chosen` [students] marks."""
    ends = np.where(is_chosen, histories.lengths, 0)
    return _windows_scored_between(histories, np.zeros_like(ends), ends)


def _windows_scored_between(histories: Histories, first: np.ndarray, end: np.ndarray) -> Windows:
    """Make a window for each student that scores the positions from `first` up to `end`.

    Both are [students]. The responses before `first` are the window's context. Students with
    nothing to score are left out.
    """
    windows = Windows(
        starts=histories.offsets[:-1], lengths=end, context=first, scorable=histories.scored
    )
    return windows[first < end]
