"""The errors that the command line shows as a message, without a traceback."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

# The `key:secret@` in `s3://key:secret@bucket`. A secret may hold a slash. The negative lookahead
# spares a port followed by a path with an e-mail address, as in `hdfs://host:8020/ann@school.org`.
_CREDENTIALS_BEFORE_HOST = re.compile(
    r"(?<=://)[^\s:/@\"]*:(?!\d+/[^?\s]*@[^/?\s]*\.\w+)[^\s\"?]*@"
)
# A parameter of a URI's query, such as `secret_key=…&`.
_CREDENTIALS_IN_QUERY = re.compile(
    r"(?<=[?&])\w*(?:key|secret|token|sig|password|credential)\w*=[^\s&\"']*&?", re.IGNORECASE
)


def without_secrets(text: str) -> str:
    """Return text with the keys, passwords and tokens removed from every URI in it."""
    if "://" not in text:
        return text
    text = _CREDENTIALS_BEFORE_HOST.sub("", text)
    return _CREDENTIALS_IN_QUERY.sub("", text)


class KtrayError(Exception):
    """The base class of the errors that ktray raises for bad input, or for a fault outside itself.

    The message says what is wrong and what to do next. It never holds the credentials of a URI.
    """

    exit_code = 1

    def __init__(self, *args: object) -> None:
        safe_args = [without_secrets(arg) if isinstance(arg, str) else arg for arg in args]
        super().__init__(*safe_args)


class InputError(KtrayError):
    """A mistake in a flag, a setting or a file. The message says what to do next."""

    exit_code = 2


class StorageError(KtrayError):
    """A file could not be read or written."""


class DeviceError(KtrayError):
    """A GPU does not work."""


class InstallationError(KtrayError):
    """A library that ktray needs is missing, or an unsuitable version of it is loaded."""


class Interrupted(KtrayError):
    """A search was stopped on request, and can be resumed."""

    exit_code = 130  # as a shell reports Ctrl-C


@contextmanager
def requires_extra(extra: str) -> Iterator[None]:
    """Turn a failed import in the `with` block into advice to install `ktray[extra]`."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise InputError(
            f'This needs {error.name}: pip install "ktray[{extra}]", or in a clone, '
            f"uv run --extra {extra} ktray ..."
        ) from error
