"""What users' programs rely on. These lists may grow, but nothing may leave them."""

import inspect
import json
import re
import subprocess
import sys
from importlib.metadata import version

import pytest
import typer.main

import ktray
from ktray.cli.app import app

READING = """--student-column --skill-column --item-column --correct-column --time-column
    --bundle-column --time-format --pass-mark --correct-values --items --encoding --format
    --merge-repeats --no-merge-repeats --known-before --known-after --time-is --skill-separator
    --data-name"""
FLAGS = {
    "search": f"""--model --data --valid --test --space --set --trials --max-epochs --time-budget
        --time-limit --metric --max-latency --folds --seeds --final-fit --no-final-fit --results
        --name --resume --seed --split-seed --test-after --train-share --by --workers-per-trial
        --gpus-per-worker --cpus-per-worker --max-concurrent --max-wait --launcher --kernel
        --json
        {READING}""",
    "status": "run --json",
    "leaderboard": "results --table --metric --against --rows --predictions",
    "report": "run",
    "explain": f"run --model --student --concepts --data {READING}",
    "predict": f"run_or_export --data --out --model --next --at {READING}",
    "mastery": f"run --data --out --at {READING}",
    "evaluate": f"""runs_or_exports --data --model --against --horizon --table --metric --after --by
        --json --require {READING}""",
    "refit": f"run --data --model --all-students --results --name --kernel --json {READING}",
    "export": "run --out --model",
    "serve": "run --model --port --host",
    "data inspect": f"file --valid --test --split-seed --json {READING}",
    "data convert": f"file out --split-seed --test-after {READING}",
    "data simulate": """out --students --responses --skills --concepts --items --seed --shift-at
        --truth""",
}
COLUMNS = {
    "leaderboard": """rank model valid_auc test_auc test_auc_low test_auc_high verdict
        test_accuracy test_log_loss test_rmse test_calibration_error test_auc_after_first
        test_responses default_valid_auc cv_auc_mean cv_auc_sd fits trials search_seconds
        parameters predict_microseconds options config export scored warnings status
        fold_test_auc_mean fold_test_auc_sd valid_folds right_answer_lowers""",
    "comparisons": "model_a model_b difference low high p_value p_holm",
    "slices": """model slice responses auc auc_low auc_high log_loss students calibration_error
        overprediction groups gap gap_low gap_high p_holm""",
    "trials": "model trial state valid_auc epochs seconds finished_at error",
    "curves": "model trial epoch train_loss train_auc valid_loss valid_auc seconds",
}
ARGUMENTS = {
    "Model": "settings shape",
    "DataShape": """skills items responses columns skill_ids item_ids skill_sets vector_size
        further_item_ids vector_table""",
    "Model.forward": "self skills correct items",
    "Model.extra_loss": "self",
    "Predictor.load": "run_or_export model",
    "Predictor.predict": "self history skills items features",
    "Predictor.session": "self history",
    "Predictor.restore": "self saved",
    "Predictor.app": "self",
    "Session.predict": "self skills items features",
    "Session.update": "self skill correct item features",
    "Session.mastery": "self at",
    "Session.save": "self",
}


def commands(group, prefix=""):
    for name, command in group.commands.items():
        if hasattr(command, "commands"):
            yield from commands(command, f"{name} ")
        else:
            yield prefix + name, command


def test_the_commands_and_their_flags_are_frozen():
    spellings = {
        name: [flag for p in command.params for flag in (p.opts[0], *p.secondary_opts)]
        for name, command in commands(typer.main.get_command(app))
    }
    assert spellings == {name: flags.split() for name, flags in FLAGS.items()}


def test_the_public_names_and_their_arguments_are_frozen():
    assert {"DataShape", "KtrayError", "Model", "Predictor", "Session", "run_search"} <= set(
        ktray.__all__
    )
    public = {name: getattr(ktray, name) for name in ktray.__all__}
    for path, arguments in ARGUMENTS.items():
        name, _, method = path.partition(".")
        function = getattr(public[name], method) if method else public[name]
        assert list(inspect.signature(function).parameters) == arguments.split(), path


def test_run_search_has_a_documented_keyword_for_each_flag_of_the_command():
    command = typer.main.get_command(app).commands["search"]
    defaults = {flag.name: flag.default for flag in command.params if flag.name != "as_json"}
    parameters = inspect.signature(ktray.run_search).parameters
    assert {name: parameter.default for name, parameter in parameters.items()} == defaults
    assert next(iter(parameters)) == "data"

    args_section = inspect.getdoc(ktray.run_search).split("Args:")[1].split("Returns:")[0]
    assert re.findall(r"^    (\w+):", args_section, re.MULTILINE) == list(parameters)


def test_a_misspelt_keyword_of_run_search_is_a_ktray_error_that_names_the_right_one():
    with pytest.raises(ktray.KtrayError, match=r"'max_epoch'.*max_epochs"):
        ktray.run_search("demo", max_epoch=5)


@pytest.mark.slow
def test_a_refit_needs_neither_ray_nor_optuna_and_the_settings_need_no_torch():
    code = """
import sys
sys.modules.update(ray=None, optuna=None)
import ktray.runs.settings
assert "torch" not in sys.modules
import ktray.tuning.refit
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_the_columns_of_a_run_are_frozen(finished_run):
    for table, columns in COLUMNS.items():
        assert list(finished_run.read_table(table))[: len(columns.split())] == columns.split()
    assert " ".join(finished_run.read_predictions("dkvmn", "test")) == (
        "split fold seed student position skill item correct probability"
    )


@pytest.mark.parametrize("arguments", [["--help"], ["search", "--help"]])
def test_help_loads_neither_torch_nor_ray(arguments):
    code = "import sys; sys.modules.update(torch=None, ray=None); import ktray.__main__"
    shown = subprocess.run(
        [sys.executable, "-c", code, *arguments],
        capture_output=True,
        text=True,
    )
    assert (shown.returncode, "Usage: ktray" in shown.stdout) == (0, True), shown.stderr


def test_the_version_is_the_packages():
    shown = subprocess.check_output([sys.executable, "-m", "ktray", "--version"], text=True)
    assert shown == f"ktray {version('ktray')}\n"


def test_json_is_all_that_a_search_and_a_refit_print(small_log, tmp_path, capsys, no_report):
    flags = "--data", small_log, "--results", tmp_path, "--json"
    search = "search", "--model", "bkt", "--trials", 1, "--max-epochs", 2, "--launcher", "local"
    for command in ((*search, "--name", "a"), ("refit", tmp_path / "a", "--all-students")):
        app([*map(str, (*command, *flags))], standalone_mode=False)
        out, err = capsys.readouterr()
        result = json.loads(out, parse_constant=pytest.fail)
        assert ktray.Predictor.load(result["run"]).model == result["model"]
        assert ktray.Predictor.load(result["export"]).model == result["leaderboard"][0]["model"]
        assert "students" in err
