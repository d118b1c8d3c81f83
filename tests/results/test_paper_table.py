import numpy as np
import pytest
from sklearn.metrics import log_loss

from ktray.results.all_runs import gather
from ktray.results.paper_table import paper_table
from ktray.training.metrics import METRICS
from tests.small_runs import SMALL, make_run


@pytest.fixture(scope="module")
def run(prepared, tmp_path_factory):
    configs = SMALL | {"bkt": SMALL["bkt"] | {"forgetting": True}}
    place = tmp_path_factory.mktemp("results") / "run"
    return make_run(place, models=["bkt", "logistic"], configs=configs, trials=1, folds=2)


@pytest.fixture(scope="module")
def table(run):
    return paper_table(gather(run.root.parent), METRICS["log-loss"], against="mean")


def test_the_baseline_comes_first_and_the_ensemble_last(table):
    assert table.titles == ["simulated"]
    assert list(table.rows) == ["mean", "bkt", "logistic", "ensemble"]


def test_a_cell_has_the_scores_of_the_single_fits_and_the_best_on_validation_is_bold(run, table):
    correct = run.read_predictions("mean", "test")["correct"]
    best = run.read_table("leaderboard")["model"][0]
    for model, (cell,) in table.rows.items():
        fits = run.read_single_fits(model).astype(float)
        losses = [log_loss(correct, fits[name]) for name in fits]
        assert cell.text == f"{np.mean(losses):.4f} ± {np.std(losses, ddof=1):.4f}"
        assert cell.bold == (model == best)


def test_marks_show_who_is_better_or_worse_than_the_reference(run, table):
    assert table.rows["mean"][0].mark == ""
    assert table.rows["ensemble"][0].mark == "*"
    assert paper_table(gather(run.root), against="ensemble").rows["mean"][0].mark == "†"


def test_the_caption_explains_the_direction_bold_the_marks_and_the_options(table):
    for fact in ("lower is better", "best on validation", "worse than mean", "forgetting in bkt"):
        assert fact in table.caption


def test_chosen_rows_come_in_their_order_and_the_best_of_them_is_bold(run):
    chosen = paper_table(gather(run.root), chosen_rows="mean,logistic,bkt")
    assert list(chosen.rows) == ["mean", "logistic", "bkt"]
    best_single = run.read_table("leaderboard").query("model != 'ensemble'")["model"].iloc[0]
    assert [model for model, (cell,) in chosen.rows.items() if cell.bold] == [best_single]
    assert "forgetting" not in paper_table(gather(run.root), chosen_rows="logistic").caption


def test_leaving_rows_out_does_not_weaken_holms_correction(run, table, monkeypatch):
    family_sizes = []

    def holm(p_values):
        family_sizes.append(len(p_values))
        return p_values

    monkeypatch.setattr("ktray.results.statistics._holm", holm)
    chosen = paper_table(gather(run.root), METRICS["log-loss"], "mean", chosen_rows="ensemble")
    assert (list(chosen.rows), chosen.rows["ensemble"][0].mark) == (["ensemble"], "*")
    assert family_sizes == [3]
    assert "rows not shown" in chosen.caption
    assert "rows not shown" not in table.caption
