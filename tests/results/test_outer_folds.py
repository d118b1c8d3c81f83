"""Runs on folds that each have their own test set share a cell, and no other runs do."""

import shutil

import numpy as np
import pytest

from ktray.results.all_runs import gather
from ktray.results.external_predictions import OutsidePredictions
from ktray.results.paper_table import paper_table
from ktray.results.scores import bootstrap_scores
from ktray.results.table_cells import score_cells
from ktray.runs.folder import RunFolder
from ktray.storage import Location
from ktray.training.metrics import AUC
from tests.small_runs import make_run, simulated_log

LOG = simulated_log(students=120)[["student", "skill", "correct"]]
PART = LOG["student"].cat.codes % 4
QUICK = {"models": ["trees"], "trials": 1, "max_epochs": 1, "data_name": "maths"}


def fold_run(place, is_test, log=LOG, **flags):
    return make_run(place, log[~is_test], test=log[is_test], **QUICK | flags)


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    root = tmp_path_factory.mktemp("runs")
    for fold in range(3):
        fold_run(root / f"fold{fold}", fold == PART)
    return root


@pytest.fixture
def results(runs, tmp_path):
    return shutil.copytree(runs, tmp_path / "results")


def leaderboard_rows(results, model):
    runs = [RunFolder.open(results / f"fold{fold}") for fold in range(3)]
    return [run.read_table("leaderboard").set_index("model").loc[model] for run in runs]


def test_the_folds_give_one_cell_of_mean_and_sd(runs):
    gathered = gather(Location.parse(runs))
    table = paper_table(gathered, against="mean")
    aucs = [row["test_auc"] for row in leaderboard_rows(runs, "trees")]
    (cell,) = table.rows["trees"]
    assert cell.text == f"{np.mean(aucs):.4f} ± {np.std(aucs, ddof=1):.4f}"
    assert (table.titles, cell.bold, cell.mark) == (["maths"], True, "*")
    assert "mean ± standard deviation" in table.caption
    assert "3 folds of maths" in table.caption
    (note,) = gathered.notes
    assert "3 folds" in note


def test_the_variance_of_the_mean_is_that_of_independent_test_sets(runs):
    (column,) = score_cells(gather(Location.parse(runs)), AUC).columns
    cell = column.cells["trees"]
    variances = [bootstrap_scores(AUC, *test_set).var() for test_set in cell.test_sets]
    assert cell.draws.var() == pytest.approx(sum(variances) / 3**2, rel=0.1)


def test_a_model_that_lacks_a_fold_gets_no_cell(results, tmp_path):
    files = []
    for fold in range(3):
        file = RunFolder.open(results / f"fold{fold}").predictions("trees")
        files.append(OutsidePredictions.read(f"theirs={file}"))
    rows = paper_table(gather(Location.parse(results), files)).rows
    assert rows["theirs"][0].text == rows["trees"][0].text
    gathered = gather(Location.parse(results), files[:2])
    assert "theirs" not in paper_table(gathered).rows
    assert "theirs has no cell on maths, as it was tested on only 2 of its 3" in gathered.notes[-1]


def test_one_student_in_two_test_sets_keeps_the_runs_apart(results):
    fold_run(results / "fold3", (PART == 3) | (LOG["student"].cat.codes == 0))
    assert len(paper_table(gather(Location.parse(results))).titles) == 4


def test_other_data_under_the_same_name_is_no_fold(results):
    other = simulated_log(students=120, seed=1)[["student", "skill", "correct"]]
    fold_run(results / "fold3", other["student"].cat.codes % 4 == 3, other)
    assert len(paper_table(gather(Location.parse(results))).titles) == 4


def write_three_lines(log, path):
    lines = []
    for _, history in log.groupby("student", observed=True):
        skills = history["skill"].cat.codes + 1
        lines.append(str(len(history)))
        lines += [",".join(column.astype("str")) for column in (skills, history["correct"])]
    path.write_text("\n".join(lines), encoding="utf-8")
    return path


@pytest.mark.slow
def test_students_without_ids_are_known_by_their_histories(tmp_path):
    def search(name, is_test, stem):
        folder = tmp_path / name
        folder.mkdir()
        train = write_three_lines(LOG[~is_test], folder / "train.csv")
        test = write_three_lines(LOG[is_test], folder / f"{stem}.csv")
        make_run(tmp_path / "results" / name, train, test=test, **QUICK)
        return gather(Location.parse(tmp_path / "results"))

    search("first", PART == 0, "test")
    # Different students get the same ids here, and below the same students get different ones.
    assert paper_table(search("second", PART == 1, "test")).titles == ["maths"]
    gathered = search("third", PART == 1, "again")
    assert len(paper_table(gathered).titles) == 3
    assert "second and third share students" in gathered.notes[0]
