"""`Records` is what the readers hand to `data/cleaning` for each file."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import pyarrow as pa

from ktray.data.readers.layouts import Layout
from ktray.data.reading import Reading


@dataclass(frozen=True, kw_only=True)
class Records:
    """The rows of one file, by role, before any row is dropped, merged or sorted."""

    source: str  # the file's name, for messages
    reading: Reading  # the options that applied, without remembered ones that did not fit the file
    layout: Layout
    columns: Mapping[str, str]  # role → the name of its column in the file
    # Role → its cells, in chunks. Cleaning pops each role as it joins the chunks, to free memory.
    chunks: dict[str, list[pa.Array]]
    row_count: int  # how many rows were read
    # a row's index → where it stands, such as "answers.csv, line 7"
    locate_row: Callable[[int], str]
    notes: tuple[str, ...] = ()  # a sentence for each assumption that reading made
    unused: Sequence[str] = ()  # the names of the columns that play no role
    order_candidates: Sequence[str] = ()  # unused columns that look like dates or answer counters
    folder_columns: Sequence[str] = ()  # the columns that came from `key=value` folders
    stamps_asking: bool = False  # "time" is when the question was asked, and not when answered
    has_choices: bool = False  # "correct" holds the chosen option, to be compared with "key"
    skills_may_precede_items: bool = False  # A four-line file may have its skills above its items.
