"""Detect skill ids such as `a;b` or `10_11`, which are probably lists of several skills.

Without --skill-separator, each combination would be modelled as a skill of its own. ktray's own
separator, `SKILL_SEPARATOR` (`~~`), is always split at. So a user who gives that as
--skill-separator splits nothing further, and turns this check off.
"""

import re

import numpy as np

from ktray.data.interactions import SKILL_SEPARATOR, Interactions, SkillSource

_POSSIBLE_SEPARATOR = re.compile(r"[;,|_]|(?<=\d) (?= *\d)")  # A space counts between digits.
_MIN_SHARE_OF_RESPONSES = 0.01


def unsplit_skill_lists(interactions: Interactions) -> list[str]:
    """Return a message if 1% of the responses have a skill that looks like a list, else none."""
    # Where items serve as skills, an id such as `10_11` is one item.
    if interactions.options.skill_separator or interactions.skill_source == SkillSource.ITEMS:
        return []
    separator_of_skill = _find_list_like_skills(interactions.skills)
    if not separator_of_skill:
        return []

    cells = interactions.table["skill"].array
    category_has_list = []
    for skill_set in cells.categories:
        skills = skill_set.split(SKILL_SEPARATOR)
        category_has_list.append(any(skill in separator_of_skill for skill in skills))
    share_of_responses = np.array(category_has_list)[cells.codes].mean()
    if share_of_responses < _MIN_SHARE_OF_RESPONSES:
        return []

    example, separator = next(iter(separator_of_skill.items()))
    return [
        f'The skill {example!r} may be several. If so, give --skill-separator "{separator}". '
        f'If it is one, give --skill-separator "{SKILL_SEPARATOR}".'
    ]


def _find_list_like_skills(skills: list[str]) -> dict[str, str]:
    """Map each skill id that looks like a list to the character that separates its parts."""
    known_skills = {skill.strip("{}") for skill in skills}  # PostgreSQL writes a list as {1,2}.
    # If all ids have equally many parts, as 3_1, 3_2 and 4_1 do, they are taken for the numbers of
    # a book's sections. Real lists would vary in length.
    underscore_counts = {skill.count("_") for skill in known_skills}
    are_section_numbers = len(known_skills) > 2 and len(underscore_counts) == 1

    separator_of_skill = {}
    for skill in skills:
        separator = _guess_separator(skill, known_skills, are_section_numbers)
        if separator is not None:
            separator_of_skill[skill] = separator
    return separator_of_skill


def _guess_separator(skill: str, known_skills: set[str], are_section_numbers: bool) -> str | None:
    """Return the character that seems to join several skills in this id, or None.

    An id looks like a list if its parts are numbers, or occur as skills by themselves.
    `are_section_numbers` says that ids such as 3_1 mean chapter 3, section 1. Braces enclose a list
    that PostgreSQL wrote, as in {1,2}.
    """
    match = _POSSIBLE_SEPARATOR.search(skill)
    if match is None:
        return None
    separator = match.group()
    parts = [part.strip() for part in skill.strip("{}").split(separator)]
    all_are_numbers = all(part.isdigit() for part in parts)
    all_are_skills = all(part in known_skills for part in parts)

    if separator == "_":  # It also occurs in names such as add_fractions.
        is_list = all_are_skills or (all_are_numbers and not are_section_numbers)
    elif separator == ",":  # It also occurs in names such as "Area, irregular".
        is_list = all_are_skills or all_are_numbers or skill.startswith("{")
    else:
        is_list = all_are_numbers or any(part in known_skills for part in parts)
    return separator if is_list else None
