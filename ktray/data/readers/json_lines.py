"""Read JSON Lines, in which each line is one flat object that describes an answer."""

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
_ROLES_THAT_MAY_BE_LISTS = ("skill", "skill_name")

_Block = list[tuple[int, str]]  # (line number, line) for consecutive lines that are not blank


def is_json_lines(head: Sequence[str]) -> bool:
    """Tell whether the first non-blank line of a file is a whole JSON object."""
    first_line = next((line for line in head if line.strip()), "")
    try:
        return isinstance(json.loads(first_line), dict)
    except (ValueError, RecursionError):
        return False


class JsonLinesSheet:
    """The `Sheet` of a JSON Lines file. Each key of its objects is a column."""

    def __init__(self, file: TextFile) -> None:
        self._file = file
        # Parsing notes in these sets what the values of each key look like.
        self._timestamp_keys: set[str] = set()
        self._list_keys: set[str] = set()
        self._object_keys: set[str] = set()

        self._keys = self._scan_keys()
        self.header = [name.strip() for name in self._keys]
        self.first_rows: list[list[str | None]] = []
        for line_number, line in islice(self._numbered_lines(), HEAD_LINES):
            answer = self._parse_line(line_number, line)
            self.first_rows.append([_value_as_text(answer.get(name)) for name in self._keys])

    def refuse_nested_objects(self) -> None:
        """Raise if any value in the file is itself an object."""
        if self._object_keys:
            raise self._nested_value_error(min(self._object_keys))

    def read(self, columns: Columns) -> Iterator[pa.Table]:
        """Yield the used keys as text, in chunks. Only skills may be lists, and none an object."""
        for role, positions in columns.roles.items():
            for position in positions:
                name = self._keys[position]
                is_forbidden_list = name in self._list_keys and role not in _ROLES_THAT_MAY_BE_LISTS
                if is_forbidden_list or name in self._object_keys:
                    raise self._nested_value_error(name)
        yield from in_chunks(self._read_batches(columns.used_positions))

    def locate_row(self, row: int) -> str:
        line_number, _ = next(islice(self._numbered_lines(), row, None))
        return f"{self._file.location}, line {line_number}"

    def _scan_keys(self) -> list[str]:
        """List the file's keys. That takes a whole pass, as exports omit keys that are null."""
        keys: dict[str, None] = {}  # an ordered set
        row_count = 0
        for block in self._blocks():
            keys |= dict.fromkeys(self._parse_block(block).column_names)
            row_count += len(block)
            limits.check_rows(row_count, str(self._file.location))
            if len(keys) > limits.MAX_COLUMNS:
                raise InputError(
                    f"{self._file.location} has over {limits.MAX_COLUMNS:,} keys, the limit."
                )
        return list(keys)

    def _read_batches(self, positions: Sequence[int]) -> Iterator[pa.RecordBatch]:
        """Yield the keys at these positions as text, with nulls where a block lacks a key."""
        for block in self._blocks():
            table = self._parse_block(block)
            text_columns = {}
            for position in positions:
                name = self._keys[position]
                if name in table.column_names:
                    text_columns[str(position)] = as_text(table[name])
                else:
                    text_columns[str(position)] = pa.nulls(len(table), pa.string())
            yield from pa.table(text_columns).to_batches()

    def _numbered_lines(self) -> Iterator[tuple[int, str]]:
        """Yield (line number, line) for each line that is not blank."""
        with self._file.lines() as lines:
            for line_number, line in enumerate(lines, start=1):
                if line.strip():
                    yield line_number, line

    def _blocks(self) -> Iterator[_Block]:
        """Yield the file's numbered lines in blocks of about `_BLOCK_CHARACTERS` characters."""
        block: _Block = []
        characters = 0
        for line_number, line in self._numbered_lines():
            block.append((line_number, line))
            characters += len(line)
            if characters >= _BLOCK_CHARACTERS:
                yield block
                block = []
                characters = 0
        if block:
            yield block

    def _parse_block(self, block: _Block) -> pa.Table:
        """Parse lines into a table, and note which keys hold timestamps, lists or objects.

        Arrow is tried first, because it is fast. Python's `json` takes over if a key mixes types,
        a number is too long for a float, or a line is malformed.
        """
        content = "".join(line for _, line in block).encode()
        # Arrow turns text that looks like a date into a timestamp, and the original text is lost.
        # The file is parsed twice: `_scan_keys` finds such keys, so that `read` can keep the text.
        text_schema = pa.schema([(name, pa.string()) for name in sorted(self._timestamp_keys)])
        try:
            table = pyarrow.json.read_json(
                pa.BufferReader(content),
                pyarrow.json.ReadOptions(use_threads=False, block_size=len(content) + 1),
                pyarrow.json.ParseOptions(explicit_schema=text_schema),
            )
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
            return self._parse_block_in_python(block)
        has_one_row_per_line = len(table) == len(block)
        if not has_one_row_per_line or any(_has_rounded_ids(cells) for cells in table.columns):
            return self._parse_block_in_python(block)

        for field in table.schema:
            if pa.types.is_timestamp(field.type):
                self._timestamp_keys.add(field.name)
            elif pa.types.is_list(field.type) and not pa.types.is_nested(field.type.value_type):
                self._list_keys.add(field.name)
            elif pa.types.is_nested(field.type):
                self._object_keys.add(field.name)
        return table

    def _parse_block_in_python(self, block: _Block) -> pa.Table:
        """Parse lines one by one into a table of text, and note the keys with lists or objects."""
        answers = [self._parse_line(line_number, line) for line_number, line in block]
        keys: dict[str, None] = {}  # an ordered set
        for answer in answers:
            for name, value in answer.items():
                keys[name] = None
                entries = value if isinstance(value, list) else [value]
                if any(isinstance(entry, dict | list) for entry in entries):
                    self._object_keys.add(name)
                elif isinstance(value, list):
                    self._list_keys.add(name)

        text_columns = {}
        for name in keys:
            text_columns[name] = [_value_as_text(answer.get(name)) for answer in answers]
        return pa.table(text_columns, pa.schema([(name, pa.string()) for name in keys]))

    def _parse_line(self, line_number: int, line: str) -> dict[str, Any]:
        """Parse a line that must be one JSON object. NaN and Infinity become None."""
        with suppress(ValueError, RecursionError):
            answer = json.loads(line, parse_constant=lambda _: None)
            if isinstance(answer, dict):
                return answer
        raise InputError(
            f"{self._file.location}, line {line_number}: {line.strip()[:60]!r} is not one whole "
            "JSON object. Fix or remove the line."
        )

    def _nested_value_error(self, name: str) -> InputError:
        return InputError(
            f"{self._file.location} is JSON with nested values, as in {name!r}, which ktray does "
            "not read. Flatten it to one object for each answer, as pandas.json_normalize does."
        )


def _has_rounded_ids(cells: pa.ChunkedArray) -> bool:
    """Tell whether Arrow has parsed as floats any whole numbers that are too long to stay exact."""
    if not pa.types.is_floating(cells.type):
        return False
    return bool((abs(cells.to_numpy()) >= _LARGEST_EXACT_FLOAT).any())


def _value_as_text(value: object) -> str | None:
    """Convert a JSON value to text as `cells.as_text` does: `7` for 7.0, and `a~~b` for a list."""
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, list):
        return SKILL_SEPARATOR.join(_value_as_text(entry) or "" for entry in value)
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return json.dumps(value)
