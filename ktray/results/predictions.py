"""The stored predictions, from which every score is computed."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from ktray.data.dataset import Dataset
from ktray.data.histories import Histories, spans
from ktray.data.split import TEST
from ktray.data.vocabulary import Vocabulary
from ktray.training.fit import TrainingData

Repeat = tuple[int, int]  # a fit's fold and seed


@dataclass(frozen=True)
class Prepared:
    """A data set in a model's indices."""

    dataset: Dataset
    vocabulary: Vocabulary
    histories: Histories  # of all students

    @classmethod
    def of(cls, dataset: Dataset) -> Self:
        vocabulary = Vocabulary.of(dataset.interactions, np.flatnonzero(dataset.folds != TEST))
        return cls(dataset, vocabulary, vocabulary.encode(dataset.interactions))

    @cached_property
    def training(self) -> TrainingData:
        """All that trials receive."""
        students = np.flatnonzero(self.dataset.folds != TEST)
        return TrainingData(self.histories.take(students), self.dataset.folds[students])

    def students(self, fold: int) -> np.ndarray:
        return np.flatnonzero(self.dataset.folds == fold)

    def fold(self, fold: int) -> Histories:
        return self.histories.take(self.students(fold))

    @cached_property
    def scored_hash(self) -> str:
        """Equal for runs that validate and test on the same answers of the same students."""
        digest = hashlib.sha256()
        for fold in (0, TEST):
            names, histories = self.dataset.interactions.students, self.fold(fold)
            who = [names[self.students(fold)].tolist(), histories.lengths.tolist()]
            digest.update(json.dumps(who).encode() + histories.correct.tobytes())
        return digest.hexdigest()[:16]

    def table(self, predictions: Mapping[Repeat, np.ndarray]) -> pd.DataFrame:
        """The rows of predictions/MODEL.parquet."""
        parts = [self._rows(fold, seed, p) for (fold, seed), p in sorted(predictions.items())]
        table = pd.concat(parts, ignore_index=True)
        for column in ("student", "skill", "item"):  # Training students' ids stay out of the file.
            table[column] = table[column].astype("category").cat.remove_unused_categories()
        return table

    def _rows(self, fold: int, seed: int, probability: np.ndarray) -> pd.DataFrame:
        students = self.students(fold)
        source = self.dataset.interactions.table.iloc[self.histories.rows_of(students)]
        split = np.full(len(source), fold == TEST, np.int8)
        no_items = pd.Categorical.from_codes(np.full(len(source), -1), pd.Index([], dtype="str"))
        return pd.DataFrame(
            {
                "split": pd.Categorical.from_codes(split, ["valid", "test"]),
                "fold": np.int8(fold),
                "seed": np.int64(seed),
                "student": source["student"].array,
                "position": spans(np.zeros_like(students), self.histories.lengths[students]),
                "skill": source["skill"].array,
                "item": source["item"].array if "item" in source else no_items,
                "correct": source["correct"].to_numpy(),
                "probability": probability,
            }
        )
