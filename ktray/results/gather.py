"""The leaderboard over all the runs in a results folder."""

from dataclasses import dataclass

import pandas as pd

from ktray.data.tables import csv_bytes
from ktray.errors import KtrayError
from ktray.models.registry import BASELINE, ENSEMBLE
from ktray.results.leaderboard import COLUMNS, best_single, ranked
from ktray.results.scores import score_models
from ktray.runs.folder import RunFolder
from ktray.storage import Location

GATHERED_COLUMNS = ("data", "run", *COLUMNS, "max_epochs")


@dataclass(frozen=True)
class Gathered:
    table: pd.DataFrame  # ranked within each value of `scored`
    comparisons: pd.DataFrame
    notes: list[str]


def gather(results: Location, *, paired_tests: bool) -> Gathered:
    """Without `paired_tests`, which read all predictions, rows of several runs get no verdict."""
    notes: list[str] = []
    runs = [RunFolder(entry) for entry in results.children()]
    tables = [table for run in runs if (table := _read(run, notes)) is not None]
    if not tables:
        return Gathered(pd.DataFrame(columns=GATHERED_COLUMNS), pd.DataFrame(), notes)
    groups, comparisons = [], [pd.DataFrame()]
    for scored, rows in pd.concat(tables, ignore_index=True).groupby("scored", sort=False):
        # Runs on the same data have the same baseline, and one row of it is enough.
        group = ranked(rows[~(rows.duplicated(["model", "valid_auc"]) & (rows.model == BASELINE))])
        if rows["run"].nunique() > 1:
            group["verdict"] = None
            notes += _budget_notes(group)
        if paired_tests and group["test_auc"].notna().any():
            comparisons.append(_test_pairs(results, group).assign(scored=scored))
        groups.append(group)
    table = pd.concat(groups, ignore_index=True).reindex(columns=GATHERED_COLUMNS)
    return Gathered(table, pd.concat(comparisons, ignore_index=True), notes)


def refresh_overview(results: Location) -> None:
    """Rewrite RESULTS/leaderboard.csv, and again if another run has ended in the meantime."""
    written = None
    while (content := csv_bytes(gather(results, paired_tests=False).table)) != written:
        (results / "leaderboard.csv").write_bytes(written := content)


def _read(run: RunFolder, notes: list[str]) -> pd.DataFrame | None:
    try:
        if not (run.root.is_folder() and run.exists() and run.table("leaderboard").exists()):
            return None
        record, table = run.read_record(), run.read_table("leaderboard")[list(COLUMNS)]
    except (KtrayError, ValueError, KeyError) as error:
        notes.append(f"The run {run.name} is left out. {error}")
        return None
    return table.assign(data=record.data_name, run=run.name, max_epochs=record.settings.max_epochs)


def _test_pairs(results: Location, group: pd.DataFrame) -> pd.DataFrame:
    """Fill in the group's verdicts, and return its comparisons."""
    tested = group[group["test_auc"].notna()]
    labels = tested["run"] + "/" + tested["model"]
    probabilities = {}
    for label, run, model in zip(labels, tested["run"], tested["model"], strict=True):
        responses = RunFolder(results / run).read_predictions(model, "test")
        probabilities[label] = responses["probability"].to_numpy()
    scores = score_models(responses, probabilities, labels[best_single(tested).name])
    group["verdict"] = labels.map(scores.table["verdict"])
    return scores.comparisons


def _budget_notes(group: pd.DataFrame) -> list[str]:
    searched = group[~group["model"].isin([BASELINE, ENSEMBLE])]
    if len(searched[["trials", "max_epochs", "fits"]].drop_duplicates()) < 2:
        return []
    budgets = "; ".join(
        f"{row.run}/{row.model} had {row.trials} trials of up to {row.max_epochs} epochs "
        f"and averages {row.fits} fit{'s' * (row.fits > 1)}"
        for row in searched.itertuples()
    )
    return [f"Unequal budgets on {group['data'].iloc[0]}: {budgets}."]
