"""This module removes student ids and credentials from text, since a report is passed around."""

import re

from ktray.errors import without_secrets

# Text in quotes, as `repr` writes it. The word "column" before it marks it as a column's name.
_QUOTED_TEXT = re.compile(
    r"""
    (?<!\w)  # An apostrophe within a word opens no quote.
    (?P<column>column[ ])?
    (?: '(?:[^'\\]|\\.)*' | "(?:[^"\\]|\\.)*" )
    """,
    re.VERBOSE,
)
_URI_AFTER_SCHEME = re.compile(r"(?<=://)(?P<user>[^\s/@]*@)?(?P<path>[^?\s]*)(?P<query>\?\S*)?")


def redact(message: str) -> str:
    """Remove student ids and the private parts of URIs from a warning or a note.

    ktray's messages put ids in quotes. So in a message that mentions students, all quoted text but
    the names of columns is replaced by "[id]".
    """
    if "student" in message:
        message = _QUOTED_TEXT.sub(_hide_unless_column_name, message)
    return redact_uris(message)


def redact_uris(text: str) -> str:
    """Remove each URI's user, password and query, which can name a private endpoint.

    For example, "s3://key:secret@bucket/log.csv?token=abc" becomes "s3://bucket/log.csv".
    """
    return _URI_AFTER_SCHEME.sub(r"\g<path>", without_secrets(text))


def _hide_unless_column_name(quoted: re.Match[str]) -> str:
    return quoted.group() if quoted["column"] else "[id]"
