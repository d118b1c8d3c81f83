"""Write a command so that the user can paste it into a shell of the system that ktray runs on."""

import re
import shlex
import sys
from collections.abc import Iterable

_PLAIN_ON_WINDOWS = re.compile(r"[\w+=:./-]+")
_EXPANDED_BY_POWERSHELL = re.compile(r"`|\$[\w({?^$]")  # even within double quotes
_BACKSLASHES_BEFORE_QUOTE = re.compile(r'\\+(?="|$)')


def shell_command(words: Iterable[str]) -> str:
    """Join words into a command, and quote those that a shell would split or interpret."""
    if sys.platform == "win32":
        return " ".join(_quote_for_windows(word) for word in words)
    return shlex.join(words)


def _quote_for_windows(word: str) -> str:
    """Quote a word if need be, with the double quotes that both cmd.exe and PowerShell know."""
    if _PLAIN_ON_WINDOWS.fullmatch(word):
        return word
    if _EXPANDED_BY_POWERSHELL.search(word):  # No spelling suits both, and PowerShell might run it.
        return "'" + word.replace("'", "''") + "'"
    # Windows programs take a backslash for an escape only if a quote follows it.
    escaped = _BACKSLASHES_BEFORE_QUOTE.sub(r"\g<0>\g<0>", word).replace('"', '""')
    return f'"{escaped}"'
