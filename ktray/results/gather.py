"""The leaderboard over all the runs in a results folder."""

import json
from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from ktray.data.tables import csv_bytes
from ktray.errors import KtrayError
from ktray.models.registry import BASELINE, ENSEMBLE
from ktray.results.leaderboard import COLUMNS, best_single, is_void, ranked
from ktray.results.scores import score_models
from ktray.results.statistics import COMPARISON_COLUMNS
from ktray.runs.folder import RunFolder
from ktray.storage import Location

GATHERED_COLUMNS = ("data", "run", *COLUMNS, "max_epochs", "pinned")


@dataclass(frozen=True)
class Gathered:
    table: pd.DataFrame  # ranked within each value of `scored`
    comparisons: pd.DataFrame  # of rows named RUN/MODEL, within each value of `scored`
    notes: list[str]


def gather(results: Location, *, paired_tests: bool) -> Gathered:
    """Without `paired_tests`, which read all predictions, rows of several runs get no verdict."""
    notes: list[str] = []
    runs = [RunFolder(entry) for entry in results.children()]
    tables = [table for run in runs if (table := _read(run, notes)) is not None]
    everything = _joined(tables, GATHERED_COLUMNS)
    groups, comparisons = [], []
    for scored, rows in everything.groupby("scored", sort=False):
        # Runs on the same data have the same baseline, and one row of it is enough.
        rows = rows.sort_values("test_auc", key=pd.isna, kind="stable")
        group = ranked(rows[~(rows.duplicated(["model", "valid_auc"]) & (rows.model == BASELINE))])
        if rows["run"].nunique() > 1:
            group["verdict"] = None
            notes += _budget_notes(group)
        if paired_tests and (pairs := _test_pairs(results, group, notes)) is not None:
            comparisons.append(pairs.assign(scored=scored))
        groups.append(group)
    return Gathered(
        _joined(groups, GATHERED_COLUMNS).astype({"test_responses": "Int64"}),
        _joined(comparisons, (*COMPARISON_COLUMNS, "scored")),
        notes + _split_notes(everything),
    )


def gather_one(run: RunFolder) -> Gathered:
    """One run, with the ranks and verdicts that it stores."""
    notes: list[str] = []
    table = _read(run, notes)
    if table is None and not notes:
        notes.append(f"Its state is {run.read_record().state}.")
    tables = [] if table is None else [table]
    return Gathered(_joined(tables, GATHERED_COLUMNS), _joined([], COMPARISON_COLUMNS), notes)


def refresh_overview(results: Location) -> None:
    """Rewrite RESULTS/leaderboard.csv, and again if another run has ended in the meantime."""
    written = None
    while (content := csv_bytes(gather(results, paired_tests=False).table)) != written:
        (results / "leaderboard.csv").write_bytes(written := content)


def _joined(tables: Sequence[pd.DataFrame], columns: Sequence[str]) -> pd.DataFrame:
    return pd.concat(tables or [pd.DataFrame()], ignore_index=True).reindex(columns=columns)


def _read(run: RunFolder, notes: list[str]) -> pd.DataFrame | None:
    try:
        if not (run.root.is_folder() and run.exists() and run.table("leaderboard").exists()):
            return None
        record, table = run.read_record(), run.read_table("leaderboard")[list(COLUMNS)]
        table = table.astype({"valid_auc": float, "test_auc": float, "trials": int, "fits": int})
        pinned = [_pinned(record.settings.set, row.model, row.config) for row in table.itertuples()]
    except (KtrayError, ValueError, KeyError, TypeError) as error:
        notes.append(f"The run {run.name} is left out. {error}")
        return None
    if record.state != "complete":
        notes.append(f"The run {run.name} is not complete: its state is {record.state}.")
    epochs = record.settings.max_epochs
    return table.assign(data=record.data_name, run=run.name, max_epochs=epochs, pinned=pinned)


def _pinned(pins: Sequence[str], model: str, config: str) -> str:
    """As JSON, the settings of this model that `--set [MODEL.]KEY=VALUE` held fixed."""
    targets = (pin.partition("=")[0].strip().lower().removeprefix(f"{model}.") for pin in pins)
    keys = {target.replace("-", "_") for target in targets}
    return json.dumps({key: value for key, value in json.loads(config).items() if key in keys})


def _test_pairs(results: Location, group: pd.DataFrame, notes: list[str]) -> pd.DataFrame | None:
    """Fill in the group's verdicts, and return its comparisons."""
    labels, probabilities = group["run"] + "/" + group["model"], {}
    for row in group[group["test_auc"].notna() & ~is_void(group)].itertuples():
        try:
            responses = RunFolder(results / row.run).read_predictions(row.model, "test")
            probabilities[labels[row.Index]] = responses["probability"].to_numpy()
        except (KtrayError, ValueError) as error:
            notes.append(f"{labels[row.Index]} is left out of the paired tests. {error}")
    tested = group[labels.isin(list(probabilities))]
    if tested.empty:
        return None
    scores = score_models(responses, probabilities, labels[best_single(tested).name])
    group["verdict"] = labels.map(scores.table["verdict"])
    return scores.comparisons


def _budget_notes(group: pd.DataFrame) -> list[str]:
    searched = group[~group["model"].isin([BASELINE, ENSEMBLE])]
    budgets = [
        f"{', '.join(rows['run'] + '/' + rows['model'])} had {trials} trial{'s' * (trials != 1)} "
        f"of up to {epochs} epochs and {fits} fit{'s' * (fits != 1)} in the export"
        for (trials, epochs, fits), rows in searched.groupby(["trials", "max_epochs", "fits"])
    ]
    if len(budgets) < 2:
        return []
    return [f"Unequal budgets on {group['data'].iloc[0]}: {'; '.join(budgets)}."]


def _split_notes(table: pd.DataFrame) -> list[str]:
    return [
        f"The runs on {data} were scored on {count} different sets of responses, each of which is "
        "ranked alone. To compare runs, give them the same data and --split-seed."
        for data, count in table.groupby("data")["scored"].nunique().items()
        if count > 1
    ]
