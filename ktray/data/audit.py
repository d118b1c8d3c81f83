"""Check a cleaned log for faults that cleaning cannot mend.

An *obstacle* would make a score wrong, so nothing is trained or scored until it is gone. A
*warning* is shown, and the work goes on. Each check returns a list of messages, which is empty if
it finds nothing.

A *copy* is a further row for one answer, as when an export repeats an answer for each of its
skills. Copies inflate scores, since a model sees the outcome just before it must predict it.
`CleaningRules.FORMAT_2` marks a log that is read for a run stored by an older ktray (run format 1
or 2). Such a run must still resume, so its log has no obstacles: they are shown as warnings.
"""

import numpy as np
import pandas as pd

from ktray.data.cleaning.leaks import format_2_copies
from ktray.data.cleaning.leaks.coded_rows import equals_previous_row
from ktray.data.cleaning.leaks.steps import MIN_INFLATING_COPY_SHARE
from ktray.data.interactions import CleaningRules, Interactions
from ktray.data.leaky_columns import leaky_columns
from ktray.data.readers.cells import ROUNDED_NUMBER
from ktray.data.unsplit_skills import unsplit_skill_lists

MIN_VALID_STUDENTS = 20
MIN_VALID_RESPONSES = 2_000
_MAX_DROPPED_SHARE = 0.1

# A long run is this many identical responses in a row.
_LONG_RUN_LENGTH = 20
_MAX_SHARE_IN_LONG_RUNS = 0.05  # Clean logs have under 2%, and the known bad one has 19%.
_MIN_ROWS_IN_LONG_RUNS = 200


def audit_responses(interactions: Interactions) -> tuple[str, ...]:
    """List the warnings about a log that do not depend on how it is split."""
    warnings = list(interactions.warnings)
    warnings += _check_dropped_share(interactions)
    warnings += _check_similar_ids(interactions)
    if interactions.inferred_options.rules == CleaningRules.FORMAT_2:
        warnings += _check_copies_kept_by_format_2(interactions)
        warnings += _check_columns(interactions)
        warnings += _check_long_runs(interactions)
    elif _user_keeps_copies(interactions):
        # Without --no-merge-repeats, this fault is an obstacle.
        warnings += _check_long_runs(interactions)
    return tuple(warnings)


def obstacles(interactions: Interactions) -> list[str]:
    """List the faults of a log that would make any score on it wrong."""
    if interactions.inferred_options.rules == CleaningRules.FORMAT_2:
        return []
    faults = _check_columns(interactions)
    if not _user_keeps_copies(interactions):
        advice = "To reproduce a figure that was published with them, give --no-merge-repeats."
        faults += [f"{fault} {advice}" for fault in _check_long_runs(interactions)]
    return faults


def is_validation_too_small(valid_counts: np.ndarray) -> bool:
    """Tell whether a validation set is too small to rank trials.

    `valid_counts` holds each student's number of validation responses.
    """
    has_few_students = np.count_nonzero(valid_counts) < MIN_VALID_STUDENTS
    has_few_responses = valid_counts.sum() < MIN_VALID_RESPONSES
    return bool(has_few_students or has_few_responses)


def check_validation_size(valid_counts: np.ndarray, *, suggest_folds: bool) -> list[str]:
    """Warn of a small validation set, given each student's number of validation responses."""
    if not is_validation_too_small(valid_counts):
        return []
    advice = "; --folds 5 chooses the hyperparameters on more students" if suggest_folds else ""
    return [
        "The validation set is too small to tell trials apart: "
        f"{np.count_nonzero(valid_counts):,} students and {valid_counts.sum():,} responses. "
        f"The winner is partly luck{advice}."
    ]


def _user_keeps_copies(interactions: Interactions) -> bool:
    """Tell whether --no-merge-repeats was given. Without either flag, the option is None."""
    return interactions.options.merge_repeats is False


def _check_columns(interactions: Interactions) -> list[str]:
    """Report --known-before columns that leak the answer, rounded ids, and unsplit skill lists."""
    return [
        *leaky_columns(interactions),
        *_check_rounded_ids(interactions),
        *unsplit_skill_lists(interactions),
    ]


