"""The limits on how much data ktray reads, and checks that raise an `InputError` beyond them."""

from ktray.errors import InputError

MAX_ROWS = 250_000_000  # The largest public log, Riiid's, has 100 million rows.
MAX_SKILLS = 250_000
MAX_SKILLS_PER_RESPONSE = 100
MAX_CATEGORIES = 10_000  # in one column of --known-before or --known-after
MAX_COLUMNS = 16_384
MAX_LINE = 8 << 20  # characters in one line of a text file
MAX_SIMULATED_ROWS = 12_000_000
MIN_STUDENTS = 10  # for a search

_MAX_COMPRESSION_RATIO = 200  # Real logs shrink to about a twentieth of their size.
_ALWAYS_ALLOWED_UNPACKED_BYTES = 100 << 20


def check_rows(rows: int, source: str) -> None:
    """Raise if there are too many rows. `source` names the data in the message."""
    if rows > MAX_ROWS:
        raise InputError(
            f"{source} has more than {MAX_ROWS:,} rows, which is the limit. "
            "Use a sample of the students."
        )


def check_unpacked(unpacked_bytes: int, stored_bytes: int, source: str) -> None:
    """Raise if a compressed file unpacks to far more than a real log would, as a zip bomb does."""
    allowed_bytes = max(_ALWAYS_ALLOWED_UNPACKED_BYTES, _MAX_COMPRESSION_RATIO * stored_bytes)
    if unpacked_bytes > allowed_bytes:
        raise InputError(
            f"{source} unpacks to more than {_MAX_COMPRESSION_RATIO} times its size, which is the "
            "limit. If it does hold a log, give that as a plain CSV file."
        )


def check_skills(skills: int, source: str) -> None:
    """Raise if there are too many distinct skills, which mostly means a wrong skill column."""
    if skills > MAX_SKILLS:
        raise InputError(
            f"{source} has more than {MAX_SKILLS:,} distinct skills, which is the limit. "
            "Check --skill-column, or give the items' skills with --items."
        )


def check_skills_per_response(skills: int, source: str) -> None:
    """Raise if one response has too many skills."""
    if skills > MAX_SKILLS_PER_RESPONSE:
        raise InputError(
            f"{source} has a response with {skills:,} skills, and the limit is "
            f"{MAX_SKILLS_PER_RESPONSE}. Check --skill-column."
        )
