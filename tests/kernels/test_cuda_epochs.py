"""Whole epochs on the CUDA path: on the GPU if there is one, else on a stand-in for it."""

import gc
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from ktray.data.simulator import simulate
from ktray.kernels import Kernels
from ktray.models.layers import embeddings
from ktray.sequences import batches
from ktray.sequences.encoded import TrainingData
from ktray.sequences.vocabulary import Vocabulary
from ktray.training.learner import FitPlan
from ktray.training.neural_learner import NeuralLearner
from ktray.training.settings import ModelConfig

pytest.importorskip("triton", reason="the CUDA kernels need Triton: install ktray[gpu]")
HERE = Path(__file__).parent
ON_GPU = torch.cuda.is_available()
DEVICE = "cuda" if ON_GPU else "cpu"
MODELS = [
    *((model, {"item_difficulty": on}) for model in ("dkvmn", "sakt") for on in (False, True)),
    ("sakt", {"distance_bias": True, "blocks": 2}),
    *((model, {}) for model in ("dkt", "akt", "simplekt", "bkt", "logistic")),
]


def simulated(students, responses):
    interactions = simulate(students=students, responses=responses, skills=5, items=9).interactions
    histories = Vocabulary.of(interactions, np.arange(students)).encode(interactions)
    return TrainingData(histories, np.arange(students) % 3)


class Uploads(TorchDispatchMode):
    """Counts copies from the host, each of which waits for the GPU."""

    count = 0

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        out = op(*args, **(kwargs or {}))
        if op in (torch.ops.aten._to_copy.default, torch.ops.aten.copy_.default):
            from_host = any(getattr(argument, "is_cpu", False) for argument in args)
            if from_host and not out.is_cpu:
                self.count += 1
        return out


class StepsEnded(Exception):
    pass


def take_an_epochs_steps(model, config, monkeypatch):
    """Take one epoch's training steps, and return the number of uploads. Raise if a step waits.

    Without a GPU the steps run on meta tensors, which raise if their values are asked for.
    """
    config = ModelConfig.of(model, config | {"batch_size": 4})
    if ON_GPU:  # The kernels' self-check does wait, once a process.
        NeuralLearner(FitPlan(config=config), simulated(18, 20), "cuda").run_epoch()
    fit = NeuralLearner(FitPlan(config=config), simulated(18, 20), "cuda" if ON_GPU else "meta")
    fit.ops = fit.optimizer.ops = Kernels("cuda")
    unwatched = fit.source.batches

    def watched(groups):
        for batch in unwatched(groups):
            if ON_GPU:
                torch.cuda.set_sync_debug_mode("error")
            yield batch
        raise StepsEnded

    monkeypatch.setattr(fit.source, "batches", watched)
    monkeypatch.setattr(batches, "_READ_AT_ONCE", 100)
    if not ON_GPU:
        for op in ("memory", "attention"):
            monkeypatch.setattr(f"ktray.kernels.cuda.{op}._launch", lambda *_, **__: None)
    try:
        with Uploads() as uploads, pytest.raises(StepsEnded):
            fit.run_epoch()
    finally:
        if ON_GPU:
            torch.cuda.set_sync_debug_mode("default")
    assert fit.optimizer.steps >= 3
    return uploads.count


@pytest.mark.parametrize(("model", "config"), MODELS)
def test_an_epoch_uploads_its_plan_and_then_never_waits_for_the_gpu(model, config, monkeypatch):
    assert take_an_epochs_steps(model, config, monkeypatch) == 1


def test_updating_the_rows_of_large_tables_never_waits_for_the_gpu(monkeypatch):
    monkeypatch.setattr(embeddings, "_LARGEST_DENSE_TABLE", 0)
    assert take_an_epochs_steps("dkvmn", {}, monkeypatch) == 1


@pytest.mark.parametrize("model", ["dkvmn", "sakt", "dkt"])
def test_a_fit_that_is_dropped_leaves_no_tensor_on_the_gpu(model):
    def count_tensors_on_gpu():
        gc.collect()
        tensors = [value for value in gc.get_objects() if issubclass(type(value), torch.Tensor)]
        return sum(not tensor.is_cpu for tensor in tensors)

    before = count_tensors_on_gpu()
    with pytest.MonkeyPatch.context() as patch:  # The patches hold on to the fit.
        take_an_epochs_steps(model, {"item_difficulty": True}, patch)
        assert count_tensors_on_gpu() > before
    assert count_tensors_on_gpu() <= before


def test_a_step_that_does_wait_is_noticed(monkeypatch):
    monkeypatch.setattr("ktray.models.dkvmn.DKVMN.extra_loss", lambda m: m.output.bias.item())
    with pytest.raises(RuntimeError, match=r"meta|synchroniz"):
        take_an_epochs_steps("dkvmn", {}, monkeypatch)


@pytest.mark.parametrize(("model", "config"), MODELS if ON_GPU else [MODELS[1], MODELS[4]])
def test_training_gives_the_predictions_of_the_reference_path(model, config):
    data = simulated(150, 60) if ON_GPU else simulated(3, 4)
    small = {"value_dim": 8} if model == "dkvmn" else {"heads": 1} if model == "sakt" else {}
    steady = {"dropout": 0.0} if model in ("dkvmn", "sakt", "dkt", "akt", "simplekt") else {}
    config = ModelConfig.of(model, config | steady | ({} if ON_GPU else small))
    fused, plain = (
        NeuralLearner(FitPlan(config=config, max_epochs=2, kernel=kernel), data, DEVICE)
        for kernel in ("auto", "reference")
    )
    if not ON_GPU:
        fused.ops = Kernels("cuda")
    fused.run()
    plain.run()
    assert (fused.ops.path, plain.ops.path) == ("cuda", "reference")
    assert fused.ops.warnings == []
    np.testing.assert_allclose(fused.best_predictions, plain.best_predictions, atol=1e-4)


@pytest.mark.slow
def test_the_gpus_tests_and_benchmark_need_neither_ray_nor_optuna():
    tests = ["tests.conftest", *(f"tests.kernels.{p.stem}" for p in HERE.glob("test_cuda*.py"))]
    block = "import sys; sys.modules.update(ray=None, optuna=None)"
    script = f"{block}; import benchmarks.training, {', '.join(tests)}"
    subprocess.run([sys.executable, "-c", script], cwd=HERE.parents[1], check=True)
