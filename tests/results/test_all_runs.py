import json
import shutil
import subprocess
import sys
from types import SimpleNamespace

import pandas as pd
import pytest

from ktray import run_search
from ktray.errors import InputError
from ktray.results.all_runs import GATHERED_COLUMNS, gather, refresh_overview
from ktray.results.verdicts import with_verdicts
from ktray.runs.folder import RunFolder
from ktray.runs.leaderboard import COLUMNS
from ktray.storage import Location
from ktray.training.metrics import METRICS
from tests.small_runs import SMALL, make_run, simulated_log

SHORT = {"trials": 1, "max_epochs": 2}
FORGETS = {"bkt": SMALL["bkt"] | {"forgetting": True}}


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    root = tmp_path_factory.mktemp("runs")
    make_run(root / "both", models=["bkt", "logistic"], **SHORT)
    make_run(root / "hmm", models=["bkt"], **SHORT)
    make_run(root / "regression", models=["logistic"], **SHORT)
    pins = ["BKT.Forgetting=true"]
    make_run(root / "longer", models=["bkt"], configs=FORGETS, trials=2, max_epochs=2, set=pins)
    make_run(root / "resplit", models=["bkt"], split_seed=1, **SHORT)
    make_run(root / "folds", models=["bkt"], folds=2, **SHORT)
    return root


@pytest.fixture
def results_of(runs, tmp_path):
    def results_of(*names):
        for name in names:
            shutil.copytree(runs / name, tmp_path / name)
        return Location.parse(tmp_path)

    return results_of


def judged(results, **choices):
    gathered = gather(results)
    table, comparisons = with_verdicts(gathered, **choices)
    return SimpleNamespace(table=table, comparisons=comparisons, notes=gathered.notes)


def rows(gathered):
    return (gathered.table["run"] + "/" + gathered.table["model"]).tolist()


def test_one_job_a_model_gives_the_ranks_and_tests_of_one_run_of_them_all(runs, results_of):
    gathered = judged(results_of("hmm", "regression"))
    together = RunFolder(Location.parse(runs / "both"))
    expected = together.read_table("leaderboard").query("model != 'ensemble'")
    for column in ("model", "test_auc", "test_auc_low", "verdict"):
        assert gathered.table[column].tolist() == expected[column].tolist()
    assert gathered.table["rank"].tolist() == [1, 2, 3]
    pairs = together.read_table("comparisons").query(
        "model_a != 'ensemble' and model_b != 'ensemble'"
    )
    for column in ("difference", "low", "high", "p_value"):
        assert gathered.comparisons[column].tolist() == pytest.approx(pairs[column].tolist())
    assert gathered.comparisons["model_b"].iloc[-1] == "hmm/mean"
    assert gathered.notes == []


def test_runs_on_different_responses_are_never_ranked_or_tested_together(results_of):
    gathered = judged(results_of("hmm", "resplit"))
    assert rows(gathered) == ["hmm/bkt", "hmm/mean", "resplit/bkt", "resplit/mean"]
    assert gathered.table["rank"].tolist() == [1, 2, 1, 2]
    assert gathered.table["verdict"].tolist() == ["best", "worse"] * 2
    assert gathered.comparisons[["model_a", "model_b"]].values.ravel().tolist() == rows(gathered)
    (note,) = gathered.notes
    assert "2 different sets of responses" in note


def test_an_ablation_keeps_both_rows_and_unequal_budgets_are_pointed_out(results_of):
    gathered = judged(results_of("hmm", "longer", "regression"))
    pinned = dict(zip(rows(gathered), map(json.loads, gathered.table["pinned"]), strict=True))
    assert (pinned["hmm/bkt"], pinned["longer/bkt"]) == ({}, {"forgetting": True})
    (note,) = gathered.notes
    assert note.startswith("Unequal budgets on simulated: ")
    assert "longer/bkt had 2 trials of up to 2 epochs" in note
    assert "had 1 trial of up to 2 epochs" in note


