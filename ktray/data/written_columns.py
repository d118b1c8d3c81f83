"""Recognise the columns that ktray's own commands add to the tables of responses that they write.

Such a table can be read as a log again. Its added columns are bookkeeping, so they are not
suggested as features.
"""

from collections.abc import Collection

_IN_EVERY_TABLE = {"student", "skill", "correct"}
# `ktray data convert` and `ktray data simulate --truth` add these.
_ADDED_TO_LOGS = {"position", "split", "true_probability", "true_mastery"}
# `ktray predict` and a run's predictions/ add these.
_IN_ALL_PREDICTIONS = {"position", "probability"}
_ADDED_TO_PREDICTIONS = {"probability", "row", "file", "seed"}


def columns_added_by_ktray(header: Collection[str]) -> set[str]:
    """Return the added columns of a table with this header. Any other table has none."""
    names = set(header)
    if not names >= _IN_EVERY_TABLE:
        return set()
    if names >= _IN_ALL_PREDICTIONS:
        return names & (_ADDED_TO_LOGS | _ADDED_TO_PREDICTIONS)
    return names & _ADDED_TO_LOGS
