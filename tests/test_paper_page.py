"""Every step of docs/paper.md, as a user types it, but on a simulated log and with fewer epochs."""

import re

import pandas as pd
import pytest

from tests.pykt_models import needs
from tests.tuning.processes import ROOT, run

PAGE = (ROOT / "docs" / "paper.md").read_text("utf-8")
# In place of the page's first block, which names a public set that would have to be downloaded
SET_UP = """
ktray data simulate forget-se.csv --students 120 --responses 25 --seed 1
data=forget-se.csv
budget="--max-epochs 2 --folds 2 --launcher local"
"""


def shape_of(text):
    """A table's cells, with each digit as 0 and without the marks, which depend on the data."""
    lines = [line for line in text.splitlines() if line.startswith("|")]
    return [re.sub(r"\d", "0", re.sub(r"\*\*| \\\*| †", "", line)) for line in lines]


@pytest.mark.slow
@needs("dkt+")
def test_a_model_becomes_a_papers_tables_and_figures_with_no_other_code(tmp_path):
    (model,) = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)
    (tmp_path / "fading.py").write_text(model, encoding="utf-8")
    _, *commands = re.findall(r"```sh\n(.*?)```", PAGE, re.DOTALL)
    run(["sh", "-ec", SET_UP + "".join(commands)], cwd=tmp_path)

    table = (tmp_path / "table.md").read_text("utf-8")
    assert shape_of(table) == shape_of(PAGE)
    assert (tmp_path / "table.tex").read_text("utf-8").count(r"\pm") == table.count("±")
    board = pd.read_csv(tmp_path / "results" / "main" / "leaderboard.csv").set_index("model")
    assert board["status"].value_counts()["no export"] == 3
    assert set(board["status"]) == {"ok", "no export"}
    assert board["fold_test_auc_mean"]["fading"] != board["fold_test_auc_mean"]["no-fading"]

    ahead = (tmp_path / "ahead.tex").read_text("utf-8")
    for name in ("dkt", "akt", "pykt-dkt-plus", "fading"):
        row = re.search(rf"^\s*{name} &.*", ahead, re.MULTILINE)[0]
        assert row.count("&") == 4
        score = re.search(rf"^\| {name} \D*([\d.]+)", table, re.MULTILINE)[1]
        assert score in row.split("&")[1]

    figures = re.findall(r"`(\S+\.pdf)`", PAGE)
    assert len(figures) == 2
    for figure in figures:
        assert (tmp_path / figure).read_bytes().startswith(b"%PDF")
    sweep, curve = (pd.read_csv((tmp_path / figure).with_suffix(".csv")) for figure in figures)
    assert sorted(sweep["dim"]) == [4, 8, 16, 32, 64]
    assert len(curve) == 3 * 3
