"""The estimate of a fit's GPU memory, against what the CPU's allocator really hands out."""

import random
import subprocess
import sys
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch

from ktray.models.registry import reference_of
from ktray.sequences.encoded import TrainingData
from ktray.training import memory, neural_learner
from ktray.training.distributed import DistributedContext
from ktray.training.learner import FitPlan
from ktray.training.memory import CUDA_CONTEXT_BYTES, estimate_gpu_bytes, measure_footprint
from ktray.training.neural_learner import NeuralLearner
from ktray.training.prediction import CPU_BATCH_LIMIT, BatchLimit
from ktray.training.settings import ModelConfig
from tests.models.own_models import Own
from tests.untrained import random_histories

OWN = "tests.models.own_models:"


class DrawsRandomNumbers(Own):
    def earlier(self, x):
        assert torch.get_num_threads() == 1
        return x * torch.rand(1) * np.random.rand() * random.random()


class Fails(Own):
    def earlier(self, x):
        raise KeyError("dim")


def data_of(train_lengths, valid_lengths):
    folds = np.repeat([1, 0], [len(train_lengths), len(valid_lengths)])
    return TrainingData(random_histories([*train_lengths, *valid_lengths]), folds)


def plan_of(model, **values):
    return FitPlan(config=ModelConfig.of(model, values), kernel="reference")


def allocator_peak(work):
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        work()
    events = [event for event in profile.kineto_results.events() if event.name() == "[memory]"]
    events.sort(key=lambda event: event.start_ns())
    return np.cumsum([event.nbytes() for event in events]).max()


@pytest.mark.parametrize(
    ("model", "values"),
    [
        ("dkvmn", {"memory_slots": 8}),
        ("dkt", {}),
        ("dkt", {"history": True, "item_vectors": True}),
        ("sakt", {"dim": 32}),
        ("akt", {"dim": 16, "heads": 2}),
        ("simplekt", {"dim": 32}),
        (OWN + "WithTransformer", {"dim": 64}),
        (OWN + "BranchesOnAValue", {"dim": 64}),
    ],
)
def test_the_estimate_covers_the_real_peak_of_an_epoch_and_is_close_to_it(model, values):
    data = data_of([160] * 12, [160] * 30)
    plan = plan_of(model, batch_size=12, **values)

    def train_as_on_a_gpu():
        learner = NeuralLearner(plan, data)
        learner._batch_limit = measure_footprint(plan, data).validation_limit
        learner.run_epoch()

    estimate = estimate_gpu_bytes(plan, data) - CUDA_CONTEXT_BYTES
    real = allocator_peak(train_as_on_a_gpu)
    assert real <= estimate <= 2 * real


@pytest.mark.parametrize(
    ("model", "values", "real_bytes"),
    [("akt", {"dim": 96, "seq_len": 200}, 5.1e9), ("sakt", {"dim": 128, "seq_len": 400}, 3.1e9)],
)
def test_the_largest_attention_models_get_the_gigabytes_that_they_take(model, values, real_bytes):
    plan = plan_of(model, heads=8, blocks=2, batch_size=128, **values)
    data = data_of([400] * 20 + [40] * 200, [400] * 5)
    assert measure_footprint(plan, data).tensor_bytes == pytest.approx(real_bytes, rel=0.15)


def test_a_long_window_costs_memory_only_if_the_histories_fill_it():
    plan = plan_of("sakt", seq_len=4000, batch_size=8)
    short = measure_footprint(plan, data_of([20] * 8, [20])).tensor_bytes
    long = measure_footprint(plan, data_of([4000] * 8, [20])).tensor_bytes
    attention_matrix = 8 * plan.config.settings.heads * 4000**2 * 4
    assert short < 10e6
    assert 3 * attention_matrix < long < 5 * attention_matrix


