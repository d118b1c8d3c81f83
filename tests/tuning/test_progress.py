"""Progress is printed, and logged as a library should."""

import io
import logging
import subprocess
import sys

import pytest

from ktray.tuning.progress import Progress
from ktray.tuning.status import format_time_left

REPORT_EACH_KIND = """
from ktray.tuning.progress import Progress
progress = Progress()
progress.say("a step")
progress.warn("a doubt")
progress.fit_failed("a failure", "its traceback")
"""
BASIC_CONFIG = "logging.basicConfig(format='%(message)s')"


@pytest.mark.parametrize(
    ("set_up", "stdout", "stderr"),
    [
        ("", "a step\nWarning: a doubt\na failure\n", ""),
        (BASIC_CONFIG, "a step\n", "a doubt\na failure\nits traceback\n"),
    ],
    ids=["no handler", "a handler on the console"],
)
def test_each_message_is_shown_once(set_up, stdout, stderr):
    code = f"import logging\n{set_up}\n{REPORT_EACH_KIND}"
    shown = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (shown.stdout, shown.stderr) == (stdout, stderr)


def test_letters_that_a_pipe_cannot_encode_are_escaped(monkeypatch):
    pipe = io.TextIOWrapper(io.BytesIO(), encoding="cp1252", newline="")
    monkeypatch.setattr(sys, "stdout", pipe)
    Progress().say("0.7–0.8 in 数学")
    assert pipe.buffer.getvalue().decode("cp1252") == "0.7–0.8 in \\u6570\\u5b66\n"


def test_a_programs_handler_gets_every_line_that_a_search_prints(search, caplog, capsys):
    caplog.set_level(logging.INFO, logger="ktray")
    root_handlers = list(logging.getLogger().handlers)
    search(trials=1)
    records = [record for record in caplog.records if record.name.startswith("ktray.")]
    prefixes = {logging.INFO: "", logging.WARNING: "Warning: "}
    lines = [f"{prefixes[record.levelno]}{record.getMessage()}\n" for record in records]
    assert "".join(lines) == capsys.readouterr().out
    assert {record.levelno for record in records} == set(prefixes)
    assert logging.getLogger().handlers == root_handlers


@pytest.mark.parametrize(
    ("seconds", "amount"), [(0.1, "1 s"), (99.4, "99 s"), (99.5, "2 min"), (6000, "1.7 h")]
)
def test_the_time_left_has_a_unit_that_suits_it(seconds, amount):
    assert format_time_left(seconds) == f"about {amount} left"
