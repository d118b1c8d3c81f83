"""From each model's chosen fits to its export, its predictions and the leaderboard."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ktray.data.split import TEST
from ktray.data.tables import write_table
from ktray.models.registry import BASELINE
from ktray.results.entries import Entry, ensemble_entry
from ktray.results.export import Evidence, build_export
from ktray.results.leaderboard import COLUMNS, best_single, join_warnings, ranked
from ktray.results.predictions import Prepared
from ktray.results.scores import score_models
from ktray.runs.folder import RunFolder
from ktray.runs.notes import ExportNotes
from ktray.runs.record import RunRecord
from ktray.runs.scoring import score_histories
from ktray.runs.weights import SavedModel


@dataclass(frozen=True)
class _Published:
    row: dict[str, Any]
    test: np.ndarray
    can_join_ensemble: bool


def publish_standings(
    folder: RunFolder, record: RunRecord, data: Prepared, entries: Sequence[Entry]
) -> pd.DataFrame:
    """A leaderboard from validation alone, for when there may be no time for more."""
    rows = [
        entry.facts(data) | {"warnings": join_warnings([*record.warnings, *entry.warnings])}
        for entry in entries
    ]
    return _write(folder, ranked(pd.DataFrame(rows)))


def publish(
    folder: RunFolder, record: RunRecord, data: Prepared, entries: Sequence[Entry]
) -> pd.DataFrame:
    """Write all that belongs to the models, and last the leaderboard, which is returned."""
    done = {entry.model: _publish_model(folder, record, data, entry) for entry in entries}
    candidates = [entry for entry in entries if done[entry.model].can_join_ensemble]
    if len(candidates) > 1:
        ensemble = ensemble_entry(candidates, data)
        done[ensemble.model] = _publish_model(folder, record, data, ensemble)
    table = ranked(pd.DataFrame([published.row for published in done.values()]))
    scores = score_models(
        folder.read_predictions(entries[0].model, "test"),
        {model: done[model].test for model in table["model"]},
        reference=best_single(table)["model"],
    )
    folder.write_table("comparisons", scores.comparisons)
    return _write(folder, table.join(scores.table, on="model"))


def _publish_model(
    folder: RunFolder, record: RunRecord, data: Prepared, entry: Entry
) -> _Published:
    saved = SavedModel([fit.fitted for fit in entry.fits], entry.shares, data.vocabulary)
    saved.write(folder.weights(entry.model))
    evidence = [Evidence(data.fold(fit.fitted.fold), fit.predictions) for fit in entry.fits]
    notes = ExportNotes.of(entry.model, record, data.dataset).model_dump()
    export = build_export(saved, evidence, notes)
    if export.content is None:
        folder.export(entry.model).delete()
    else:
        folder.export(entry.model).write_bytes(export.content)

    histories, started = data.fold(TEST), time.perf_counter()
    test = score_histories(export.module, histories)
    seconds = time.perf_counter() - started
    predictions = {**entry.validation, (TEST, record.settings.seed): test}
    write_table(data.table(predictions), folder.predictions(entry.model))
    row = entry.facts(data) | {
        "predict_microseconds": round(1e6 * seconds / len(test), 2),
        "export": f"models/{entry.model}.pt" if export.content else "",
        "warnings": join_warnings([*record.warnings, *entry.warnings, *export.warnings]),
    }
    return _Published(row, test, entry.model != BASELINE and not export.warnings)


def _write(folder: RunFolder, table: pd.DataFrame) -> pd.DataFrame:
    folder.write_table("leaderboard", table.reindex(columns=COLUMNS))
    return folder.read_table("leaderboard")
