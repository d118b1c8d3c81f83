"""Run the leak detectors over a sorted log, in the right order.

They look for four faults that give answers away: *copies* (one answer stored in several rows),
*twins* (one student stored under two ids), *sorted ties* (a student's rows with the same time,
sorted by outcome) and *bundles* (several answers handed in together). An *unscored* row stays in
the history that a model reads, but is left out of the loss and the metrics.
"""

from collections import Counter
from dataclasses import replace

from ktray.data.cleaning.leaks.bundles import score_one_of_each_bundle
from ktray.data.cleaning.leaks.clock import moment_ids
from ktray.data.cleaning.leaks.duplicates import merge_copies
from ktray.data.cleaning.leaks.format_2_copies import merge_suspected_copies
from ktray.data.cleaning.leaks.sorted_ties import shuffle_sorted_ties
from ktray.data.cleaning.leaks.twins import drop_twins
from ktray.data.cleaning.log import Log

# Keeping this share of copies is worth a warning. Fewer leave AUC the same to about three decimals.
MIN_INFLATING_COPY_SHARE = 0.001


def close_leaks(log: Log) -> None:
    """Drop twins, shuffle sorted ties, merge copies and mark bundles in a sorted log, in place.

    With `--no-merge-repeats`, twins, ties and copies stay as they are and cause a warning.
    """
    reading = log.reading
    # A run that an earlier ktray stored (run format 1 or 2) keeps that version's rules, which had
    # only one detector, and ran it only with --merge-repeats.
    if reading.is_format_2:
        if reading.merge_repeats:
            merge_suspected_copies(log)
        return

    # Each group of rows with one student and time is numbered once, for all the detectors.
    log.frame["moment"] = moment_ids(log.frame)
    if reading.merges_copies:
        _mend_twins_ties_and_copies(log)
    elif not reading.is_published:  # A public data set given by name stays as it was published.
        _warn_of_kept_leaks(log)
    score_one_of_each_bundle(log)


def _mend_twins_ties_and_copies(log: Log) -> None:
    """Drop twins, shuffle sorted ties and merge copies, in place."""
    # The order matters. Shuffling ties would make twins differ, so twins come first. Neighbours in
    # a sorted tie agree as copies do, so ties are shuffled before copies are looked for.
    drop_twins(log)
    shuffle_sorted_ties(log)
    rows_before = len(log.frame)
    merge_copies(log)
    if len(log.frame) < rows_before:
        # Copies can hide the other two faults: only one of two twins may have had copies, or two
        # sorted exports may have been joined.
        drop_twins(log)
        shuffle_sorted_ties(log)


def _warn_of_kept_leaks(log: Log) -> None:
    """Mend a throwaway version of the log, and warn of the faults that the real one keeps."""
    mended = replace(log, frame=log.frame.copy(deep=False), merged=Counter(), notes=[])
    _mend_twins_ties_and_copies(mended)
    removed_rows = len(log.frame) - len(mended.frame)
    copy_count = removed_rows + mended.unscored_count
    # Both warnings must contain `INFLATION_KEYWORD` ("inflate", in runs/leaderboard.py). Reports,
    # tables and `ktray evaluate` look for it to mark the scores as inflated.
    if copy_count >= MIN_INFLATING_COPY_SHARE * len(log.frame):
        log.warnings.append(
            f"Scores are inflated: --no-merge-repeats keeps {copy_count:,} rows "
            f"({copy_count / len(log.frame):.1%}) that look like copies of others."
        )
    if mended.inferred_options.sorted_ties:
        log.warnings.append(
            "Scores are inflated, unless the file has the true order: --no-merge-repeats keeps "
            "the order of answers that look sorted by outcome."
        )
