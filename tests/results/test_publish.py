import json
import math
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics import accuracy_score, log_loss, roc_auc_score, root_mean_squared_error

from ktray.data.dataset import Dataset, load_dataset
from ktray.data.split import TEST
from ktray.export.module import Exported
from ktray.export.scoring import score_histories
from ktray.models.registry import MODELS
from ktray.results.evaluation import Evaluator
from ktray.results.leaderboard import RunFacts, build_leaderboard
from ktray.results.publish import Publisher, fit_baseline
from ktray.results.scores import mean_logit
from ktray.runs.folder import RunFolder
from ktray.runs.leaderboard import split_warnings
from ktray.runs.record import RunRecord
from ktray.runs.settings import SearchSettings
from ktray.runs.weights import SavedModel
from ktray.sequences.encoded import EncodedDataset
from ktray.storage import Location
from ktray.training.fitting import train
from ktray.training.learner import FitPlan
from ktray.training.settings import ModelConfig
from tests.small_runs import make_run, simulated_log, small_simulation

QUICK = {"models": ["logistic", "bkt"], "trials": 1, "max_epochs": 1}
EVERY_ROW = [*MODELS, "ensemble"]


def board_of(folder):
    return folder.read_table("leaderboard").set_index("model")


def probabilities(folder, model, split):
    return folder.read_predictions(model, split)["probability"].to_numpy()


@pytest.fixture(scope="module")
def board(finished_run):
    return board_of(finished_run)


@pytest.fixture(scope="module")
def confirmed(tmp_path_factory, prepared):
    return make_run(tmp_path_factory.mktemp("run"), folds=2, seeds=2, **QUICK)


def test_the_columns_are_frozen(finished_run):
    assert " ".join(finished_run.read_table("leaderboard")) == (
        "rank model valid_auc test_auc test_auc_low test_auc_high verdict test_accuracy "
        "test_log_loss test_rmse test_calibration_error test_auc_after_first test_responses "
        "default_valid_auc cv_auc_mean cv_auc_sd fits trials search_seconds parameters "
        "predict_microseconds options config export scored warnings status "
        "fold_test_auc_mean fold_test_auc_sd valid_folds right_answer_lowers "
        "valid_loss step_milliseconds default recommended test_auc_first_attempts final_fit"
    )
    assert " ".join(finished_run.read_table("comparisons")) == (
        "model_a model_b difference low high p_value p_holm"
    )
    assert " ".join(finished_run.read_predictions("mean", "test")) == (
        "split fold seed student position skill item correct probability"
    )


@pytest.mark.parametrize("model", EVERY_ROW)
def test_every_score_follows_from_the_stored_predictions(finished_run, board, model):
    valid, test = (finished_run.read_predictions(model, split) for split in ("valid", "test"))
    later = test[test["position"] > 0]
    expected = {
        "valid_auc": roc_auc_score(valid["correct"], valid["probability"]),
        "test_auc": roc_auc_score(test["correct"], test["probability"]),
        "test_auc_after_first": roc_auc_score(later["correct"], later["probability"]),
        "test_accuracy": accuracy_score(test["correct"], test["probability"] >= 0.5),
        "test_log_loss": log_loss(test["correct"], test["probability"]),
        "test_rmse": root_mean_squared_error(test["correct"], test["probability"]),
        "test_responses": len(test),
    }
    row = board.loc[model]
    assert row[list(expected)].to_dict() == pytest.approx(expected, abs=1e-5)
    assert row["test_auc_low"] < row["test_auc"] < row["test_auc_high"]
    assert (finished_run.root / row["export"]).exists()


@pytest.mark.parametrize("model", EVERY_ROW)
def test_each_held_out_response_is_stored_once_the_first_included(finished_run, prepared, model):
    table = prepared.dataset.interactions.table
    columns = ["student", "skill", "item", "correct"]
    folds = prepared.dataset.folds[table["student"].cat.codes]
    for split, fold in (("valid", 0), ("test", TEST)):
        stored = finished_run.read_predictions(model, split)
        source = table[folds == fold]
        assert stored[columns].values.tolist() == source[columns].values.tolist()
        assert stored["position"].tolist() == source.groupby("student").cumcount().tolist()
        assert len(stored["student"].cat.categories) == (prepared.dataset.folds <= 0).sum()


