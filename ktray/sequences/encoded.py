"""A data set in a model's indices: what trains, and what is scored."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from ktray.data.dataset import Dataset
from ktray.data.spans import spans
from ktray.data.split import FINAL_FOLD, TEST, VALID
from ktray.sequences.breaks import HIDDEN_NOTE, Breaks
from ktray.sequences.histories import Histories
from ktray.sequences.vocabulary import Vocabulary
from ktray.sequences.windows import Split, Windows

Repeat = tuple[int, int]  # a fit's fold and seed


@dataclass(frozen=True)
class TrainingData:
    """The responses outside the test."""

    histories: Histories
    folds: np.ndarray  # [students]
    skill_ids: tuple[str, ...] = ()  # by index
    item_ids: tuple[str, ...] = ()
    trained: np.ndarray | None = None  # [students]: in a split by time, how many responses train

    def split(self, fold: int) -> Split:
        """Return what a fit trains on and what it is scored on.

        A final fit trains on everything. Its score, on responses that it has seen, only shows
        whether the fit has gone wrong.
        """
        histories = self.histories
        if fold == FINAL_FOLD:
            everyone = np.ones(histories.students, bool)
            return Split(_whole(histories, everyone), self.split(VALID).scored)
        if self.trained is not None:
            return Split(
                _scoring(histories, self.trained, np.zeros_like(self.trained)),
                _scoring(histories, histories.lengths, self.trained),
            )
        held_out = self.folds == fold
        return Split(_whole(histories, ~held_out), _whole(histories, held_out))


@dataclass(frozen=True)
class EncodedDataset:
    dataset: Dataset
    vocabulary: Vocabulary
    histories: Histories  # of all students

    @classmethod
    def of(cls, dataset: Dataset) -> Self:
        vocabulary = Vocabulary.of(dataset.past, np.flatnonzero(dataset.past_folds != TEST))
        if any(column.breaks == Breaks.HIDDEN for column in vocabulary.columns):
            notes = (*dataset.interactions.notes, HIDDEN_NOTE)
            dataset = replace(dataset, interactions=replace(dataset.interactions, notes=notes))
        return cls(dataset, vocabulary, vocabulary.encode(dataset.interactions))

    @cached_property
    def training(self) -> TrainingData:
        """All that trials receive."""
        dataset, ids = self.dataset, (tuple(self.vocabulary.skill_ids), self.vocabulary.item_ids)
        if by_time := dataset.by_time:
            past, trained = self.vocabulary.encode(dataset.past), by_time.trained[by_time.known > 0]
            return TrainingData(past, dataset.past_folds, *ids, trained)
        students = np.flatnonzero(dataset.folds != TEST)
        return TrainingData(self.histories.take(students), dataset.folds[students], *ids)

    def students(self, fold: int) -> np.ndarray:
        return self.histories.offsets.searchsorted(self.scored(fold).starts)

    def scored(self, fold: int) -> Windows:
        """What a fold or the test scores, each stretch with the history before it."""
        histories = self.histories
        by_time = self.dataset.by_time
        if by_time is None:
            return _whole(histories, self.dataset.folds == fold)
        if fold == TEST:
            return _scoring(histories, histories.lengths, by_time.known)
        return _scoring(histories, by_time.known, by_time.trained)

    def fold(self, fold: int) -> Histories:
        """All that is in view when the fold is scored."""
        scored = self.scored(fold)
        return self.histories.cut(scored.starts, scored.lengths)

    def answers(self, fold: int) -> np.ndarray:
        return self.histories.correct[self.scored(fold).scored_rows()]

    @cached_property
    def scored_hash(self) -> str:
        """Equal for runs that validate and test on the same answers of the same students."""
        digest = hashlib.sha256()
        for fold in (0, TEST):
            names, histories = self.dataset.interactions.students, self.fold(fold)
            who = [names[self.students(fold)].tolist(), histories.lengths.tolist()]
            who += [self.scored(fold).context.tolist()] * bool(self.dataset.by_time)
            digest.update(json.dumps(who).encode() + histories.correct.tobytes())
            if histories.scored is not None:
                digest.update(histories.scored.tobytes())
        return digest.hexdigest()[:16]

    def table(self, predictions: Mapping[Repeat, np.ndarray]) -> pd.DataFrame:
        """The rows of predictions/MODEL.parquet."""
        repeats = sorted(predictions)
        probability = np.concatenate([predictions[repeat] for repeat in repeats])
        if (key := tuple(repeats)) not in self._tables:
            self._tables.clear()
            self._tables[key] = self._responses(repeats)
        return self._tables[key].assign(probability=probability)

    @cached_property
    def _tables(self) -> dict[tuple[Repeat, ...], pd.DataFrame]:
        """The latest, which the next model most likely shares."""
        return {}

    def _responses(self, repeats: Sequence[Repeat]) -> pd.DataFrame:
        table = pd.concat([self._rows(*repeat) for repeat in repeats], ignore_index=True)
        for column in ("student", "skill", "item"):  # Training students' ids stay out of the file.
            table[column] = table[column].astype("category").cat.remove_unused_categories()
        return table

    def _rows(self, fold: int, seed: int) -> pd.DataFrame:
        scored = self.scored(fold)
        source = self.dataset.interactions.table.iloc[scored.scored_rows()]
        split = np.full(len(source), fold == TEST, np.int8)
        no_items = pd.Categorical.from_codes(np.full(len(source), -1), pd.Index([], dtype="str"))
        return pd.DataFrame(
            {
                "split": pd.Categorical.from_codes(split, ["valid", "test"]),
                "fold": np.int8(fold),
                "seed": np.int64(seed),
                "student": source["student"].array,
                "position": spans(np.zeros_like(scored.starts), scored.lengths)[scored.scored()],
                "skill": source["skill"].array,
                "item": source["item"].array if "item" in source else no_items,
                "correct": source["correct"].to_numpy(),
            }
        )


def _whole(histories: Histories, students: np.ndarray) -> Windows:
    """Score the whole history of each student that the mask marks."""
    return _scoring(histories, histories.lengths * students, np.zeros_like(histories.lengths))


def _scoring(histories: Histories, lengths: np.ndarray, context: np.ndarray) -> Windows:
    """Score each history from `context` up to `lengths`, without the students who have none."""
    windows = Windows(histories.offsets[:-1], lengths, context, histories.scored)
    return windows[context < lengths]
