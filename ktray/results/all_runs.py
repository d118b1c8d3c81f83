"""The leaderboard over all the runs in a results folder."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from ktray.data.tables import csv_bytes
from ktray.errors import InputError, KtrayError, StorageError
from ktray.models.registry import BASELINE, ENSEMBLE
from ktray.results.external_predictions import OutsidePredictions
from ktray.results.first_attempts import stored_first_attempt_auc
from ktray.results.labels import column_titles, row_labels
from ktray.results.ranking import best_single, is_void, rank_rows
from ktray.results.scores import (
    comparisons_table,
    mean_logit,
    paired_tests,
    score_by,
    score_models,
    spread_of_fits,
    validation_scores,
)
from ktray.results.statistics import COMPARISON_COLUMNS, verdict
from ktray.runs.folder import RunFolder
from ktray.runs.heartbeat import state_of
from ktray.runs.leaderboard import COLUMNS, read_leaderboard
from ktray.runs.migrate import digest_method
from ktray.runs.record import RunRecord
from ktray.storage import Location
from ktray.training.metrics import AUC, METRICS, Metric

_LATER = COLUMNS.index("status")
GATHERED_COLUMNS = ("data", "run", *COLUMNS[:_LATER], "max_epochs", "pinned", *COLUMNS[_LATER:])
_COUNTS = ("test_responses", "trials", "parameters", "max_epochs", "valid_folds")


@dataclass(frozen=True)
class Gathered:
    table: pd.DataFrame  # ranked within each value of `scored`
    notes: list[str]
    folders: Mapping[str, RunFolder]  # by run
    records: Mapping[str, RunRecord]
    outside: Mapping[tuple[str, str], list[np.ndarray]] = field(default_factory=dict)  # their fits

    def comparable(self) -> pd.DataFrame:
        """The rows whose test scores count."""
        rows = self.table[self.table["test_auc"].notna() & ~is_void(self.table)]
        # Runs with and without items have different baselines. The better one is the floor.
        return rows[~(rows.duplicated(["scored", "model"]) & (rows["model"] == BASELINE))]

    def responses(self, rows: pd.DataFrame, split: str) -> pd.DataFrame:
        """Those that these rows have scored, with one row's predictions."""
        row = rows[rows["run"].isin([*self.folders]) & rows["test_auc"].notna()].iloc[0]
        return self.folders[row["run"]].read_predictions(row["model"], split)

    def single_fits(self, row: Any) -> list[np.ndarray]:
        """A row's test predictions for each fold and seed."""
        if row.status == "outside":
            return self.outside[row.scored, row.model]
        folder = self.folders[row.run]
        if pd.isna(row.fold_test_auc_mean):
            return [folder.read_predictions(row.model, "test")["probability"].to_numpy()]
        return list(folder.read_single_fits(row.model).to_numpy().T)

    def references(self, against: str) -> dict[str, str]:
        """By `scored`, the name of the row that --against means: a label, RUN/MODEL or a model."""
        rows = self.comparable()
        names, labels = row_names(rows), row_labels(rows, self.records)
        matches = (names[texts == against] for texts in (labels, names, rows["model"]))
        found = next((own for own in matches if len(own)), None)
        if found is None or rows["scored"][found.index].duplicated().any():
            problem = "no tested model" if found is None else "several rows"
            choices = labels if found is None else labels[found.index]
            raise InputError(
                f"--against {against} names {problem}. Choose from {'; '.join(choices.unique())}."
            )
        references = dict(zip(rows["scored"][found.index], found, strict=True))
        titles = column_titles(rows, self.records)
        for scored in titles.keys() - references.keys():
            self.notes.append(f"{titles[scored]} has no {against}, so nothing is tested there.")
        return references