def test_ranks_follow_validation_and_verdicts_the_corrected_tests(finished_run, board):
    assert sorted(board.index) == sorted(EVERY_ROW)
    assert board["rank"].tolist() == list(range(1, len(board) + 1))
    assert board["valid_auc"].is_monotonic_decreasing
    reference = board.drop("ensemble").index[0]
    pairs = finished_run.read_table("comparisons")
    assert len(pairs) == math.comb(len(board), 2)
    assert board.index[board["verdict"] == "best"].tolist() == [reference]
    assert board.loc["mean", "verdict"] == "worse"
    for pair in pairs.itertuples():
        a = board.loc[pair.model_a]
        b = board.loc[pair.model_b]
        assert pair.difference == pytest.approx(a["test_auc"] - b["test_auc"])
        if pair.model_a == reference:
            real = "worse" if pair.difference > 0 else "better"
            assert b["verdict"] == (real if pair.p_holm < 0.05 else "unresolved")


def test_a_row_tells_its_search_and_the_options_that_won(finished_run, board):
    row = board.loc["sakt"]
    trials = finished_run.read_table("trials").query("model == 'sakt'")
    assert row["valid_auc"] == pytest.approx(trials["valid_auc"].max())
    assert row["default_valid_auc"] == pytest.approx(trials["valid_auc"].iloc[0])
    assert row["search_seconds"] == pytest.approx(trials["seconds"].sum(), abs=0.06)
    assert (row["trials"], row["fits"], row["options"]) == (3, 1, "item_difficulty, distance_bias")
    best = trials.loc[trials["valid_auc"].idxmax(), "learning_rate"]
    assert json.loads(row["config"])["learning_rate"] == pytest.approx(best)
    assert board.loc["bkt", "parameters"] == 5 + 5 * 13
    assert board["cv_auc_mean"].isna().all()


@pytest.mark.parametrize("split", ["valid", "test"])
@pytest.mark.parametrize("run", ["finished_run", "confirmed"])
def test_the_ensemble_predicts_the_mean_logit_of_the_members_it_lists(
    request, prepared, run, split
):
    def of_member(name):
        if name in MODELS:
            return probabilities(folder, name, split)
        fits, _ = SavedModel.read(folder.weights("ensemble")).members[name]  # A runner-up.
        students = prepared.fold_histories(TEST if split == "test" else 0)
        return score_histories(Exported(fits, [1.0]), students)

    folder = request.getfixturevalue(run)
    shares = json.loads(board_of(folder).loc["ensemble", "config"])["members"]
    assert len(shares) > 1
    assert "mean" not in shares
    expected = mean_logit([of_member(name) for name in shares], [*shares.values()])
    assert_allclose(probabilities(folder, "ensemble", split), expected, atol=1e-5)


def test_folds_and_seeds_give_a_spread_and_an_export_that_averages_them(confirmed, prepared):
    row = board_of(confirmed).loc["bkt"]
    valid = confirmed.read_predictions("bkt", "valid")
    by_fit = {
        repeat: roc_auc_score(rows["correct"], rows["probability"])
        for repeat, rows in valid.groupby(["fold", "seed"])
    }
    assert list(by_fit) == [(0, 0), (0, 1), (1, 0), (1, 1)]
    assert row["cv_auc_mean"] == pytest.approx(np.mean([*by_fit.values()]))
    assert row["cv_auc_sd"] == pytest.approx(np.std([*by_fit.values()], ddof=1))
    fits = SavedModel.read(confirmed.weights("bkt")).fits
    fit_predictions = [
        score_histories(Exported([fit], [1.0]), prepared.fold_histories(TEST)) for fit in fits
    ]
    assert row["fits"] == len(fit_predictions) == 4
    assert_allclose(probabilities(confirmed, "bkt", "test"), mean_logit(fit_predictions), atol=1e-5)
    assert_allclose(confirmed.read_single_fits("bkt").T, fit_predictions, atol=1e-6)
    single = [roc_auc_score(prepared.answers(TEST), test) for test in fit_predictions]
    assert row["fold_test_auc_mean"] == pytest.approx(np.mean(single))
    assert row["fold_test_auc_sd"] == pytest.approx(np.std(single, ddof=1))
    assert row["parameters"] == sum(weights.numel() for weights in fits[0].weights.values())


def test_the_rank_rests_on_every_validated_fold(confirmed):
    for model, row in board_of(confirmed).iterrows():
        by_fold = []
        for _, fold in confirmed.read_predictions(model, "valid").groupby("fold"):
            seeds = [rows for _, rows in fold.groupby("seed")]
            mean = mean_logit([rows["probability"].to_numpy() for rows in seeds])
            by_fold.append(roc_auc_score(seeds[0]["correct"], mean))
        assert (row["valid_auc"], row["valid_folds"]) == (pytest.approx(np.mean(by_fold)), 2)


def test_a_single_fit_of_the_ensemble_is_its_members_fits_of_one_fold_and_seed(confirmed):
    shares = json.loads(board_of(confirmed).loc["ensemble", "config"])["members"]
    members = [confirmed.read_single_fits(model).to_numpy() for model in shares]
    expected = mean_logit(members, [*shares.values()])
    assert_allclose(confirmed.read_single_fits("ensemble"), expected, atol=1e-6)


