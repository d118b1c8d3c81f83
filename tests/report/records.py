"""Run records for the tests that need no run folder."""

from ktray.runs.record import RunRecord
from ktray.runs.settings import SearchSettings


def record_of(**settings):
    """Return the record of a complete search of the data set "log", with the given settings."""
    return RunRecord(
        settings=SearchSettings.check(settings),
        state="complete",
        data_name="log",
        data_summary="",
        data_credit="",
        data_hash="",
        split_hash="",
    )