def test_runs_with_unequal_folds_are_ranked_on_those_that_they_share(results_of):
    alone = gather(results_of("folds")).table
    together = gather(results_of("hmm")).table
    assert (alone["valid_folds"].tolist(), together["valid_folds"].tolist()) == ([2] * 2, [1] * 3)
    assert together["valid_auc"][0] == together["valid_auc"][1]
    assert together["valid_auc"][0] != alone["valid_auc"][0]


@pytest.mark.parametrize(("second", "best"), [("log-loss", "bkt"), ("auc", "logistic")])
def test_runs_are_ranked_by_the_metric_that_chose_them_all(results_of, second, best):
    results = results_of("hmm", "regression")
    for name, metric, auc, loss in [
        ("hmm", "log-loss", 0.7, 0.1),
        ("regression", second, 0.9, 0.2),
    ]:
        run = RunFolder(results / name)
        record = run.read_record()
        settings = record.settings.model_copy(update={"metric": metric})
        run.write_record(record.changed(settings=settings))
        table = run.read_table("leaderboard")
        table.loc[table["model"] != "mean", ["valid_auc", "valid_loss"]] = auc, loss
        run.write_table("leaderboard", table)
    gathered = gather(results)
    assert gathered.table["model"][0] == best
    assert any("different metrics" in note for note in gathered.notes) == (second == "auc")


def test_a_final_fit_beside_a_run_without_one_is_pointed_out(results_of):
    assert any(
        "only regression/logistic had a final fit" in note
        for note in gather(results_of("regression", "folds")).notes
    )


def test_against_sets_the_reference_and_the_family_of_tests(results_of):
    results = results_of("both")
    all_pairs = judged(results).comparisons
    against_mean = judged(results, against="mean")
    assert (len(all_pairs), set(against_mean.comparisons["model_b"])) == (6, {"both/mean"})
    assert against_mean.table["verdict"].tolist() == ["better"] * 3 + ["reference"]
    smallest = against_mean.comparisons.loc[against_mean.comparisons["p_value"].idxmin()]
    assert smallest["p_holm"] / smallest["p_value"] == pytest.approx(3)
    by_loss = judged(results, against="mean", metric=METRICS["log-loss"])
    losses = by_loss.table["test_log_loss"]
    assert by_loss.comparisons["difference"].tolist() == pytest.approx([*losses[:3] - losses[3]])
    assert by_loss.table["verdict"][0] == "better"
    with pytest.raises(InputError, match=r"--against dkt names no tested model.*logistic"):
        judged(results, against="dkt")
    with pytest.raises(InputError, match=r"several rows.*bkt \(hmm\)"):
        judged(results_of("hmm"), against="bkt")


def test_a_pinned_value_is_part_of_the_label_that_against_takes(results_of):
    results = results_of("hmm", "longer")
    for label, name in (("bkt", "hmm/bkt"), ("bkt (forgetting=true)", "longer/bkt")):
        assert set(judged(results, against=label).comparisons["model_b"]) == {name}


def test_a_pin_that_skips_a_model_is_not_in_its_label(tmp_path, no_report):
    flags = {"trials": 1, "max_epochs": 1, "set": ["patience=3"]}
    log = simulated_log(students=60)
    run_search(log, model="dkt,trees", results=tmp_path, launcher="local", **flags)
    pinned = gather(Location.parse(tmp_path)).table.set_index("model")["pinned"].map(json.loads)
    assert (pinned["dkt"], pinned["trees"]) == ({"patience": 3}, {})


def test_two_runs_that_predict_alike_do_not_differ(results_of):
    gathered = judged(results_of("both", "hmm"))
    twins = gathered.comparisons.query("model_a == 'both/bkt' and model_b == 'hmm/bkt'")
    assert twins[["difference", "p_holm"]].values.tolist() == [[0, 1]]
    assert gathered.table["verdict"].tolist().count("best") == 1


def test_without_paired_tests_only_a_run_that_stands_alone_keeps_its_verdicts(results_of):
    table = gather(results_of("hmm", "regression", "resplit")).table
    assert table["verdict"].notna().equals(table["run"] == "resplit")


