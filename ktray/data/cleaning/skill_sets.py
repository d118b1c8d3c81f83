"""Work with skill sets. A response's skills are one text, sorted and joined by `~~`, as `a~~b`.

A column of skill sets is a Categorical, so each distinct set is split or joined only once.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from ktray.data import limits
from ktray.data.interactions import SKILL_SEPARATOR


def normalise_skill_sets(skill_sets: pd.Categorical) -> pd.Categorical:
    """Sort and trim the skills in each cell, so that `b~~a` and `a ~~ b` both become `a~~b`."""
    texts = [_union([text]) for text in skill_sets.categories.tolist()]
    return _categorical_from_codes(skill_sets.codes, texts)


def add_skills_of_copies(
    skill_sets: pd.Categorical, copies: np.ndarray, originals: np.ndarray, source: str
) -> tuple[pd.Categorical, int]:
    """Add the skills of row `copies[i]` to those of row `originals[i]`.

    Return the column, and the number of copies that brought their original another skill set.
    `source` names the log in the error for a response with too many skills.
    """
    texts = skill_sets.categories.tolist()
    codes = skill_sets.codes.astype(np.int32)
    target_rows, added_codes = _distinct_additions(codes, copies, originals, len(texts))

    # A row may gain several sets. It gains its first in round 0, its second in round 1, and so on.
    # `target_rows` is sorted, so the round is the distance from the row's first place in it.
    round_of_addition = np.arange(len(target_rows)) - np.searchsorted(target_rows, target_rows)
    round_count = int(round_of_addition.max(initial=-1)) + 1
    limits.check_skills_per_response(round_count + 1, source)

    for round_index in range(round_count):
        is_in_round = round_of_addition == round_index
        rows = target_rows[is_in_round]
        text_count = len(texts)
        # Pack each (current set, added set) into one integer, and join each distinct pair once.
        pairs = codes[rows] * np.int64(text_count) + added_codes[is_in_round]
        pair_of_row, distinct_pairs = pd.factorize(pairs)
        for pair in distinct_pairs.tolist():
            current_code, added_code = divmod(pair, text_count)
            texts.append(_union([texts[current_code], texts[added_code]]))
        codes[rows] = text_count + pair_of_row
    return _categorical_from_codes(codes, texts), len(target_rows)


def _distinct_additions(
    codes: np.ndarray, copies: np.ndarray, originals: np.ndarray, code_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """List the distinct pairs of an original row and a copy's skill set that differs from its own.

    `codes` [rows] holds each row's skill set, as a number below `code_count`. Row `copies[i]` is a
    copy of row `originals[i]`. Return the pairs' original rows, sorted, and their sets' codes.
    """
    # Pack each pair into one integer, so that one `np.unique` sorts them and drops repeats.
    packed_pairs = np.unique(originals.astype(np.int64) * code_count + codes[copies])
    target_rows, added_codes = np.divmod(packed_pairs, code_count)
    differs = added_codes != codes[target_rows]
    return target_rows[differs], added_codes[differs]


def skills_of_items(items: pd.Categorical, item_table: pd.DataFrame) -> pd.Categorical:
    """Look up the skill set of each of `items`. It is missing for an item that has no skills.

    `item_table` has the columns `item` and `skill`, and one or more rows for each item.
    """
    cells_of_item: dict[str, list[str]] = defaultdict(list)
    for item, cell in item_table[["item", "skill"]].dropna().itertuples(index=False):
        cells_of_item[item].append(cell)
    texts = [_union(cells_of_item.get(item, [])) for item in items.categories]
    return _categorical_from_codes(items.codes, texts)


def names_of_skills(skill_sets: pd.Categorical, name_lists: pd.Categorical) -> dict[str, str]:
    """Map each skill id to its name, from two parallel columns such as `1~~2` and `Area~~Sums`.

    A cell that does not have as many names as skills is ignored.
    """
    # Choose one name cell for each skill set: the highest code, which is −1 only if all are empty.
    # The extra last slot takes the rows without skills.
    name_code_of_set = np.full(len(skill_sets.categories) + 1, -1, dtype=name_lists.codes.dtype)
    np.maximum.at(name_code_of_set, skill_sets.codes, name_lists.codes)
    name_codes = name_code_of_set[:-1].tolist()

    name_texts = name_lists.categories.tolist()
    name_of_skill: dict[str, str] = {}
    for skill_set, name_code in zip(skill_sets.categories.tolist(), name_codes, strict=True):
        if name_code < 0:
            continue
        skills = _split(skill_set)
        names = _split(name_texts[name_code])
        if len(skills) != len(names):
            continue
        for skill, name in zip(skills, names, strict=True):
            if name:
                name_of_skill[skill] = name
    return name_of_skill


def _split(text: str) -> list[str]:
    return [part.strip() for part in text.split(SKILL_SEPARATOR)]


def _union(skill_sets: Iterable[str]) -> str:
    """Join several skill sets into one: `b~~a` and `c~~a` give `a~~b~~c`."""
    skills: set[str] = set()
    for skill_set in skill_sets:
        skills.update(_split(skill_set))
    skills.discard("")
    return SKILL_SEPARATOR.join(sorted(skills))


def _categorical_from_codes(codes: np.ndarray, texts: Sequence[str]) -> pd.Categorical:
    """Build the column whose cells are `texts[code]`. Unlike categories, the texts may repeat.

    The code −1 and an empty text both give a missing cell.
    """
    cells = [text if text else None for text in texts]
    cells.append(None)  # for the code −1
    cell_of_code = pd.Categorical(pd.array(cells, dtype="str"))
    return pd.Categorical.from_codes(
        cell_of_code.codes[codes], dtype=cell_of_code.dtype, validate=False
    )
