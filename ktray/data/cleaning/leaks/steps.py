"""The steps that keep the way a log was stored from giving its answers away."""

from collections import Counter
from dataclasses import replace

from ktray.data.cleaning.leaks.bundles import score_one_of_each_bundle
from ktray.data.cleaning.leaks.clock import moment_ids
from ktray.data.cleaning.leaks.duplicates import merge_copies
from ktray.data.cleaning.leaks.format_2_copies import merge_suspected
from ktray.data.cleaning.leaks.ties import unsort_ties
from ktray.data.cleaning.leaks.twins import drop_twins
from ktray.data.cleaning.log import Log

FEWEST_COPIES = 0.001  # as a share; fewer leave AUC as it is to about three decimals


def close_leaks(log: Log) -> None:
    """Deal with the twins, sorted ties, copies and bundles of a sorted log."""
    reading = log.reading
    if reading.is_format_2:
        if reading.merge_repeats:
            merge_suspected(log)
        return

    log.frame["moment"] = moment_ids(log.frame)  # once, for all the steps
    if reading.merges_copies:
        _mend_rows(log)
    elif not reading.is_published:
        _warn_of_what_is_kept(log)
    score_one_of_each_bundle(log)


def _mend_rows(log: Log) -> None:
    # Twins come first, since shuffled ties would hide them. Sorted ties would pass for copies.
    drop_twins(log)
    unsort_ties(log)
    rows_before = len(log.frame)
    merge_copies(log)
    if len(log.frame) < rows_before:
        # Copies can hide both: one twin may have had them, or two sorted exports were joined.
        drop_twins(log)
        unsort_ties(log)


def _warn_of_what_is_kept(log: Log) -> None:
    trial = replace(log, frame=log.frame.copy(deep=False), merged=Counter(), notes=[])
    _mend_rows(trial)
    copies = len(log.frame) - len(trial.frame) + trial.unscored
    if copies >= FEWEST_COPIES * len(log.frame):
        log.warnings.append(
            f"Scores are inflated: --no-merge-repeats keeps {copies:,} rows "
            f"({copies / len(log.frame):.1%}) that look like copies of others."
        )
    if trial.sets.sorted_ties:
        log.warnings.append(
            "Scores are inflated, unless the file has the true order: --no-merge-repeats keeps "
            "ties that look sorted by outcome."
        )
