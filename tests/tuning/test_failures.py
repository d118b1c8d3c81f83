"""A fit that fails is recorded with its traceback, and the search goes on."""

import logging
import re
import sys
from pathlib import Path

import pytest

import ktray
from ktray.errors import InputError, KtrayError
from ktray.report import finish_run
from ktray.runs.folder import RunFolder
from ktray.tuning import driver
from ktray.tuning.launch import worker
from tests.tuning.fragile import REFERENCE, SECRET
from tests.tuning.simulated import Behaviour, Simulation

FIRST_TRIAL = "fragile-trial0-fold0-seed0"
MODULE = """\
import dataclasses, torch, ktray
@dataclasses.dataclass
class Settings:
    dim: int = 8
    def __post_init__(self):
        pass
class Mine(ktray.Model):
    name, Settings = "mine", Settings
    def forward(self, skills, correct, items):
        return torch.nn.Linear(1, 1)(torch.ones(3))
"""


def faults(tmp_path, choices):
    path = tmp_path / "space.yaml"
    path.write_text(f"model: fragile\nsettings:\n  fault: {choices}\n")
    return path


def warnings_of(run, model):
    return run.read_table("leaderboard").set_index("model")["warnings"][model]


def test_failed_trials_are_recorded_and_the_search_goes_on(search, tmp_path):
    space = faults(tmp_path, "[raise, memory, nan, none]")
    run = search(model=REFERENCE, space=space, trials=14)
    trials = run.read_table("trials")
    assert len(trials) == 4
    assert (trials["state"] == "failed").equals(trials["fault"] != "none")
    errors = trials.groupby("fault")["error"].first()
    assert "a mistake in the model" in errors["raise"]
    assert "allocate" in errors["memory"]
    assert "diverged" in errors["nan"]
    assert len((run.root / "failures").children()) == 3
    assert re.search("3 of its 4 trials failed.*failures/", warnings_of(run, "fragile"))


def test_when_all_trials_fail_the_run_fails_and_says_why(search, tmp_path):
    with pytest.raises(KtrayError, match=r"Every trial of fragile failed.*a mistake") as caught:
        search(model=REFERENCE, space=faults(tmp_path, "raise"))
    run = RunFolder.open(tmp_path / "results" / "run")
    assert (caught.value.exit_code, run.read_record().state) == (1, "failed")
    assert run.read_table("trials")["state"].tolist() == ["failed"]
    assert f"failures/{FIRST_TRIAL}.txt" in str(caught.value)
    assert str(run.root) in str(caught.value)
    assert str(run.root) not in run.read_record().error  # The report would show it.


def test_one_model_failing_does_not_cost_the_other_its_results(search, tmp_path):
    run = search(model=["logistic", REFERENCE], space=faults(tmp_path, "raise"))
    board = run.read_table("leaderboard")
    assert set(board["model"]) == {"logistic", "mean"}
    assert "Every trial of fragile failed" in board["warnings"][0]


def test_the_traceback_is_stored_and_logged_without_secrets_and_stays_out_of_the_report(
    search, tmp_path, monkeypatch, capsys, caplog
):
    monkeypatch.setattr(driver, "finish_run", finish_run)
    run = search(model=REFERENCE, space=faults(tmp_path, "[secret, none]"))
    (file,) = (run.root / "failures").children()
    stored = file.read_bytes().decode()
    (logged,) = [
        record.getMessage() for record in caplog.records if record.levelno == logging.ERROR
    ]
    for text in (stored, logged):
        assert re.search(r"(?s)OSError: cannot open s3://school.*in extra_loss", text)

    printed = capsys.readouterr().out
    report = run.report.read_bytes().decode()
    assert str(file) in printed
    assert f"failures/{file.name}" in report
    assert "most recent call last" not in printed + report
    assert str(run.root) not in report

    files = [path for path in Path(run.root.path).rglob("*") if path.is_file()]
    contents = [path.read_bytes() for path in files] + [(printed + logged).encode()]
    assert not any(SECRET[:4].encode() in content for content in contents)


def test_a_failed_confirmation_has_its_traceback(search, monkeypatch):
    start_learner = worker.start_learner

    def fail_on_fold_one(plan, *others):
        if plan.fold == 1:
            raise MemoryError
        return start_learner(plan, *others)

    monkeypatch.setattr(worker, "start_learner", fail_on_fold_one)
    run = search(trials=1, folds=2)
    key = "logistic-trial0-fold1-seed0"
    assert b"in fail_on_fold_one" in run.failure(key).read_bytes()
    assert re.search(f"1 of its 2 fits.*failures/{key}.txt", warnings_of(run, "logistic"))


def test_all_that_is_known_of_a_dead_worker_is_stored(tmp_path):
    simulation = Simulation(tmp_path, {"dkt": Behaviour()}, trials=1)
    plan = simulation.scheduler.suggest()
    last_words = f"ActorDiedError: it was reading s3://key:{SECRET}@school/log.csv"
    report = simulation.scheduler.report_of_lost_worker(plan, "Its worker died.", last_words)
    simulation.scheduler.on_result(plan, report)
    stored = simulation.run().folder.failure(plan.key).read_bytes().decode()
    assert re.search(r"(?s)Its worker died.*ActorDiedError: it was reading s3://school/", stored)


@pytest.fixture
def search_module(monkeypatch, tmp_path, small_log, no_report):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)

    def run(code):
        (tmp_path / "mine.py").write_text(code)
        ktray.run_search(small_log, model="mine:Mine", trials=1, launcher="local")

    yield run
    sys.modules.pop("mine", None)


@pytest.mark.parametrize(
    ("right", "wrong", "words"),
    [
        ("(ktray.Model):", "(ktray.Model:", r"SyntaxError: .*mine.py, line \d"),
        (", ktray\n", "\n", "mine.py, line 7: NameError: name 'ktray'"),
        ("torch, ", "torhc, ", "mine.py, line 1: ModuleNotFoundError: No module named 'torhc'"),
        ("pass", "assert self.dim > 8", "do not go together: mine.py, line 6: AssertionError"),
        ("pass", "self.dimm", "Cannot make the settings of mine: mine.py, line 6: AttributeError"),
        ("int = 8", "int", "'dim' of mine has no default"),
        ("int = 8", "'Int' = 8", "unknown type: name 'Int'"),
    ],
)
def test_a_mistake_in_the_module_is_refused(right, wrong, words, search_module):
    with pytest.raises(InputError, match=words):
        search_module(MODULE.replace(right, wrong))


def test_a_fault_in_forward_is_placed_in_the_users_code_and_not_in_torch(search_module):
    with pytest.raises(KtrayError, match=r"Trial 0: mine.py, line 10: RuntimeError"):
        search_module(MODULE)
