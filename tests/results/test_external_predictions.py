import shutil

import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from ktray.errors import InputError
from ktray.results.all_runs import gather
from ktray.results.external_predictions import OutsidePredictions
from ktray.results.paper_table import paper_table
from ktray.results.verdicts import with_verdicts
from ktray.storage import Location
from ktray.training.metrics import AUC, METRICS
from tests.served_models import ktray, log_of, write_log
from tests.small_runs import make_run, simulated_log

SHORT = {"models": ["logistic"], "trials": 1, "max_epochs": 2}
AFTER_FIRST = METRICS["auc-after-first"]
COLUMNS = ["student", "position", "probability"]


@pytest.fixture(scope="module")
def run(tmp_path_factory, prepared):
    """It has a neighbour, on another log with the same ids."""
    results = tmp_path_factory.mktemp("results")
    make_run(results / "another", simulated_log(seed=1), data_name="other", **SHORT)
    return make_run(results / "run", folds=2, **SHORT)


@pytest.fixture
def beside(run, tmp_path):
    def beside(rows, name="theirs", file="theirs.csv", results=run.root.parent, metric=AUC):
        argument = f"{name}={write_log(rows, tmp_path / file)}"
        return gather(results, [OutsidePredictions.read(argument, metric)])

    return beside


def test_predictions_on_the_converted_split_are_tested_but_not_ranked_on_the_test(
    beside, simulation, tmp_path
):
    data = write_log(log_of(simulation.interactions), tmp_path / "log.csv")
    ktray("data", "convert", data, tmp_path / "split.csv", "--split-seed", 0)
    rows = pd.read_csv(tmp_path / "split.csv").assign(probability=simulation.probability)
    gathered = beside(rows.sample(frac=1, random_state=0))
    table, pairs = with_verdicts(gathered)
    row = table.set_index("model").loc["theirs"]
    test = rows[rows["fold"] == -1]
    assert row["test_auc"] == pytest.approx(roc_auc_score(test["correct"], test["probability"]))
    expected = {"data": "simulated", "rank": 3, "verdict": "better", "status": "outside"}
    assert row[list(expected)].to_dict() == expected
    assert (pairs["model_b"] == "theirs").sum() == 2
    assert gathered.notes == ["theirs has no validation predictions, so it ranks last."]


@pytest.mark.parametrize("file", ["theirs.csv", "theirs.parquet"])
def test_a_copy_of_a_models_fits_gets_its_scores_and_its_cell(run, beside, file):
    valid, test = (run.read_predictions("logistic", split) for split in ("valid", "test"))
    fits = run.read_single_fits("logistic").to_numpy().T
    tests = [test.assign(fold=fold, probability=fit) for fold, fit in enumerate(fits)]
    gathered = beside(pd.concat([valid, *tests]), file=file)
    table = gathered.table.query("data == 'simulated'").set_index("model")
    scores = table.filter(regex="^valid_|test_").astype(float)
    assert scores.loc["theirs"].tolist() == pytest.approx(scores.loc["logistic"].tolist(), abs=1e-5)
    cells = paper_table(gathered, against="theirs").rows
    assert cells["theirs"][1].text == cells["logistic"][1].text
    assert cells["theirs"][0].text == ""
    assert cells["logistic"][1].mark == ""
    assert cells["mean"][1].mark == "†"
    with pytest.raises(InputError, match=r"validation responses of fold 0: 3 missing"):
        beside(pd.concat([valid[3:], *tests]))


FAULTS = {
    r"simulated: 7 missing \(1 of them a student's first\)\. ": lambda rows: rows[7:],
    r"simulated: 4 doubled\. ": lambda rows: pd.concat([rows, rows[:4]]),
    r"simulated: 2 at a position": lambda rows: pd.concat(
        [rows, rows[:2].assign(position=[-1, 9999])]
    ),
    r"simulated: 3 without a probability": lambda rows: rows.assign(
        probability=["x", 1.5, None, *rows["probability"][3:]]
    ),
    r"with another answer": lambda rows: rows.assign(correct=1),
    r"missing .*; \d+ at a position": lambda rows: rows.assign(position=rows["position"] + 1),
    r"does not fit .* missing": lambda rows: rows[:0],
    r"has no column position": lambda rows: rows.drop(columns="position"),
}


@pytest.mark.parametrize("message", FAULTS)
def test_a_file_that_does_not_fit_is_refused_with_counts(run, beside, message):
    with pytest.raises(InputError, match=rf"theirs\.csv .*{message}"):
        beside(FAULTS[message](run.read_predictions("mean", "test")[COLUMNS]))


