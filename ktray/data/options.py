"""How a file is to be read: the reading flags, as a value. Light enough for `--help`."""

from dataclasses import dataclass

FORMATS = ("csv", "tsv", "parquet", "excel", "three-line", "four-line", "six-line")


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """One field a reading flag. `None` leaves the choice to the reader."""

    student_column: str | None = None
    skill_column: str | None = None
    item_column: str | None = None
    correct_column: str | None = None
    time_column: str | None = None
    time_format: str | None = None
    pass_mark: float | None = None
    items: str | None = None
    encoding: str | None = None
    format: str | None = None
    merge_repeats: bool = False
