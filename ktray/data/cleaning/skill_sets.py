"""The skills of a response, as one sorted text."""

from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from ktray.data import limits
from ktray.data.interactions import SKILL_SEPARATOR


def sorted_sets(cells: pd.Categorical) -> pd.Categorical:
    """`b~~a` and `a ~~ b` both become `a~~b`."""
    return _recoded(cells.codes, [_union([text]) for text in cells.categories.tolist()])


def united(
    cells: pd.Categorical, rows: np.ndarray, owners: np.ndarray, source: str
) -> tuple[pd.Categorical, int]:
    """Add the skills of each of `rows` to its owner's. Also counts the rows that added some."""
    texts, codes = cells.categories.tolist(), cells.codes.astype(np.int32)
    pairs = np.unique(owners.astype(np.int64) * len(texts) + codes[rows])
    owners, added = np.divmod(pairs, len(texts))
    is_new = added != codes[owners]
    owners, added = owners[is_new], added[is_new]
    turn = np.arange(len(owners)) - np.searchsorted(owners, owners)
    limits.check_skills_a_response(int(turn.max(initial=-1)) + 2, source)
    # Each turn adds one cell to every owner, so only distinct combinations are joined as text.
    for step in range(turn.max(initial=-1) + 1):
        now, known = owners[turn == step], len(texts)
        combination, distinct = pd.factorize(codes[now] * np.int64(known) + added[turn == step])
        texts += [_union([texts[one // known], texts[one % known]]) for one in distinct.tolist()]
        codes[now] = known + combination
    return _recoded(codes, texts), len(owners)


def skills_of_items(items: pd.Categorical, table: pd.DataFrame) -> pd.Categorical:
    """Each row's skills from a table with `item` and `skill`, and a row or several an item."""
    cells: dict[str, list[str]] = {}
    for item, skills in table[["item", "skill"]].dropna().itertuples(index=False):
        cells.setdefault(item, []).append(skills)
    return _recoded(items.codes, [_union(cells.get(item, [])) for item in items.categories])


def names_of_skills(cells: pd.Categorical, names: pd.Categorical) -> dict[str, str]:
    """Skill → name, from the rows that have as many names as skills."""
    name_of_cell = np.full(len(cells.categories) + 1, -1, dtype=names.codes.dtype)
    np.maximum.at(name_of_cell, cells.codes, names.codes)
    texts = names.categories.tolist()
    found: dict[str, str] = {}
    for cell, code in zip(cells.categories.tolist(), name_of_cell.tolist(), strict=False):
        skills, labels = _parts(cell), _parts(texts[code]) if code >= 0 else []
        if len(skills) == len(labels):
            found |= {skill: name for skill, name in zip(skills, labels, strict=True) if name}
    return found


def _parts(text: str) -> list[str]:
    return [part.strip() for part in text.split(SKILL_SEPARATOR)]


def _union(texts: Iterable[str]) -> str:
    return SKILL_SEPARATOR.join(sorted({part for text in texts for part in _parts(text) if part}))


def _recoded(codes: np.ndarray, texts: Sequence[str]) -> pd.Categorical:
    """The column whose cell is `texts[code]`. Texts may repeat, and an empty one is a gap."""
    distinct = pd.Categorical(pd.array([*(text or None for text in texts), None], dtype="str"))
    return pd.Categorical.from_codes(distinct.codes[codes], dtype=distinct.dtype, validate=False)
