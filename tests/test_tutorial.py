"""Every step of docs/tutorial.md, as a user types it."""

import re
import sys

import pytest

from tests.tuning.processes import ROOT, run

PAGE = (ROOT / "docs" / "tutorial.md").read_text("utf-8")


@pytest.mark.slow
def test_the_tutorial_goes_from_a_log_to_a_prediction(tmp_path):
    commands = "".join(re.findall(r"```sh\n(.*?)```", PAGE, re.DOTALL))
    assert "Warning: The report" not in run(["sh", "-ec", commands], cwd=tmp_path)
    assert (tmp_path / "results" / "first" / "report.html").exists()
    assert list((tmp_path / "results" / "first" / "explain").glob("dkvmn-*-mastery.png"))

    program = re.search(r"```python\n(.*?)```", PAGE, re.DOTALL)[1]
    before, after = re.findall(r"0\.\d+", run([sys.executable, "-c", program], cwd=tmp_path))
    assert float(after) > float(before)
