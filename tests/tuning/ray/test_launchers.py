"""The `actor` and `train` launchers, on one real local Ray that all these tests share."""

import re
from pathlib import Path

import pandas as pd
import pytest
import ray
import torch
from ray.train import RunConfig, ScalingConfig
from ray.train.torch import TorchTrainer

import ktray
from ktray.runs.folder import RunFolder
from ktray.runs.weights import SavedModel
from ktray.training.devices import LOGICAL_GPUS
from ktray.tuning.launch.resources import Node
from ktray.tuning.ray import connection, tuner
from tests.tuning.fragile import ONE_STEP_AN_EPOCH, REFERENCE, read_notes
from tests.tuning.processes import ROOT
from tests.tuning.ray.exclusive import OnExclusiveCard
from tests.tuning.ray.gradients import save_first_gradients

pytestmark = pytest.mark.slow

SMALL_DKVMN = {"memory_slots": 8, "key_dim": 16, "value_dim": 16}


@pytest.fixture(scope="module", autouse=True)
def module_folder(tmp_path_factory):
    """Start a Ray with two CPUs and a logical GPU. Yield a folder that its workers import from."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(connection, "this_machine", lambda: Node(2, 1))
        patch.setenv(LOGICAL_GPUS, "80")
        modules = tmp_path_factory.mktemp("modules")
        patch.setenv("PYTHONPATH", f"{ROOT}:{modules}")
        patch.syspath_prepend(modules)
        with connection.connected(uses_object_store=False):
            yield modules


@pytest.fixture
def search(small_log, tmp_path, no_report):
    def run(name="run", **flags):
        flags = {"gpus_per_worker": 0, "trials": 1, "max_epochs": 4} | flags
        result = ktray.run_search(small_log, results=tmp_path, name=name, **flags)
        return RunFolder.open(result.path)

    return run


def test_the_launchers_give_the_same_result(search, capfd):
    flags = {"model": "dkvmn", "set": SMALL_DKVMN, "trials": 3, "max_concurrent": 1}
    actor, train = (search(name, launcher=name, **flags) for name in ("actor", "train"))
    assert [run.read_record().launcher for run in (actor, train)] == ["actor", "train"]
    pd.testing.assert_frame_equal(
        actor.read_predictions("dkvmn", "test"), train.read_predictions("dkvmn", "test")
    )
    pd.testing.assert_frame_equal(
        actor.read_table("curves").drop(columns="seconds"),
        train.read_table("curves").drop(columns="seconds"),
    )
    printed = capfd.readouterr()
    assert printed.out.count("Start-up outweighed training") == 1
    assert "with the cpu kernels" in printed.out
    assert printed.err == ""  # none of Ray's noise


def test_two_workers_compute_the_gradient_of_the_joined_batch_and_agree_on_buffers(
    prepared, tmp_path
):
    config = {"data": prepared.training, "folder": tmp_path}
    save_first_gradients(config)
    TorchTrainer(
        save_first_gradients,
        train_loop_config=config,
        scaling_config=ScalingConfig(num_workers=2),
        run_config=RunConfig(storage_path=str(tmp_path)),
    ).fit()
    alone = torch.load(tmp_path / "0-of-1.pt")
    assert all(sum(g.abs().sum() for g in gradients) > 0 for gradients in alone.values())
    for rank in (0, 1):
        torch.testing.assert_close(torch.load(tmp_path / f"{rank}-of-2.pt"), alone)
    first, second = (torch.load(tmp_path / f"buffers-{rank}-of-2.pt") for rank in (0, 1))
    assert first["seen"] > 0
    torch.testing.assert_close(first, second, atol=0, rtol=0)


def test_a_killed_worker_costs_an_epoch_and_gpus_are_shared(search, tmp_path):
    pins = ONE_STEP_AN_EPOCH | {"notes": str(tmp_path), "die_once_at": 3}
    run = search(model=REFERENCE, set=pins, gpus_per_worker=0.5, cpus_per_worker=2, final_fit=False)
    notes = read_notes(tmp_path)
    assert run.read_record().launcher == "actor"
    assert [note["step"] for note in notes] == [1, 2, 3, 3, 4]
    assert {(len(note["gpus"]), note["threads"]) for note in notes} == {(1, 2)}
    assert run.read_table("trials")[["state", "epochs"]].values.tolist() == [["complete", 4]]


def test_a_worker_killed_in_a_data_parallel_trial_costs_an_epoch(search, tmp_path):
    pins = ONE_STEP_AN_EPOCH | {"notes": str(tmp_path), "die_once_at": 3}
    run = search(
        model=REFERENCE, set=pins, workers_per_trial=2, gpus_per_worker=0.5, final_fit=False
    )
    notes = read_notes(tmp_path)
    assert run.read_record().launcher == "train"
    assert [note["step"] for note in notes if note["step"] != 3] == [1, 1, 2, 2, 4, 4]
    assert len({note["pid"] for note in notes}) == 4
    assert run.read_table("trials")[["state", "epochs"]].values.tolist() == [["complete", 4]]


def test_a_trial_that_is_crowded_out_goes_on_with_twice_the_share(search, tmp_path, capsys):
    pins = ONE_STEP_AN_EPOCH | {"notes": str(tmp_path), "fault": "crowded"}
    run = search(model=REFERENCE, set=pins, gpus_per_worker=0.25, final_fit=False)
    steps = [(note["step"], note["share"]) for note in read_notes(tmp_path)]
    assert steps == [(1, 0.25), (2, 0.25), (3, 0.25), (3, 0.5), (4, 0.5)]
    assert run.read_table("trials")[["state", "epochs"]].values.tolist() == [["complete", 4]]
    assert "too little room" in capsys.readouterr().out


def test_a_worker_that_finds_its_card_in_exclusive_use_waits_for_it(search, monkeypatch, capsys):
    monkeypatch.setattr(tuner, "WorkerContext", OnExclusiveCard)
    flags = {"gpus_per_worker": 0.5, "launcher": "train", "final_fit": False, "max_epochs": 20}
    run = search(model=REFERENCE, set=ONE_STEP_AN_EPOCH | {"pause": 0.5}, trials=2, **flags)
    assert run.read_table("trials")["error"].isna().tolist() == [True, True]
    printed = capsys.readouterr().out
    assert printed.count("too little room") == 1
    assert "lost its worker" not in printed


def test_a_trials_folder_has_a_name_that_is_short_enough_for_windows(search, monkeypatch):
    folders = []

    def note_folder(self, iteration, trials, trial, **_):
        folders.append(Path(trial.local_path).name)

    monkeypatch.setattr(tuner._Callback, "on_trial_start", note_folder)
    search(model="logistic", final_fit=False)
    (folder,) = folders
    assert re.fullmatch(r"\w{1,16}", folder)


def test_a_whole_gpu_goes_to_ray_train_whose_group_is_reused(search, tmp_path):
    pins = ONE_STEP_AN_EPOCH | {"notes": str(tmp_path)}
    run = search(model=REFERENCE, set=pins, gpus_per_worker=1, trials=3)
    assert run.read_record().launcher_reason == "a trial has a whole GPU"
    assert len({(note["pid"], len(note["gpus"])) for note in read_notes(tmp_path)}) == 1
    assert read_notes(tmp_path)[0]["gpus"]
    (final_fit,) = SavedModel.read(run.weights("fragile")).fits
    assert final_fit.is_final
    assert len(read_notes(tmp_path)) == run.read_table("trials")["epochs"].sum() + final_fit.epochs


@pytest.fixture
def one_retry(monkeypatch):
    """Each retry waits for a fresh worker to start, and one is enough to show what happens."""
    monkeypatch.setattr(tuner, "RETRIES", 1)


@pytest.mark.parametrize(("fault", "workers"), [("die", 1), ("memory", 2)])
def test_a_trial_that_runs_out_of_memory_fails_alone(fault, workers, search, one_retry):
    flags = {"set": {"fault": fault}, "workers_per_trial": workers, "final_fit": False}
    run = search(model=[REFERENCE, "logistic"], **flags)
    trials = run.read_table("trials").set_index("model")
    assert trials["state"].to_dict() == {"fragile": "failed", "logistic": "complete"}
    assert "memory" in trials["error"]["fragile"]
    traceback = run.failure("fragile-trial0-fold0-seed0").read_bytes().decode()
    if fault == "die":
        assert traceback.count("Failure # ") == 2
    else:
        assert "in extra_loss" in traceback


def test_a_sticky_gpu_error_ends_its_worker_and_costs_only_its_own_trial(
    search, tmp_path, one_retry
):
    space = tmp_path / "space.yaml"
    space.write_text("{model: fragile, name: poison, settings: {fault: sticky}}")
    flags = {"space": space, "gpus_per_worker": 0.5, "max_concurrent": 1, "final_fit": False}
    run = search(model=["poison", REFERENCE, "dkt"], **flags)
    trials = run.read_table("trials").set_index("model")
    assert trials["state"].to_dict() == {
        "poison": "failed", "fragile": "complete", "dkt": "complete",
    }  # fmt: skip
    assert re.search("GPU unusable.*illegal memory access", trials["error"]["poison"])


def test_the_wait_for_nodes_has_a_message_and_a_limit(search, capsys):
    message = r"(?s)no room for 1 worker with 9 CPU within 1 s.*cluster has 2 CPU.*--resume"
    with pytest.raises(ktray.KtrayError, match=message):
        search(model="logistic", cpus_per_worker=9, max_wait="1s")
    assert "Waiting up to 1 s" in capsys.readouterr().out


def test_the_manuals_own_model_is_searched_and_exported(search, module_folder):
    page = (ROOT / "docs" / "own-model.md").read_text(encoding="utf-8")
    for file, kind in [("my_model.py", "python"), ("my_space.yaml", "yaml")]:
        (module_folder / file).write_text(re.search(f"```{kind}\n(.*?)```", page, re.DOTALL)[1])
    reference = re.search(r"--model (my_model:\w+)", page)[1]
    run = search(model=reference, space=module_folder / "my_space.yaml", trials=2, max_concurrent=1)
    row = run.read_table("leaderboard").query("model != 'mean'").iloc[0]
    assert (row["trials"], row["export"]) == (2, f"models/{row['model']}.pt")
    assert ray.is_initialized()  # A cluster that the search did not start stays up.
