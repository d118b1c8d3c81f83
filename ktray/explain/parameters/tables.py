"""Build the tables of items and skills that a trained model has, while the log is in memory."""

from collections.abc import Callable
from functools import partial

import pandas as pd

from ktray.explain.parameters.bkt_skills import bkt_skill_table, is_bkt
from ktray.explain.parameters.irt_skills import irt_skill_table
from ktray.explain.parameters.items import item_table
from ktray.export.member import Member
from ktray.models.registry import IRT
from ktray.runs.weights import SavedModel
from ktray.sequences.encoded import EncodedDataset


def model_tables(
    saved: SavedModel, data: EncodedDataset
) -> tuple[dict[str, pd.DataFrame], list[str]]:
    """Return a model's tables by their subject, and a warning for each that could not be built."""
    tables = {}
    warnings = []
    for subject, build in _table_builders(saved, data).items():
        try:
            tables[subject] = build()
        except Exception as error:  # Whatever went wrong, the trained models must be published.
            cause = f"{type(error).__name__}: {error}"
            warnings.append(f"Its table of {subject} could not be written: {cause}")
    return tables, warnings


def _table_builders(
    saved: SavedModel, data: EncodedDataset
) -> dict[str, Callable[[], pd.DataFrame]]:
    if is_bkt(saved):
        return {"skills": partial(bkt_skill_table, saved)}
    is_irt = len(saved.members) == 1 and saved.fits[0].config.model == IRT
    if not is_irt:
        return {}

    members = [Member(fit, saved.vocabulary) for fit in saved.fits]
    skills = partial(irt_skill_table, members, data)
    if "item" not in data.dataset.interactions.table:
        return {"skills": skills}
    # Further fits would each filter the whole log again, to give nearly the same abilities.
    return {"skills": skills, "items": partial(item_table, members[0], data)}
