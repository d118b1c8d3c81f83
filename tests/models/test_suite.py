"""What every registered model does whatever its weights, with its options on and off."""

import dataclasses
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

from ktray.export.module import Exported
from ktray.export.scoring import score_histories
from ktray.kernels import Kernels
from ktray.models.base import featurizer_of, predict_padded
from ktray.models.registry import MODELS, find_model
from ktray.sequences.windows import whole_histories
from tests.untrained import (
    COLUMNS,
    as_served,
    as_validated,
    inputs_of,
    random_histories,
    source_of,
    tensors_of,
    untrained,
)

N = 7  # odd, so that a window's stride and its context differ
LENGTHS = [1, 2, N - 1, N, N + 1, 3 * N + 2]
SIZES = {"seq_len": N, "dim": 6, "heads": 2, "blocks": 2, "dropout": 0.0}
SIZES |= {"memory_slots": 3, "key_dim": 4, "value_dim": 5, "summary_dim": 6, "leaf_responses": 5}
CLOSE = {"atol": 1e-5, "rtol": 0}


def small(model, options):
    fields = dataclasses.fields(find_model(model).Settings)
    switches = {field.name: options for field in fields if isinstance(field.default, bool)}
    return {field.name: SIZES[field.name] for field in fields if field.name in SIZES} | switches


# A model without boolean hyperparameters has only the one form.
FORMS = [f"{model}-plain" for model in MODELS]
FORMS += [f"{model}-options" for model in MODELS if small(model, True) != small(model, False)]
FORMS_WITH_FEATURES = [
    "dkvmn-options",
    "sakt-options",
    "dkt-options",
    "trees-plain",
    "trees-options",
]
FORMS_WITH_TIME = [*FORMS_WITH_FEATURES, "irt-plain"]
COLUMNS_READ = [(form, place) for form in FORMS_WITH_FEATURES for place in range(len(COLUMNS))]
COLUMNS_READ.append(("irt-plain", 0))
FORMS_WITH_GRADIENTS = [form for form in FORMS if not form.startswith(("mean", "trees"))]


@cache
def fit_of(form):
    model, _, options = form.partition("-")
    return untrained(model, small(model, options == "options"))


@pytest.fixture(params=FORMS)
def fitted(request):
    return fit_of(request.param)


@pytest.fixture
def export(fitted):
    return Exported([fitted], [1.0]).eval()


@pytest.fixture(params=["packed", "padded"])
def score(request, fitted, export):
    if request.param == "packed":
        return lambda histories: as_validated(fitted, histories)
    return lambda histories: score_histories(export, histories)


def test_answers_from_a_step_on_change_no_prediction_up_to_that_step(fitted, score):
    time = 2 * N + 2
    one = random_histories([time])
    copies = one.take(np.zeros(time, int))
    later = np.triu(np.ones((time, time), bool))  # Copy t has the answers from t on flipped.
    flipped = score(replace(copies, correct=copies.correct ^ later.ravel())).reshape(time, time)
    change = np.abs(flipped - score(one))
    assert np.tril(change).max() < 1e-6
    assert (change.max() > 1e-3) == (fitted.config.model != "mean")


def test_only_the_history_forms_and_trees_are_given_features():
    with_features = {form for form in FORMS if featurizer_of(fit_of(form).build()) is not None}
    assert with_features == set(FORMS_WITH_FEATURES)


@pytest.mark.parametrize(("fitted", "place"), COLUMNS_READ, indirect=["fitted"])
def test_a_column_changes_no_prediction_until_it_is_known(fitted, score, place):
    time = 2 * N + 2
    column = COLUMNS[place]
    one = random_histories([time])
    copies = one.take(np.zeros(time, int))
    cells = copies.columns[:, place].reshape(time, time)
    later = np.triu(np.ones((time, time), bool))  # Copy t has other values from t on.
    if column.kind == "time":  # Answer t takes ten minutes longer, within the same half hour.
        gaps = np.diff(cells, prepend=0)
        other = cells + np.where(gaps.diagonal() % 1800 < 1200, 600, -600)[:, None]
    else:
        other = np.nan_to_num(cells + 1) % 4
    copies.columns[:, place] = np.where(later, other, cells).ravel()
    change = np.abs(score(copies).reshape(time, time) - score(one))
    assert np.tril(change, 0 if column.known == "after" else -1).max() < 1e-6
    assert change.max() > 1e-4


def test_a_prediction_does_not_depend_on_how_the_history_goes_on(score):
    whole = random_histories([3 * N])
    steps = np.concatenate([np.arange(length) for length in range(1, 3 * N)])
    beginnings = whole.cut(np.zeros(3 * N - 1, int), np.arange(1, 3 * N))
    assert_allclose(score(beginnings), score(whole)[steps], **CLOSE)


def test_a_student_is_predicted_alike_alone_and_in_a_batch(score):
    histories = random_histories(LENGTHS)
    alone = [score(histories.take(np.array([student]))) for student in range(len(LENGTHS))]
    assert_allclose(score(histories), np.concatenate(alone), **CLOSE)