def _check_copies_kept_by_format_2(interactions: Interactions) -> list[str]:
    """Report rows that look like copies of an answer, which a run of format 1 or 2 keeps."""
    if format_2_copies.SUSPECTED_COPY_REASON in interactions.merged:
        # --merge-repeats has merged the copies. What still looks like one was judged to be a
        # real second attempt, and was kept on purpose.
        return []
    is_copy = format_2_copies.suspected_copies(interactions.table)
    if is_copy.mean() < MIN_INFLATING_COPY_SHARE:
        return []
    # Reports recognise such a warning by the word "inflate" (`INFLATION_KEYWORD`).
    return [
        f"Scores are inflated: {is_copy.sum():,} responses ({is_copy.mean():.1%}) look like "
        "repeated answers, which this run keeps. A new search or `ktray refit` merges them."
    ]


def _check_long_runs(interactions: Interactions) -> list[str]:
    """Report a log in which many responses lie in long runs of identical rows, as duplicates do.

    A *run* here is a streak of consecutive rows. Good students and easy skills give long runs too,
    but only of right answers. So the runs must also hold a large share of the wrong answers.
    """
    table = interactions.table
    roles = [role for role in ("student", "skill", "correct", "item", "time") if role in table]
    equals_previous = equals_previous_row(table, roles)
    # A shortcut for large logs: well over half the rows of a long run equal their previous row, so
    # with fewer such rows than this, the long runs cannot reach the limit.
    if equals_previous.mean() < _MAX_SHARE_IN_LONG_RUNS / 2:
        return []

    starts_run = ~equals_previous
    run_lengths = np.diff(np.flatnonzero(starts_run), append=len(table))
    is_in_long_run = np.repeat(run_lengths >= _LONG_RUN_LENGTH, run_lengths) & interactions.scored
    is_wrong = table["correct"].to_numpy() == 0
    if is_in_long_run.sum() < _MIN_ROWS_IN_LONG_RUNS or not is_wrong.any():
        return []

    share_of_all = is_in_long_run.mean()
    share_of_wrong = is_in_long_run[is_wrong].mean()
    if min(share_of_all, share_of_wrong) <= _MAX_SHARE_IN_LONG_RUNS:
        return []
    return [
        f"{is_in_long_run.sum():,} responses ({share_of_all:.0%}) lie in runs of "
        f"{_LONG_RUN_LENGTH} or more with one skill and outcome, as duplicated rows do, and scores "
        "on them are inflated. Use an export without duplicates, or one with an id or a time for "
        "each answer."
    ]


def _check_dropped_share(interactions: Interactions) -> list[str]:
    """Report a log that lost many answers for lack of a student, an outcome or a skill."""
    # These reasons are "no student", "no outcome" and "no skill".
    reasons = [reason for reason in interactions.dropped if reason.startswith("no ")]
    dropped_count = sum(interactions.dropped[reason] for reason in reasons)
    share = dropped_count / (len(interactions.table) + dropped_count)
    if share <= _MAX_DROPPED_SHARE:
        return []
    return [f"{share:.0%} of the answers were dropped for having {' or '.join(reasons)}."]


def _check_rounded_ids(interactions: Interactions) -> list[str]:
    """Report each id column in which a spreadsheet has rounded an id to a form like 1.23E+11."""
    messages = []
    for role in interactions.table.columns.intersection(["student", "skill", "item"]):
        ids = interactions.table[role].cat.categories
        rounded_ids = ids[ids.str.fullmatch(ROUNDED_NUMBER)]
        if len(rounded_ids):
            messages.append(
                f"The {role} id {rounded_ids[0]!r} was rounded by a spreadsheet, which makes "
                f"different {role}s one. Export the ids as text."
            )
    return messages


def _check_similar_ids(interactions: Interactions) -> list[str]:
    """Report two students, or two skills, whose ids differ only in case or typography.

    They are not merged, because many systems do tell ids apart by case.
    """
    ids_of_role = {
        "student": interactions.students,
        "skill": pd.Index(interactions.skills, dtype="str"),
    }
    messages = []
    for role, ids in ids_of_role.items():
        normalised = ids.str.normalize("NFKC").str.lower().str.replace("’", "'").str.rstrip(".")
        if normalised.has_duplicates:
            first_duplicate = normalised[normalised.duplicated()][0]
            similar_ids = ids[normalised == first_duplicate]
            messages.append(
                f"{similar_ids[0]!r} and {similar_ids[1]!r} are taken as different {role}s, "
                "since ids are compared exactly as they are written."
            )
    return messages
