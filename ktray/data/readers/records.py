"""One file's rows, before anything is dropped, merged or sorted."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial, reduce

import pyarrow as pa
import pyarrow.compute as pc

from ktray.data import limits
from ktray.data.interactions import SKILL_SEPARATOR
from ktray.data.options import ReadOptions
from ktray.data.readers.cells import as_codes, as_ordinals, joined, tidied, united, unlisted
from ktray.data.readers.columns import Columns
from ktray.data.readers.layouts import Layout
from ktray.data.reading import Reading
from ktray.data.tables import unescape_formulas

Chunk = Mapping[str, pa.ChunkedArray]  # role → cells
_FEW_ROWS = 10_000  # are not worth a thread


@dataclass(frozen=True, kw_only=True)
class Records:
    source: str
    reading: Reading  # without the remembered options that do not fit this file
    layout: Layout
    columns: Mapping[str, str]  # role → the source's column
    chunks: dict[str, list[pa.Array]]  # role → its cells; emptied as they are joined
    rows: int
    place: Callable[[int], str]  # where the user finds a row
    notes: tuple[str, ...] = ()  # what reading decided for the user, a sentence each
    unused: Sequence[str] = ()  # its other columns
    may_give_order: Sequence[str] = ()  # among those
    folder_keys: Sequence[str] = ()  # the columns that key=value folders gave
    stamps_asking: bool = False
    has_choices: bool = False  # in `correct`, to be compared with `key`
    may_be_swapped: bool = False  # its skills and items


def by_role(table: pa.Table, columns: Columns) -> Chunk:
    return {
        role: reduce(
            united if len({columns.header[at] for at in positions}) == 1 else partial(joined, role),
            [table[str(position)] for position in positions],
        )
        for role, positions in columns.roles.items()
    }


def gather(
    source: str, chunks: Iterable[Chunk], layout: Layout, options: ReadOptions, *, is_csv: bool
) -> tuple[dict[str, list[pa.Array]], int]:
    """The chunks made small, by role, and the number of rows. Limits stop it early."""

    def made_small(role: str, cells: pa.ChunkedArray) -> pa.Array:
        is_ordinal = role in ("answer", "event", "tie") or (
            role == "time" and not options.time_format
        )
        small = as_ordinals(cells) if is_ordinal else as_codes(cells)
        if not isinstance(small, pa.DictionaryArray):
            return small
        texts = tidied(unescape_formulas(small.dictionary) if is_csv else small.dictionary)
        texts = _skill_cells(source, texts, layout, options) if role == "skill" else texts
        return pa.DictionaryArray.from_arrays(small.indices, texts, safe=False)

    tasks: dict[str, list[Future[pa.Array]]] = defaultdict(list)
    rows = 0
    with ThreadPoolExecutor(pa.cpu_count()) as pool:
        for chunk in chunks:
            submit = pool.submit if max(map(len, chunk.values())) > _FEW_ROWS else _at_once
            for role, cells in chunk.items():
                if tasks[role]:  # so that reading runs ahead by one chunk, and no more
                    tasks[role][-1].result()
                tasks[role].append(submit(made_small, role, cells))
            rows += len(cells)
            limits.check_rows(rows, source)
    return {role: [task.result() for task in done] for role, done in tasks.items()}, rows


def _at_once(function: Callable[..., pa.Array], *arguments: object) -> Future[pa.Array]:
    done: Future[pa.Array] = Future()
    done.set_result(function(*arguments))
    return done


def _skill_cells(source: str, texts: pa.Array, layout: Layout, options: ReadOptions) -> pa.Array:
    """With the layout's own separator and word for nothing replaced by the usual ones."""
    texts, pattern = unlisted(texts), layout.skill_separator
    if options.skill_separator:  # perhaps within braces, as PostgreSQL writes a list
        pattern = f'"?{re.escape(options.skill_separator)}"?'
        texts = pc.replace_substring_regex(texts, r'^\{"?(.*?)"?\}$|^\[(.*)\]$', r"\1\2")
    if len(texts) > limits.MAX_SKILLS and not pattern:
        skills = pc.split_pattern(texts, SKILL_SEPARATOR).flatten().unique()
        limits.check_skills(len(skills), source)
    texts = pc.if_else(pc.is_in(texts, pa.array(layout.no_skill, pa.string())), "", texts)
    if not pattern:
        return texts
    separator = re.compile(pattern)
    return pa.array([separator.sub(SKILL_SEPARATOR, t) for t in texts.to_pylist()], pa.string())
