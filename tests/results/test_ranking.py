import math

import pandas as pd
import pytest

from ktray.results.ranking import best_single, how_to_read, rank_rows
from ktray.runs.settings import SearchSettings


def test_a_tie_goes_to_the_single_model_and_no_score_ranks_below_any():
    models = ["lost", "ensemble", "dkt", "bkt"]
    rows = pd.DataFrame({"model": models, "valid_auc": [math.nan, 0.8 + 1e-9, 0.8, 0.7]})
    table = rank_rows(rows.assign(status="ok"))
    assert table["model"].tolist() == ["dkt", "ensemble", "bkt", "lost"]


@pytest.mark.parametrize(
    ("models", "reference"),
    [("ensemble mean", "ensemble"), ("ensemble mean dkt", "mean"), ("mean", "mean")],
)
def test_an_ensemble_is_the_reference_only_beside_the_baseline_alone(models, reference):
    assert best_single(pd.DataFrame({"model": models.split()}))["model"] == reference


def test_the_reader_is_told_what_was_exported_and_how_far_one_seed_reaches():
    def told(folds, seeds, final_fit=False):
        table = pd.DataFrame({"model": ["sakt"], "final_fit": [final_fit]})
        return how_to_read(SearchSettings(folds=folds, seeds=seeds), table)

    assert "best trial's own fit" in told(1, 1)
    assert "trained on the training and validation students" in told(5, 1, final_fit=True)
    assert "these trained models, not the architectures" in told(5, 1)
    assert "cross-validation folds" in told(5, 1)
    assert "6 fits (3 folds × 2 seeds)" in told(3, 2)
    assert "not the architectures" not in told(3, 2)
