"""How much data ktray takes. The largest public log, Riiid's, has 100 million rows."""

from ktray.errors import InputError

MAX_ROWS = 250_000_000
MAX_SKILLS = 250_000
MAX_SKILLS_A_RESPONSE = 100
MIN_STUDENTS = 10


def check_rows(rows: int, source: str) -> None:
    if rows > MAX_ROWS:
        raise InputError(
            f"{source} has more than {MAX_ROWS:,} rows, which is the limit. "
            "Use a sample of the students."
        )


def check_skills(skills: int, source: str) -> None:
    if skills > MAX_SKILLS:
        raise InputError(
            f"{source} has more than {MAX_SKILLS:,} distinct skills, which is the limit. "
            "Check --skill-column, or give the items' skills with --items."
        )


def check_skills_a_response(skills: int, source: str) -> None:
    if skills > MAX_SKILLS_A_RESPONSE:
        raise InputError(
            f"{source} has a response with {skills:,} skills, and the limit is "
            f"{MAX_SKILLS_A_RESPONSE}. Check --skill-column."
        )
