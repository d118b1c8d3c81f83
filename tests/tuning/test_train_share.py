"""`--train-share` trains on some of the students, and scores the same responses as a full run."""

import numpy as np
import pandas as pd
import pytest

from ktray.data.dataset import load_dataset
from ktray.data.options import ReadOptions
from ktray.data.split import FINAL_FOLD, FOLDS, TEST, VALID
from ktray.errors import InputError
from ktray.report.sentences import repeat_command
from ktray.runs.leaderboard import read_leaderboard
from ktray.runs.weights import SavedModel
from ktray.sequences.breaks import Breaks
from ktray.sequences.encoded import EncodedDataset
from ktray.serving.loading import load_export
from ktray.tuning.preparation import prepare
from ktray.tuning.refit import refit_run
from tests.small_runs import make_run, simulated_log


@pytest.fixture(scope="module")
def log():
    return simulated_log().astype({"student": "str", "skill": "str", "item": "str"})


def trained_students(dataset, fold=VALID):
    """Return the ids of the students whom the fit of a fold trains on."""
    training = EncodedDataset.of(dataset).training
    indices = training.histories.offsets.searchsorted(training.split(fold).train.starts)
    return set(dataset.past.students[dataset.past_folds != TEST][indices])


def middle_date(log):
    return str(log["time"].median().date())


@pytest.mark.parametrize("split", ["by student", "by time", "given"])
def test_a_share_is_part_of_a_larger_one_and_is_scored_on_the_same_responses(log, split):
    flags = {}
    if split == "by time":
        flags = {"test_after": middle_date(log)}
    if split == "given":
        log = log.assign(fold=pd.factorize(log["student"])[0] % 6 - 1)
    datasets = [load_dataset(log, train_share=share, **flags) for share in (0.1, 0.5, 1)]
    tenth, half, everyone = (trained_students(dataset) for dataset in datasets)

    assert tenth < half < everyone
    assert (len(tenth), len(half)) == (round(len(everyone) / 10), round(len(everyone) / 2))
    assert len({EncodedDataset.of(dataset).scored_hash for dataset in datasets}) == 1
    assert trained_students(load_dataset(log[::-1], train_share=0.1, **flags)) == tenth
    assert trained_students(load_dataset(log, train_share=0.1, split_seed=1, **flags)) != tenth


def test_each_fold_and_the_final_fit_train_on_the_share_and_validate_on_everyone(log):
    whole = load_dataset(log)
    shared = load_dataset(log, train_share=0.3)
    in_share = set(shared.interactions.students[shared.in_share])
    for fold in (*range(FOLDS), FINAL_FOLD):
        candidates = trained_students(whole, fold)
        assert trained_students(shared, fold) == candidates & in_share
        assert 0.25 < len(candidates & in_share) / len(candidates) < 0.35
        scored = [EncodedDataset.of(data).training.split(fold).scored for data in (whole, shared)]
        np.testing.assert_array_equal(scored[0].scored_rows(), scored[1].scored_rows())


@pytest.mark.parametrize("by_time", [False, True])
def test_nothing_of_the_students_left_out_reaches_a_model(log, tmp_path, by_time):
    split = {"test_after": middle_date(log)} if by_time else {}
    log = log.assign(seconds=np.arange(len(log)) % 7 * 1.5, device="phone")
    dataset = load_dataset(log, train_share=0.2, **split)
    is_left_out = dataset.is_training_student & ~dataset.in_share
    if by_time:  # A student with later responses is scored on them, from the whole history.
        is_left_out &= dataset.by_time.training_lengths == np.diff(dataset.interactions.offsets)
    rows = log["student"].isin(dataset.interactions.students[is_left_out])
    assert rows.any()
    changed = log.copy()
    changed.loc[rows, "correct"] = 1 - log["correct"]
    changed.loc[rows, "seconds"] *= 1000
    changed.loc[rows, ["skill", "item", "device"]] = "new " + log[["skill", "item", "device"]]

    flags = {"train_share": 0.2, "trials": 1, "max_epochs": 1, **split}
    reading = ReadOptions(known_after=("seconds", "device"))
    first, second = (
        make_run(tmp_path / name, data, ["trees"], reading=reading, **flags)
        for name, data in [("first", log), ("second", changed)]
    )
    assert read_leaderboard(first)["final_fit"].all()
    for model in ("trees", "mean"):
        vocabularies = [SavedModel.read(run.weights(model)).vocabulary for run in (first, second)]
        assert vocabularies[0] == vocabularies[1]
        for part in ("valid", "test"):
            predictions = [run.read_predictions(model, part) for run in (first, second)]
            pd.testing.assert_frame_equal(*predictions, check_exact=True)


