import shlex
from dataclasses import replace

import numpy as np
import pandas as pd
from typer.main import get_command

from ktray.cli.app import app
from ktray.data.dataset import examine
from ktray.report import sentences
from ktray.runs.record import RunRecord
from ktray.runs.settings import SearchSettings


def record_of(state="complete", **settings):
    facts = dict.fromkeys(("data_summary", "data_credit", "data_hash", "split_hash"), "")
    return RunRecord(settings=SearchSettings.check(settings), state=state, data_name="log", **facts)


def board():
    return pd.DataFrame({"model": ["ensemble", "sakt", "mean"]})


def test_a_warning_about_some_models_names_them_and_one_about_all_comes_once():
    table = pd.DataFrame({"model": ["a", "b", "c"], "warnings": ["Few. | Edge."] * 2 + ["Few."]})
    record = record_of().changed(warnings=("Few.",))
    assert sentences.warnings_of(record, table) == ["Few.", "a and b: Edge."]


def test_the_ids_that_the_audit_quotes_are_taken_out():
    students = ["O'Neil", "o'neil", 'say "it\'s"', *map(str, range(21))]
    log = pd.DataFrame({"student": students * 2, "skill": "k", "correct": [0, 1] * 24})
    log["fold"] = np.where(log.index == 2, 2, 1)
    datasets = [examine(log), examine(log.drop(columns="fold"), test=log[:2])]
    messages = [text for data in datasets for text in (*data.warnings, *data.interactions.notes)]
    private = ("Neil", "neil", "say")
    assert [part for part in private if part not in " ".join(messages)] == []
    shown = " ".join(map(sentences.discreet, messages))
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
    words = shlex.split(sentences.repeat_command(record, board()))
    given = get_command(app).commands["search"].make_context("search", words[2:]).params
    assert not given.pop("as_json")
    reading = {name: given.pop(name) for name in vars(record.settings.reading)}
    given = {name: value for name, value in given.items() if value not in (None, ())}
    reading = replace(record.settings.reading, **reading)
    assert SearchSettings.check(given | {"reading": reading}).model_dump() == (
        record.settings.model_dump()
    )


def test_a_uri_loses_its_key_and_its_query():
    uri = "s3://AKIA:se/cr+et@school/a@b/log.csv?endpoint_override=inner:9000&token=t@x"
    plain = "s3://AKIA:se/cr+et@school/log.csv?token=secret"
    command = sentences.repeat_command(record_of(data=plain, test=uri), board())
    assert "--data s3://school/log.csv " in command
    assert not any(part in command for part in ("AKIA", "cr+et", "token", "inner"))
    assert (
        sentences.discreet(f"Cannot read {plain} today.")
        == "Cannot read s3://school/log.csv today."
    )
