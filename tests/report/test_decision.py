import numpy as np
import pandas as pd
import pytest

from ktray.report.decision import conclusion, reasons
from tests.report.records import record_of

SLICES = pd.DataFrame(
    [
        ("sakt", "first five responses", 0.70, 0.73, None, np.nan, np.nan),
        ("sakt", "rare items", 0.75, 0.85, None, np.nan, np.nan),
        ("sakt", "school = a", 0.71, 0.74, 1, -0.09, 0.001),
        ("sakt", "school = b", 0.77, 0.80, 1, -0.02, 0.4),
        ("bkt", "rare items", 0.55, 0.60, None, np.nan, np.nan),
    ],
    columns=["model", "slice", "auc", "auc_high", "groups", "gap", "p_holm"],
)
PAIRS = pd.DataFrame(
    [("sakt", "mean", 0.19, 0.0), ("bkt", "sakt", -0.09, 0.2)],
    columns=["model_a", "model_b", "difference", "p_holm"],
)


def leaderboard(default="sakt"):
    rows = [
        ("ensemble", 0.81, 0.83, 0.82, 0.84, "better", 900, 9.0),
        ("sakt", 0.80, 0.79, 0.78, 0.801, "best", 500, 1.3),
        ("dkvmn", 0.79, 0.80, 0.79, 0.81, "unresolved", 400, 0.5),
        ("bkt", 0.70, 0.70, 0.69, 0.71, "unresolved", 50, 0.5),
        ("mean", 0.60, 0.60, 0.59, 0.61, "worse", 0, 0.1),
    ]
    columns = "model valid_auc test_auc test_auc_low test_auc_high verdict parameters"
    table = pd.DataFrame(rows, columns=[*columns.split(), "step_milliseconds"])
    table = table.assign(rank=table.index + 1, export="a.pt", default=table["model"] == default)
    table = table.assign(recommended=table["default"], test_auc_first_attempts=np.nan)
    return table.assign(status="ok", test_calibration_error=0.01, right_answer_lowers=0.3)


def answers(table, pairs=PAIRS, **settings):
    """Return the paragraphs that answer each question below the headline."""
    return dict(reasons(record_of(**settings), table, pairs, SLICES, export_megabytes=1.26))


def assert_mentions(text, *facts):
    assert [fact for fact in facts if fact not in text] == []


def test_the_headline_is_about_the_default_model_though_others_rank_or_test_higher():
    headline = conclusion(record_of(), leaderboard())
    assert headline.startswith("Ship sakt.")
    assert_mentions(headline, "0.790", "0.780 to 0.801", "ensemble ranks higher", "could be chance")


def test_the_reasons_give_the_default_models_lead_cost_and_weaknesses():
    [choice], leads, costs, weaknesses = answers(leaderboard()).values()
    assert_mentions(choice, "not ruled out", "validation")

    over_baseline, over_smallest = leads
    assert_mentions(over_baseline, "0.190 higher", "baseline", "unlikely to be chance")
    assert_mentions(over_smallest, "0.090 higher", "bkt", "could be chance")

    latency, size = costs
    assert_mentions(latency, "1.3 ms", "770 answers")
    assert_mentions(size, "1.3 MB")

    weak_slices, weak_group, lowered_estimates = weaknesses
    assert_mentions(weak_slices, "0.70", "first five")
    assert "rare" not in weak_slices
    assert_mentions(weak_group, "school = a", "0.09 lower")
    assert_mentions(lowered_estimates, "30%")


def test_a_model_that_was_passed_over_is_named_with_the_reason():
    table = leaderboard("dkvmn").assign(export=[None, "a", "b", "c", "d"])
    *_, about_ensemble, about_sakt = conclusion(record_of(max_latency=1), table).split(". ")
    assert_mentions(about_ensemble, "ensemble", "export")
    assert_mentions(about_sakt, "sakt", "1 ms")


def test_a_default_that_is_only_the_fastest_is_not_said_to_have_scored_best():
    table = leaderboard("dkvmn").assign(recommended=False)
    [choice] = answers(table, max_latency=0.2)["Why this one?"]
    assert "fastest" in choice


@pytest.mark.parametrize(
    ("table", "phrase"),
    [
        (leaderboard().assign(test_auc=np.nan), "nothing has been tested"),
        (leaderboard().assign(test_auc_low=np.nan), "a test AUC of 0.790."),
        (leaderboard("none"), "nothing to ship"),
        (leaderboard("mean"), "No model is worth shipping"),
    ],
)
def test_the_headline_claims_no_more_than_was_measured(table, phrase):
    assert phrase in conclusion(record_of(), table)


def test_no_difference_is_called_significant_with_too_few_students():
    leads = answers(leaderboard(), PAIRS.assign(p_holm=np.nan))["How much better?"]
    assert ["too few students" in lead for lead in leads] == [True, True]


def test_the_headline_of_a_refit_can_be_about_the_ensemble():
    table = leaderboard("ensemble").query("model in ['ensemble', 'mean']")
    headline = conclusion(record_of().changed(refit_of="first"), table)
    assert headline.startswith("Ship the ensemble. Retrained on log")
