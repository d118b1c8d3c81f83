"""Every step of docs/paper.md, as a user types it."""

import re

import pandas as pd
import pytest

from tests.tuning.processes import ROOT, run

PAGE = (ROOT / "docs" / "paper.md").read_text("utf-8")


def shape_of(text):
    """A table's cells, with each digit as 0 and without the marks, which rounding may move."""
    lines = [line for line in text.splitlines() if line.startswith("|")]
    return [re.sub(r"\d", "0", re.sub(r"\*\*| \\\*| †", "", line)) for line in lines]


@pytest.mark.slow
def test_a_model_and_its_ablation_become_one_table_with_no_other_code(tmp_path):
    (model,) = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)
    (tmp_path / "fading.py").write_text(model, encoding="utf-8")
    run(["sh", "-ec", "".join(re.findall(r"```sh\n(.*?)```", PAGE, re.DOTALL))], cwd=tmp_path)
    table = (tmp_path / "table.md").read_text("utf-8")
    assert shape_of(table) == shape_of(PAGE)
    assert (tmp_path / "table.tex").read_text("utf-8").count(r"\pm") == table.count("±")
    for column, data in enumerate(["algebra", "biology"], start=2):
        board = pd.read_csv(tmp_path / "results" / data / "leaderboard.csv").set_index("model")
        assert board["status"].eq("ok").all()
        assert board["fold_test_auc_mean"]["fading"] != board["fold_test_auc_mean"]["no-fading"]
        for name, row in board.iterrows():
            cell = re.search(rf"^\| {name} .*", table, re.MULTILINE)[0].split("|")[column]
            assert f"{row.fold_test_auc_mean:.4f} ± {row.fold_test_auc_sd:.4f}" in cell