def test_a_time_that_gives_answers_away_is_hidden_however_small_the_share(log):
    is_slow = (log["correct"] == 0) & (np.arange(len(log)) % 5 == 0)
    days = (0.01 + is_slow).groupby(log["student"]).cumsum()
    log = log.assign(time=pd.Timestamp("2025-01-01") + pd.to_timedelta(days, "D").dt.round("s"))
    (time,) = EncodedDataset.of(load_dataset(log, train_share=0.007)).vocabulary.columns
    assert time.breaks == Breaks.HIDDEN


def test_a_small_log_gets_the_same_folds_at_every_share(small_log, tmp_path):
    search = prepare({"data": small_log, "results": tmp_path, "train_share": 0.2})
    assert (search.settings.folds, search.settings.final_fit) == (5, True)


@pytest.mark.parametrize(
    ("flags", "fact"),
    [
        *[({"train_share": share}, "0.1 for 10%") for share in (0, -0.1, 1.5, 10)],
        ({"train_share": float("nan")}, "finite"),
        ({"train_share": 0.001}, "leaves none"),
    ],
)
def test_an_impossible_share_is_refused(small_log, tmp_path, flags, fact):
    with pytest.raises(InputError, match=f"--train-share.*{fact}"):
        prepare({"data": small_log, "results": tmp_path} | flags)


def test_a_share_that_leaves_one_folds_fit_nobody_is_refused(log, tmp_path):
    dataset = load_dataset(log, train_share=0.1)
    in_share = dataset.interactions.students[dataset.in_share]
    folds = pd.factorize(log["student"])[0] % 6 - 1
    log = log.assign(fold=np.where(log["student"].isin(in_share), 3, folds))
    flags = {"data": log, "results": tmp_path, "model": "logistic", "train_share": 0.05}
    assert prepare(flags | {"folds": 3}).settings.folds == 3
    with pytest.raises(InputError, match="when fold 3 is held out"):
        prepare(flags | {"folds": 5})


def test_a_resume_and_the_printed_command_keep_the_share_and_a_refit_drops_it(search, small_log):
    run = search(train_share=0.25, trials=1, max_epochs=1)
    with pytest.raises(InputError, match=r"--train-share was 0\.25"):
        search(resume=True, train_share=0.5)
    search(resume=True, folds=2, seeds=2)
    dataset = load_dataset(small_log, train_share=0.25)
    training = EncodedDataset.of(dataset).training
    fits = SavedModel.read(run.weights("logistic")).fits
    assert len(fits) == 4
    for fit in fits:
        assert fit.shape.responses == training.split(fit.fold).train.lengths.sum()
    # `ktray evaluate` leaves out those who trained or validated, and scores the others.
    seen = load_export(run.root.path).notes.seen.recognise(dataset.interactions)
    is_used = (dataset.in_share | (dataset.folds < 2)) & (dataset.folds != TEST)
    np.testing.assert_array_equal(seen[dataset.interactions.offsets[:-1]], is_used)
    assert "--train-share 0.25" in repeat_command(run.read_record(), read_leaderboard(run))

    new = refit_run(run.root.path, str(small_log), ReadOptions(), results=run.root.parent.path)
    assert new.read_record().settings.train_share == 1
    assert (
        SavedModel.read(new.weights("mean")).fits[0].shape.responses > 2 * fits[0].shape.responses
    )
