from dataclasses import replace

import numpy as np
import pytest
import torch

from benchmarks.mastery import correlations
from ktray.explain import traces
from ktray.export.member import Member, members_of
from ktray.export.module import Exported
from ktray.runs.weights import SavedModel
from ktray.sequences.vocabulary import Vocabulary
from tests.small_runs import SMALL, WINDOW
from tests.untrained import SINGLE_SKILLS, random_histories, tensors_of, untrained

NO_NAMES = Vocabulary(skills={})


def without_items(length):
    history = random_histories([length], sets=SINGLE_SKILLS)
    return replace(history, item=np.zeros_like(history.item), columns=None)


@pytest.mark.parametrize("model", ["dkvmn", "sakt"])
@pytest.mark.slow
def test_traces_follow_true_mastery_better_than_a_running_mean(
    model, trained, prepared, simulation
):
    correlation_by_trace = correlations(trained[model], prepared, simulation)
    running_mean = correlation_by_trace.pop("running mean")
    assert len(correlation_by_trace) == {"dkvmn": 2, "sakt": 1}[model]
    assert min(correlation_by_trace.values()) > running_mean > 0.4


@pytest.mark.parametrize("models", [*([model] for model in SMALL), ["dkvmn", "sakt", "bkt"]])
def test_a_trace_holds_what_the_export_predicts_for_each_response(models):
    fits = [untrained(model, SMALL[model]) for model in models]
    shares = [1.0] if len(fits) == 1 else [0.5, 0.3, 0.2]
    history = without_items(2 * WINDOW)
    trace = traces.trace_skills(members_of(SavedModel(fits, shares, NO_NAMES)), history)
    rows = [trace.rows.tolist().index(skill) for skill in history.skill_set]
    exported = Exported(fits, shares)(*tensors_of(history))[0]
    np.testing.assert_allclose(trace.values[rows, range(len(rows))], exported, atol=1e-5)


def test_the_first_fit_stands_for_repeated_ones():
    fits = [untrained("dkvmn", SMALL["dkvmn"], seed) for seed in range(2)]
    [member] = members_of(SavedModel(fits, [0.5, 0.5], NO_NAMES))
    assert torch.equal(member.model.key_memory, fits[0].weights["key_memory"])
    assert member.share == 1


def test_mastery_of_a_slot_is_read_as_in_the_paper():
    member = Member(untrained("dkvmn", SMALL["dkvmn"]), NO_NAMES)
    model = member.model
    summary = model.value_memory @ model.summary_of_read.weight.T + model.summary_of_key.bias
    expected = torch.sigmoid(
        model.output(summary.tanh()).squeeze(1) + model.difficulty(torch.tensor(0))
    )
    trace = traces.trace_slots(member, without_items(3))
    np.testing.assert_allclose(trace.values[:, 0], expected, atol=1e-6)
    assert trace.values.shape == (8, 4)


@pytest.mark.parametrize(("model", "steps"), [("dkvmn", 501), ("tests.models.own_models:Own", 34)])
def test_a_long_history_is_traced_to_its_end_in_bounded_steps(model, steps):
    member = Member(untrained(model, SMALL.get(model, {})), NO_NAMES)
    positions = traces.trace_skills([member], without_items(2000)).positions
    assert (positions[0], positions[-1], len(positions)) == (0, 2000, steps)
