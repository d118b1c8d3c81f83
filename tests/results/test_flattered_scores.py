"""Retries, an inflated named set and bundles, wherever a run's scores are shown."""

import html

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from ktray.report import write_report
from ktray.report.decision import conclusion
from ktray.report.page import build_page
from ktray.results.all_runs import gather
from ktray.results.external_predictions import OutsidePredictions
from ktray.runs.leaderboard import read_leaderboard
from tests.served_models import copy_run, ktray
from tests.small_runs import make_run, simulated_log

QUICK = {"models": ["trees"], "trials": 1, "max_epochs": 1}


@pytest.fixture
def page_of(monkeypatch):
    monkeypatch.setattr("ktray.report.page._OptionalParts.draw_charts", lambda *_: [])
    return lambda run: build_page(run)[0]


@pytest.fixture(scope="module")
def retry_log():
    """Coin flips, one a day. Each wrong one is tried again the next day, and is then right."""
    rows = np.arange(150 * 20)
    first = pd.DataFrame({"student": rows // 20, "skill": rows % 4, "item": rows % 20})
    first["correct"] = np.random.default_rng(0).integers(2, size=len(rows))
    retries = first[first["correct"] == 0].assign(correct=1)
    log = pd.concat([first.assign(attempt=1), retries.assign(attempt=2)]).sort_index(kind="stable")
    log["position"] = log.groupby("student").cumcount()
    log["time"] = pd.Timestamp("2025-01-01") + pd.to_timedelta(log["position"], unit="D")
    return log.astype({"student": "str"})


def run_on(log, place, test_after=None):
    columns = ["student", "skill", "item", "correct", "time"]
    return make_run(place, log[columns], test_after=test_after, **QUICK)


@pytest.fixture(scope="module")
def retried(retry_log, tmp_path_factory):
    return run_on(retry_log, tmp_path_factory.mktemp("results") / "run")


def auc_on_first_attempts(run, log):
    test = run.read_predictions("trees", "test").astype({"student": "str"})
    first = test.merge(log[["student", "position", "attempt"]]).query("attempt == 1")
    return roc_auc_score(first["correct"], first["probability"])


def as_format_2(run):
    table = run.read_table("leaderboard")
    run.write_table("leaderboard", table.drop(columns=["recommended", "test_auc_first_attempts"]))
    return run


def test_every_headline_gives_the_auc_on_first_attempts(retried, retry_log, page_of, capsys):
    expected = auc_on_first_attempts(retried, retry_log)
    table = read_leaderboard(retried)
    assert table["test_auc_first_attempts"][0] == pytest.approx(expected)
    assert f"{expected:.3f}" in conclusion(retried.read_record(), table)
    assert f"{expected:.4f}" in page_of(retried)
    for flags in ([], ["--table", "md"]):
        ktray("leaderboard", retried.root.parent, *flags)
        assert f"{expected:.4f}" in capsys.readouterr().out


def test_an_attempt_before_the_tests_date_makes_the_next_one_a_retry(retry_log, tmp_path):
    run = run_on(retry_log, tmp_path / "run", test_after="2025-01-24")
    expected = auc_on_first_attempts(run, retry_log)
    assert read_leaderboard(run)["test_auc_first_attempts"][0] == pytest.approx(expected)


def test_first_attempts_go_unmentioned_where_they_score_alike(retried):
    table = read_leaderboard(retried)
    table["test_auc_first_attempts"] = table["test_auc"] - 0.002
    assert "first attempts" not in conclusion(retried.read_record(), table)


def test_a_score_that_could_be_chance_is_not_said_to_be_flattered(retried):
    table = read_leaderboard(retried).assign(test_auc=0.52, test_auc_low=0.49)
    table["test_auc_first_attempts"] = 0.5
    assert "first attempts" not in conclusion(retried.read_record(), table)


def test_an_older_run_gets_the_same_headline_from_its_predictions(retried, page_of, tmp_path):
    headline = conclusion(retried.read_record(), read_leaderboard(retried))
    assert headline.startswith("Ship trees")
    assert headline in page_of(as_format_2(copy_run(retried, tmp_path / "run")))


def test_a_stored_run_on_assist2009_is_marked_wherever_it_is_shown(retried, tmp_path, capsys):
    run = as_format_2(copy_run(retried, tmp_path / "results" / "run"))
    record = run.read_record()
    settings = record.settings.model_copy(update={"data": "assist2009"})
    run.write_record(record.changed(settings=settings))
    shown = []
    for command in (
        ["status", run.root],
        ["status", run.root, "--json"],
        ["leaderboard", run.root],
        ["leaderboard", run.root.parent],
        ["leaderboard", run.root.parent, "--table", "md"],
        ["leaderboard", run.root.parent, "--table", "latex"],
    ):
        ktray(*command)
        shown.append(capsys.readouterr().out)
    write_report(run)
    shown.append(run.report.read_bytes().decode().partition("</header>")[0])
    shown.append((tmp_path / "results" / "leaderboard.csv").read_text(encoding="utf-8"))
    charts = [file for file in run.charts.children() if file.suffix in (".svg", ".csv")]
    assert charts
    shown += [chart.read_bytes().decode() for chart in charts]
    assert [
        text for text in shown if "inflated" not in text or "assist2009-clean" not in text
    ] == []


def test_a_file_that_is_only_called_assist2009_is_not_marked(retried, tmp_path):
    record = retried.read_record()
    settings = record.settings.model_copy(update={"data": "assist2009.csv"})
    record = record.changed(settings=settings, data_name="assist2009")
    assert "inflated" not in conclusion(record, read_leaderboard(retried))


def test_copies_that_were_kept_mark_the_headline(retried):
    record = retried.read_record().changed(warnings=("Copies were kept, so scores are inflated.",))
    assert "inflated" in conclusion(record, read_leaderboard(retried))


def test_responses_that_are_not_scored_stay_out_of_every_result(tmp_path, page_of):
    log = simulated_log(students=150, responses=20).drop(columns="time")
    position = log.groupby("student", observed=True).cumcount()
    bundled = log.assign(bundle=(position % 3 == 0).cumsum())
    run = make_run(tmp_path / "run", bundled, **QUICK | {"models": ["trees", "bkt"]})
    test = run.read_predictions("ensemble", "test")
    assert (test["position"] % 3 == 0).all()
    assert read_leaderboard(run)["test_responses"].eq(len(test)).all()
    (note,) = (note for note in run.read_record().notes if "bundle" in note)
    assert html.unescape(page_of(run)).count(note) == 1

    everything = log.assign(position=position, probability=0.5)
    everything.to_csv(tmp_path / "theirs.csv", index=False)
    outside = OutsidePredictions.read(f"theirs={tmp_path / 'theirs.csv'}")
    outside_row = gather(run.root, [outside]).table.set_index("model").loc["theirs"]
    assert outside_row["test_responses"] == len(test)