@pytest.mark.parametrize("name", ["logistic", "mean", "", "a/b"])
def test_a_name_must_be_its_own(run, beside, name):
    with pytest.raises(InputError, match="NAME"):
        beside(run.read_predictions("mean", "test")[COLUMNS], name)


def test_a_file_that_fits_two_tests_is_not_given_to_one_by_guess(run, beside, simulation, tmp_path):
    shutil.copytree(run.root.path, tmp_path / "results" / "run")
    make_run(tmp_path / "results" / "again", split_seed=1, **SHORT)
    log = log_of(simulation.interactions)
    rows = log.assign(position=log.groupby("student").cumcount(), probability=0.5)
    with pytest.raises(InputError, match="fits the tests of"):
        beside(rows, results=Location.parse(tmp_path / "results"))


def test_the_command_prints_it_among_the_runs(run, tmp_path, capsys):
    flags = "--predictions", f"theirs={run.predictions('logistic')}"
    for place in (run.root, run.root.parent):
        ktray("leaderboard", place, *flags)
        (line,) = (line for line in capsys.readouterr().out.splitlines() if " theirs " in line)
        assert "nan" not in line.lower()


def own_fits(run):
    """The validation rows of the run's model, and the test rows of each of its fits."""
    valid, test = (run.read_predictions("logistic", split) for split in ("valid", "test"))
    fits = run.read_single_fits("logistic").to_numpy().T
    return valid, [test.assign(fold=fold, probability=fit) for fold, fit in enumerate(fits)]


@pytest.mark.parametrize("metric", [AUC, METRICS["log-loss"]])
def test_a_single_fit_is_tested_against_single_fits_in_both_views(run, beside, metric):
    _, fits = own_fits(run)
    gathered = beside(fits[0], results=run.root)
    table, pairs = with_verdicts(gathered, metric, against="logistic")
    scores = [
        metric.measure(fit["correct"].to_numpy(), fit["probability"].to_numpy()) for fit in fits
    ]
    difference = pairs.set_index("model_a").loc["theirs", "difference"]
    assert difference == pytest.approx(scores[0] - sum(scores) / 2, abs=1e-7)
    cells = paper_table(gathered, metric, against="logistic").rows
    marks = {"better": "*", "worse": "†"}
    for row in table.itertuples():
        assert cells[row.model][0].mark == marks.get(row.verdict, "")


@pytest.mark.parametrize("placeholder", ["no row", "an empty cell"])
def test_first_responses_may_be_left_out_if_the_metric_skips_them(run, beside, placeholder):
    valid, fits = own_fits(run)
    rows = pd.concat([valid, *fits], ignore_index=True)
    rows["probability"] = rows["probability"].mask(rows["position"] == 0)
    if placeholder == "no row":
        rows = rows.dropna(subset="probability")
    gathered = beside(rows, results=run.root, metric=AFTER_FIRST)
    table, _ = with_verdicts(gathered, AFTER_FIRST, against="logistic")
    table = table.set_index("model")
    scores = table[["valid_auc", "valid_loss", "test_auc_after_first", "fit_mean"]]
    assert scores.loc["theirs"].tolist() == pytest.approx(scores.loc["logistic"].tolist(), abs=1e-5)
    folds = valid[valid["position"] > 0].groupby("fold")
    aucs = [roc_auc_score(fold["correct"], fold["probability"]) for _, fold in folds]
    assert table.loc["logistic", "valid_auc"] == pytest.approx(sum(aucs) / 2)
    assert pd.isna(table.loc["theirs", "test_auc"])
    paper = paper_table(gathered, AFTER_FIRST, against="theirs")
    assert "averaged predictions" not in paper.caption
    cells = paper.rows
    assert (cells["theirs"][0].text, cells["mean"][0].mark) == (cells["logistic"][0].text, "†")


def test_only_first_responses_may_be_left_out_and_only_under_that_metric(run, tmp_path, capsys):
    rows = run.read_predictions("logistic", "test").query("position > 0")[COLUMNS]
    flags = "--predictions", f"theirs={write_log(rows, tmp_path / 'theirs.csv')}"
    with pytest.raises(InputError, match="give --metric auc-after-first"):
        ktray("leaderboard", run.root, *flags)
    ktray("leaderboard", run.root, *flags, "--metric", "auc-after-first")
    (line,) = (line for line in capsys.readouterr().out.splitlines() if " theirs " in line)
    assert f"{run.read_table('leaderboard')['test_auc_after_first'][0]:.4f}" in line
    write_log(rows[1:], tmp_path / "theirs.csv")
    with pytest.raises(InputError, match=": 1 missing"):
        ktray("leaderboard", run.root, *flags, "--metric", "auc-after-first")
