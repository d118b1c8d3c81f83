import shlex
from types import SimpleNamespace

import pytest

from ktray import shell


@pytest.mark.parametrize(
    ("word", "written"),
    [
        ("C:/runs/first-try", "C:/runs/first-try"),
        ("C:/Users/Ann O'Lee/runs", '"C:/Users/Ann O\'Lee/runs"'),
        (r"C:\runs\log.csv", r'"C:\runs\log.csv"'),
        ("C:\\my runs\\", r'"C:\my runs\\"'),
        ("s3://bucket?region=x&scheme=http", '"s3://bucket?region=x&scheme=http"'),
        ("hints,duration", '"hints,duration"'),
        ('5" disks', '"5"" disks"'),
        ("Ann's $(log).csv", "'Ann''s $(log).csv'"),
        ("", '""'),
    ],
)
def test_a_word_is_quoted_for_the_shells_of_each_system(word, written, monkeypatch):
    monkeypatch.setattr(shell, "sys", SimpleNamespace(platform="win32"))
    assert shell.shell_command(["ktray", word]) == f"ktray {written}"
    monkeypatch.setattr(shell, "sys", SimpleNamespace(platform="darwin"))
    assert shlex.split(shell.shell_command(["ktray", word])) == ["ktray", word]
