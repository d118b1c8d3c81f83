import shlex
from dataclasses import replace

import pandas as pd
from typer.main import get_command

from ktray.cli.app import app
from ktray.report import sentences
from ktray.runs.settings import SearchSettings
from tests.report.records import record_of

LEADERBOARD = pd.DataFrame({"model": ["ensemble", "sakt", "mean"]})


def test_a_warning_about_some_models_names_them_and_one_about_all_comes_once():
    table = pd.DataFrame({"model": ["a", "b", "c"], "warnings": ["Few. | Edge."] * 2 + ["Few."]})
    record = record_of().changed(warnings=("Few.",))
    about_all, about_some = sentences.all_warnings(record, table)
    assert about_all == "Few."
    assert about_some.endswith("a and b: Edge.")


def test_the_command_gives_the_same_settings_when_a_shell_reads_it():
    record = record_of(
        data="my log; $(rm x).csv",
        model="bkt,my.models:Own",
        set=["dim=32", "bkt.forgetting=true"],
        time_budget="2m",
        folds=3,
        reading={"time_format": "%d/%m %H", "pass_mark": 0, "merge_repeats": True},
    )
    words = shlex.split(sentences.repeat_command(record, LEADERBOARD))
    options = get_command(app).commands["search"].make_context("search", words[2:]).params
    assert not options.pop("as_json")
    reading_options = {name: options.pop(name) for name in vars(record.settings.reading)}
    options = {name: value for name, value in options.items() if value not in (None, ())}
    options["reading"] = replace(record.settings.reading, **reading_options)
    assert SearchSettings.check(options).model_dump() == record.settings.model_dump()


def test_the_command_has_no_key_and_no_query_in_its_uris():
    data = "s3://AKIA:se/cr+et@school/log.csv?token=secret"
    test = "s3://AKIA:se/cr+et@school/a@b/log.csv?endpoint_override=inner:9000&token=t@x"
    command = sentences.repeat_command(record_of(data=data, test=test), LEADERBOARD)
    assert "--data s3://school/log.csv " in command
    assert not any(secret in command for secret in ("AKIA", "cr+et", "token", "inner"))
