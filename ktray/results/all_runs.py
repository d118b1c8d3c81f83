"""Gather the leaderboards of all the runs in a results folder, and rank their rows together.

A row is one model of one run. Its column `scored` is a hash of the responses that it was validated
and tested on. Any --train-share is added to it. Only rows with the same value there can be
compared, and together they form one *ranking*.
"""

import json
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from ktray.data.natural_order import natural_key
from ktray.data.tables import csv_bytes
from ktray.errors import InputError, KtrayError, StorageError
from ktray.models.registry import BASELINE, row_name
from ktray.results.external_predictions import OutsidePredictions
from ktray.results.external_row import OutsideModel, match_outside_predictions
from ktray.results.fairness_notes import notes_across_runs, notes_on_one_ranking
from ktray.results.gathered import Gathered, responses_by_fold
from ktray.results.outer_folds import find_outer_folds
from ktray.results.ranking import rank_rows
from ktray.results.scores import validation_scores
from ktray.results.train_shares import with_share
from ktray.runs.folder import RunFolder
from ktray.runs.heartbeat import read_run_state
from ktray.runs.leaderboard import COLUMNS, read_leaderboard
from ktray.runs.record import RunRecord
from ktray.storage import Location

# The columns of RESULTS/leaderboard.csv. Scripts may read them by position, so none may move.
_STATUS_INDEX = COLUMNS.index("status")
GATHERED_COLUMNS = (
    "data",
    "run",
    *COLUMNS[:_STATUS_INDEX],
    "max_epochs",
    "pinned",
    *COLUMNS[_STATUS_INDEX:],
    "train_share",
)
_INTEGER_COLUMNS = ("test_responses", "trials", "parameters", "max_epochs", "valid_folds")


def gather(results: Location, outside: Sequence[OutsidePredictions] = ()) -> Gathered:
    """Read a folder of runs, or one run, and rank the rows that scored the same responses.

    `outside` adds a row for each file of predictions that another toolkit made. A stored verdict
    ("better", "worse", …) holds only within its run, so it is cleared in a ranking that joins
    several. `verdicts.with_verdicts` computes new ones.
    """
    gathered = _read_runs(results)
    outside_models = []
    if not gathered.table.empty:  # Otherwise the caller reports that there is no run.
        outside_models = [match_outside_predictions(file, gathered) for file in outside]

    rankings = []
    for scored, rows in gathered.table.groupby("scored", sort=False):
        joining = [model for model in outside_models if model.scored == scored]
        rankings.append(_ranked_together(_with_outside_rows(rows, joining, gathered), gathered))
    table = _concat(rankings).astype(dict.fromkeys(_INTEGER_COLUMNS, "Int64"))

    outer_folds = find_outer_folds(gathered)
    gathered.notes.extend(notes_across_runs(gathered.table, gathered.records, outer_folds))
    outside_fits = {(model.scored, model.name): model.fits for model in outside_models}
    return replace(gathered, table=table, outside_fits=outside_fits, outer_folds=outer_folds)


def refresh_overview(results: Location) -> list[str]:
    """Rewrite RESULTS/leaderboard.csv, which lists the models of all runs. Return any warning.

    A storage error is only a warning, because the run that has just ended is complete even if this
    shared file cannot be written.
    """
    written = None
    try:
        # Another run may end while this one writes, and its rows must not be overwritten by a
        # table that lacks them. So gather again after each write, until nothing has changed.
        while True:
            content = csv_bytes(gather(results).table)
            if content == written:
                return []
            (results / "leaderboard.csv").write_bytes(content)
            written = content
    except StorageError as error:
        return [f"The overview of all runs is out of date. {error}"]


def _read_runs(results: Location) -> Gathered:
    """Read each run's leaderboard, with its own ranks. A damaged run is left out, with a note."""
    is_one_run = results.is_folder() and RunFolder(results).exists()
    locations = [results] if is_one_run else results.children()
    locations.sort(key=lambda location: natural_key(location.name))
    folders = {location.name: RunFolder(location) for location in locations}
    tables = []
    records = {}
    notes = []
    for name, folder in folders.items():
        try:
            if not (folder.root.is_folder() and folder.exists()):
                continue
            table = read_leaderboard(folder)
            record = folder.read_record()
            state = read_run_state(folder)
        except KtrayError as error:
            notes.append(f"The run {name} is left out. {error}")
            continue
        if table.empty:
            if is_one_run:  # The caller adds this note to its error that there is no leaderboard.
                notes.append(f"Its state is {state}.")
            continue
        if state != "complete":
            notes.append(f"The run {name} is not complete: its state is {state}.")
        tables.append(_with_run_columns(table, name, record))
        records[name] = record
    return Gathered(_concat(tables), notes, folders, records)


def _with_run_columns(table: pd.DataFrame, run: str, record: RunRecord) -> pd.DataFrame:
    """Add the columns that tell a run's rows from those of other runs."""
    pinned = [_pinned_values(record, row.model, row.config) for row in table.itertuples()]
    train_share = record.settings.train_share
    return table.assign(
        data=record.data_name,
        run=run,
        max_epochs=record.settings.max_epochs,
        pinned=pinned,
        scored=[with_share(held_out_hash, train_share) for held_out_hash in table["scored"]],
        train_share=train_share,
    )