def gather(results: Location, outside: Sequence[OutsidePredictions] = ()) -> Gathered:
    """A folder of runs, or one run. Rows of several runs have no verdict until `with_verdicts`."""
    notes: list[str] = []
    alone = results.is_folder() and RunFolder(results).exists()
    folders = {at.name: RunFolder(at) for at in ([results] if alone else results.children())}
    read = {name: found for name, run in folders.items() if (found := _read(run, notes))}
    if alone and not (read or notes):
        notes.append(f"Its state is {state_of(RunFolder(results))}.")
    everything = _joined([table for table, _ in read.values()])
    records = {name: record for name, (_, record) in read.items()}
    gathered = Gathered(everything, notes, folders, records)
    groups = {
        str(scored): _on_shared_folds(rows, gathered)
        for scored, rows in everything.groupby("scored", sort=False)
    }
    fits = {}
    for predictions in outside if groups else ():
        row, own = _outside_row(predictions, groups, gathered)
        groups[row["scored"]] = _joined([groups[row["scored"]], pd.DataFrame([row])])
        fits[row["scored"], row["model"]] = own
    table = _joined([_ranked_together(rows, records, notes) for rows in groups.values()])
    notes += _split_notes(everything) + _code_notes(records)
    return replace(gathered, table=table.astype(dict.fromkeys(_COUNTS, "Int64")), outside=fits)