def test_measuring_a_fit_of_gigabytes_takes_little_real_memory():
    plan = plan_of("dkvmn", memory_slots=256, value_dim=256)
    data = data_of([200] * 64, [200])
    assert allocator_peak(partial(measure_footprint, plan, data)) < 100e6
    assert measure_footprint(plan, data).tensor_bytes > 6e9


def test_one_long_validation_history_counts_although_training_cuts_histories_short():
    plan = plan_of("dkt", batch_size=4)
    footprint = measure_footprint(plan, data_of([200] * 4, [100_000]))
    hidden_states = 100_000 * plan.config.settings.dim * 4
    assert 3 * hidden_states < footprint.tensor_bytes < 10 * hidden_states


def test_validation_takes_no_more_memory_than_a_training_step():
    data = data_of([200] * 4, [200] * 40)
    plan = plan_of("sakt", dim=16, batch_size=4)
    learner = NeuralLearner(plan, data)
    learner._batch_limit = measure_footprint(plan, data).validation_limit
    assert allocator_peak(learner._validate) <= allocator_peak(learner._train)


def test_only_a_gpu_sizes_validation_by_memory_and_its_workers_agree(monkeypatch):
    data = data_of([50] * 4, [50] * 4)
    plan = plan_of("sakt", batch_size=4)
    monkeypatch.setattr(neural_learner, "predict", lambda *arguments: arguments[-1])
    learner_on = partial(NeuralLearner, plan, data)
    assert learner_on("cpu")._validate() == CPU_BATCH_LIMIT
    assert learner_on("meta")._validate() == measure_footprint(plan, data).validation_limit

    smaller = BatchLimit(cells=7, histories=8)
    monkeypatch.setattr(DistributedContext, "gather", lambda _, limit: [limit, smaller])
    assert learner_on("meta")._validate() == smaller


def test_measuring_leaves_the_random_numbers_and_the_threads_alone(request):
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(2)
    plan = plan_of(reference_of(DrawsRandomNumbers))

    def global_state():
        numpy_state = np.random.get_state()
        return (
            torch.get_rng_state().tolist(),
            (numpy_state[1].tolist(), numpy_state[2]),
            random.getstate(),
            torch.get_num_threads(),
        )

    before = global_state()
    assert estimate_gpu_bytes(plan, data_of([9] * 4, [9])) < 1e9
    assert global_state() == before


def test_a_model_that_cannot_be_measured_gets_a_large_figure():
    plan = plan_of(reference_of(Fails))
    assert estimate_gpu_bytes(plan, data_of([9] * 4, [9])) > 8e9


@pytest.mark.parametrize("model", ["mean", "bkt", "logistic", "trees", "sakt", "dkvmn"])
@pytest.mark.parametrize("valid_lengths", [[], [1]])
def test_a_tiny_fit_needs_little_beyond_cuda_itself(model, valid_lengths):
    estimate = estimate_gpu_bytes(plan_of(model), data_of([1], valid_lengths))
    assert estimate == pytest.approx(CUDA_CONTEXT_BYTES, abs=10e6)


def test_a_measurement_serves_other_rates_and_seeds_but_not_another_size(monkeypatch):
    data = data_of([30] * 9, [30])
    first = estimate_gpu_bytes(plan_of("dkt", dim=24), data)
    monkeypatch.setattr(memory, "_measure", lambda *_: memory.Footprint(0, CPU_BATCH_LIMIT))
    alike = replace(plan_of("dkt", dim=24, dropout=0.3, learning_rate=0.1), seed=1)
    assert estimate_gpu_bytes(alike, data) == first
    assert estimate_gpu_bytes(plan_of("dkt", dim=24, batch_size=2), data) != first


@pytest.mark.slow
def test_measuring_imports_no_compiler():
    script = """
import sys
from tests.training.test_memory import data_of, estimate_gpu_bytes, plan_of
assert estimate_gpu_bytes(plan_of("sakt"), data_of([9], [9])) < 1e9
assert "torch._dynamo" not in sys.modules and "numba" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)