@pytest.mark.parametrize(
    ("file", "content"),
    [
        ("run.json", "{"),
        ("run.json", '{"format_version": 99}'),
        ("leaderboard.csv", ""),
        ("leaderboard.csv", "model,auc\nbkt,0.7\n"),
        ("leaderboard.csv", ",".join(COLUMNS) + "\n1,bkt,high" + "," * (len(COLUMNS) - 3)),
    ],
)
def test_a_damaged_run_is_left_out_and_named(results_of, tmp_path, file, content):
    results = results_of("hmm", "regression")
    (tmp_path / "hmm" / file).write_text(content)
    gathered = judged(results)
    assert rows(gathered) == ["regression/logistic", "regression/mean"]
    (note,) = gathered.notes
    assert note.startswith("The run hmm is left out.")


@pytest.mark.parametrize("damage", [lambda file: file.unlink(), lambda file: file.write_text("x")])
def test_a_row_that_has_lost_its_predictions_stays_without_a_verdict(results_of, tmp_path, damage):
    results = results_of("hmm", "regression")
    damage(tmp_path / "hmm" / "predictions" / "bkt.parquet")
    gathered = judged(results)
    verdicts = gathered.table.set_index("model")["verdict"]
    assert verdicts.dropna().to_dict() == {"logistic": "best", "mean": "worse"}
    assert "bkt" in verdicts
    assert gathered.notes[0].startswith("hmm/bkt is left out of the paired tests.")


def test_an_unfinished_run_is_ranked_on_validation_and_named(results_of):
    results = results_of("hmm", "regression")
    stopped = RunFolder(results / "hmm")
    stopped.write_record(stopped.read_record().changed(state="interrupted"))
    table = stopped.read_table("leaderboard")
    untested = dict.fromkeys(table.filter(regex="test_|verdict|export"))
    stopped.write_table("leaderboard", table.assign(**untested))
    gathered = judged(results)
    assert sorted(rows(gathered)) == ["hmm/bkt", "regression/logistic", "regression/mean"]
    assert len(gathered.comparisons) == 1
    assert gathered.notes == ["The run hmm is not complete: its state is interrupted."]


def test_a_folder_without_runs_gives_empty_tables(tmp_path):
    (tmp_path / "notes.txt").write_text("")
    (tmp_path / "empty").mkdir()
    gathered = judged(Location.parse(tmp_path))
    assert (len(gathered.table), len(gathered.comparisons), gathered.notes) == (0, 0, [])
    assert tuple(gathered.table) == (*GATHERED_COLUMNS, "fit_mean", "fit_sd")
    assert GATHERED_COLUMNS[:31] == ("data", "run", *COLUMNS[:26], "max_epochs", "pinned", "status")


def test_the_overview_lists_every_run_and_keeps_a_name_from_being_a_formula(results_of, tmp_path):
    results = results_of("hmm", "resplit")
    (tmp_path / "hmm").rename(tmp_path / "=1+1")
    refresh_overview(results)
    overview = pd.read_csv(tmp_path / "leaderboard.csv")
    assert overview["run"].tolist() == ["'=1+1", "'=1+1", "resplit", "resplit"]
    assert overview.dtypes[["rank", "trials", "test_responses"]].eq("int64").all()


def test_gathering_loads_neither_torch_nor_ray():
    code = "import sys, ktray.results.all_runs, ktray.results.table_formats; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "ktray.results.all_runs" in loaded
    assert {"torch", "ray", "optuna"}.isdisjoint(loaded)


def test_runs_and_so_a_tables_columns_are_in_the_order_of_their_numbers(results_of, tmp_path):
    results = results_of("hmm", "resplit")
    (tmp_path / "hmm").rename(tmp_path / "week-10")
    (tmp_path / "resplit").rename(tmp_path / "week-2")
    assert gather(results).table["run"].unique().tolist() == ["week-2", "week-10"]
