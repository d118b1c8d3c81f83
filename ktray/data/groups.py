"""Read the column that --by names, such as a school, so that scores can be reported by group.

No model sees this column.
"""

from collections.abc import Callable
from dataclasses import replace

import pandas as pd

from ktray.data.interactions import Interactions
from ktray.data.options import AFTER, BEFORE, ReadOptions
from ktray.data.reading import Reading
from ktray.errors import InputError

_MAX_NAMES_SHOWN = 40


def read_groups(
    by: str, log: Interactions, read: Callable[[ReadOptions], Interactions]
) -> pd.Series:
    """Return each response's group as text, in a Series [responses] that is named `by`.

    If `log` was read without that column, `read` is called to read the log's source again.
    """
    if by in ("correct", log.columns.get("correct")):
        raise InputError(
            f"--by {by} names the outcome, but a group needs both right and wrong answers to have "
            "an AUC. Name another column."
        )
    column = _find_loaded_column(by, log)
    if column is None:
        return _read_groups_from_source(by, log, read)
    cells = log.table[column]
    if cells.dtype != "category":
        cells = cells.map(_number_as_text, na_action="ignore")
    return cells.rename(by)


def _find_loaded_column(by: str, log: Interactions) -> str | None:
    """Return the column of `log.table` that `by` names, by its role or by its name in the file."""
    roles = [role for role in ("student", "skill", "item") if by in (role, log.columns.get(role))]
    for column in (*roles, BEFORE + by, AFTER + by):
        if column in log.table:
            return column
    return None


def _read_groups_from_source(
    by: str, log: Interactions, read: Callable[[ReadOptions], Interactions]
) -> pd.Series:
    """Read the source again with `by` added to --known-after, and align that column with `log`."""
    column = AFTER + by
    options = replace(log.options, known_after=(*log.options.known_after, by))
    # The source is read as a log to be scored, with the column marked as categorical. Its text
    # then stays as written, and no column is refused for having too many categories.
    inferred = replace(
        log.inferred_options, categorical=(*log.inferred_options.categorical, column)
    )
    reread_table = read(Reading(**options.non_default_options, inferred_in_training=inferred)).table
    if column not in reread_table:
        unused_names = [repr(name) for name in log.unused][:_MAX_NAMES_SHOWN]
        raise InputError(
            f"The data has no column {by!r}, which --by names. "
            f"Unused ones: {', '.join(unused_names) or 'none'}."
        )
    row_keys = [name for name in ("file", "row") if name in log.table]
    aligned = log.table[row_keys].merge(reread_table[[*row_keys, column]], how="left", on=row_keys)
    return aligned[column].rename(by)


def _number_as_text(number: float) -> str:
    """Format a number without a needless decimal part: 7.0 gives "7"."""
    return f"{number:.15g}"
