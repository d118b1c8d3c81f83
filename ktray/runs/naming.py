"""Decide which folder a run is written to, and what it is called."""

import os
import re
import sys
from datetime import datetime
from pathlib import Path

from ktray.errors import InputError
from ktray.runs.folder import RunFolder
from ktray.storage import Location

# `ray job submit --working-dir` runs the job in a copy under this folder, and later deletes it.
_RAY_WORKING_COPY = re.compile(r".*/runtime_resources/working_dir_files/[^/]+(?P<inside>/.*)?")
_FILES_OF_RESULTS_FOLDER = ("leaderboard.csv", "comparisons.csv")
_LONGEST_NAME = 200  # bytes
_LONGEST_DATA_NAME = 40  # characters, within a generated name
_IS_WINDOWS = sys.platform == "win32"
# Windows forbids some characters, drops a last dot or space, and keeps some names for devices.
_UNFIT_ON_WINDOWS = re.compile(
    r'[<>:"|*]|[. ]$|^(con|conin\$|conout\$|prn|aux|nul|(com|lpt)[1-9¹²³]) *(\.|$)', re.IGNORECASE
)


def results_folder(results: str | None) -> Location:
    """Return the folder that holds runs: `results`, else $KTRAY_RESULTS, else ./results.

    A folder inside a Ray job's temporary copy of the working directory is moved under ~/ktray.
    """
    location = Location.parse(results or os.environ.get("KTRAY_RESULTS") or "results")
    if _is_file(location):
        raise InputError(f"{location} is a file, and results need a folder.")
    if location.is_local and (match := _RAY_WORKING_COPY.fullmatch(location.path)):
        return Location.parse(f"{Path.home()}/ktray{match['inside'] or ''}")
    return location


def named_run(results: Location, name: str) -> RunFolder:
    """Return the folder for the run of this name, which may exist or not. Refuse an unfit name."""
    # A folder of runs gets a leaderboard.csv over all of them, which would overwrite a run's own.
    if RunFolder(results).exists():
        raise InputError(
            f"--results {results} is itself a run. Give the folder that holds runs, such as "
            f"{results.parent}; --name says which run."
        )
    if not _can_name_a_run(name):
        raise InputError(
            f"--name {name!r} cannot name a run folder. Give a plain name such as first-try, "
            "not a path; --results says where it goes."
        )
    if _IS_WINDOWS and results.is_local and _UNFIT_ON_WINDOWS.search(name):
        raise InputError(
            f"--name {name!r} cannot name a folder on Windows. Give a name without any of "
            '< > : " | *, that does not end in a dot or a space and is no device such as con.'
        )
    return RunFolder(results / name)


def new_run(results: Location, name: str | None, data_name: str) -> RunFolder:
    """Return an unused folder for a run. Without a `name`, it is named by the time and the data."""
    if name is None:
        name = _generate_name(results, data_name)
    folder = named_run(results, name)
    check_unused(folder)
    return folder


def check_unused(folder: RunFolder) -> None:
    """Raise an InputError if the folder holds anything that a new run must not overwrite."""
    # A process that died before it wrote run.json may leave these two. They hold nothing of value.
    leftovers = (folder.heartbeat, folder.staging)
    if _is_file(folder.root) or any(entry not in leftovers for entry in folder.root.children()):
        raise InputError(
            f"The name {folder.name!r} is taken: {folder.root} already exists. "
            "Choose another --name. A search there is carried on with `ktray search --resume`."
        )


def _can_name_a_run(name: str) -> bool:
    """Tell whether `name` is safe as a folder's name beside other runs, on a disk or in a URI."""
    has_path_or_control_character = re.search(r"[/\\?\x00-\x1f]", name)
    starts_with_dot_or_space = re.match(r"[.\s]", name)
    if has_path_or_control_character or starts_with_dot_or_space:
        return False
    # The folder of runs has files of its own, and some file systems ignore case.
    return 0 < len(name.encode()) <= _LONGEST_NAME and name.lower() not in _FILES_OF_RESULTS_FOLDER


def _generate_name(results: Location, data_name: str) -> str:
    """Make a free name such as 20250420-093000-answers, with -2, -3, … added if it is taken."""
    stem = f"{datetime.now():%Y%m%d-%H%M%S}-{data_name[:_LONGEST_DATA_NAME]}"
    stem = re.sub(r"[^\w.-]+", "-", stem).rstrip(".")
    taken = {entry.name for entry in results.children()}
    name = stem
    number = 1
    while name in taken:
        number += 1
        name = f"{stem}-{number}"
    return name


def _is_file(location: Location) -> bool:
    return location.exists() and not location.is_folder()