@pytest.mark.parametrize("filling", [-1, 0, 3, 10**9])
def test_padding_may_hold_anything(export, filling):
    skills, correct, items = tensors_of(random_histories([N + 2]))
    pad = torch.nn.functional.pad
    wider = pad(pad(skills, (0, 2), value=-1), (0, 0, 0, 9), value=filling)
    padded = export(wider, pad(correct, (0, 9), value=filling), pad(items, (0, 9), value=filling))
    assert padded.isfinite().all()
    assert_allclose(padded[:, : N + 2], export(skills, correct, items), **CLOSE)


@pytest.mark.parametrize("path", ["cpu", "reference"])
def test_validation_predicts_what_the_export_predicts(fitted, export, path):
    histories = random_histories(LENGTHS)
    expected = score_histories(export, histories)
    assert_allclose(as_validated(fitted, histories, path), expected, **CLOSE)


@pytest.mark.parametrize("fitted", FORMS_WITH_GRADIENTS, indirect=True)
def test_the_packed_path_has_the_gradients_of_the_padded_forward(fitted):
    histories = random_histories([N, 1, 4])
    module = fitted.config.build(fitted.shape)
    module.eval().load_state_dict(fitted.weights)
    source = source_of(fitted, histories)
    (batch,) = source.batches([whole_histories(histories.offsets, np.arange(3))])
    padded = torch.logit(batch.packing.unpad(predict_padded(module, batch.padded())))
    weights = {name: w for name, w in module.named_parameters() if w.requires_grad and w.numel()}
    direction = torch.randn(len(padded))

    def gradients(logits):
        values = torch.autograd.grad(logits @ direction, list(weights.values()))
        return dict(zip(weights, values, strict=True))

    packed = module.packed_logits(batch, Kernels("cpu"))
    torch.testing.assert_close(gradients(packed), gradients(padded), atol=1e-4, rtol=1e-3)


def test_serving_a_response_at_a_time_equals_forward_past_the_window(export):
    student = inputs_of(random_histories([3 * N + 2]))
    assert_allclose(as_served(export, *student), export(*student)[0], **CLOSE)


@pytest.mark.parametrize("fitted", FORMS_WITH_TIME, indirect=True)
def test_serving_equals_forward_when_the_columns_are_left_out(export):
    student = tensors_of(random_histories([3 * N + 2]))
    assert_allclose(as_served(export, *student), export(*student)[0], **CLOSE)


def test_the_state_grows_only_with_the_skills_and_items_met(export):
    responses = list(zip(*(part[0] for part in inputs_of(random_histories([N + 2]))), strict=True))
    state = export.start()
    sizes = []
    for _ in range(3):  # The same skills and items come round again.
        sizes.append(0)
        for response in responses:
            state = export.update(state, *response)
            sizes[-1] = max(sizes[-1], sum(part.numel() for part in state))
    assert sizes[2] == sizes[1]


def test_candidates_are_predicted_together_as_one_by_one_and_leave_the_state_alone(export):
    skills, correct, items = (part[0] for part in tensors_of(random_histories([12])))
    state = export.start()
    for step in range(3):
        state = export.update(state, skills[step], correct[step], items[step])
    kept = [part.clone() for part in state]
    singly = [export.predict(state, s[None], i[None]) for s, i in zip(skills, items, strict=True)]
    assert_allclose(export.predict(state, skills, items), torch.cat(singly), **CLOSE)
    export.update(state, skills[3], correct[3], items[3])
    torch.testing.assert_close(state, kept, atol=0, rtol=0, equal_nan=True)


def test_ids_that_a_fit_never_trained_on_act_as_unknown(fitted):
    skills = fitted.known_skills.clone()
    skills[[1, 5]] = False
    items = fitted.known_items.clone()
    items[2] = False
    fitted = replace(fitted, known_skills=skills, known_items=items)
    export = Exported([fitted], [1.0])

    def predicted(skills, items):
        return export(
            torch.tensor([skills]), torch.tensor([[1, 0, 1, 1, 0]]), torch.tensor([items])
        )

    with_strange_ids = predicted([[5, -1], [1, 4], [99, 5], [3, 99], [-7, -1]], [2, 3, 99, -4, 2])
    with_unknown_ids = predicted([[0, -1], [4, -1], [0, -1], [3, -1], [0, -1]], [0, 3, 0, 0, 0])
    assert torch.equal(with_strange_ids, with_unknown_ids)
    histories = random_histories(LENGTHS)
    assert_allclose(as_validated(fitted, histories), score_histories(export, histories), **CLOSE)


def test_a_new_combination_of_skills_uses_each_in_any_order_and_counts_none_twice(export):
    def predicted(*skills):
        return export(torch.tensor([[skills] * 4]), torch.tensor([[1, 0, 0, 1]]))

    assert torch.equal(predicted(2, 5), predicted(5, 2))
    assert_allclose(predicted(5, -1, 2, 5), predicted(2, 5), **CLOSE)
    assert_allclose(predicted(2, 2), predicted(2), **CLOSE)
    assert (predicted(2, 5) - predicted(2)).abs().max() > 1e-4
    assert (predicted(2, 5) - predicted(5)).abs().max() > 1e-4
