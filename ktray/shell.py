"""Write a command so that the user can paste it into a shell of the system that ktray runs on."""

import re
import shlex
import sys
from collections.abc import Iterable

_PLAIN_ON_WINDOWS = re.compile(r"[\w+=:./-]+")
_BACKSLASHES_BEFORE_QUOTE = re.compile(r'\\+(?="|$)')


def shell_command(words: Iterable[str]) -> str:
    """Join words into a command, and quote those that a shell would split or interpret."""
    if sys.platform == "win32":
        return " ".join(_quote_for_windows(word) for word in words)
    return shlex.join(words)


def _quote_for_windows(word: str) -> str:
    """Put a word in double quotes if it needs any. cmd.exe knows no single quotes."""
    if _PLAIN_ON_WINDOWS.fullmatch(word):
        return word
    # Windows programs take a backslash for an escape only if a quote follows it.
    escaped = _BACKSLASHES_BEFORE_QUOTE.sub(r"\g<0>\g<0>", word).replace('"', '""')
    return f'"{escaped}"'
