import shlex
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from typer.main import get_command

from ktray.cli.app import app
from ktray.data.dataset import examine
from ktray.results.report import wording
from ktray.runs.record import RunRecord
from ktray.runs.settings import SearchSettings


def record_of(state="complete", **settings):
    facts = dict.fromkeys(("data_summary", "data_credit", "data_hash", "split_hash"), "")
    return RunRecord(settings=SearchSettings.check(settings), state=state, data_name="log", **facts)


def board():
    rows = [
        ("ensemble", 0.81, 0.83, 0.82, 0.84, "better"),
        ("sakt", 0.80, 0.79, 0.78, 0.801, "best"),
        ("dkvmn", 0.79, 0.80, 0.79, 0.81, "unresolved"),
        ("bkt", 0.70, 0.70, 0.69, 0.71, "worse"),
        ("mean", 0.60, 0.60, 0.59, 0.61, "worse"),
    ]
    columns = ["model", "valid_auc", "test_auc", "test_auc_low", "test_auc_high", "verdict"]
    return pd.DataFrame(rows, columns=columns)


def test_the_conclusion_is_about_the_winner_on_validation_though_another_tests_higher():
    assert wording.conclusion(record_of(), board()) == (
        "sakt is the best single model on validation, and reaches a test AUC of 0.790 (95% "
        "interval 0.780 to 0.801); on the test it is ahead of bkt and the baseline, and cannot be "
        "told apart from dkvmn, and is behind the ensemble."
    )


@pytest.mark.parametrize(
    ("emptied", "said"), [("test_auc_low", "too few students"), ("test_auc", "nothing has been")]
)
def test_the_conclusion_claims_no_more_than_was_measured(emptied, said):
    sentence = wording.conclusion(record_of(), board().assign(**{emptied: np.nan}))
    assert said in sentence
    assert "nan" not in sentence
    assert "ahead" not in sentence


def test_the_conclusion_passes_over_a_leader_that_failed_on_the_test():
    table = board()[1:].assign(verdict=[None, "best", "worse", "worse"])
    table.loc[1, "test_auc"] = np.nan
    assert wording.conclusion(record_of(), table).startswith(
        "dkvmn is the best single model on validation among those with a sound test score, and "
    )


def test_a_refitted_ensemble_is_the_subject():
    table = board().iloc[[0, 4]].assign(verdict=["best", "worse"])
    sentence = wording.conclusion(record_of().changed(refit_of="first"), table)
    assert sentence.startswith("Trained again on log, the ensemble reaches a test AUC of 0.830")


def test_a_warning_about_some_models_names_them_and_one_about_all_comes_once():
    table = pd.DataFrame({"model": ["a", "b", "c"], "warnings": ["Few. | Edge."] * 2 + ["Few."]})
    record = record_of().changed(warnings=("Few.",))
    assert wording.warnings_of(record, table) == ["Few.", "a and b: Edge."]


def test_the_ids_that_the_audit_quotes_are_taken_out():
    students = ["O'Neil", "o'neil", "4.21E+11", 'say "it\'s"', *map(str, range(20))]
    log = pd.DataFrame({"student": students * 2, "skill": "k", "correct": [0, 1] * 24})
    log["fold"] = np.where(log.index == 3, 2, 1)
    warnings = [*examine(log).warnings, *examine(log.drop(columns="fold"), test=log[:2]).warnings]
    private = ("Neil", "neil", "4.21", "say")
    assert all(any(part in warning for warning in warnings) for part in private)
    shown = " ".join(map(wording.discreet, warnings))
    assert not any(part in shown for part in private)
    assert "The column 'fold'" in shown


def test_the_command_gives_the_same_settings_when_a_shell_reads_it():
    record = record_of(
        data="my log; $(rm x).csv",
        model="bkt,my.models:Own",
        set=["dim=32", "bkt.forgetting=true"],
        time_budget="2m",
        folds=3,
        reading={"time_format": "%d/%m %H", "pass_mark": 0, "merge_repeats": True},
    )
    words = shlex.split(wording.repeat_command(record, board()))
    given = get_command(app).commands["search"].make_context("search", words[2:]).params
    reading = {name: given.pop(name) for name in vars(record.settings.reading)}
    given = {name: value for name, value in given.items() if value not in (None, ())}
    reading = replace(record.settings.reading, **reading)
    assert SearchSettings.check(given | {"reading": reading}).model_dump() == (
        record.settings.model_dump()
    )


def test_a_uri_loses_its_key_and_its_query():
    uri = "s3://AKIA:se/cr+et@school/a@b/log.csv?endpoint_override=inner:9000&token=t@x"
    plain = "s3://AKIA:se/cr+et@school/log.csv?token=secret"
    command = wording.repeat_command(record_of(data=plain, test=uri), board())
    assert "--data s3://school/log.csv " in command
    assert not any(part in command for part in ("AKIA", "cr+et", "token", "inner"))
    assert (
        wording.discreet(f"Cannot read {plain} today.") == "Cannot read s3://school/log.csv today."
    )