def with_verdicts(
    gathered: Gathered, metric: Metric = AUC, against: str | None = None
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The table, and the comparisons of its rows within each value of `scored`.

    Both concern the exports, and the mean logit of an outside model's fits.
    """
    table, comparisons = gathered.table.assign(verdict=None), []
    names, references = row_names(table), gathered.references(against) if against else {}
    for scored, group in table.groupby("scored", sort=False):
        predicted = {}
        for row in group[group["test_auc"].notna() & ~is_void(group)].itertuples():
            try:
                predicted[names[row.Index]] = [_as_exported(gathered, row)]
            except KtrayError as error:
                gathered.notes.append(
                    f"{names[row.Index]} is left out of the paired tests. {error}"
                )
        tested = group[names[group.index].isin([*predicted])]
        if tested["status"].eq("outside").all() or (
            against and references.get(scored) not in predicted
        ):
            continue
        reference = references.get(scored) or names[best_single(tested).name]
        responses = gathered.responses(tested, "test")
        pairs = paired_tests(responses, predicted, metric, references.get(scored))
        verdicts = {
            name: str(verdict(name, reference, pairs, metric.direction)) for name in predicted
        }
        verdicts[reference] = "reference" if against else "best"
        table.loc[tested.index, "verdict"] = names[tested.index].map(verdicts)
        comparisons.append(
            comparisons_table(pairs).assign(scored=scored, metric=metric.test_column)
        )
    return table, _joined(comparisons, (*COMPARISON_COLUMNS, "scored", "metric"))


def row_names(rows: pd.DataFrame) -> pd.Series:
    """RUN/MODEL, or an outside model's own name."""
    return (rows["run"].astype("str") + "/").fillna("") + rows["model"].astype("str")


def refresh_overview(results: Location) -> list[str]:
    """Rewrite RESULTS/leaderboard.csv, and again if another run has ended in the meantime.

    It returns warnings, since a run that is complete must not fail for the folder around it.
    """
    written = None
    try:
        while (content := csv_bytes(gather(results).table)) != written:
            (results / "leaderboard.csv").write_bytes(written := content)
    except StorageError as error:
        return [f"The overview of all runs is out of date. {error}"]
    return []


def _joined(
    tables: Sequence[pd.DataFrame], columns: Sequence[str] = GATHERED_COLUMNS
) -> pd.DataFrame:
    return pd.concat(tables or [pd.DataFrame()], ignore_index=True).reindex(columns=columns)


def _read(run: RunFolder, notes: list[str]) -> tuple[pd.DataFrame, RunRecord] | None:
    try:
        if not (run.root.is_folder() and run.exists()) or (table := read_leaderboard(run)).empty:
            return None
        record, state = run.read_record(), state_of(run)
    except KtrayError as error:
        notes.append(f"The run {run.name} is left out. {error}")
        return None
    if state != "complete":
        notes.append(f"The run {run.name} is not complete: its state is {state}.")
    pinned = [_pinned(record, row.model, row.config) for row in table.itertuples()]
    epochs = record.settings.max_epochs
    return table.assign(
        data=record.data_name, run=run.name, max_epochs=epochs, pinned=pinned
    ), record


def _pinned(record: RunRecord, model: str, config: str) -> str:
    """As JSON, the settings of this model that `--set [MODEL.]KEY=VALUE` held fixed."""
    targets = (pin.partition("=")[0].strip().lower() for pin in record.settings.set)
    keys = {target.removeprefix(f"{model}.").replace("-", "_") for target in targets}
    space = record.spaces.get(model, {})
    pinned = {
        key: value
        for key, value in json.loads(config).items()
        if key.lower() in keys and space.get(key, value) == value
    }
    return json.dumps(pinned)


def _ranked_together(
    rows: pd.DataFrame, records: Mapping[str, RunRecord], notes: list[str]
) -> pd.DataFrame:
    if rows["run"].nunique(dropna=False) == 1:
        return rows
    metrics = {records[run].settings.metric for run in rows["run"].dropna()}
    if len(metrics) > 1:
        notes.append(
            f"The runs on {rows['data'].iloc[0]} were chosen by different metrics, and are ranked "
            "by AUC."
        )
    # Runs on the same data have the same baseline, and one row of it is enough.
    rows = rows.sort_values("test_auc", key=pd.isna, kind="stable")
    rows = rows[~(rows.duplicated(["model", "valid_auc"]) & (rows.model == BASELINE))]
    group = rank_rows(rows, METRICS[metrics.pop() if len(metrics) == 1 else "auc"])
    notes += _budget_notes(group) + _final_fit_notes(group)
    return group.assign(verdict=None)


def _on_shared_folds(rows: pd.DataFrame, gathered: Gathered) -> pd.DataFrame:
    """Folds differ more than models do, so rows are ranked on those that all of them have."""
    rows, shared = rows.copy(), rows["valid_folds"].min()
    for row in rows[rows["valid_folds"] > shared].itertuples():
        try:
            stored = gathered.folders[row.run].read_predictions(row.model, "valid")
        except KtrayError as error:
            gathered.notes.append(
                f"{row.run}/{row.model} ranks last, as it has no score on the shared folds. {error}"
            )
            rows.loc[row.Index, ["valid_auc", "valid_loss"]] = np.nan
            continue
        own = {key: fit["probability"].to_numpy() for key, fit in stored.groupby(["fold", "seed"])}
        scores = _validation(_by_fold(stored, int(shared)), own)
        rows.loc[row.Index, [*scores]] = [*scores.values()]
    return rows


def _by_fold(stored: pd.DataFrame, folds: int) -> dict[int, pd.DataFrame]:
    once = stored[stored["seed"] == stored["seed"].min()]
    return {fold: once[once["fold"] == fold] for fold in range(folds)}


def _validation(folds: Mapping[int, pd.DataFrame], predictions: Any) -> dict[str, float]:
    return validation_scores([fold["correct"].to_numpy() for fold in folds.values()], predictions)


def _outside_row(
    outside: OutsidePredictions, groups: Mapping[str, pd.DataFrame], gathered: Gathered
) -> tuple[dict[str, Any], list[np.ndarray]]:
    """Its row among those whose test it fits, and its fits."""
    tested = {s: rows for s, rows in groups.items() if rows["test_auc"].notna().any()}
    if not tested:
        raise InputError(f"No run has been tested yet, so {outside.file} has nothing to stand by.")
    responses = {scored: gathered.responses(rows, "test") for scored, rows in tested.items()}
    aligned = {scored: outside.of_test(own) for scored, own in responses.items()}
    scored = max(aligned, key=lambda s: (not aligned[s].faults, aligned[s].matched))
    rows, fits, titles = (
        groups[scored],
        aligned[scored].fits,
        column_titles(gathered.table, gathered.records),
    )
    if aligned[scored].faults:
        advice = "Every test response needs a row. `ktray data convert --split-seed` lists them."
        what = f"the {len(responses[scored]):,} test responses of {titles[scored]}"
        raise outside.refusal(aligned[scored], what, advice)
    if len(fitting := [titles[s] for s in aligned if not aligned[s].faults]) > 1:
        raise InputError(
            f"{outside.file} fits the tests of {' and '.join(fitting)}. Keep only the rows of the "
            "test that it was made for."
        )
    if outside.name in {*rows["model"]}:
        raise InputError(f"{titles[scored]} already has a {outside.name}. Give it another NAME.")
    row = score_models(responses[scored], {"": mean_logit(fits)}, "").table.iloc[0].to_dict()
    row |= spread_of_fits("fold_test_auc", [score_by(AUC, responses[scored], p) for p in fits])
    row["test_auc_first_attempts"] = stored_first_attempt_auc(responses[scored], mean_logit(fits))
    if outside.has_validation:
        folds = _by_fold(gathered.responses(rows, "valid"), int(rows["valid_folds"].min()))
        row |= _validation(folds, outside.of_validation(folds))
    else:
        gathered.notes.append(f"{outside.name} has no rows whose split is valid, so it ranks last.")
    own = {"model": outside.name, "status": "outside", "fits": len(fits), "scored": scored}
    return row | own | {"data": rows["data"].iloc[0]}, fits


def _as_exported(gathered: Gathered, row: Any) -> np.ndarray:
    if row.status == "outside":
        return mean_logit(gathered.single_fits(row))
    return gathered.folders[row.run].read_predictions(row.model, "test")["probability"].to_numpy()


def _code_notes(records: Mapping[str, RunRecord]) -> list[str]:
    versions = {source for record in records.values() for source in record.sources.items()}
    kinds = Counter((model, digest_method(digest)) for model, digest in versions)
    changed = {model for (model, _), count in kinds.items() if count > 1}
    return [
        f"The code of {model} changed between runs. If it is another model now, rename it."
        for model in sorted(changed)
    ]


def _searched(group: pd.DataFrame) -> pd.DataFrame:
    """Keep the rows of the single models that a run has trained."""
    return group[~group["model"].isin([BASELINE, ENSEMBLE]) & group["run"].notna()]


def _budget_notes(group: pd.DataFrame) -> list[str]:
    searched = _searched(group)
    budgets = [
        f"{', '.join(row_names(rows))} had {trials:.0f} trial{'s' * (trials != 1)} "
        f"of up to {epochs:.0f} epochs and {fits} fit{'s' * (fits != 1)} in the export"
        for (trials, epochs, fits), rows in searched.groupby(["trials", "max_epochs", "fits"])
    ]
    if len(budgets) < 2:
        return []
    return [f"Unequal budgets on {group['data'].iloc[0]}: {'; '.join(budgets)}."]


def _final_fit_notes(group: pd.DataFrame) -> list[str]:
    searched = _searched(group)
    has_final_fit = searched["final_fit"].astype(bool)
    if has_final_fit.all() or not has_final_fit.any():
        return []
    return [
        f"Unequal training data on {group['data'].iloc[0]}: only "
        f"{', '.join(row_names(searched[has_final_fit]))} had a final fit."
    ]


def _split_notes(table: pd.DataFrame) -> list[str]:
    return [
        f"The runs on {data} were scored on {count} different sets of responses, each of which is "
        "ranked alone. To compare runs, give them the same data and --split-seed."
        for data, count in table.groupby("data")["scored"].nunique().items()
        if count > 1
    ]
