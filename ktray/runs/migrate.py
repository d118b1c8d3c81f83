"""Bringing what an earlier format stored into today's form."""

from typing import Any

_NO_CAP_ON_TRIALS = 100_000  # as format 2 wrote it beside a time limit


def migrate_record(stored: dict[str, Any]) -> dict[str, Any]:
    """Update the content of a run.json."""
    if stored["format_version"] >= 3:
        return stored
    settings = dict(stored["settings"])
    if settings.get("time_limit") and settings["trials"] == _NO_CAP_ON_TRIALS:
        settings["trials"] = None
    settings["final_fit"] = False  # Resuming the run must not replace the models that it shipped.
    return stored | {"settings": settings}
