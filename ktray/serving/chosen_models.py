"""Load the models that `ktray evaluate` is given: run folders, export files, --model and --against.

A run folder stands for its default model, or for those of its models that --model names.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import pandas as pd

from ktray.data.natural_order import natural_key
from ktray.errors import InputError, without_secrets
from ktray.models.registry import BASELINE, ENSEMBLE, row_name
from ktray.runs.folder import RunFolder
from ktray.runs.leaderboard import find_model_row, read_leaderboard
from ktray.serving.loading import LoadedExport, load_export
from ktray.storage import Location

_ALL = "all"
_USABLE_STATUSES = ("ok", "no export", "unscored")  # Other models have failed, or look ahead.


@dataclass(frozen=True, kw_only=True)
class ChosenModel:
    """One model to score."""

    name: str  # the path or URI that the user gave, and with --model, RUN/MODEL
    label: str  # for a table: the model's name on its leaderboard, or `name` if that is ambiguous
    source: Location  # the run folder or the file
    export: LoadedExport
    row: pd.Series | None = None  # of its run's leaderboard, if `source` is a run folder


def choose_models(runs_or_exports: Sequence[str], models: Sequence[str] = ()) -> list[ChosenModel]:
    """Load the models in the order given. A name that comes again becomes "NAME (2)".

    Each run gives those of `models` that it has. The name `all` stands for all that work.
    """
    wanted = [row_name(model).lower() for model in models]
    chosen = []
    for run_or_export in runs_or_exports:
        chosen += _load_from(run_or_export, wanted)
    _check_all_were_found(wanted, chosen, runs_or_exports)

    label_counts = Counter(model.label for model in chosen)
    times_named: Counter[str] = Counter()
    distinct = []
    for model in chosen:
        times_named[model.name] += 1
        count = times_named[model.name]
        name = f"{model.name} ({count})" if count > 1 else model.name
        label = name if label_counts[model.label] > 1 else model.label
        distinct.append(replace(model, name=name, label=label))
    return distinct


def find_reference(
    chosen: Sequence[ChosenModel], models: Sequence[str], against: str | None
) -> ChosenModel:
    """Return the model that the others are tested against.

    That is the one that --against names, or else the first. With `--model all`, where the user has
    named no first model, it is the first run's default one.
    """
    if against is None:
        if [model.lower() for model in models[:1]] != [_ALL]:
            return chosen[0]
        defaults = (model for model in chosen if model.row is None or model.row["default"])
        return next(defaults, chosen[0])
    for model in chosen:
        if against == model.name or row_name(against).lower() == model.label:
            return model
    choices = ", ".join(model.label for model in chosen)
    raise InputError(f"--against {against} is not among the models to score: {choices}.")


def _load_from(run_or_export: str, wanted: Sequence[str]) -> list[ChosenModel]:
    """Load an export file, or a run's `wanted` models, or without any its default model."""
    name = without_secrets(run_or_export)
    source = Location.parse(run_or_export)
    if not source.is_folder():
        export = load_export(run_or_export)
        return [ChosenModel(name=name, label=export.notes.model, source=source, export=export)]

    run = RunFolder.open(run_or_export)
    rows = [find_model_row(run, None)]  # It also refuses a run that has no results yet.
    if wanted:
        rows = [find_model_row(run, model) for model in _models_of_run(run, wanted)]
    return [
        ChosenModel(
            name=f"{name.rstrip('/')}/{row['model']}" if wanted else name,
            label=row["model"],
            source=source,
            export=load_export(run_or_export, row["model"]),
            row=row,
        )
        for row in rows
    ]


def _models_of_run(run: RunFolder, wanted: Sequence[str]) -> list[str]:
    """List the `wanted` models that the run has. `all` has the order of a paper's table."""
    table = read_leaderboard(run)
    usable = table.loc[table["status"].isin(_USABLE_STATUSES), "model"]
    in_order = sorted(
        usable, key=lambda model: (model != BASELINE, model == ENSEMBLE, natural_key(model))
    )
    models = []
    for model in wanted:
        if model == _ALL:
            models += in_order
        elif model in table["model"].tolist():
            models.append(model)
    return list(dict.fromkeys(models))


def _check_all_were_found(
    wanted: Sequence[str], chosen: Sequence[ChosenModel], runs_or_exports: Sequence[str]
) -> None:
    """Refuse a name of --model that no run has, and a run that has none of those names."""
    labels = {model.label for model in chosen}
    missing = [model for model in wanted if model != _ALL and model not in labels]
    sources = [model.source for model in chosen]
    unused = [run for run in runs_or_exports if Location.parse(run) not in sources]
    if missing:
        problem = f"--model {missing[0]} is in none of the runs."
    elif unused:
        problem = f"{without_secrets(unused[0])} has none of the models of --model."
    else:
        return
    raise InputError(f"{problem} ktray leaderboard RUN lists a run's models.")
