"""Describe an error in a model's code on one line, with the file and line where it happened."""

import linecache
import sys
import traceback
from pathlib import Path
from typing import NamedTuple

_FRAMEWORK_PACKAGES = {"ktray", "torch", *sys.stdlib_module_names}


class _Call(NamedTuple):
    """One line of a traceback."""

    package: str  # the top-level package or module, such as `pykt`
    location: str  # such as `pykt/models/dkt.py, line 30`
    code: str  # what that line says


def describe_fault(error: BaseException) -> str:
    """Describe an error in a user's code on one line: `my_model.py, line 7: KeyError: 'dim'`."""
    pieces = (locate_fault(error), type(error).__name__, " ".join(str(error).split()))
    return ": ".join(piece for piece in pieces if piece)


def locate_fault(error: BaseException) -> str:
    """Name the traceback's innermost line outside ktray, PyTorch and the standard library.

    The model's own package is the first such package in the traceback. If the error lies in
    another, such as that of a wrapped class, the model's line that led there is named too. Without
    any such line, return the empty string.
    """
    calls = _calls_outside_frameworks(error)
    if not calls:
        return ""
    innermost = calls[-1]
    calls_in_model = [call for call in calls if call.package == calls[0].package]
    if innermost == calls_in_model[-1]:
        return innermost.location
    return f"{innermost.location}, called from {calls_in_model[-1].location}"


def quote_faulty_code(error: BaseException) -> str:
    """Return the code on the line that `locate_fault` names first, or the empty string."""
    calls = _calls_outside_frameworks(error)
    return calls[-1].code if calls else ""


def _calls_outside_frameworks(error: BaseException) -> list[_Call]:
    """List the traceback's lines outside ktray, PyTorch and Python itself, the outermost first."""
    calls = []
    for frame, line in traceback.walk_tb(error.__traceback__):
        package = frame.f_globals.get("__name__", "").partition(".")[0]
        file = Path(frame.f_code.co_filename)
        if package in _FRAMEWORK_PACKAGES or file.suffix != ".py":
            continue
        # A package's file is named with its folders, since many packages have a `utils.py`.
        parent_package = frame.f_globals.get("__package__") or ""
        path = Path(*parent_package.split("."), file.name).as_posix()
        code = linecache.getline(frame.f_code.co_filename, line).strip()
        calls.append(_Call(package, f"{path}, line {line}", code))
    return calls
