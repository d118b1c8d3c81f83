"""The report's sentences, and the command that repeats a run."""

import dataclasses
import json
import re
import shlex
from collections.abc import Sequence
from typing import Any

import pandas as pd

from ktray.errors import without_secrets
from ktray.models.registry import BASELINE, DEFAULT_MODELS, ENSEMBLE, MODELS_FOR_LARGER_LOGS
from ktray.runs.leaderboard import split_warnings
from ktray.runs.record import RunRecord
from ktray.runs.settings import SearchSettings, flag

_ALWAYS_SHOWN = (
    "model",
    "trials",
    "max_epochs",
)  # Their defaults depend on the data or may change.
_CHOSEN_BY_KTRAY = (DEFAULT_MODELS, DEFAULT_MODELS + MODELS_FOR_LARGER_LOGS)
_QUOTED = r"""(?<!\w)(column )?('(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")"""  # as `repr` writes text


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
        "killed": ["The search was killed. ktray search --resume carries it on."],
        "failed": [f"The search failed: {record.error}"],
    }
    return [discreet(text) for text in (*ended.get(record.state, []), *record.warnings, *own)]


def summary_without_notes(record: RunRecord) -> str:
    """Return the sizes of the data and of its split. The page shows the notes by themselves."""
    return " ".join(line for line in record.data_summary.splitlines() if line not in record.notes)


def discreet(text: str) -> str:
    """Without the ids that a message about students quotes, and without a URI's secrets."""
    if "student" in text:
        text = re.sub(_QUOTED, lambda quoted: quoted[0] if quoted[1] else "[id]", text)
    return _without_secrets(text)


def repeat_command(record: RunRecord, table: pd.DataFrame) -> str:
    settings = record.settings
    values: dict[str, Any] = {"data": settings.data or "FILE"}
    if record.refit_of:
        words = ["ktray", "refit", _without_secrets(record.refit_from or record.refit_of)]
        refitted = next((m for m in table["model"] if m != BASELINE), BASELINE)
        values |= {"model": refitted, "all_students": record.unscored}
        values["kernel"] = record.ran_with.get("kernel")
    else:
        words = ["ktray", "search"]
        values |= {
            name: value
            for name, value in settings.model_dump(exclude={"data", "reading"}).items()
            if name in _ALWAYS_SHOWN or value != SearchSettings.model_fields[name].default
        }
        # Naming the models would give each of them the usual number of trials.
        is_bare = settings.ends_by_itself and settings.model in _CHOSEN_BY_KTRAY
        values["model"] = None if is_bare else ",".join(record.models_named())
        values |= record.ran_with
    for name, value in (values | dataclasses.asdict(settings.reading)).items():
        words += _flag_words(flag(name), value)
    if settings.reading.merge_repeats is False:
        words.append("--no-merge-repeats")
    if settings.final_fit is False and not record.refit_of:
        words.append("--no-final-fit")
    return shlex.join(words)


def repeats_exactly(record: RunRecord) -> bool:
    """On a CPU. Trials that run side by side, or against a clock, are proposed in another order."""
    in_turn = (
        record.ran_with.get("launcher") == "local" or record.ran_with.get("max_concurrent") == 1
    )
    timed = any(value for name, value in record.settings if name.startswith("time_"))
    timed = timed or record.settings.ends_by_itself  # Its models take turns by their fits' times.
    return bool(record.refit_of) or (not timed and (in_turn or record.settings.trials == 1))


def setting_text(value: Any) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    return f"{value:.3g}" if isinstance(value, float) else "–" if value is None else str(value)


def _listed(names: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def _flag_words(name: str, value: Any) -> list[str]:
    if isinstance(value, tuple | list):
        return [word for part in value for word in _flag_words(name, part)]
    if value is None or isinstance(value, bool):
        return [name] if value else []
    return [name, _without_secrets(str(value))]


def _without_secrets(text: str) -> str:
    """A report is passed around, so it leaves out a URI's user and endpoint too."""
    return re.sub(r"(?<=://)(?:[^\s/@]*@)?([^?\s]*)(?:\?\S*)?", r"\1", without_secrets(text))
