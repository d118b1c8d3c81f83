import re
import shutil

import pytest

from ktray.cli.printing import print_leaderboard
from ktray.errors import InputError
from tests.served_models import ktray
from tests.small_runs import make_run


@pytest.fixture(scope="module")
def run(tmp_path_factory, prepared):
    place = tmp_path_factory.mktemp("run")
    return make_run(place, models=["logistic"], trials=1, max_epochs=1, folds=2)


def test_one_run_is_printed_as_a_ranking_or_a_table_and_left_as_it_is(run, capsys):
    before = run.table("leaderboard").read_bytes()
    ktray("leaderboard", run.root)
    assert " best " in capsys.readouterr().out
    ktray("leaderboard", run.root, "--table", "latex")
    assert capsys.readouterr().out.startswith(r"\begin{table}")
    ktray("leaderboard", run.root, "--against", "mean", "--metric", "rmse")
    assert re.search(r"(?s)test RMSE.* reference ", capsys.readouterr().out)
    assert run.table("leaderboard").read_bytes() == before


def test_a_run_without_a_leaderboard_says_what_to_do(run, tmp_path):
    shutil.copy(f"{run.root}/run.json", tmp_path)
    with pytest.raises(InputError, match=r"has no leaderboard.*--resume"):
        ktray("leaderboard", tmp_path)


@pytest.mark.parametrize("width", [80, 200])
def test_a_ranking_with_folds_fits_the_terminal_and_keeps_its_options(
    run, width, monkeypatch, capsys
):
    monkeypatch.setenv("COLUMNS", str(width))
    options = "item_difficulty, distance_bias"
    print_leaderboard(run.read_table("leaderboard").assign(options=options, verdict="unresolved"))
    printed = capsys.readouterr().out
    assert max(map(len, printed.splitlines())) <= width
    assert options in printed
    assert ("Options (" in printed) == (width == 80)


def test_a_very_narrow_terminal_cuts_no_name_or_number_and_markup_stays_text(
    run, monkeypatch, capsys
):
    monkeypatch.setenv("COLUMNS", "20")
    monkeypatch.setenv("FORCE_COLOR", "1")
    table = run.read_table("leaderboard")
    table["model"] = ["[bold]a long name[/bold] :smile:", "[/mean]"]
    print_leaderboard(table)
    printed = capsys.readouterr().out
    assert "\x1b" not in printed
    for row in table.itertuples():
        (line,) = (line for line in printed.splitlines() if line.startswith(row.model))
        assert f"{row.test_auc:.4f}    {row.test_auc_low:.4f}–{row.test_auc_high:.4f}" in line


def test_rows_chooses_the_rows_of_a_table_and_of_nothing_else(run, capsys):
    ktray("leaderboard", run.root, "--table", "md", "--rows", "logistic,mean")
    assert re.findall(r"(?m)^\| (\w+)", capsys.readouterr().out) == ["model", "logistic", "mean"]
    with pytest.raises(InputError, match="Add --table"):
        ktray("leaderboard", run.root, "--rows", "logistic")


def test_a_model_without_an_export_is_ranked_tested_and_tabled_like_the_rest(tmp_path, capsys):
    models = ["tests.models.own_models:UsesNumPy"]
    run = make_run(tmp_path / "run", models=models, trials=1, max_epochs=1, folds=2)
    own = run.read_table("leaderboard").set_index("model").loc["own"]
    assert own["status"] == "no export"
    cell = f"{own['fold_test_auc_mean']:.4f} ± {own['fold_test_auc_sd']:.4f}"
    ktray("leaderboard", tmp_path, "--against", "mean")
    assert re.search(rf"run/own .* {cell} +(better|worse|unresolved)", capsys.readouterr().out)
    ktray("leaderboard", tmp_path, "--table", "md", "--against", "own")
    assert re.search(rf"\| own \| \**{cell}", capsys.readouterr().out)
