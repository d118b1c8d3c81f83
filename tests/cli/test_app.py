"""What the `ktray` command does for every subcommand, with Windows's habits as stand-ins."""

import io
import os
import sys
from types import SimpleNamespace

import pytest
import typer.core

from ktray.cli.app import main


def exit_code(monkeypatch, *arguments):
    monkeypatch.setattr(sys, "argv", ["ktray", *arguments])
    with pytest.raises(SystemExit) as ended:
        main()
    return ended.value.code


def test_letters_that_a_pipe_cannot_encode_are_escaped(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "log.csv").write_text("student,数学,correct\na,x,1\nb,x,0\n", encoding="utf-8")
    pipe = io.TextIOWrapper(io.BytesIO(), encoding="cp1252", write_through=True)
    monkeypatch.setattr(sys, "stdout", pipe)
    assert exit_code(monkeypatch, "data", "inspect", "log.csv", "--skill-column", "数学") == 0
    assert rb"skill = \u6570\u5b66" in pipe.buffer.getvalue()


def test_a_star_in_a_flag_is_not_expanded_to_file_names_on_windows(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "log.csv").write_text("student,skill,correct\na,x*y,1\n", encoding="utf-8")
    monkeypatch.setattr(typer.core, "os", SimpleNamespace(**vars(os) | {"name": "nt"}))
    command = ["data", "convert", "log.csv", "out.csv", "--skill-separator", "*"]
    assert exit_code(monkeypatch, *command) == 0
    assert "x~~y" in (tmp_path / "out.csv").read_text(encoding="utf-8")
