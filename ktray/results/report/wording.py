"""The report's sentences, and the command that repeats a run."""

import dataclasses
import json
import re
import shlex
from collections.abc import Iterator, Sequence
from typing import Any

import pandas as pd

from ktray.models.registry import BASELINE, ENSEMBLE
from ktray.results.leaderboard import best_single, split_warnings
from ktray.runs.record import RunRecord
from ktray.runs.settings import SearchSettings, flag

_ALWAYS_SHOWN = (
    "model",
    "trials",
    "max_epochs",
)  # Their defaults depend on the data or may change.
_NAMES = {BASELINE: "the baseline", ENSEMBLE: "the ensemble"}
_QUOTED = r"""(?<!\w)(column )?('(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")"""  # as `repr` writes text


def conclusion(record: RunRecord, table: pd.DataFrame) -> str:
    """One sentence. Validation chooses the model that it is about; the test only describes it."""
    if table.empty:
        return f"This run has no result: its state is {record.state}."
    if record.unscored:
        return (
            f"{table['model'].iloc[0]} was trained on all students of {record.data_name}, "
            "so it is unscored: none was left to test it on."
        )
    # A model that failed on the test, or whose scores are void, has no verdict.
    judged = table.dropna(subset="verdict") if table["verdict"].notna().any() else table
    # A refitted model is the subject even if the baseline beats it.
    refitted = judged[judged["model"] != BASELINE] if record.refit_of else judged[:0]
    best = refitted.iloc[0] if len(refitted) else best_single(judged)
    if pd.isna(best["test_auc"]):
        return (
            f"The search has not finished; so far {best['model']} leads on validation, with an "
            f"AUC of {best['valid_auc']:.3f}, and nothing has been tested."
        )
    score = f"a test AUC of {best['test_auc']:.3f}"
    if pd.notna(best["test_auc_low"]):
        score += f" (95% interval {best['test_auc_low']:.3f} to {best['test_auc_high']:.3f})"
    if len(refitted):
        name = _NAMES.get(best["model"], best["model"])
        return f"Trained again on {record.data_name}, {name} reaches {score}."
    name = "The baseline, mean," if best["model"] == BASELINE else best["model"]
    so_far = " so far" * (record.state in ("interrupted", "failed"))
    among = " among those with a sound test score" * (len(judged) < len(table))
    opening = f"{name} is the best single model on validation{so_far}{among}, and reaches {score}"
    return "; ".join([opening, *_against(table, best)]) + "."


def members(table: pd.DataFrame) -> str:
    """The ensemble's members and their shares; empty without an ensemble."""
    for config in table.loc[table["model"] == ENSEMBLE, "config"]:
        shares = json.loads(config)["members"]
        return _listed([f"{model} ({share:.0%})" for model, share in shares.items()])
    return ""


def warnings_of(record: RunRecord, table: pd.DataFrame) -> list[str]:
    """The run's warnings, then those about some models only."""
    owners: dict[str, list[str]] = {}
    for model, cell in zip(table["model"], table["warnings"], strict=True):
        for warning in split_warnings(cell):
            owners.setdefault(warning, []).append(model)
    shared = [warning.replace(" | ", "|") for warning in record.warnings]
    own = [
        warning if len(models) == len(table) else f"{_listed(models)}: {warning}"
        for warning, models in owners.items()
        if warning not in shared
    ]
    ended = {
        "interrupted": ["The search was interrupted. ktray search --resume carries it on."],
        "failed": [f"The search failed: {record.error}"],
    }
    return [discreet(text) for text in (*ended.get(record.state, []), *record.warnings, *own)]


def discreet(text: str) -> str:
    """Without the ids that a message about students quotes, and without a URI's secrets."""
    if "student" in text:
        text = re.sub(_QUOTED, lambda quoted: quoted[0] if quoted[1] else "[id]", text)
    return _without_secrets(text)


def repeat_command(record: RunRecord, table: pd.DataFrame) -> str:
    settings = record.settings
    values: dict[str, Any] = {"data": settings.data or "FILE"}
    if record.refit_of:
        words = ["ktray", "refit", record.refit_of]
        refitted = next((m for m in table["model"] if m != BASELINE), BASELINE)
        values |= {"model": refitted, "all_students": record.unscored}
    else:
        words = ["ktray", "search"]
        values |= {
            name: value
            for name, value in settings.model_dump(exclude={"data", "reading"}).items()
            if name in _ALWAYS_SHOWN or value != SearchSettings.model_fields[name].default
        }
        values["model"] = ",".join(settings.model)
    for name, value in (values | dataclasses.asdict(settings.reading)).items():
        words += _flag_words(flag(name), value)
    return shlex.join(words)


def setting_text(value: Any) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    return f"{value:.3g}" if isinstance(value, float) else "–" if value is None else str(value)


def _against(table: pd.DataFrame, best: pd.Series) -> Iterator[str]:
    if pd.isna(best["test_auc_low"]):
        yield "the test has too few students to tell the models apart"
        return
    phrases = {
        "worse": "is ahead of {}",
        "unresolved": "cannot be told apart from {}",
        "better": "is behind {}",
    }
    names = table["model"].replace(_NAMES)
    found = [
        phrase.format(_listed(others))
        for verdict, phrase in phrases.items()
        if (others := names[table["verdict"] == verdict].tolist())
    ]
    if found:
        yield "on the test it " + ", and ".join(found)


def _listed(names: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def _flag_words(name: str, value: Any) -> list[str]:
    if isinstance(value, tuple | list):
        return [word for part in value for word in _flag_words(name, part)]
    if value is None or isinstance(value, bool):
        return [name] if value else []
    return [name, _without_secrets(str(value))]


def _without_secrets(text: str) -> str:
    """A URI may carry a key before its host, and a token or an endpoint in its query."""
    text = re.sub(r"(://[^?\n]*?)\?\S*", r"\1", text)
    return re.sub(r"://[^\s:/@]*(:\S*)?@", "://", text)