def _pinned_values(record: RunRecord, model: str, config: str) -> str:
    """Return, as JSON, the hyperparameters of a model that `--set [MODEL.]KEY=VALUE` held fixed.

    `config` is the JSON of all the hyperparameters that won.
    """
    # --set accepts a key in any case and with dashes, so keys are compared in lower case.
    pinned_keys = set()
    for pin in record.settings.set:
        target, _, _ = pin.partition("=")
        pinned_model, _, key = target.strip().lower().rpartition(".")
        if row_name(pinned_model) in ("", model):
            pinned_keys.add(key.replace("-", "_"))
    space = record.spaces.get(model, {})
    pinned = {}
    for key, value in json.loads(config).items():
        # A flag need not apply to every model: --set learning_rate=… skips boosted trees if neural
        # models are searched too. The space then has a range for the key, or lacks the key.
        was_fixed = key in space and space[key] == value
        if key.lower() in pinned_keys and was_fixed:
            pinned[key] = value
    return json.dumps(pinned)


def _with_outside_rows(
    rows: pd.DataFrame, outside_models: Sequence[OutsideModel], gathered: Gathered
) -> pd.DataFrame:
    """Add a row to a ranking for each model from elsewhere, and validate all its rows alike."""
    first_position = max((model.first_validated_position for model in outside_models), default=0)
    if first_position > 0:
        gathered.notes.append(
            f"All models on {rows['data'].iloc[0]} are ranked without each validation student's "
            "first response, which a file of --predictions lacks."
        )
    rows = _rescored_on_shared_responses(rows, first_position, gathered)
    for model in outside_models:
        if model.name in set(rows["model"]):
            raise InputError(
                f"{rows['data'].iloc[0]} already has a {model.name}. Give it another NAME."
            )
        rows = _concat([rows, pd.DataFrame([model.leaderboard_row(first_position)])])
    return rows


def _rescored_on_shared_responses(
    rows: pd.DataFrame, first_position: int, gathered: Gathered
) -> pd.DataFrame:
    """Recompute the validation scores of any row that was validated on more than the others.

    If one run had --folds 5 and another only fold 0, both are scored on fold 0. Scores differ more
    between folds than between models, so means over different folds cannot be ranked. Responses
    before `first_position` in a student's history are left out of every row's score.
    """
    rows = rows.copy()
    shared_folds = rows["valid_folds"].min()
    needs_rescoring = (rows["valid_folds"] > shared_folds) | (first_position > 0)
    for row in rows[needs_rescoring].itertuples():
        try:
            stored = gathered.folders[row.run].read_predictions(row.model, "valid")
        except KtrayError as error:
            gathered.notes.append(
                f"{row.run}/{row.model} ranks last, as it has no score on the shared folds. {error}"
            )
            rows.loc[row.Index, ["valid_auc", "valid_loss"]] = np.nan
            continue
        stored = stored[stored["position"] >= first_position]
        predictions = {
            fold_and_seed: fit["probability"].to_numpy()
            for fold_and_seed, fit in stored.groupby(["fold", "seed"])
        }
        folds = responses_by_fold(stored, int(shared_folds))
        scores = validation_scores([fold["correct"].to_numpy() for fold in folds], predictions)
        rows.loc[row.Index, list(scores)] = list(scores.values())
    return rows


def _ranked_together(rows: pd.DataFrame, gathered: Gathered) -> pd.DataFrame:
    """Rank rows that scored the same responses. Rows of a single run stay as they were stored."""
    # A row of predictions made elsewhere has NaN as its run, which counts as another run here.
    if rows["run"].nunique(dropna=False) == 1:
        return rows
    if len({gathered.records[run].settings.metric for run in rows["run"].dropna()}) > 1:
        gathered.notes.append(
            f"The runs on {rows['data'].iloc[0]} were chosen by different metrics, and are ranked "
            "by AUC."
        )
    ranking = rank_rows(_without_repeated_baselines(rows), gathered.objective(rows))
    gathered.notes.extend(notes_on_one_ranking(ranking))
    return ranking.assign(verdict=None)  # Each stored verdict was against its own run's best model.


def _without_repeated_baselines(rows: pd.DataFrame) -> pd.DataFrame:
    """Drop the copies of the baseline's row, keeping one with a test score if there is one.

    Every run has a row for the baseline. Those with the same validation AUC count as copies.
    """
    tested_first = rows.sort_values("test_auc", key=pd.isna, kind="stable")
    is_repeat = tested_first.duplicated(["model", "valid_auc"])
    return tested_first[~(is_repeat & (tested_first["model"] == BASELINE))]


def _concat(tables: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """Stack any number of tables into one with all of `GATHERED_COLUMNS`."""
    stacked = pd.concat(tables, ignore_index=True) if tables else pd.DataFrame()
    return stacked.reindex(columns=GATHERED_COLUMNS)
