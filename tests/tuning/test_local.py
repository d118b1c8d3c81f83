"""A search from a notebook or a debugger: in the caller's own process."""

import os
import subprocess
import sys
from dataclasses import dataclass, replace

import pytest
import torch

import ktray
from ktray.errors import InputError
from ktray.runs.settings import SearchSettings
from ktray.training import metrics
from ktray.training.metrics import AUC
from tests.tuning.fragile import Fragile, read_notes


def model_in_a_cell():
    class Rate(ktray.Model):
        name = "rate"

        @dataclass
        class Settings:
            start: float = 0.0

        def __init__(self, settings, shape):
            super().__init__(settings, shape)
            self.by_skill = torch.nn.Parameter(torch.zeros(shape.skills))

        def forward(self, skills, correct, items):
            return torch.sigmoid(self.by_skill[skills[:, :, 0].clamp(min=0)])

    return Rate


def test_a_class_that_no_other_process_could_import_is_searched_and_exported(search):
    run = search(model=[model_in_a_cell(), "logistic"], trials=1, launcher="auto")
    assert run.read_record().launcher == "local"
    assert ktray.Predictor.load(run.root.path, "rate").predict([], ["k01"]) != [0.5]
    with pytest.raises(InputError, match="workers cannot import"):
        search("other", model=model_in_a_cell(), launcher="actor")


def test_trials_run_here_and_leave_the_callers_generator_and_threads_alone(search, tmp_path):
    before = torch.get_rng_state(), torch.get_num_threads()
    search(model=Fragile, set={"notes": tmp_path}, trials=1)
    assert {note["pid"] for note in read_notes(tmp_path)} == {os.getpid()}
    assert torch.equal(torch.get_rng_state(), before[0])
    assert torch.get_num_threads() == before[1]


@pytest.mark.slow
def test_the_driver_imports_without_ray():
    code = "import sys; sys.modules['ray'] = None; import ktray.tuning.driver"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_named_space_is_a_row_of_its_own_and_resumes_without_its_file(search, tmp_path):
    space = tmp_path / "ablation.yaml"
    space.write_text(
        "{model: bkt, name: Forgets, settings: {forgetting: true, batch_size: [8, 16]}}"
    )
    search(model="bkt", space=space, set={"bkt.forgetting": False}, trials=1)
    space.unlink()
    board = search(resume=True, trials=2).read_table("leaderboard").set_index("model")
    assert board["options"].fillna("")[["bkt", "forgets"]].tolist() == ["", "forgetting"]
    assert board["trials"][["bkt", "forgets"]].tolist() == [2, 2]


def test_every_choice_follows_the_objective(search, monkeypatch):
    """The worst AUC is sought, so that nothing can pass by preferring a higher one."""
    worst = replace(AUC, direction=-1, measure=metrics.auc, chance=1.0)
    monkeypatch.setattr(SearchSettings, "objective", worst)
    run = search(model="logistic,bkt", trials=3)
    board = run.read_table("leaderboard")
    curves = run.read_table("curves")
    assert board["valid_auc"].is_monotonic_increasing
    lowest = curves.groupby("model")["valid_auc"].min()
    chosen = board.set_index("model")["valid_auc"][lowest.index]
    assert chosen.tolist() == pytest.approx(lowest.tolist(), abs=1e-5)
