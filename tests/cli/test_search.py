"""Mistakes in a search's command line, and what its end prints."""

import shlex

import pandas as pd
import pytest

from ktray.cli import live_progress
from ktray.cli.app import main
from ktray.tuning.ray import connection

LOCAL = ("--launcher", "local")


@pytest.fixture
def ktray(monkeypatch, tmp_path, capsys, no_report):
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        with pytest.raises(SystemExit) as ended:
            main(list(map(str, arguments)))
        return ended.value.code, *capsys.readouterr()

    return run


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--data nowhere.csv", "nowhere.csv"),
        ("--model sakd", "no model called 'sakd'"),
        ("--model nowhere:Model", "Cannot import"),
        ("--set droput=0.1", "Did you mean dropout"),
        ("--set dropout=2", "less than 1"),
        ("--space nowhere.yaml", "nowhere.yaml"),
        ("--trials 0", "--trials 0"),
        ("--folds 6", "--folds 6"),
        ("--time-budget soon", "such as 90s"),
        ("--launcher tune", "'train' or 'actor'"),
        ("--name ../up", "not a path"),
        ("--name taken", "is taken"),
        ("--resume", "needs the run's --name"),
        ("--results few.csv", "few.csv"),
        ("--data few.csv", "too few students"),
        ("--data alike.csv", "All answers"),
        ("--gpus-per-worker 1", "asks for a GPU"),
    ],
)
def test_a_mistake_is_named_before_ray_starts(
    flags, words, ktray, small_log, tmp_path, monkeypatch
):
    monkeypatch.setattr(connection, "connected", lambda _: pytest.fail("Ray was started"))
    table = pd.read_csv(small_log)
    table.head(50).to_csv("few.csv", index=False)
    table.assign(correct=1).to_csv("alike.csv", index=False)
    (tmp_path / "results" / "taken").mkdir(parents=True)
    (tmp_path / "results" / "taken" / "notes.txt").write_text("mine")
    code, _, message = ktray("search", "--data", small_log, *flags.split())
    assert code == 2
    assert words in message
    assert [path.name for path in (tmp_path / "results").rglob("[!.]*")] == ["taken", "notes.txt"]


def test_the_end_shows_the_leaderboard_and_where_things_are(
    ktray, small_log, monkeypatch, tmp_path
):
    monkeypatch.setenv("KTRAY_DATASET", str(small_log))
    monkeypatch.setenv("KTRAY_RESULTS", "my runs")
    quick = ("--model", "logistic", "--max-epochs", 2, *LOCAL)
    code, out, _ = ktray("search", *quick, "--trials", 2, "--name", "one")
    assert code == 0
    assert "small" in out.splitlines()[0]
    assert "2/2 done" in out
    assert "test AUC" in out
    events = tmp_path / "my runs" / "one" / "tensorboard"
    assert shlex.split(out.splitlines()[-1])[1:] == ["tensorboard", "--logdir", events.as_posix()]

    ktray("search", *quick, "--trials", 1, "--name", "two")
    code, out, notes = ktray("leaderboard")
    assert code == 0
    assert "one/logistic" in out
    assert "two/logistic" in out
    assert "Unequal budgets" in notes
    assert len(pd.read_csv("my runs/comparisons.csv")) == 3
    assert "| logistic (two) |" in ktray("leaderboard", "my runs", "--table", "md")[1]
    assert ktray("leaderboard", "elsewhere")[0] == 2


def test_a_terminal_gets_live_progress(ktray, small_log, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr("ktray.tuning.progress.Progress", live_progress.LiveProgress)
    _, out, _ = ktray("search", "--data", small_log, "--model", "logistic", "--trials", 3, *LOCAL)
    assert "1/3 trials" in out
    assert "best AUC 0." in out
    assert "left" in out
    assert "trial 0 complete" not in out


def test_results_never_go_into_a_jobs_temporary_copy(ktray, small_log, monkeypatch, tmp_path):
    copy = tmp_path / "session" / "runtime_resources" / "working_dir_files" / "_ray_pkg_1"
    copy.mkdir(parents=True)
    monkeypatch.chdir(copy)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("USERPROFILE", str(tmp_path))  # the home on Windows
    _, out, _ = ktray("search", "--data", small_log, "--model", "mean", "--name", "job")
    assert f"Results go to {tmp_path.as_posix()}/ktray/results/job" in out
    assert not list(copy.iterdir())


def test_a_run_folder_is_refused_as_results_and_keeps_its_leaderboard(ktray, small_log, tmp_path):
    search = ("search", "--data", small_log, "--model", "mean")
    ktray(*search, "--name", "one")
    run = tmp_path / "results" / "one"
    before = sorted(run.iterdir()), (run / "leaderboard.csv").read_bytes()
    for command in (search, ("refit", run, "--data", small_log)):
        for name in ((), ("--name", "inner")):
            code, _, message = ktray(*command, "--results", run, *name)
            assert (code, "is itself a run" in message) == (2, True)
    assert ktray("leaderboard", run)[0] == 0
    assert (sorted(run.iterdir()), (run / "leaderboard.csv").read_bytes()) == before
