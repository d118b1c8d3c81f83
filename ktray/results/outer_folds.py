"""Find the runs that are folds of one cross-validation, in which each fold has its own test set.

Some data sets are published as five triples of training, validation and test files. Each triple is
searched in a run of its own, and a paper reports the mean over the five test sets. These are called
*outer* folds here, to tell them from those of --folds, which share one test set.

Runs are outer folds if they were given the same --data-name, their data has the same size, and no
student is in two of their test sets. The column `scored` has a hash of a run's held-out responses.
"""

import itertools

import pandas as pd

from ktray.errors import KtrayError
from ktray.results.gathered import Gathered, with_test_scores
from ktray.results.train_shares import without_share
from ktray.runs.record import RunRecord

# Two students hardly ever match by chance in so many right answers and as many wrong ones.
_ANSWERS_THAT_IDENTIFY = 10


def find_outer_folds(gathered: Gathered) -> list[list[str]]:
    """List the hashes of the folds of each data set that has several.

    If runs were given their test sets but are not folds, a note in `gathered.notes` says why.
    """
    rows = with_test_scores(gathered.table)
    candidates = [run for run, record in gathered.records.items() if _may_be_a_fold(record)]
    rows = rows[rows["run"].isin(candidates)]
    rows = rows.assign(held_out=rows["scored"].map(without_share)).drop_duplicates("held_out")
    data_sets = []
    for data_name, folds in rows.groupby("data", sort=False):
        if len(folds) < 2:
            continue
        obstacle = _unequal_data(folds, gathered) or _shared_students(folds, gathered)
        if obstacle is None:
            data_sets.append(folds["held_out"].tolist())
        elif any(_was_given_its_test(gathered.records[run]) for run in folds["run"]):
            gathered.notes.append(f"The runs on {data_name} are not taken as folds. {obstacle}")
    return data_sets


def _may_be_a_fold(record: RunRecord) -> bool:
    """Tell whether the user named the run's data, and it was split by student."""
    return record.settings.reading.data_name is not None and record.settings.test_after is None


def _was_given_its_test(record: RunRecord) -> bool:
    return record.settings.test is not None or "fold" in record.columns


def _unequal_data(folds: pd.DataFrame, gathered: Gathered) -> str | None:
    """Name two runs whose data differ in size, if any. `folds` has a leaderboard row for each."""
    # A summary's first line counts the students, responses, skills and items in all the files.
    sizes = {run: gathered.records[run].data_summary.splitlines()[0] for run in folds["run"]}
    for first, second in itertools.pairwise(sizes):
        if sizes[first] != sizes[second]:
            return f"Their data differ: {first} read {sizes[first]} {second} read {sizes[second]}"
    return None


def _shared_students(folds: pd.DataFrame, gathered: Gathered) -> str | None:
    """Name two runs whose test sets overlap, if any. `folds` has a leaderboard row for each."""
    # Without a column of students, each file's students are numbered, so ids identify nobody.
    have_ids = all("student" in gathered.records[run].columns for run in folds["run"])
    students_by_run = {}
    for row in folds.itertuples():
        try:
            responses = gathered.folders[row.run].read_predictions(row.model, "test")
        except KtrayError as error:
            return str(error)
        if have_ids:
            students_by_run[row.run] = set(responses["student"].unique())
        else:
            students_by_run[row.run] = _hash_histories(responses)
    for first, second in itertools.combinations(students_by_run, 2):
        if not students_by_run[first].isdisjoint(students_by_run[second]):
            return f"The test sets of {first} and {second} share students, who would count twice."
    return None


def _hash_histories(responses: pd.DataFrame) -> set[int]:
    """Return a hash of each history that is varied enough to identify its student.

    If none is, all are returned, since it is safer to take two students for one than the reverse.
    """
    columns = ["position", "skill", "item", "correct"]
    hashes = pd.util.hash_pandas_object(responses[columns], index=False)
    students = (
        responses.assign(hash=hashes, wrong=responses["correct"] == 0)
        .groupby("student", observed=True)
        .agg(hash=("hash", "sum"), answers=("wrong", "size"), wrong=("wrong", "sum"))
    )
    has_enough_wrong = students["wrong"] >= _ANSWERS_THAT_IDENTIFY
    has_enough_right = students["answers"] - students["wrong"] >= _ANSWERS_THAT_IDENTIFY
    identifiable = students[has_enough_wrong & has_enough_right]
    return set(students["hash"] if identifiable.empty else identifiable["hash"])
