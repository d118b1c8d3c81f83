"""Functions with which the tests of trained models run commands, write logs and copy runs."""

import shlex
import shutil

import pandas as pd
import pytest

from ktray.cli.app import app
from ktray.data.overview import canonical_table
from ktray.data.tables import write_table
from ktray.runs.folder import RunFolder
from ktray.serving.mastery_model import NoMasteryModel
from ktray.storage import Location


def ktray(*arguments):
    """Run a command. Its errors are raised, and its output goes to `capsys`."""
    app(args=[str(argument) for argument in arguments], standalone_mode=False)


def follow_advice_for_mastery(*arguments, flags=()):
    """Run a command that fails for lack of irt, and then the one that it advises. Return that."""
    with pytest.raises(NoMasteryModel) as refusal:
        ktray(*arguments)
    advice = shlex.split(str(refusal.value).partition("run: ktray ")[2])
    ktray(*advice, "--launcher", "local", *flags)
    return advice


def log_of(interactions) -> pd.DataFrame:
    """Return the responses as a user's log would hold them, with the ids as plain text."""
    table = canonical_table(interactions)
    return table.astype(dict.fromkeys(table.select_dtypes("category"), "str"))


def write_log(frame, path):
    write_table(frame, Location.parse(path))
    return path


def copy_run(run, place) -> RunFolder:
    shutil.copytree(run.root.path, place)
    return RunFolder.open(place)
