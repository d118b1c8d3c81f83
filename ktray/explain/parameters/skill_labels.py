"""Turn a table by skill index into one that a reader can use."""

import pandas as pd

from ktray.data.natural_order import natural_key
from ktray.sequences.vocabulary import Vocabulary


def with_skill_labels(by_index: pd.DataFrame, vocabulary: Vocabulary) -> pd.DataFrame:
    """Put each skill's id and name in front, and sort the rows so that 2 comes before 10."""
    skills = sorted(by_index.index, key=lambda skill: natural_key(vocabulary.skill_ids[skill]))
    table = by_index.loc[skills].reset_index(drop=True)
    table.insert(0, "skill", vocabulary.skill_ids[skills])
    table.insert(1, "skill_name", vocabulary.names[skills])
    return table
