"""Refuse to run on a data library that is too old, as a notebook may hold one after an upgrade.

Such a library need not raise an error. With pandas 2, an empty cell would be read as a skill.
"""

import functools
import re
import sys
from importlib import metadata

from ktray.errors import InstallationError

OLDEST_VERSIONS = {"numpy": "2.0", "pandas": "3.0", "pyarrow": "21"}  # as in pyproject.toml


@functools.cache  # Once passed, the check is not repeated.
def check_library_versions() -> None:
    """Raise `InstallationError` if this process would use too old a data library."""
    for library, oldest in OLDEST_VERSIONS.items():
        version = _version_in_use(library)
        if version is not None and _numbers(version) < _numbers(oldest):
            raise InstallationError(
                f"ktray needs {library} {oldest} or later, and this process has {version}. If you "
                "have just installed ktray from a notebook, restart the session (its kernel). "
                f'Otherwise run: pip install "{library}>={oldest}"'
            )


def _version_in_use(library: str) -> str | None:
    """Return the version that is loaded, else the one that is installed, without importing it."""
    if sys.modules.get(library) is not None:
        return sys.modules[library].__version__
    try:
        return metadata.version(library)
    except metadata.PackageNotFoundError:
        return None


def _numbers(version: str) -> list[int]:
    """Turn "2.10.1" into [2, 10, 1], which compares as versions do."""
    return [int(number) for number in re.findall(r"\d+", version)]
