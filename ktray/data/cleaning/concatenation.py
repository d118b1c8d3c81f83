"""Concatenate the Arrow chunks that the readers made into one pandas column for each role.

A *role* is the standard name of a column, such as `student` or `time`, whatever the file calls it.
A *chunk* is an Arrow array with a part of one file's column.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ktray.data.cleaning.ids import normalise_id_column
from ktray.data.options import AFTER, BEFORE
from ktray.data.readers.cells import as_codes
from ktray.data.readers.records import Records
from ktray.errors import InputError

_ROLES_THAT_A_FILE_MAY_LACK = ("skill_name", "fold", "repeat", "bundle")
_TEXT_ID_ROLES = ("student", "skill", "item", "bundle")
_ANSWER_ID_ROLES = ("answer", "event")
_EMPTY_CODE = -1  # pandas' code for a missing value in a Categorical


def roles_of_files(files: Sequence[Records]) -> list[str]:
    """List the roles that any of the files has. Refuse a file that lacks a required one."""
    file_with_role = {role: file for file in files for role in file.chunks}
    for role, example_file in file_with_role.items():
        is_user_column = role.startswith((BEFORE, AFTER))  # of --known-before or --known-after
        if is_user_column or role in _ROLES_THAT_A_FILE_MAY_LACK:
            continue
        files_without_role = [file for file in files if role not in file.chunks]
        if files_without_role:
            raise InputError(
                f"{example_file.source} has the column {example_file.columns.get(role, role)!r}, "
                f"but {files_without_role[0].source} has none like it. Files read together need "
                "the same columns."
            )
    return list(file_with_role)


def concatenate_column(role: str, files: Sequence[Records]) -> pd.Categorical | np.ndarray:
    """Concatenate the column `role` of all files. Their chunks are removed, to free the memory.

    The result is an array if all chunks hold numbers, or all hold times. Otherwise it is text: a
    Categorical with sorted categories. A file without the column gives empty cells.
    """
    chunks = _pop_chunks(role, files)
    if _are_all_numbers_or_all_times(role, chunks):
        column = np.concatenate([chunk.to_numpy(zero_copy_only=False) for chunk in chunks])
    else:
        column = _concatenate_as_text([_dictionary_encoded(chunk) for chunk in chunks])
        # `12.0` becomes `12`, and `NULL` missing. A run that an earlier ktray stored (run format 1
        # or 2) knows its ids as they were written, so they stay that way.
        if role in _TEXT_ID_ROLES and not files[0].reading.is_format_2:
            column = normalise_id_column(column)
    del chunks
    pa.default_memory_pool().release_unused()
    return column


def _pop_chunks(role: str, files: Sequence[Records]) -> list[pa.Array]:
    """Remove a column's chunks from the files, and list them. A file without it gives nulls."""
    chunks = []
    for file in files:
        file_chunks = file.chunks.pop(role, None)
        if file_chunks:
            chunks.extend(file_chunks)
        else:
            chunks.append(pa.nulls(file.row_count, pa.string()))
    return chunks


def _are_all_numbers_or_all_times(role: str, chunks: Sequence[pa.Array]) -> bool:
    """Tell whether the chunks can become one NumPy array. Otherwise they are joined as text."""
    types = {chunk.type for chunk in chunks}
    if types == {pa.timestamp("us")}:
        return True
    if role in _ANSWER_ID_ROLES:
        # An empty cell would turn the ids into floats, in which long ids become equal.
        return types == {pa.int64()} and not any(chunk.null_count for chunk in chunks)
    return types <= {pa.int64(), pa.float64()}


def _dictionary_encoded(chunk: pa.Array) -> pa.DictionaryArray:
    if pa.types.is_dictionary(chunk.type):
        return chunk
    return as_codes(pa.chunked_array([chunk]))


def _concatenate_as_text(chunks: Sequence[pa.DictionaryArray]) -> pd.Categorical:
    """Merge chunks that each have their own dictionary into one Categorical.

    Its categories are sorted. An empty text counts as a missing value.
    """
    entries = pa.chunked_array([chunk.dictionary for chunk in chunks])  # all dictionaries in a row
    categories = entries.unique()
    categories = categories.filter(pc.not_equal(categories, "")).sort()
    code_of_entry = pc.index_in(entries, categories).fill_null(_EMPTY_CODE).to_numpy()

    # The signed type that pandas would choose for so many categories, so that it makes no copy.
    # The minus asks for a signed type, and the 2 matches pandas' limits: int8 up to 126 categories.
    code_type = np.min_scalar_type(-len(categories) - 2)
    codes = np.empty(sum(len(chunk) for chunk in chunks), dtype=code_type)
    first_row = 0
    first_entry = 0
    for chunk in chunks:
        end_row = first_row + len(chunk)
        end_entry = first_entry + len(chunk.dictionary)
        # A null gets the index −1, which picks the appended code.
        code_of_index = np.append(code_of_entry[first_entry:end_entry], _EMPTY_CODE)
        indices = chunk.indices.fill_null(-1) if chunk.null_count else chunk.indices
        # In its default mode, `take` would write to a temporary copy of `out`.
        code_of_index.astype(code_type).take(
            indices.to_numpy(), out=codes[first_row:end_row], mode="wrap"
        )
        first_row = end_row
        first_entry = end_entry
    return pd.Categorical.from_codes(codes, pd.Index(categories, dtype="str"), validate=False)