def test_the_test_answers_decide_nothing(tmp_path, prepared):
    log = simulated_log()
    in_test = prepared.dataset.folds[log["student"].cat.codes] == TEST
    flipped = log.assign(correct=log["correct"].mask(in_test, 1 - log["correct"]))
    first = board_of(make_run(tmp_path / "first", log, **QUICK))
    second = board_of(make_run(tmp_path / "second", flipped, **QUICK))
    chosen = ["rank", "valid_auc", "config"]
    pd.testing.assert_frame_equal(first[chosen], second[chosen])
    assert (first["verdict"] == "best").equals(second["verdict"] == "best")
    assert (first["test_auc"] != second["test_auc"]).all()
    assert first["scored"].iloc[0] != second["scored"].iloc[0]


def test_a_few_students_with_an_empty_fold_still_get_exports_but_no_interval(tmp_path):
    interactions = small_simulation(students=10).interactions
    dataset = Dataset("few", interactions, np.array([TEST, TEST, 0, 0, 2, 2, 3, 3, 4, 4], np.int8))
    data = EncodedDataset.of(dataset)
    folder = RunFolder(Location.parse(tmp_path))
    plans = [FitPlan(config=ModelConfig.of("bkt", {}), fold=f, max_epochs=1) for f in range(3)]
    fits = [train(plan, data.training).fitted() for plan in plans]
    models = {
        "bkt": SavedModel.of([(fits, 1)], data.vocabulary),
        "mean": fit_baseline(data, SearchSettings(folds=3)),
    }
    Publisher(folder, RunRecord.of(SearchSettings(), dataset), data).publish(models)
    table = board_of(folder)
    assert table[["export", "test_auc", "cv_auc_mean", "cv_auc_sd"]].notna().all(axis=None)
    assert table["test_auc_low"].isna().all()
    assert set(table["verdict"]) == {"best", "unresolved"}


def test_a_plain_table_without_items_keeps_its_ids_and_warnings_as_they_are(tmp_path, simulation):
    frame = simulation.interactions.table[["student", "skill", "correct"]].astype({"student": str})
    log = frame.assign(student="=" + frame["student"])
    log.loc[log.index % 4 == 0, "skill"] = None  # So many dropped rows give a second warning.
    folder = make_run(tmp_path / "run", log, **QUICK | {"models": ["akt"]})
    stored = folder.read_predictions("akt", "test")
    table = board_of(folder)
    assert stored["item"].isna().all()
    assert stored["student"].str.startswith("=s").all()
    assert sorted(table.index) == ["akt", "mean"]
    warnings = list(load_dataset(log).warnings)
    assert len(warnings) == 2 and any("," in warning for warning in warnings)
    assert split_warnings(table.loc["mean", "warnings"]) == warnings


def test_the_leaderboard_is_built_from_evaluations_without_a_run_folder(prepared):
    record = RunRecord.of(SearchSettings(), prepared.dataset)
    baseline = fit_baseline(prepared, record.settings)
    evaluations = Evaluator(record, prepared).evaluate_all({"mean": baseline})
    (row,) = build_leaderboard(evaluations, RunFacts(record, prepared, [], {})).table.itertuples()
    expected_auc = roc_auc_score(prepared.answers(TEST), evaluations["mean"].test)
    assert row.test_auc == pytest.approx(expected_auc)
    assert (row.rank, row.default, row.recommended) == (1, True, False)


def test_standings_rank_without_looking_at_the_test(tmp_path, finished_run, prepared, board):
    folder = RunFolder(Location.parse(tmp_path))
    models = {"mean": fit_baseline(prepared, SearchSettings())}
    Publisher(folder, finished_run.read_record(), prepared).write_standings(models)
    table = folder.read_table("leaderboard")
    assert table.loc[0, "valid_auc"] == board.loc["mean", "valid_auc"]
    assert table.filter(regex="test_|verdict|export").isna().all(axis=None)
    assert [entry.name for entry in folder.root.children()] == ["leaderboard.csv"]


def test_trials_receive_no_test_student_and_the_vocabulary_nothing_from_them(prepared):
    dataset = prepared.dataset
    table = prepared.dataset.interactions.table
    in_test = dataset.folds[table["student"].cat.codes] == TEST
    skills = table["skill"].cat.add_categories("secret").mask(in_test, "secret")
    data = EncodedDataset.of(
        replace(
            dataset, interactions=replace(dataset.interactions, table=table.assign(skill=skills))
        )
    )
    assert "secret" not in data.vocabulary.skills
    assert data.training.histories.responses == (~in_test).sum()
    assert TEST not in data.training.folds
