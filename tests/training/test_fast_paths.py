"""A user's `packed_logits` and streaming methods must reproduce the model's `forward`."""

import pytest

from ktray.training.fast_paths import FastPathError, check_fast_paths
from tests.small_runs import SMALL
from tests.untrained import random_histories, untrained

OWN = "tests.models.own_models:"
HISTORIES = random_histories([1, 7, 30, 45, 12])


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ("PackedSeesTheAnswer", "packed_logits and forward disagree"),
        ("PackedRunsIntoTheNextHistory", "packed_logits and forward disagree"),
        ("PackedReturnsProbabilities", "packed_logits and forward disagree.* logits"),
        ("PackedReturnsAnAxisTooMany", r"packed_logits failed.* must return \[responses\]"),
        ("StateForgets", "update_state and forward disagree.* step 2"),
        ("StateStartsElsewhere", "disagree.* check initial_state"),
        ("StateIsABareTensor", "update_state failed.* list of tensors, not a Tensor"),
        ("StateOutlastsTheWindow", "update_state and forward disagree.* window"),
        ("StreamReadsAColumnTooEarly", "predict_next .* disagree"),
        ("StateChangesInPlace", "in place"),
        ("StateGainsATensor", "count, dtypes and number of axes"),
    ],
)
def test_a_wrong_fast_path_is_refused_by_name(model, message):
    with pytest.raises(FastPathError, match=message):
        check_fast_paths(untrained(OWN + model, {}).build(), HISTORIES)


@pytest.mark.parametrize("model", [OWN + "Own", OWN + "Fast", "dkt", "sakt", "bkt"])
@pytest.mark.parametrize("lengths", [[1], [1, 7, 30, 45, 12]])
def test_a_sound_model_passes(model, lengths):
    check_fast_paths(untrained(model, SMALL.get(model, {})).build(), random_histories(lengths))
