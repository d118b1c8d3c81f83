"""`ktray data inspect`, `convert` and `simulate`."""

import json
import lzma
import subprocess
import sys
from dataclasses import fields
from pathlib import Path

import pandas as pd
import pytest
from typer.testing import CliRunner

from ktray.cli.data import app
from ktray.data.dataset import load_dataset, load_interactions
from ktray.data.options import ReadOptions
from ktray.errors import InputError
from ktray.shell import shell_command

CASES = Path(__file__).parents[1] / "data" / "cases"


def run(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout


@pytest.mark.parametrize(
    "case", json.loads((CASES / "cases.json").read_text("utf-8")), ids=lambda case: case["why"]
)
def test_each_case_gives_its_histories_or_its_error(case, tmp_path, monkeypatch):
    monkeypatch.chdir(CASES)
    command = ["convert", case["file"], tmp_path / "out.csv", *case.get("args", [])]
    if "error_mentions" in case:
        with pytest.raises(InputError) as error:
            run(*command)
        assert [word for word in case["error_mentions"] if word not in str(error.value)] == []
        return
    run(*command)
    table = pd.read_csv(tmp_path / "out.csv", dtype=str, keep_default_na=False)
    assert case["histories"] == {
        student: [[row.skill, int(row.correct)] for row in rows.itertuples()]
        for student, rows in table.groupby("student")
    }


def test_inspect_accounts_for_every_row():
    overview = json.loads(run("inspect", CASES / "assistments2009.csv", "--json"))
    assert (overview["students"], overview["responses"], overview["skills"], overview["items"]) == (
        2,
        4,
        2,
        3,
    )
    assert overview["correct_rate"] == 0.75
    assert overview["dropped"] == {"no skill": 1}
    assert overview["merged"] == {"duplicate": 1, "copy of an answer for another skill": 1}
    assert any("too few students" in warning for warning in overview["warnings"])


def test_inspect_names_the_layout_and_the_columns_it_took():
    text = run("inspect", CASES / "datashop.txt")
    assert "DataShop" in text
    assert "skill = KC (Default)" in text


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_a_simulated_file_is_the_demo(suffix, tmp_path):
    run("simulate", tmp_path / f"log.{suffix}", "--truth")
    written = load_dataset(tmp_path / f"log.{suffix}")
    demo = load_dataset("demo")
    assert (written.data_hash, written.split_hash) == (demo.data_hash, demo.split_hash)
    assert written.interactions.skill_names == demo.interactions.skill_names


def test_inspect_and_convert_say_what_reading_decided(tmp_path):
    log = CASES / "assistments2015.csv"
    (note,) = json.loads(run("inspect", log, "--json"))["notes"]
    assert "partial credit" in note
    assert note in run("inspect", log)
    assert note in run("convert", log, tmp_path / "out.csv")


def test_a_converted_file_keeps_every_answer_and_its_bundles(tmp_path):
    source = tmp_path / "log.csv"
    source.write_text("student,skill,correct,testlet\na,x,1,7\na,y,0,7\na,z,1,8\nb,x,0,8\n")
    run("convert", source, tmp_path / "out.csv")
    assert load_interactions(tmp_path / "out.csv").scored.tolist() == [True, False, True, True]


def test_inspect_describes_a_log_that_a_search_refuses():
    overview = json.loads(run("inspect", "demo", "--known-before", "hints", "--json"))
    assert overview["students"] == 600
    assert "--known-after" in overview["warnings"][-1]


def test_convert_does_not_overwrite_its_source(tmp_path):
    source = tmp_path / "log.csv"
    source.write_text("student,skill,correct,note\na,x,1,kept\n")
    for data, out in [(source, source), (tmp_path, tmp_path / "clean.csv")]:
        with pytest.raises(InputError, match="among the data"):
            run("convert", data, out)
    assert "kept" in source.read_text(encoding="utf-8")


def test_convert_does_not_overwrite_its_source_on_a_disk_that_ignores_case(tmp_path):
    source = tmp_path / "log.csv"
    source.write_text("student,skill,correct\na,x,1\n")
    capitalised = tmp_path / "Log.csv"
    if not capitalised.exists():  # This disk heeds case, so the name is free at first.
        run("convert", source, capitalised)
        capitalised.unlink()
        capitalised.hardlink_to(source)
    with pytest.raises(InputError, match="among the data"):
        run("convert", source, capitalised)


def test_inspect_suggests_flags_for_unused_columns_and_counts_those_beyond_twelve(tmp_path):
    log = pd.DataFrame({"student": list("aabb"), "skill": list("xyxy"), "correct": [1, 0, 0, 1]})
    for number in range(14):
        log[f"hints_{number}"] = [0, 2, 1, 0]
    log.to_csv(tmp_path / "log.csv", index=False)
    text = run("inspect", tmp_path / "log.csv")
    twelve_names = ",".join(f"hints_{number}" for number in range(12))
    assert f"{shell_command(['--known-after', twelve_names])} and 2 more" in text


@pytest.mark.parametrize("split", [("--split-seed", 0), ("--test-after", "2025-03-01")])
def test_inspect_does_not_suggest_the_columns_that_ktray_added(tmp_path, split):
    run("simulate", tmp_path / "log.csv", "--students", 30, "--truth")
    run("convert", tmp_path / "log.csv", tmp_path / "split.csv", *split)
    simulated = json.loads(run("inspect", tmp_path / "log.csv", "--json"))
    assert set(simulated["unused_columns"]) == {"level", "kind", "duration", "hints"}
    assert "Not used" not in run("inspect", tmp_path / "split.csv")

    (tmp_path / "own.csv").write_text("user,skill,correct,position\na,x,1,0\na,y,0,1\n")
    assert "--known-after position" in run("inspect", tmp_path / "own.csv")


def test_predictions_are_read_as_a_log_unless_their_positions_are_out_of_order(tmp_path):
    header = "student,skill,position,correct,probability,row\n"
    rows = ["a,x,0,1,0.5,2\n", "a,y,1,0,0.6,0\n", "a,z,2,0,0.4,1\n"]
    (tmp_path / "predicted.csv").write_text(header + "".join(rows))
    assert "Not used" not in run("inspect", tmp_path / "predicted.csv")
    (tmp_path / "reversed.csv").write_text(header + "".join(reversed(rows)))
    with pytest.raises(InputError, match="If 'position' says"):
        run("inspect", tmp_path / "reversed.csv")


def test_every_reading_option_is_a_flag():
    text = run("convert", "--help")
    assert all(f"--{field.name.replace('_', '-')}" in text for field in fields(ReadOptions))


def test_the_commands_load_without_pandas():
    code = "import sys, ktray.cli.data; sys.exit('pandas' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_a_fault_early_in_a_large_archive_ends_the_program(tmp_path):
    rows = b"student,skill,correct\na,x,1\na,x\n" + b"a,x,1\n" * 5_000_000
    (tmp_path / "log.csv.xz").write_bytes(lzma.compress(rows, preset=0))
    code = "from ktray.cli.app import main; main(['data', 'inspect', 'log.csv.xz'])"
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True, timeout=120
    )
    assert done.returncode == 2
    assert "line 3" in done.stderr
