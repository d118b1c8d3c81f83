import numpy as np
import pandas as pd
import pytest

from ktray.report.decision import conclusion, reasons
from tests.report.test_wording import record_of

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


def board(default="sakt"):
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
    return table.assign(test_calibration_error=0.01, right_answer_lowers=0.3)


def test_it_is_about_the_default_model_though_others_rank_or_test_higher():
    assert conclusion(record_of(), board()) == (
        "Ship sakt. It reaches a test AUC of 0.790 (95% interval 0.780 to 0.801). The ensemble "
        "ranks higher, but its lead on validation could be chance, and one model costs less to "
        "serve."
    )
    assert dict(reasons(record_of(), board(), PAIRS, SLICES, 1.26)) == {
        "Why this one?": "Of the rest, it scored best on the validation responses, which are apart "
        "from the test.",
        "How much better?": "Its AUC is 0.190 above that of the baseline, which ignores a "
        "student's history. That is a real difference. Its AUC is 0.090 above that of bkt, the "
        "simplest model that learns. That could be chance.",
        "What does it cost?": "Taking in an answer and rating 50 next questions takes 1.3 ms, so "
        "one CPU core keeps up with about 770 answers a second, or fewer behind a web server. "
        "The file has 1.3 MB, and needs no GPU.",
        "Where is it weak?": "Its AUC falls to 0.70 on a student's first five answers. For "
        "school = a it is 0.09 below the other groups. A right answer lowers its estimate for "
        "that skill 30% of the time.",
    }


def test_a_model_that_was_passed_over_is_named_with_the_reason():
    table = board("dkvmn").assign(export=[None, *"abcd"])
    assert conclusion(record_of(max_latency=1), table).endswith(
        "The ensemble ranks higher, but it has no export. "
        "sakt ranks higher, but its step takes more than 1 ms."
    )


@pytest.mark.parametrize(
    ("table", "said"),
    [
        (board().assign(test_auc=np.nan), "nothing has been tested"),
        (board().assign(test_auc_low=np.nan), "a test AUC of 0.790."),
        (board("none"), "nothing to ship"),
        (board("mean"), "No model is worth shipping"),
    ],
)
def test_it_claims_no_more_than_was_measured(table, said):
    assert said in conclusion(record_of(), table)


def test_too_few_students_make_no_difference_real():
    found = dict(reasons(record_of(), board(), PAIRS.assign(p_holm=np.nan), SLICES, 1))
    assert "too few students" in found["How much better?"]


def test_a_refitted_ensemble_is_the_subject():
    sentence = conclusion(record_of().changed(refit_of="first"), board("ensemble").iloc[[0, 4]])
    assert sentence.startswith("Ship the ensemble. Trained again on log, it reaches a test AUC")
