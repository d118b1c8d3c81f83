"""From each model's chosen fits to its export, its predictions and the leaderboard."""

import math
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
from ktray.results.export import Evidence, build_export, gist
from ktray.results.leaderboard import COLUMNS, best_single, is_void, join_warnings, ranked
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
    test: np.ndarray | None
    can_join_ensemble: bool


@dataclass(frozen=True)
class _Outcome:
    """A model that failed has only its warnings."""

    warnings: tuple[str, ...]
    content: bytes | None = None  # of the export
    test: np.ndarray | None = None
    microseconds: float = math.nan  # a response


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
    tests = {model: test for model in table["model"] if (test := done[model].test) is not None}
    tested = table[table["model"].isin(list(tests))]
    scores = score_models(
        folder.read_predictions(next(iter(tests)), "test"),
        tests,
        reference=best_single(tested)["model"],
        void=set(table["model"][is_void(table)]),
    )
    folder.write_table("comparisons", scores.comparisons)
    return _write(folder, table.join(scores.table.astype({"test_responses": "Int64"}), on="model"))


def _publish_model(
    folder: RunFolder, record: RunRecord, data: Prepared, entry: Entry
) -> _Published:
    saved = SavedModel([fit.fitted for fit in entry.fits], entry.shares, data.vocabulary)
    saved.write(folder.weights(entry.model))
    outcome = _export_and_test(saved, record, data, entry)
    if outcome.content is None:
        folder.export(entry.model).delete()
    else:
        folder.export(entry.model).write_bytes(outcome.content)
    predictions = dict(entry.validation)
    if outcome.test is not None:
        predictions[TEST, record.settings.seed] = outcome.test
    write_table(data.table(predictions), folder.predictions(entry.model))
    row = entry.facts(data) | {
        "predict_microseconds": outcome.microseconds,
        "export": f"models/{entry.model}.pt" if outcome.content else "",
        "warnings": join_warnings([*record.warnings, *entry.warnings, *outcome.warnings]),
    }
    return _Published(row, outcome.test, entry.model != BASELINE and not outcome.warnings)


def _export_and_test(
    saved: SavedModel, record: RunRecord, data: Prepared, entry: Entry
) -> _Outcome:
    """All that runs the model's own code. It touches no file, so no storage error is caught."""
    evidence = [Evidence(data.fold(fit.fitted.fold), fit.predictions) for fit in entry.fits]
    notes = ExportNotes.of(entry.model, record, data.dataset).model_dump()
    found: tuple[str, ...] = ()
    try:
        export = build_export(saved, evidence, notes)
        found, histories, started = export.warnings, data.fold(TEST), time.perf_counter()
        test = score_histories(export.module, histories)
        seconds = time.perf_counter() - started
        if not np.isfinite(test).all():
            raise ValueError("It predicted NaN.")
    except Exception as error:  # The code may be the user's, and the other models must not pay.
        if entry.model == BASELINE:
            raise
        problem = "It has no test score and no export, as it failed on held-out students"
        return _Outcome((*found, f"{problem}: {gist(error)}"))
    return _Outcome(found, export.content, test, round(1e6 * seconds / len(test), 2))


def _write(folder: RunFolder, table: pd.DataFrame) -> pd.DataFrame:
    folder.write_table("leaderboard", table.reindex(columns=COLUMNS))
    return folder.read_table("leaderboard")
