"""The registry finds a model class from its *reference*.

A reference is a built-in model's name, such as `dkt`, one of pyKT's models, such as `pykt:dkt+`, or
a user's `package.module:Class`. This module imports no model, and so not PyTorch, until a class is
asked for.
"""

import pkgutil
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from ktray.errors import InputError
from ktray.models.faults import describe_fault

if TYPE_CHECKING:
    from ktray.models.base import Model

BASELINE = "mean"
ENSEMBLE = "ensemble"
IRT = "irt"  # the model that gives mastery
MODELS = {
    "dkvmn": "ktray.models.dkvmn:DKVMN",
    "sakt": "ktray.models.sakt:SAKT",
    "dkt": "ktray.models.dkt:DKT",
    "akt": "ktray.models.akt:AKT",
    "trees": "ktray.models.trees:Trees",
    "simplekt": "ktray.models.simplekt:SimpleKT",
    IRT: "ktray.models.irt:IRT",
    "bkt": "ktray.models.bkt:BKT",
    "logistic": "ktray.models.logistic:Logistic",
    BASELINE: "ktray.models.mean:Mean",
}
# Built-in search spaces that get leaderboard rows of their own, and the model that each searches.
NAMED_SPACES = {f"{model}-history": model for model in ("dkvmn", "sakt", "dkt")}
DEFAULT_MODELS = ("dkvmn", "sakt", "dkvmn-history", "sakt-history", "dkt-history", "trees", IRT)
MODELS_FOR_LARGER_LOGS = ("akt",)  # It seldom wins, but adds to the ensemble.
PYKT_PREFIX = "pykt:"

_IN_MEMORY: dict[str, type] = {}  # classes that no other process could import, such as a notebook's


def is_pykt(reference: str) -> bool:
    """Tell whether a reference names one of pyKT's models."""
    return reference.lower().startswith(PYKT_PREFIX)


def pykt_name(reference: str) -> str:
    """Return pyKT's own name for the model of a reference: `dkt+` for `pykt:DKT+`."""
    return reference.lower().removeprefix(PYKT_PREFIX)


def row_name(text: str) -> str:
    """Return the leaderboard row of a pyKT model, `pykt-dkt-plus` for `pykt:dkt+`, or else `text`.

    A row's name is also that of its files, so it cannot hold a colon.
    """
    if not is_pykt(text):
        return text
    return "pykt-" + pykt_name(text).replace("+", "-plus")


def reference_of(model: type) -> str:
    """Return the reference by which `find_model` finds a class again.

    A class from a notebook, a script or a function's body cannot be imported by name, so it is
    remembered in `_IN_MEMORY`.
    """
    reference = f"{model.__module__}:{model.__qualname__}"
    for name, built_in_reference in MODELS.items():
        if reference == built_in_reference:
            return name
    if model.__module__ == "__main__" or "<locals>" in reference:
        _IN_MEMORY[reference] = model
    return reference


def is_in_memory(reference: str) -> bool:
    """Tell whether a model's class exists only in this process, so that no worker can import it."""
    return reference in _IN_MEMORY or reference.startswith("__main__:")


def find_model(reference: str) -> "type[Model]":
    """Return the class that a reference names. A user's class is imported and checked."""
    if reference in MODELS:
        return pkgutil.resolve_name(MODELS[reference])
    if is_pykt(reference):
        from ktray.models.pykt.classes import pykt_class

        return pykt_class(pykt_name(reference))
    if ":" not in reference:
        choices = ", ".join([*MODELS, *NAMED_SPACES])
        raise InputError(
            f"There is no model called {reference!r}. Choose from {choices} or all, "
            "name one of pyKT's as pykt:NAME, or name your own as package.module:Class."
        )

    from ktray.models.contract import check_model_class

    model = _IN_MEMORY[reference] if reference in _IN_MEMORY else _import_user_model(reference)
    taken_names = (*MODELS, *NAMED_SPACES, ENSEMBLE, "all")  # A user's model may have none of them.
    return check_model_class(model, reference, taken_names)


def _import_user_model(reference: str) -> object:
    """Import what `module:Class` names, from an installed package or the working folder."""
    working_folder = str(Path.cwd())
    if working_folder not in sys.path:  # `python -m` looks there, but the `ktray` command does not.
        sys.path.append(working_folder)
    try:
        return pkgutil.resolve_name(reference)
    except Exception as error:  # Importing runs the user's code.
        message = f"Cannot import the model {reference}: {describe_fault(error)}."
        if isinstance(error, ModuleNotFoundError):
            message += " The module must be installed, or be in the working folder."
        raise InputError(message) from error
