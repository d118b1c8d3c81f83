"""JSON Lines: a flat object an answer, each on a line of its own."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any

import pyarrow as pa
import pyarrow.json

from ktray.data import limits
from ktray.data.interactions import SKILL_SEPARATOR
from ktray.data.readers.cells import as_text
from ktray.data.readers.columns import Columns
from ktray.data.readers.sheet import HEAD_LINES, in_chunks
from ktray.data.readers.text import TextFile
from ktray.errors import InputError

_BLOCK_CHARACTERS = 4 << 20
_LARGEST_EXACT_FLOAT = 2**53
_MAY_BE_LISTS = ("skill", "skill_name")

_Block = list[tuple[int, str]]  # each line that is not blank, with its number


def is_json_lines(head: Sequence[str]) -> bool:
    """Tell whether the first line is a whole JSON object."""
    first_line = next((line for line in head if line.strip()), "")
    with suppress(ValueError, RecursionError):
        return isinstance(json.loads(first_line), dict)
    return False


class JsonLinesSheet:
    def __init__(self, file: TextFile) -> None:
        """Go through the file once for its keys: exports leave out a key whose value is null."""
        self._file = file
        self._dated_keys: set[str] = set()  # Arrow would turn their text into timestamps.
        self._list_keys: set[str] = set()
        self._object_keys: set[str] = set()
        keys: dict[str, None] = {}
        rows = 0
        for block in self._blocks():
            keys |= dict.fromkeys(self._parse(block).column_names)
            rows += len(block)
            limits.check_rows(rows, str(file.location))
            if len(keys) > limits.MAX_COLUMNS:
                raise InputError(
                    f"{file.location} has over {limits.MAX_COLUMNS:,} keys, the limit."
                )
        self._keys = list(keys)
        self.header = [name.strip() for name in keys]
        objects = (self._object(*line) for line in islice(self._lines(), HEAD_LINES))
        self.first_rows = [[_text(answer.get(name)) for name in keys] for answer in objects]

    def refuse_nested(self) -> None:
        """Refuse the file if any value is an object."""
        if self._object_keys:
            raise self._nested_error(min(self._object_keys))

    def read(self, columns: Columns) -> Iterator[pa.Table]:
        for role, positions in columns.roles.items():
            for name in (self._keys[at] for at in positions):
                is_wrong_list = name in self._list_keys and role not in _MAY_BE_LISTS
                if is_wrong_list or name in self._object_keys:
                    raise self._nested_error(name)
        yield from in_chunks(self._batches(columns.positions))

    def place(self, row: int) -> str:
        number, _ = next(islice(self._lines(), row, None))
        return f"{self._file.location}, line {number}"

    def _batches(self, positions: Sequence[int]) -> Iterator[pa.RecordBatch]:
        for block in self._blocks():
            table = self._parse(block)
            cells = {}
            for position in positions:
                name = self._keys[position]
                is_there = name in table.column_names
                gaps = pa.nulls(len(table), pa.string())
                cells[str(position)] = as_text(table[name]) if is_there else gaps
            yield from pa.table(cells).to_batches()

    def _lines(self) -> Iterator[tuple[int, str]]:
        with self._file.lines() as lines:
            for number, line in enumerate(lines, start=1):
                if line.strip():
                    yield number, line

    def _blocks(self) -> Iterator[_Block]:
        block: _Block = []
        characters = 0
        for number, line in self._lines():
            block.append((number, line))
            characters += len(line)
            if characters >= _BLOCK_CHARACTERS:
                yield block
                block = []
                characters = 0
        if block:
            yield block

    def _parse(self, block: _Block) -> pa.Table:
        """Parse with Arrow, unless a key mixes types, a number is too long or a line is faulty."""
        content = "".join(line for _, line in block).encode()
        as_written = pa.schema([(name, pa.string()) for name in sorted(self._dated_keys)])
        try:
            table = pyarrow.json.read_json(
                pa.BufferReader(content),
                pyarrow.json.ReadOptions(use_threads=False, block_size=len(content) + 1),
                pyarrow.json.ParseOptions(explicit_schema=as_written),
            )
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
            return self._parse_by_line(block)
        if len(table) != len(block) or any(map(_is_rounded, table.columns)):
            return self._parse_by_line(block)
        for field in table.schema:
            if pa.types.is_timestamp(field.type):
                self._dated_keys.add(field.name)
            elif pa.types.is_list(field.type) and not pa.types.is_nested(field.type.value_type):
                self._list_keys.add(field.name)
            elif pa.types.is_nested(field.type):
                self._object_keys.add(field.name)
        return table

    def _parse_by_line(self, block: _Block) -> pa.Table:
        answers = [self._object(number, line) for number, line in block]
        keys: dict[str, None] = {}
        for answer in answers:
            for name, value in answer.items():
                keys[name] = None
                entries = value if isinstance(value, list) else [value]
                if any(isinstance(entry, dict | list) for entry in entries):
                    self._object_keys.add(name)
                elif isinstance(value, list):
                    self._list_keys.add(name)
        texts = {name: [_text(answer.get(name)) for answer in answers] for name in keys}
        return pa.table(texts, pa.schema([(name, pa.string()) for name in keys]))

    def _object(self, number: int, line: str) -> dict[str, Any]:
        with suppress(ValueError, RecursionError):
            answer = json.loads(line, parse_constant=lambda _: None)
            if isinstance(answer, dict):
                return answer
        raise InputError(
            f"{self._file.location}, line {number}: {line.strip()[:60]!r} is not one whole JSON "
            "object. Mend or remove the line."
        )

    def _nested_error(self, name: str) -> InputError:
        return InputError(
            f"{self._file.location} is JSON with nested values, as in {name!r}, which ktray does "
            "not read. Flatten it to one object an answer, as pandas.json_normalize does."
        )


def _is_rounded(cells: pa.ChunkedArray) -> bool:
    """Tell whether Arrow has made floats of ids that are too long for them."""
    if not pa.types.is_floating(cells.type):
        return False
    return bool((abs(cells.to_numpy()) >= _LARGEST_EXACT_FLOAT).any())


def _text(value: object) -> str | None:
    """Write a value as `as_text` does."""
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, list):
        return SKILL_SEPARATOR.join(_text(entry) or "" for entry in value)
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return json.dumps(value)
