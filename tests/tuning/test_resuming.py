"""What a resume may change, and that one which goes wrong does not cost a run its results."""

import shutil
import signal
import sys
from pathlib import Path

import pandas as pd
import pytest

from ktray import Predictor
from ktray.errors import InputError, KtrayError
from ktray.results.publish import Publisher
from ktray.runs.leaderboard import read_leaderboard
from ktray.tuning import driver
from tests.served_models import ktray

OWN = """\
import dataclasses, torch, ktray
SHIFT = 0
@dataclasses.dataclass
class Settings:
    a: int = 0
    b: int = 0
    c: int = 0
    total: int = dataclasses.field(init=False)
    def __post_init__(self):
        self.total = self.a + self.b + self.c
        if self.total == 3:
            raise ValueError("not all three")
class Mine(ktray.Model):
    name, Settings = "mine", Settings
    def __init__(self, settings, shape):
        super().__init__(settings, shape)
        self.by_skill = torch.nn.Parameter(torch.zeros(shape.skills) + settings.total + SHIFT)
    def forward(self, skills, correct, items):
        return torch.sigmoid(self.by_skill[skills[:, :, 0].clamp(min=0)])
"""


@pytest.fixture
def write_model(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def write(code):
        (tmp_path / "mine.py").write_text(code)
        sys.modules.pop("mine", None)

    yield write
    sys.modules.pop("mine", None)


def files_of(run):
    root = Path(run.root.path)
    return {f: f.read_bytes() for f in [root / "leaderboard.csv", *root.glob("models/*")]}


def test_a_resume_that_fails_leaves_the_results_as_they_were(search, monkeypatch):
    def no_room(*_):
        raise KtrayError("The cluster had no room.")

    run = search(trials=1)
    before = files_of(run)
    monkeypatch.setattr(driver, "run_locally", no_room)
    with pytest.raises(KtrayError, match=r"(?s)no room.*--resume"):
        search(resume=True, trials=5, model="bkt")
    assert files_of(run) == before
    assert run.read_record().state == "interrupted"
    assert len(Predictor.load(run.root.path).predict([], ["k01"])) == 1


def test_sigterm_in_the_final_writing_lets_it_finish_and_says_how_to_go_on(
    search, monkeypatch, capsys
):
    publish = Publisher.publish
    monkeypatch.setattr(
        Publisher, "publish", lambda *call: signal.raise_signal(signal.SIGTERM) or publish(*call)
    )
    run = search(trials=1)
    assert run.read_record().state == "complete"
    assert read_leaderboard(run)["export"].notna().all()
    assert "ktray search --resume" in capsys.readouterr().out


def test_a_resume_without_the_journal_is_refused_and_keeps_the_trials(search):
    run = search(trials=2)
    trials = run.table("trials").read_bytes()
    run.study.delete()
    with pytest.raises(InputError, match=r"study\.journal.* is missing"):
        search(resume=True)
    assert (run.table("trials").read_bytes(), run.read_record().state) == (trials, "complete")


def test_an_edited_model_is_refused_and_keeps_its_export(search, write_model, small_log):
    write_model(OWN)
    run = search(model="mine:Mine", trials=1)
    write_model(OWN.replace("    def forward", "    # A remark.\n    def forward"))
    before = files_of(search(resume=True))
    for edited in (OWN.replace("sigmoid(self", "sigmoid(-self"), OWN.replace("T = 0", "T = 1")):
        write_model(edited)
        with pytest.raises(InputError, match="code of mine:Mine has changed"):
            search(resume=True)
    with pytest.raises(InputError, match="code of mine:Mine has changed"):
        ktray("explain", run.root, "--model", "mine")
    again = "--results", run.root.parent, "--name", "again"
    ktray("refit", run.root, "--model", "mine", "--data", small_log, *again)
    assert (run.root.parent / "again" / "models" / "mine.pt").exists()
    assert files_of(run) == before


def test_a_change_outside_the_code_is_refused_before_any_trial(search, write_model, monkeypatch):
    reads_a_variable = OWN.replace(
        "        super()", "        self.sign = float(os.environ['SIGN'])\n        super()"
    )
    write_model(
        "import os\n" + reads_a_variable.replace("sigmoid(self", "sigmoid(self.sign * self")
    )
    monkeypatch.setenv("SIGN", "1")
    run = search(model="mine:Mine", trials=1)
    before = files_of(run)
    monkeypatch.setenv("SIGN", "-1")
    with pytest.raises(InputError, match="code of mine:Mine has changed"):
        search(resume=True, trials=2)
    assert files_of(run) == before
    assert len(run.read_table("trials")) == 1


def test_results_that_lack_an_export_of_the_run_are_not_put_in_service(search, monkeypatch):
    def broken(*_):
        raise RuntimeError("This compiler is broken.")

    run = search(trials=1)
    before = files_of(run)
    monkeypatch.setattr("ktray.export.torchscript._compile", broken)
    with pytest.raises(KtrayError, match=r"(?s)no export of.*compiler is broken"):
        search(resume=True)
    assert files_of(run) == before
    assert run.read_record().state == "complete"


def test_a_sample_that_the_settings_refuse_is_a_failed_trial(search, write_model, tmp_path):
    write_model(OWN)
    space = tmp_path / "space.yaml"
    space.write_text("{model: mine, settings: {a: [0, 1], b: [0, 1], c: [0, 1]}}")
    run = search(model="mine:Mine", space=space, trials=7, max_epochs=1)
    trials = search(resume=True, trials=21).read_table("trials")
    invalid = trials[["a", "b", "c"]].sum(axis=1) == 3
    assert invalid.any() and invalid.equals(trials["state"] == "failed")
    assert trials["error"][invalid].str.contains("not all three").all()
    assert (len(trials), run.export("mine").exists()) == (8, True)


def test_an_overview_that_cannot_be_written_is_only_a_warning(search, tmp_path, capsys):
    (tmp_path / "results" / "leaderboard.csv").mkdir(parents=True)
    assert search(trials=1).read_record().state == "complete"
    assert "overview of all runs is out of date" in capsys.readouterr().out


def test_a_resumed_run_takes_a_larger_budget_and_another_model(search, heard):
    search(set={"batch_size": 20})
    heard.clear()
    run = search(resume=True, trials=4, model="bkt")
    assert {(plan.config.name, plan.trial) for plan, _ in heard} == {("logistic", 3)} | {
        ("bkt", number) for number in range(4)
    }
    assert run.read_table("trials")["batch_size"].tolist() == [20] * 8


FORBIDDEN_CHANGES = [
    ({"split_seed": 1}, "--split-seed was 0, and is now 1"),
    ({"seed": 1}, "--seed was 0"),
    ({"trials": 2}, "--trials 2 is less than the run's 3"),
    ({"time_budget": "1s"}, "--time-budget 1 is less than the run's unlimited time"),
    ({"set": ["batch_size=5"]}, r"space of logistic has changed: batch_size was \[16.* now 5"),
    ({"data": "demo"}, "(?s)The data has changed.*120 students.*600 students"),
    ({"name": "other"}, "no run to resume"),
    ({"resume": False}, "is taken"),
    ({"metric": "log-loss"}, "--metric was auc, and is now log-loss"),
]


def test_a_resumed_run_refuses_a_change_and_is_left_alone(search):
    run = search()
    before = (run.root / "run.json").read_bytes(), run.study.read_bytes()
    for change, words in FORBIDDEN_CHANGES:
        with pytest.raises(InputError, match=words):
            search(**{"resume": True} | change)
        assert ((run.root / "run.json").read_bytes(), run.study.read_bytes()) == before


def test_a_resumed_run_refuses_a_changed_split(search, small_log):
    table = pd.read_csv(small_log)
    table["fold"] = table["student"].factorize()[0] % 6 - 1
    search(data=table)
    with pytest.raises(InputError, match="The split has changed"):
        search(data=table.assign(fold=(table["fold"] + 2) % 6 - 1), resume=True)


def test_a_moved_run_resumes(search, tmp_path):
    shutil.move(search().root.path, tmp_path / "results" / "moved")
    assert len(search("moved", resume=True, trials=4).read_table("trials")) == 4


def test_a_resume_that_has_no_time_left_says_so(search, capsys):
    search(trials=1, time_budget=1e-6)
    assert "time budget" not in capsys.readouterr().out
    search(resume=True, trials=80)
    assert "after 1 of 80 trials. For more, resume with a larger" in capsys.readouterr().out


def test_a_resume_from_another_folder_asks_for_the_data(search, small_log, monkeypatch, tmp_path):
    monkeypatch.chdir(small_log.parent)
    search(data=small_log.name, trials=1)
    monkeypatch.chdir(tmp_path / "results")
    with pytest.raises(InputError, match=f"stored --data is '{small_log.name}'.*Give --data again"):
        search(data=None, resume=True)
    search(resume=True)


def test_a_resumed_run_remembers_one_space_file_a_model(search, tmp_path):
    first, copy, added = (str(tmp_path / f"{name}.yaml") for name in ("first", "copy", "added"))
    for file, model in {first: "logistic", copy: "logistic", added: "bkt"}.items():
        Path(file).write_text(f"model: {model}\nsettings:\n  batch_size: [8, 16]\n")
    search(space=first, trials=1)
    assert search(resume=True).read_record().settings.space == (first,)
    run = search(resume=True, model="bkt", space=[copy, added])
    assert run.read_record().settings.space == (first, added)


def test_a_resume_keeps_a_setting_that_is_left_out_but_takes_one_given_as_its_default(search):
    search(trials=1, max_epochs=2, seed=7)
    assert search(resume=True).read_record().settings.max_epochs == 2
    assert search(resume=True, max_epochs=100).read_record().settings.max_epochs == 100
    with pytest.raises(InputError, match="--seed was 7, and is now 0"):
        search(resume=True, seed=0)
