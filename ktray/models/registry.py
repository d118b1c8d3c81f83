"""Models by name. A user's own is named by its place: `package.module:Class`."""

import dataclasses
import pkgutil
import re
import sys
import traceback
from pathlib import Path
from typing import TYPE_CHECKING

from ktray.errors import InputError

if TYPE_CHECKING:
    from ktray.models.base import Model

BASELINE = "mean"
ENSEMBLE = "ensemble"
MODELS = {
    "dkvmn": "ktray.models.dkvmn:DKVMN",
    "sakt": "ktray.models.sakt:SAKT",
    "dkt": "ktray.models.dkt:DKT",
    "akt": "ktray.models.akt:AKT",
    "trees": "ktray.models.trees:Trees",
    "simplekt": "ktray.models.simplekt:SimpleKT",
    "bkt": "ktray.models.bkt:BKT",
    "logistic": "ktray.models.logistic:Logistic",
    BASELINE: "ktray.models.mean:Mean",
}
# Built-in spaces that are rows of their own, and the model that each searches.
NAMED_SPACES = {f"{model}-history": model for model in ("dkvmn", "sakt", "dkt")}
DEFAULT_MODELS = ("dkvmn", "sakt", "dkvmn-history", "sakt-history", "dkt-history", "trees")
MODELS_FOR_LARGER_LOGS = ("akt",)  # It seldom wins, but adds to the ensemble.
_CALLERS = {"ktray", "torch", *sys.stdlib_module_names}  # what lies between us and a user's code
_IN_MEMORY: dict[str, type] = {}  # classes that no other process could import, as a notebook's


def reference_of(model: type) -> str:
    """The text by which a class is found again."""
    reference = f"{model.__module__}:{model.__qualname__}"
    if model.__module__ == "__main__" or "<locals>" in reference:
        _IN_MEMORY[reference] = model
    return next((name for name, place in MODELS.items() if place == reference), reference)


def is_in_memory(reference: str) -> bool:
    return reference in _IN_MEMORY or reference.startswith("__main__:")


def find_model(reference: str) -> "type[Model]":
    if reference in _IN_MEMORY:
        return _checked(_IN_MEMORY[reference], reference)
    if reference in MODELS:
        return pkgutil.resolve_name(MODELS[reference])
    if ":" not in reference:
        known = ", ".join([*MODELS, *NAMED_SPACES])
        raise InputError(
            f"There is no model called {reference!r}. Choose from {known} or all, "
            "or name your own as package.module:Class."
        )
    if (here := str(Path.cwd())) not in sys.path:  # `python -m` looks there, but `ktray` would not.
        sys.path.append(here)
    try:
        found = pkgutil.resolve_name(reference)
    except Exception as error:  # Importing runs the user's code.
        absent = isinstance(error, ModuleNotFoundError)
        advice = " The module must be installed, or be in the working folder." * absent
        raise InputError(
            f"Cannot import the model {reference}: {describe_fault(error)}.{advice}"
        ) from error
    return _checked(found, reference)


def describe_fault(error: Exception) -> str:
    """On one line, after the last place in the user's own package that it passed through."""
    own, place = None, ""
    for frame, line in traceback.walk_tb(error.__traceback__):
        package = frame.f_globals.get("__name__", "").partition(".")[0]
        file = Path(frame.f_code.co_filename)
        if package not in _CALLERS and own in (None, package) and file.suffix == ".py":
            own, place = package, f"{file.name}, line {line}"
    return ": ".join(filter(None, [place, type(error).__name__, " ".join(str(error).split())]))


def _checked(found: object, reference: str) -> "type[Model]":
    from ktray.models.base import Model

    if not (isinstance(found, type) and issubclass(found, Model)):
        raise InputError(f"{reference} must be a subclass of ktray.Model.")
    if not dataclasses.is_dataclass(getattr(found, "Settings", None)):
        raise InputError(f"{reference} needs a dataclass as its `Settings` attribute.")
    if found.forward is Model.forward:
        raise InputError(f"{reference} needs a method `forward(self, skills, correct, items)`.")
    name = getattr(found, "name", "")
    if not re.fullmatch(r"[a-z][a-z0-9_-]*", str(name)) or name in (
        *MODELS,
        *NAMED_SPACES,
        ENSEMBLE,
        "all",
    ):
        raise InputError(
            f"{reference} needs a `name` of its own, in lower-case letters, digits, - and _, "
            f"not {name!r}."
        )
    return found
