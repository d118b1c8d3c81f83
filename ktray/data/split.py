"""Which students train, validate and test."""

import hashlib
from collections.abc import Iterable

import numpy as np

from ktray.data.interactions import Interactions

TEST = -1
VALID = 0
FOLDS = 5
UNASSIGNED = 127  # in a `fold` column: the source gives this student none
FINAL_FOLD = UNASSIGNED  # of a final fit, which holds no fold out
TEST_SHARE = 0.2


def split_students(interactions: Interactions, seed: int = 0) -> np.ndarray:
    """[students] int8: `TEST` or a fold. What the source has settled stays; the rest is hashed."""
    for_test, for_fold = _draws(interactions.students.tolist(), seed)
    first_rows = interactions.table.iloc[interactions.offsets[:-1]]
    parts = np.full(len(first_rows), "train")
    if interactions.parts:
        parts = first_rows["file"].map(interactions.parts).to_numpy(dtype=str)

    lowest = VALID + 1 if "valid" in interactions.parts.values() else VALID
    folds = (lowest + for_fold * (FOLDS - lowest)).astype(np.int8)
    if "fold" in first_rows:
        own = first_rows["fold"].to_numpy()
        folds = np.where((own == TEST) | ((own >= lowest) & (own != UNASSIGNED)), own, folds)
    folds[parts == "valid"] = VALID
    folds[parts == "test"] = TEST
    if "test" not in interactions.parts.values() and not (folds == TEST).any():
        folds[(for_test < TEST_SHARE) & (parts == "train")] = TEST
    return folds


def comes_with_validation(interactions: Interactions) -> bool:
    """Tell whether a file or a `fold` column says which students validate."""
    if "valid" in interactions.parts.values():
        return True
    return "fold" in interactions.table and bool((interactions.table["fold"] == VALID).any())


def parts_of(folds: np.ndarray) -> dict[str, np.ndarray]:
    """For each part of the split, a mask of its students."""
    return {"training": folds > VALID, "validation": folds == VALID, "test": folds == TEST}


def _draws(students: Iterable[str], seed: int) -> np.ndarray:
    """[2, students]: numbers in [0, 1) that depend on nothing but the id and the seed."""
    digests = b"".join(
        hashlib.sha256(f"{seed}:{student}".encode()).digest()[:8] for student in students
    )
    return np.frombuffer(digests, dtype=">u4").reshape(-1, 2).T / 2**32
