"""This module words what the report says about a run: its warnings, its data and its command.

A run is either a search, or a *refit*, which retrains an earlier run's model on new data. Its
`record` is its run.json.
"""

import dataclasses
import json
from collections import defaultdict
from typing import Any

import pandas as pd

from ktray.models.registry import BASELINE, DEFAULT_MODELS, ENSEMBLE, MODELS_FOR_LARGER_LOGS
from ktray.report.formatting import join_with_and
from ktray.report.redaction import redact, redact_uris
from ktray.runs.leaderboard import join_warnings, split_warnings
from ktray.runs.record import RunRecord
from ktray.runs.settings import SearchSettings, flag
from ktray.shell import shell_command

# The command spells these out even at their defaults, which depend on the data or may change.
_SETTINGS_ALWAYS_IN_COMMAND = ("model", "trials", "max_epochs")
# The lists of models that a search picks by itself, when it has no --model
_AUTOMATIC_MODEL_LISTS = (DEFAULT_MODELS, DEFAULT_MODELS + MODELS_FOR_LARGER_LOGS)


def ensemble_members(leaderboard: pd.DataFrame) -> str | None:
    """List the ensemble's members, as in "dkt (70%) and sakt (30%)". Return None without one."""
    configs = leaderboard.loc[leaderboard["model"] == ENSEMBLE, "config"]
    if configs.empty:
        return None
    weights = json.loads(configs.iloc[0])["members"]
    return join_with_and([f"{model} ({weight:.0%})" for model, weight in weights.items()])


def data_summary(record: RunRecord) -> str:
    """Return the sizes of the data and of its split, without the notes on how it was read."""
    return " ".join(line for line in record.data_summary.splitlines() if line not in record.notes)


def all_warnings(record: RunRecord, leaderboard: pd.DataFrame) -> list[str]:
    """List why the run ended early, its own warnings, and then the warnings about its models."""
    warnings = []
    if record.state in ("interrupted", "killed"):
        warnings.append(f"The search was {record.state}. Continue it with ktray search --resume.")
    elif record.state == "failed":
        warnings.append(f"The search failed: {record.error}")
    warnings += record.warnings
    warnings += _model_warnings(record, leaderboard)
    return [redact(warning) for warning in warnings]


def _model_warnings(record: RunRecord, leaderboard: pd.DataFrame) -> list[str]:
    """List the leaderboard's warnings once each, leaving out those that the run's record has too.

    A warning that applies to only some of the models starts with their names.
    """
    models_by_warning = defaultdict(list)
    for model, cell in zip(leaderboard["model"], leaderboard["warnings"], strict=True):
        for warning in split_warnings(cell):
            models_by_warning[warning].append(model)

    # A cell holds warnings joined by " | ", and joining rewrites any such separator within one. The
    # run's warnings take the same round trip, so that they equal their copies in the cells.
    run_warnings = split_warnings(join_warnings(record.warnings))
    warnings = []
    for warning, models in models_by_warning.items():
        if warning in run_warnings:
            continue
        if len(models) == len(leaderboard):
            warnings.append(warning)
        elif len(models) == 1:
            warnings.append(f"{models[0]}: {warning}")
        else:
            warnings.append(f"For each of {join_with_and(models)}: {warning}")
    return warnings


def repeat_command(record: RunRecord, leaderboard: pd.DataFrame) -> str:
    """Return the `ktray search` or `ktray refit` command that repeats a run, quoted for a shell."""
    settings = record.settings
    options: dict[str, Any] = {"data": settings.data or "FILE"}
    if record.refit_of:
        original_run = record.refit_from or record.refit_of  # its path if stored, or else its name
        words = ["ktray", "refit", redact_uris(original_run)]
        options |= _refit_options(record, leaderboard)
    else:
        words = ["ktray", "search"]
        options |= _search_options(record)
    options |= dataclasses.asdict(settings.reading)  # the flags for reading the data file

    for name, value in options.items():
        words += _flag_words(flag(name), value)
    # `_flag_words` writes nothing for False. Without these two flags ktray decides by itself, so
    # False must be spelled out. `ktray refit` has no --no-final-fit.
    if settings.reading.merge_repeats is False:
        words.append("--no-merge-repeats")
    if settings.final_fit is False and not record.refit_of:
        words.append("--no-final-fit")
    return shell_command(words)


def _refit_options(record: RunRecord, leaderboard: pd.DataFrame) -> dict[str, Any]:
    """Return the options that `ktray refit` was run with, apart from those about the data."""
    # A refit with --model has the baseline, and at most one other model.
    trained_models = [model for model in leaderboard["model"] if model != BASELINE]
    model = trained_models[0] if trained_models else BASELINE
    return {
        "model": None if record.refit_keeps_irt else model,
        "all_students": record.unscored,  # Only this flag leaves no students to score on.
        "kernel": record.ran_with.get("kernel"),
    }


def _search_options(record: RunRecord) -> dict[str, Any]:
    """Return the options of `ktray search` that repeat a run, apart from those about the data."""
    settings = record.settings
    options = {}
    for name, value in settings.model_dump(exclude={"data", "reading"}).items():
        is_default = value == SearchSettings.model_fields[name].default
        if not is_default or name in _SETTINGS_ALWAYS_IN_COMMAND:
            options[name] = value

    # Without --model, --trials and --time-limit, a search picks its models and decides as it goes
    # how many trials each gets. Naming those same models with --model would give each a fixed
    # number of trials instead, so the flag is left out.
    chose_its_models = settings.ends_by_itself and settings.model in _AUTOMATIC_MODEL_LISTS
    options["model"] = None if chose_its_models else ",".join(record.requested_models())
    # `ran_with` has flags such as --launcher, which can change a result but are stored apart.
    return options | record.ran_with


def _flag_words(flag_name: str, value: Any) -> list[str]:
    """Return the command-line words that set a flag. A list repeats the flag for each value."""
    if value is None or value is False:
        return []
    if value is True:
        return [flag_name]
    if isinstance(value, tuple | list):
        words = []
        for element in value:
            words += _flag_words(flag_name, element)
        return words
    return [flag_name, redact_uris(str(value))]


def is_reproducible(record: RunRecord) -> bool:
    """Tell whether running the same command again on a CPU would try the same hyperparameters.

    Optuna's sampler proposes other ones if trials finish in another order, or if the clock decides
    which trials run. A refit samples nothing.
    """
    if record.refit_of:
        return True
    settings = record.settings
    has_time_flag = settings.time_limit is not None or settings.time_budget is not None
    # A search "ends by itself" if it has neither a number of trials nor a time limit. Its models
    # then take turns according to their measured training times.
    if has_time_flag or settings.ends_by_itself:
        return False
    ran_one_trial_at_a_time = (
        record.ran_with.get("launcher") == "local" or record.ran_with.get("max_concurrent") == 1
    )
    return ran_one_trial_at_a_time or settings.trials == 1
