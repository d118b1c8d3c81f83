import numpy as np

from ktray.data.dataset import load_dataset
from ktray.data.options import ReadOptions
from ktray.runs.leaderboard import inflation_of, join_warnings, split_warnings
from ktray.runs.record import RunRecord
from ktray.runs.settings import SearchSettings
from tests.leaky_logs import coin_flips, row_a_skill


def test_a_warning_that_holds_the_separator_stays_one_warning():
    assert len(split_warnings(join_warnings(["It takes Tensor | None.", "Another."]))) == 2


def test_the_warning_about_kept_copies_marks_a_run_as_inflated():
    """This fails if the warning is reworded without `INFLATION_KEYWORD`."""
    rng = np.random.default_rng(0)
    log = row_a_skill(coin_flips(rng), rng)

    def inflation_with(reading):
        return inflation_of(RunRecord.of(SearchSettings(), load_dataset(log, reading=reading)))

    assert "--no-merge-repeats" in inflation_with(ReadOptions(merge_repeats=False))
    assert inflation_with(ReadOptions()) is None
