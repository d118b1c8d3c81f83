"""Build irt-items.csv: how hard each item is, and how well it tells strong students from weak ones.

`irt`'s own discriminations are always positive, or a right answer could lower mastery. So they
cannot show a wrong answer key, and the items are calibrated afterwards, with a free sign.

The estimates rest on first attempts. A student's repeats of an item are not independent of each
other, and show what the feedback taught, which may be the wrong key itself.
"""

import numpy as np
import pandas as pd
from scipy.special import expit

from ktray.data.interactions import SKILL_SEPARATOR
from ktray.explain.parameters.abilities import FirstAttempts, first_attempts
from ktray.explain.parameters.calibration import Calibration, calibrate
from ktray.export.member import Member
from ktray.sequences.encoded import EncodedDataset

_SUSPECT_STANDARD_ERRORS = 1.5  # how far below 0 a suspect item's discrimination lies
_MIN_STUDENTS = 20
_MIN_OF_EACH_OUTCOME = 3
_DECIMALS = 3


def item_table(member: Member, data: EncodedDataset) -> pd.DataFrame:
    """Describe each item of the whole log. The suspect items come first, and then the hardest."""
    log = data.dataset.interactions.table
    items = log["item"].array
    item_count = len(items.categories)
    attempts = first_attempts(member, data.histories, items.codes)
    calibration = calibrate(attempts, item_count)

    answered = items.codes[items.codes >= 0]
    answered_right = answered[data.histories.correct[items.codes >= 0] > 0]
    students = np.bincount(attempts.item, minlength=item_count)
    right_at_first = np.bincount(attempts.item[attempts.correct > 0], minlength=item_count)
    weaker_right, stronger_right = _shares_right_by_ability(attempts)
    skills = _skills_by_item(log)
    names = data.dataset.interactions.skill_names
    table = pd.DataFrame(
        {
            "item": items.categories,
            "skills": [SKILL_SEPARATOR.join(ids) for ids in skills],
            "skill_names": ["; ".join(filter(None, map(names.get, ids))) for ids in skills],
            "suspect": _is_suspect(calibration, students, right_at_first),
            **calibration._asdict(),
            "average_student_right": expit(-calibration.difficulty),
            "weaker_half_right": weaker_right.reindex(range(item_count)),
            "stronger_half_right": stronger_right.reindex(range(item_count)),
            "students": students,
            "right_at_first": right_at_first,
            "responses": np.bincount(answered, minlength=item_count),
            "right": np.bincount(answered_right, minlength=item_count),
        }
    )
    table = table[table["responses"] > 0].round(_DECIMALS)
    return table.sort_values(["suspect", "difficulty"], ascending=False, ignore_index=True)


def _skills_by_item(log: pd.DataFrame) -> list[list[str]]:
    """List the ids of all the skills that each item occurs with."""
    skills: dict[str, set[str]] = {item: set() for item in log["item"].cat.categories}
    pairs = log[["item", "skill"]].drop_duplicates().dropna()
    for item, cell in pairs.itertuples(index=False):
        skills[item].update(cell.split(SKILL_SEPARATOR))
    return [sorted(item_skills) for item_skills in skills.values()]


def _is_suspect(calibration: Calibration, students: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Mark the items on which stronger students do worse, by more than chance explains."""
    margin = _SUSPECT_STANDARD_ERRORS * calibration.discrimination_se
    is_clearly_negative = calibration.discrimination + margin < 0
    # A standard error assumes a normal distribution, which is far off for a handful of answers.
    has_both_outcomes = np.minimum(right, students - right) >= _MIN_OF_EACH_OUTCOME
    return is_clearly_negative & has_both_outcomes & (students >= _MIN_STUDENTS)


def _shares_right_by_ability(attempts: FirstAttempts) -> tuple[pd.Series, pd.Series]:
    """Return, by item, the share of right first attempts below and above its median ability."""
    table = pd.DataFrame(attempts._asdict(), copy=False)
    median = table.groupby("item")["ability"].transform("median")
    weaker = table[table["ability"] <= median].groupby("item")["correct"].mean()
    stronger = table[table["ability"] > median].groupby("item")["correct"].mean()
    return weaker, stronger
