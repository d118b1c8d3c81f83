"""Turn the chunks of a table into compact arrays, a list of them for each role.

A *role* is what a column means to ktray, such as "student", "skill" or "time". To *compact* cells
is to make them numbers, timestamps or dictionary-encoded text. Each chunk is compacted as soon as
it is read, so that a whole file is never in memory as text. `layout` describes the platform's
export that the file is, and `source` names the file in errors.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial, reduce

import pyarrow as pa
import pyarrow.compute as pc

from ktray.data import limits
from ktray.data.interactions import SKILL_SEPARATOR
from ktray.data.options import ReadOptions
from ktray.data.readers.cells import (
    as_codes,
    as_sortable,
    flatten_list_literals,
    join_date_and_time,
    join_id_parts,
    join_skills,
    normalize_texts,
)
from ktray.data.readers.columns import Columns
from ktray.data.readers.layouts import Layout
from ktray.data.tables import unescape_formulas

Chunk = Mapping[str, pa.ChunkedArray]  # role → its cells in some consecutive rows

_SORTABLE_ID_ROLES = ("answer", "event", "tie")
_MAX_ROWS_WITHOUT_THREADS = 10_000  # A smaller chunk is not worth handing to a thread.
_LIST_IN_BRACES_OR_BRACKETS = r'^\{"?(.*?)"?\}$|^\[(.*)\]$'  # PostgreSQL writes {"a","b"}.


def cells_by_role(table: pa.Table, columns: Columns) -> Chunk:
    """Return role → cells for a chunk of a `Sheet`, joining the columns that share one role.

    `table` names each column by its position in the header. The columns of one role may be a date
    and a time of day, a problem and its step, or several skills under a repeated name, as DataShop
    exports them. A role with one column keeps it unchanged.
    """
    chunk = {}
    join: Callable[[pa.ChunkedArray, pa.ChunkedArray], pa.ChunkedArray]
    for role, positions in columns.roles.items():
        distinct_names = {columns.header[position] for position in positions}
        if len(distinct_names) == 1:
            join = join_skills
        elif role == "time":
            join = join_date_and_time
        else:
            join = join_id_parts
        chunk[role] = reduce(join, [table[str(position)] for position in positions])
    return chunk


def compact_chunks(
    source: str, chunks: Iterable[Chunk], layout: Layout, options: ReadOptions, *, is_csv: bool
) -> tuple[dict[str, list[pa.Array]], int]:
    """Compact every chunk, and return role → its arrays, with the total number of rows.

    Threads compact one chunk while the next is read. Reading stops once it passes a limit.
    """
    compact = partial(_compact_cells, source=source, layout=layout, options=options, is_csv=is_csv)
    futures_by_role: dict[str, list[Future[pa.Array]]] = defaultdict(list)
    row_count = 0
    with ThreadPoolExecutor(pa.cpu_count()) as pool:
        for chunk in chunks:
            chunk_rows = max(len(cells) for cells in chunk.values())
            for role, cells in chunk.items():
                futures = futures_by_role[role]
                if futures:  # Wait for the previous chunk, so that reading is only one ahead.
                    futures[-1].result()
                if chunk_rows > _MAX_ROWS_WITHOUT_THREADS:
                    futures.append(pool.submit(compact, role, cells))
                else:
                    futures.append(_finished_future(compact(role, cells)))
            row_count += chunk_rows
            limits.check_rows(row_count, source)

    arrays_by_role = {}
    for role, futures in futures_by_role.items():
        arrays_by_role[role] = [future.result() for future in futures]
    return arrays_by_role, row_count


def _finished_future(result: pa.Array) -> Future[pa.Array]:
    future: Future[pa.Array] = Future()
    future.set_result(result)
    return future


def _compact_cells(
    role: str,
    cells: pa.ChunkedArray,
    *,
    source: str,
    layout: Layout,
    options: ReadOptions,
    is_csv: bool,
) -> pa.Array:
    """Convert one role's cells to numbers or timestamps, or to tidy dictionary-encoded text."""
    # With --time-format, times stay text until cleaning parses them by that format.
    is_sortable = role in _SORTABLE_ID_ROLES or (role == "time" and not options.time_format)
    array = as_sortable(cells) if is_sortable else as_codes(cells)
    if not isinstance(array, pa.DictionaryArray):
        return array

    texts = array.dictionary  # Only the distinct texts are tidied. The rows keep their codes.
    if is_csv:  # ktray's own CSV files have `'=x` for `=x`, so that a spreadsheet does not run it.
        texts = unescape_formulas(texts)
    texts = normalize_texts(texts)
    if role == "skill":
        texts = _standardize_skills(source, texts, layout, options)
    return pa.DictionaryArray.from_arrays(array.indices, texts, safe=False)


def _standardize_skills(
    source: str, texts: pa.Array, layout: Layout, options: ReadOptions
) -> pa.Array:
    """Rewrite distinct skill cells so that `~~` separates skills, and "" stands for no skill."""
    texts = flatten_list_literals(texts)
    if options.skill_separator:
        # Take the entries out of a list such as {"a","b"}: its brackets and quotation marks go.
        separator_pattern = f'"?{re.escape(options.skill_separator)}"?'
        texts = pc.replace_substring_regex(texts, _LIST_IN_BRACES_OR_BRACKETS, r"\1\2")
    else:
        separator_pattern = layout.skill_separator

    # Stop early at a column with far too many skills. Cells with another separator than `~~` cannot
    # be counted yet, and are left to the same check after cleaning.
    if not separator_pattern and len(texts) > limits.MAX_SKILLS:
        distinct_skills = pc.split_pattern(texts, SKILL_SEPARATOR).flatten().unique()
        limits.check_skills(len(distinct_skills), source)

    means_no_skill = pc.is_in(texts, pa.array(layout.no_skill_cells, pa.string()))
    texts = pc.if_else(means_no_skill, "", texts)
    if not separator_pattern:
        return texts
    separator = re.compile(separator_pattern)
    joined_skills = [separator.sub(SKILL_SEPARATOR, text) for text in texts.to_pylist()]
    return pa.array(joined_skills, pa.string())
