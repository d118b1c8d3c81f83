"""A search or a refit on one machine whose GPU fails. The CPU stands in for that GPU."""

import re
import weakref

import pytest
import torch

from ktray.data.options import ReadOptions
from ktray.errors import DeviceError
from ktray.training import devices
from ktray.tuning import refit
from ktray.tuning.launch import placement, worker
from tests.tuning.fragile import ONE_STEP_AN_EPOCH, REFERENCE

needs_broken_gpu = pytest.mark.skipif(torch.cuda.is_available(), reason="this GPU works")
CAUSE = r"GPU cannot be used.*(no CUDA|NVIDIA driver|CUDA_VISIBLE_DEVICES)"


@pytest.fixture(autouse=True)
def counted_gpu(monkeypatch):
    """PyTorch counts a card, as it does even if the driver is too old for it."""
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)


@pytest.fixture
def stand_in_gpu(monkeypatch):
    monkeypatch.setenv(devices.LOGICAL_GPUS, "80")
    monkeypatch.setattr(devices, "_compute", devices._compute)  # A sticky error replaces it.
    monkeypatch.setattr(placement, "estimate_gpu_bytes", lambda plan, data: 1e9)


@needs_broken_gpu
@pytest.mark.parametrize("launcher", ["local", pytest.param("auto", marks=pytest.mark.slow)])
def test_a_search_says_in_a_line_that_it_trains_on_the_cpus(launcher, search, capfd):
    run = search(model="dkvmn", trials=2, launcher=launcher, max_concurrent=1)
    printed = capfd.readouterr()
    (line,) = [line for line in printed.out.splitlines() if "GPU" in line]
    assert re.search(f"Training on the CPUs.*{CAUSE}", line)
    assert printed.err == ""
    assert "failed" not in set(run.read_table("trials")["state"])
    assert run.export("dkvmn").exists()


@needs_broken_gpu
@pytest.mark.parametrize("launcher", ["local", pytest.param("auto", marks=pytest.mark.slow)])
def test_a_gpu_that_was_asked_for_is_an_error(launcher, search):
    with pytest.raises(DeviceError, match=CAUSE):
        search(model="dkvmn", gpus_per_worker=0.5, launcher=launcher)


def test_a_model_that_has_no_use_for_a_gpu_does_not_try_it(search, capsys):
    assert search(model="logistic", trials=1, gpus_per_worker=0.5).export("logistic").exists()
    assert "GPU" not in capsys.readouterr().out


@pytest.mark.parametrize("fails_in_training", [pytest.param(False, marks=needs_broken_gpu), True])
def test_a_refit_trains_on_the_cpus(
    fails_in_training, search, small_log, tmp_path, monkeypatch, capsys
):
    source = search(model="dkvmn", trials=1, gpus_per_worker=0)
    if fails_in_training:
        monkeypatch.setattr(refit, "claim_gpu", lambda: "a small card")
        train = refit.train

        def run_out_of_memory(plan, data, device="cpu"):
            if device != "cpu":
                raise torch.OutOfMemoryError("CUDA out of memory.")
            return train(plan, data)

        monkeypatch.setattr(refit, "train", run_out_of_memory)
    run = refit.refit_run(
        source.root.uri, str(small_log), ReadOptions(), model="dkvmn", results=str(tmp_path)
    )
    assert capsys.readouterr().out.count("Training on the CPUs") == 1
    assert run.export("dkvmn").exists()


def test_a_trial_that_is_crowded_out_gives_the_result_of_an_undisturbed_one(
    search, stand_in_gpu, tmp_path, monkeypatch
):
    monkeypatch.setattr(worker, "_SECONDS_AT_RISK", 0)  # The model changes it.
    curves = []
    for fault in ("none", "crowded"):
        pins = ONE_STEP_AN_EPOCH | {"notes": str(tmp_path), "fault": fault}
        run = search(fault, model=REFERENCE, set=pins, trials=2, max_epochs=5)
        assert not (run.root / "failures").exists()
        table = run.read_table("curves").query("trial == 0")
        curves.append(table["valid_auc"].tolist())
    assert (tmp_path / "died").exists()
    assert curves[0] == curves[1]


@pytest.mark.parametrize(("share", "seconds_waited"), [(0.5, 0), (1, 60)])
def test_running_out_of_memory_at_a_workers_start_ends_nothing(
    share, seconds_waited, search, stand_in_gpu, monkeypatch
):
    monkeypatch.setattr(worker, "_CLAIM_SECONDS", seconds_waited)
    claims = []

    def fail_the_second_worker(device):
        claims.append(device)
        if len(claims) == 3:  # The launcher makes the first.
            raise RuntimeError("CUDA error: out of memory")

    monkeypatch.setattr(devices, "_compute", fail_the_second_worker)
    run = search(model=REFERENCE, trials=2, gpus_per_worker=share, final_fit=False)
    assert len(claims) == 4
    assert len(run.read_table("trials").query("state != 'failed'")) == 2


def test_a_sticky_error_of_a_gpu_that_was_asked_for_fails_one_trial_and_ends_the_search(
    search, stand_in_gpu, tmp_path
):
    with pytest.raises(DeviceError, match=r"(?s)use its GPU.*illegal memory.*1 finished trials"):
        search(model=REFERENCE, set={"fault": "sticky"}, trials=40, gpus_per_worker=1)
    (file,) = (tmp_path / "results/run/failures").iterdir()
    assert "in _sticky_error" in file.read_text(encoding="utf-8")


def test_after_a_sticky_error_of_a_gpu_that_no_one_asked_for_all_trials_go_on(
    search, stand_in_gpu, monkeypatch, capsys
):
    run_epoch = worker.Worker._run_epoch

    def break_the_gpu(self, plan, learner):
        if self.gpu is not None:
            raise RuntimeError("CUDA error: an illegal memory access was encountered")
        return run_epoch(self, plan, learner)

    monkeypatch.setattr(worker.Worker, "_run_epoch", break_the_gpu)
    monkeypatch.setattr(worker, "is_lost", lambda device: True)
    run = search(model=REFERENCE, trials=3)
    assert len(run.read_table("trials").query("state != 'failed'")) == 3
    assert capsys.readouterr().out.count("Training on the CPUs") == 1


@pytest.mark.parametrize("ending", ["complete", "failed", "pruned"])
def test_a_reused_worker_empties_the_cache_once_its_last_fit_is_gone(
    ending, search, stand_in_gpu, heard, prepared, monkeypatch
):
    run = search(model=REFERENCE, trials=2, max_epochs=1, gpus_per_worker=0)
    first, second, *_ = {plan.key: plan for plan, _ in heard}.values()
    reused = worker.Worker(folder=run, data=prepared.training, node="", place=worker.Place(), gpu=0)
    reused.advance(first)
    model = weakref.ref(reused._learner.model)
    emptied_without_model = []
    monkeypatch.setattr(
        torch.cuda, "empty_cache", lambda: emptied_without_model.append(not model())
    )

    if ending == "failed":
        monkeypatch.setattr(type(model()), "extra_loss", lambda self: 1 / 0)
    report = reused.advance(second if ending == "pruned" else first)
    assert report.state == ("running" if ending == "pruned" else ending)
    assert emptied_without_model == [True]
