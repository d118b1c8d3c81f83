"""Read the column that --by names, such as a school, so that scores can be reported by group.

No model sees this column. A log's table holds only the source's columns that have a role (student,
skill, item and so on) or that --known-before or --known-after names. The latter are called
`before:NAME` and `after:NAME` there.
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
    """Read the source again to get the column `by`, and align that column with the rows of `log`.

    `by` is added to --known-after only because that makes the reader keep the column.
    """
    column = AFTER + by
    options = replace(log.options, known_after=(*log.options.known_after, by))
    # `inferred_in_training` makes the reader take these decisions as given, as it does for a
    # trained model. The column is then read as text, so that "007" stays "007", and is not refused
    # for having too many categories.
    inferred = replace(
        log.inferred_options, categorical=(*log.inferred_options.categorical, column)
    )
    reread_table = read(Reading(**options.non_default_options, inferred_in_training=inferred)).table
    if column not in reread_table:
        unused_names = [repr(name) for name in log.unused][:_MAX_NAMES_SHOWN]
        raise InputError(
            f"The data has no column {by!r}, which --by names. "
            f"Its unused columns are: {', '.join(unused_names) or 'none'}."
        )
    # These columns say where a response stands in the source. `file` is absent for a single file.
    row_keys = [name for name in ("file", "row") if name in log.table]
    aligned = log.table[row_keys].merge(reread_table[[*row_keys, column]], how="left", on=row_keys)
    return aligned[column].rename(by)


def _number_as_text(number: float) -> str:
    """Format a number without a needless decimal part: 7.0 gives "7"."""
    return f"{number:.15g}"
