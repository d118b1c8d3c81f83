"""Assign each student to the test set or to one of five cross-validation folds.

Fold 0 validates, and the others train. Unless the data brings a split, a student's place depends
only on a hash of their id and the seed, so neither row order nor a growing log moves anyone.
"""

import hashlib
from collections.abc import Iterable

import numpy as np

from ktray.data.interactions import Interactions

TEST = -1
VALID = 0
FOLDS = 5
UNASSIGNED = 127  # in a `fold` column: the source gives this student no fold
FINAL_FOLD = UNASSIGNED  # No student is in it, so a fit that holds it out trains on all folds.
TEST_SHARE = 0.2


def split_students(interactions: Interactions, seed: int = 0) -> np.ndarray:
    """Return each student's fold, or `TEST`, as [students] int8.

    Being in the file of --valid or --test decides first, then a `fold` column, and then the hash of
    the id. If the data has no test students, about a fifth of those in the training files become
    them.
    """
    test_draws, fold_draws, _ = _hash_to_uniform(interactions.students.tolist(), seed)
    first_rows = interactions.table.iloc[interactions.offsets[:-1]]
    if interactions.split_of_file:
        file_splits = first_rows["file"].map(interactions.split_of_file).to_numpy(dtype=str)
    else:
        file_splits = np.full(len(first_rows), "train")
    has_valid_file = "valid" in interactions.split_of_file.values()
    has_test_file = "test" in interactions.split_of_file.values()

    # A validation file takes fold 0 for itself, and leaves the other students folds 1 to 4.
    lowest_free_fold = VALID + 1 if has_valid_file else VALID
    folds = (lowest_free_fold + fold_draws * (FOLDS - lowest_free_fold)).astype(np.int8)
    if "fold" in first_rows:
        column_folds = first_rows["fold"].to_numpy()
        is_free_fold = (column_folds >= lowest_free_fold) & (column_folds != UNASSIGNED)
        folds = np.where(is_free_fold | (column_folds == TEST), column_folds, folds)
    folds[file_splits == "valid"] = VALID
    folds[file_splits == "test"] = TEST

    if not has_test_file and not (folds == TEST).any():
        folds[(test_draws < TEST_SHARE) & (file_splits == "train")] = TEST
    return folds


def choose_share(
    interactions: Interactions, is_training: np.ndarray, count: int, seed: int
) -> np.ndarray:
    """Return a [students] mask with `count` of the students that `is_training` marks.

    They are those with the lowest hashes, so a smaller count gives a subset of a larger one. Any
    other student with so low a hash is in the mask too. A fit that holds out another fold, or none,
    therefore trains on about the same share of its students.
    """
    _, _, draws = _hash_to_uniform(interactions.students.tolist(), seed)
    highest_draw = np.sort(draws[is_training])[count - 1]
    return draws <= highest_draw


def comes_with_validation(interactions: Interactions) -> bool:
    """Tell whether a file or a `fold` column says which students validate."""
    if "valid" in interactions.split_of_file.values():
        return True
    return "fold" in interactions.table and bool((interactions.table["fold"] == VALID).any())


def student_masks_by_part(folds: np.ndarray) -> dict[str, np.ndarray]:
    """Return a [students] mask for each of "training", "validation" and "test"."""
    return {"training": folds > VALID, "validation": folds == VALID, "test": folds == TEST}


def _hash_to_uniform(students: Iterable[str], seed: int) -> np.ndarray:
    """Return [3, students] uniform numbers in [0, 1) that depend only on the id and the seed.

    They are the first three 32-bit words of a SHA-256 digest.
    """
    digests = b"".join(
        hashlib.sha256(f"{seed}:{student}".encode()).digest()[:12] for student in students
    )
    words = np.frombuffer(digests, dtype=">u4").reshape(-1, 3)
    return words.T / 2**32
