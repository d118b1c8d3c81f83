"""This module reads the report's section on suspect and hard items from explain/irt-items.csv."""

import io
from dataclasses import dataclass, field
from typing import Any

import pandas as pd
import pyarrow as pa

from ktray.data.tables import unescape_formulas
from ktray.errors import InputError
from ktray.models.registry import IRT
from ktray.runs.folder import RunFolder
from ktray.runs.record import RunRecord
from ktray.shell import shell_command
from ktray.storage import Location

_MAX_SUSPECTS_LISTED = 20
_HARDEST_LISTED = 10
_MIN_STUDENTS_OF_HARDEST = 20
_ENOUGH_RESPONSES = 100  # for a wrong key to be found nine times in ten
_TEXT_COLUMNS = ("item", "skills", "skill_names")


@dataclass(frozen=True, kw_only=True)
class ItemSection:
    """What the page shows of the items, or why it shows none. The lists hold rows of the table."""

    why_missing: str = ""
    file_name: str = ""
    item_count: int = 0
    suspect_count: int = 0
    thin_count: int = 0  # of the items with fewer than `enough_responses`
    enough_responses: int = _ENOUGH_RESPONSES
    suspects: list[dict[str, Any]] = field(default_factory=list)
    hardest: list[dict[str, Any]] = field(default_factory=list)


def read_item_section(
    folder: RunFolder, record: RunRecord, leaderboard: pd.DataFrame
) -> ItemSection | None:
    """Read the item table of the run's `irt`. Return None if the run has no results yet."""
    models = leaderboard["model"][leaderboard["export"].notna()].tolist()
    if not models:
        return None
    if record.has_items is False:
        return ItemSection(
            why_missing="The log does not say which item (question) each answer was given to, so "
            "there are no items to list. If it has such a column, name it with --item-column."
        )

    # A named search space of irt has its table under that name.
    files = [folder.model_table(model, "items") for model in models]
    existing = [file for file in files if file.exists()]
    if existing:
        return _section_of(existing[0])
    if IRT in models:
        raise InputError(f"{folder.model_table(IRT, 'items').name} is missing.")
    return ItemSection(why_missing=_how_to_add_irt(folder, record))


def _how_to_add_irt(folder: RunFolder, record: RunRecord) -> str:
    cause = f"The list of items comes from the model {IRT}, which this run lacks."
    if record.refit_of:
        return f"{cause} To get it, refit with --model {IRT}."
    words = ["ktray", "search", "--resume", "--name", folder.name, "--model", IRT]
    return f"{cause} To add it, run: {shell_command(words)}"


def _section_of(file: Location) -> ItemSection:
    items = _read_table(file)
    suspects = items[items["suspect"]]
    evidence = suspects["discrimination"] / suspects["discrimination_se"]
    clearest = suspects.loc[evidence.nsmallest(_MAX_SUSPECTS_LISTED).index]

    # A suspect item's difficulty is that of giving the keyed answer, which may be a wrong one.
    candidates = items[~items["suspect"] & (items["students"] >= _MIN_STUDENTS_OF_HARDEST)]
    return ItemSection(
        file_name=file.name,
        item_count=len(items),
        suspect_count=len(suspects),
        thin_count=int((items["responses"] < _ENOUGH_RESPONSES).sum()),
        suspects=clearest.to_dict("records"),
        hardest=candidates.nlargest(_HARDEST_LISTED, "difficulty").to_dict("records"),
    )


def _read_table(file: Location) -> pd.DataFrame:
    """Read the table with its ids as the log has them, even "007", "NA" or "=1+1"."""
    content = file.read_bytes()
    if not content.endswith(b"\n"):
        raise InputError(f"{file.name} is cut short.")
    items = pd.read_csv(
        io.BytesIO(content),
        dtype=dict.fromkeys(_TEXT_COLUMNS, "str"),
        keep_default_na=False,
        na_values=[""],
    )
    for column in _TEXT_COLUMNS:
        items[column] = unescape_formulas(pa.array(items[column].fillna("").tolist())).to_pylist()
    return items
