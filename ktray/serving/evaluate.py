"""Scoring trained models on a new log."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd

from ktray.data.audit import audit_responses, obstacles
from ktray.data.dataset import load_interactions
from ktray.data.groups import read_groups
from ktray.data.interactions import Interactions, Rules, SkillSource
from ktray.data.named_sets import inflation_mark
from ktray.data.options import ReadOptions
from ktray.data.sources import Data
from ktray.data.tables import json_records
from ktray.data.time_split import later_than
from ktray.errors import InputError, without_secrets
from ktray.results.first_attempts import first_attempt_auc, is_retry
from ktray.results.scores import score_models
from ktray.results.slices import score_slices
from ktray.serving.gate import REQUIREMENTS, apply_gate
from ktray.serving.loading import LoadedExport, load_export
from ktray.serving.predict import predict_responses, unknown_ids
from ktray.serving.rereading import describe_reading, read_for

_RESPONSE = ["student", "position", "correct", "row"]
_VERDICTS = (
    "rules",
    "has_dates",
    "newest_first",
    "copy_patterns",
    "copied_skills",
    "sorted_ties",
    "ties_are_bundles",
)


@dataclass(frozen=True, kw_only=True)
class Evaluation:
    reading: str
    left_out: list[str]  # a sentence for each reason why responses count as history only
    is_inflated: bool
    students: int
    responses: int
    models: pd.DataFrame  # a row a model, as named: name, model and the leaderboard's test columns
    comparisons: pd.DataFrame  # a row a pair of names
    slices: pd.DataFrame | None  # with --by, a row a name and group
    gate: pd.DataFrame | None  # with --require, a row a candidate: name, passed and reason
    warnings: list[str]

    def to_json(self) -> str:
        """What cannot be computed is null."""
        tables = {
            name: json_records(table)
            for name, table in vars(self).items()
            if isinstance(table, pd.DataFrame)
        }
        counts = {"students": self.students, "responses": self.responses}
        return json.dumps(counts | tables | {"warnings": self.warnings}, indent=2)


def evaluate_models(
    places: Sequence[str],
    data: Data,
    reading: ReadOptions,
    after: str | None = None,
    by: str | None = None,
    require: str | None = None,
) -> Evaluation:
    """Verdicts are against the first of `places`. The best scorer would flatter itself."""
    if require not in (None, *REQUIREMENTS):
        raise InputError(f"--require takes {' or '.join(REQUIREMENTS)}, not {require!r}.")
    if require and len(places) < 2:
        raise InputError("--require needs two models: the one in service, then the candidate.")
    names = _distinct([without_secrets(place) for place in places])
    exports = dict(zip(names, map(load_export, places), strict=True))
    exports = _with_one_set_of_rules(exports)
    reference = names[0]
    log = read_for(exports[reference], data, reading)
    groups = None if by is None else read_groups(by, log, partial(load_interactions, data))
    logs = {
        name: _read_as_trained(export, exports[reference], log, data, reading)
        for name, export in exports.items()
    }
    _check_same_responses(logs)
    faults = dict.fromkeys(fault for model_log in logs.values() for fault in obstacles(model_log))
    if faults:
        raise InputError("\n".join(faults))
    scored, left_out = _choose_responses(exports, logs, after)

    inflation = inflation_mark(data)
    warnings = [inflation] if inflation else []
    warnings += audit_responses(log)
    probabilities = {}
    for name, export in exports.items():
        predicted = pd.concat(predict_responses(export, logs[name]))[scored]
        probabilities[name] = predicted["probability"].to_numpy()
        warnings += [f"{name}: {ids}" for ids in unknown_ids(export.vocabulary, predicted)]

    scores = score_models(predicted[_RESPONSE], probabilities, reference)
    models = scores.table.rename_axis("name").reset_index()
    models.insert(1, "model", [export.notes.model for export in exports.values()])
    models.loc[0, "verdict"] = "reference"
    retries = is_retry(log.table)[scored]
    models["test_auc_first_attempts"] = [
        first_attempt_auc(predicted["correct"].to_numpy(), probability, retries)
        for probability in probabilities.values()
    ]
    slices = None if groups is None else score_slices(predicted, probabilities, {}, groups[scored])
    return Evaluation(
        reading=describe_reading(log),
        left_out=left_out,
        is_inflated=any("inflate" in warning for warning in warnings),
        students=predicted["student"].nunique(),
        responses=len(predicted),
        models=models,
        comparisons=scores.comparisons,
        slices=slices,
        gate=apply_gate(require, predicted, probabilities) if require else None,
        warnings=warnings + _too_little(models),
    )


def _distinct(places: Sequence[str]) -> list[str]:
    earlier = [places[:index].count(place) for index, place in enumerate(places)]
    return [f"{p} ({n + 1})" if n else p for p, n in zip(places, earlier, strict=True)]


def _with_one_set_of_rules(exports: dict[str, LoadedExport]) -> dict[str, LoadedExport]:
    """Have models of formats 1 and 2 read copies and ties as a newer model beside them does.

    Otherwise the two would be scored on different responses, and the older on inflated ones.
    """
    current = [e.notes for e in exports.values() if e.notes.precedent.rules == Rules.CURRENT]
    if not current:
        return exports
    verdicts = {name: getattr(current[0].precedent, name) for name in _VERDICTS}

    def updated(export: LoadedExport) -> LoadedExport:
        notes = export.notes
        if notes.precedent.rules == Rules.CURRENT:
            return export
        changes = {
            "precedent": replace(notes.precedent, **verdicts),
            "reading": replace(notes.reading, merge_repeats=current[0].reading.merge_repeats),
        }
        return replace(export, notes=notes.model_copy(update=changes))

    return {name: updated(export) for name, export in exports.items()}


def _read_as_trained(
    export: LoadedExport,
    reference: LoadedExport,
    log: Interactions,
    data: Data,
    reading: ReadOptions,
) -> Interactions:
    """Models may differ in what they take for a skill, so each reads the log in its own way."""
    same = export is reference or (
        export.notes.reading == reference.notes.reading
        and export.notes.columns == reference.notes.columns
        and not log.options.items
        and export.notes.precedent == reference.notes.precedent
        and log.skill_source != SkillSource.TRAINING
    )
    return log if same else read_for(export, data, reading)


def _check_same_responses(logs: Mapping[str, Interactions]) -> None:
    reference, *others = logs
    keys = ["student", "correct", "row"]
    for name in others:
        if not logs[name].table[keys].equals(logs[reference].table[keys]):
            raise InputError(
                f"{name} and {reference} were trained on data read in different ways, which here "
                "give different responses. Settle it with reading flags such as --pass-mark, or "
                "evaluate the output of ktray data convert."
            )


def _choose_responses(
    exports: Mapping[str, LoadedExport], logs: Mapping[str, Interactions], after: str | None
) -> tuple[np.ndarray, list[str]]:
    """Mark the responses that are fair to score for all the models, and say why others are not."""
    scored = np.logical_and.reduce([log.scored for log in logs.values()])
    if after is not None:
        _, is_later = later_than(next(iter(logs.values())), after, "--after")
        scored &= is_later

    is_seen = {
        name: export.notes.seen.recognise(logs[name]) & scored for name, export in exports.items()
    }
    unseen = scored & ~np.logical_or.reduce(list(is_seen.values()))
    left_out = [
        f"{name} was trained or validated on {seen.sum():,} of the {scored.sum():,} responses"
        for name, seen in is_seen.items()
        if seen.any()
    ]
    if not unseen.any():
        cause = "; ".join(left_out) or "each one follows another of its bundle"
        raise InputError(
            f"No responses are left to score: {cause}. Give a log with later responses, or with "
            "other students."
        )
    return unseen, [f"{sentence}, so those count as history only." for sentence in left_out]


def _too_little(models: pd.DataFrame) -> list[str]:
    if models["test_auc"].isna().all():
        return ["The scored answers are all correct or all wrong, so they have no AUC."]
    if models["test_auc_low"].isna().all():
        return ["There are too few students for an interval or a verdict."]
    return []
