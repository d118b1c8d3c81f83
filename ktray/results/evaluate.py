"""Scoring trained models on a new log."""

import contextlib
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

import numpy as np
import pandas as pd

from ktray.data.audit import audit_responses
from ktray.data.interactions import Interactions
from ktray.data.options import ReadOptions
from ktray.data.sources import Data
from ktray.errors import InputError
from ktray.predictor.loading import LoadedExport, load_export
from ktray.results.predict import predict_responses, unknown_ids
from ktray.results.rereading import SKILLS_FROM_TRAINING, Reread, describe_reading, read_for
from ktray.results.scores import score_models
from ktray.runs.moments import moments

_RESPONSE = ["student", "position", "correct", "row"]


@dataclass(frozen=True, kw_only=True)
class Evaluation:
    reading: str
    students: int
    responses: int
    models: pd.DataFrame  # a row a model, as named: name, model and the leaderboard's test columns
    comparisons: pd.DataFrame  # a row a pair of names
    warnings: list[str]

    def to_json(self) -> str:
        """What cannot be computed is null."""
        tables = {
            name: table.astype(object).where(table.notna(), None).to_dict("records")
            for name, table in (("models", self.models), ("comparisons", self.comparisons))
        }
        counts = {"students": self.students, "responses": self.responses}
        return json.dumps(counts | tables | {"warnings": self.warnings}, indent=2)


def evaluate_models(
    places: Sequence[str], data: Data, reading: ReadOptions, after: str | None = None
) -> Evaluation:
    """Verdicts are against the first of `places`. The best scorer would flatter itself."""
    cut = None if after is None else _parse_after(after)
    exports = dict(zip(_distinct(places), map(load_export, places), strict=True))
    reference = places[0]
    log = read_for(exports[reference], data, reading)
    scored = _later(log.loaded, cut)
    warnings, probabilities = list(audit_responses(log.loaded)), {}
    for name, export in exports.items():
        own = _own_reading(export, exports[reference], log, data, reading)
        if not own.table[["student", "correct", "row"]].equals(
            log.loaded.table[["student", "correct", "row"]]
        ):
            raise InputError(
                f"{name} and {reference} were trained on data read in different ways, which here "
                "give different responses. Settle it with reading flags such as --pass-mark, or "
                "evaluate the output of ktray data convert."
            )
        predicted = predict_responses(export, own)[scored]
        probabilities[name] = predicted["probability"].to_numpy()
        warnings += [f"{name}: {warning}" for warning in _doubts(export, own, scored)]

    scores = score_models(predicted[_RESPONSE], probabilities, reference)
    models = scores.table.rename_axis("name").reset_index()
    models.insert(1, "model", [export.notes.model for export in exports.values()])
    models.loc[0, "verdict"] = "reference"
    return Evaluation(
        reading=describe_reading(log.loaded, log.reading),
        students=predicted["student"].nunique(),
        responses=len(predicted),
        models=models,
        comparisons=scores.comparisons,
        warnings=warnings + _too_little(models),
    )


def _distinct(places: Sequence[str]) -> list[str]:
    earlier = [places[:index].count(place) for index, place in enumerate(places)]
    return [f"{p} ({n + 1})" if n else p for p, n in zip(places, earlier, strict=True)]


def _own_reading(
    export: LoadedExport,
    reference: LoadedExport,
    log: Reread[Interactions],
    data: Data,
    reading: ReadOptions,
) -> Interactions:
    """Models may differ in what they take for a skill, so each reads the log in its own way."""
    same = export is reference or (
        export.notes.reading == reference.notes.reading
        and export.notes.columns == reference.notes.columns
        and not log.reading.items
        and export.notes.precedent == reference.notes.precedent
        and log.loaded.columns.get("skill") != SKILLS_FROM_TRAINING
    )
    return log.loaded if same else read_for(export, data, reading).loaded


def _parse_after(after: str) -> np.datetime64 | float:
    if re.fullmatch(r"-?\d+(\.\d*)?", after):
        return float(after)
    with contextlib.suppress(ValueError):
        moment = datetime.fromisoformat(after)
        in_utc = moment.astimezone(UTC).replace(tzinfo=None) if moment.tzinfo else moment
        return np.datetime64(in_utc)
    raise InputError(f"--after is {after!r}. Give a date such as 2025-04-01 or 2025-04-01T12:00.")


def _later(interactions: Interactions, cut: np.datetime64 | float | None) -> np.ndarray:
    """[responses] bool: those to be scored."""
    if cut is None:
        return np.ones(len(interactions.table), bool)
    times = moments(interactions)
    if times is None:
        raise InputError("--after needs times, and the log has none. Check --time-column.")
    if isinstance(cut, float):
        times = interactions.table["time"].to_numpy()
    span = f"The log's times run from {_show(times.min())} to {_show(times.max())}"
    if (times.dtype.kind == "M") == isinstance(cut, float):
        wanted = "date such as 2025-04-01" if isinstance(cut, float) else "number in that range"
        raise InputError(f"{span}, so --after must be a {wanted}.")
    if not (later := times > cut).any():
        raise InputError(f"{span}, so no response is later. Give an earlier --after.")
    return later


def _show(time: np.generic) -> str:
    return str(time.astype("datetime64[s]") if time.dtype.kind == "M" else time)


def _doubts(export: LoadedExport, interactions: Interactions, scored: np.ndarray) -> list[str]:
    doubts = list(map(str, unknown_ids(export.vocabulary, interactions)))
    seen = export.notes.seen
    if suspects := np.count_nonzero(seen.suspects(interactions) & scored):
        way_out = "Score it on other students."
        if seen.last_time is not None and "time" in interactions.table:
            last = str(seen.last_time).removesuffix(".0")
            way_out = f"Its data ends at {last}, so give --after {last} or later."
        doubts.append(
            f"It may have been trained on {suspects:,} of the {scored.sum():,} scored responses, "
            f"which would inflate its scores. {way_out}"
        )
    return doubts


def _too_little(models: pd.DataFrame) -> list[str]:
    if models["test_auc"].isna().all():
        return ["The scored answers are all correct or all wrong, so they have no AUC."]
    if models["test_auc_low"].isna().all():
        return ["There are too few students for an interval or a verdict."]
    return []
