"""Decide from a table's header which column plays which role: student, skill, outcome and so on.

A flag such as --student-column decides first. The table's known layout fills the roles that are
left, and the usual names in `layouts.GENERIC_TABLE` fill the rest.

- A *layout* describes a known platform's export, such as DataShop's. `layouts.py` lists the roles.
- A role has *positions* in the header: one, or several if columns are joined, as in `date + time`.
- The role `bundle` is an id shared by answers that were handed in together.
- The *item table* is the file of --items. The column flags apply both to it and to the log.
- *User columns* are those that --known-before and --known-after name, as inputs for the models.
- The flag value `NO_COLUMN` ("none") leaves a role empty, whereas a role without a flag is guessed.
  `--student-column file` (`FILE`) says that each file is one student.
- A *remembered* flag was not typed for this log but carried over, mostly from a model's training,
  and is dropped where it does not fit.
- `reading.is_format_2` means that the log is for a run stored by an older ktray, which must read
  logs as it did then, without newer rules.
"""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace

from ktray.data.options import BEFORE, COLUMN_ROLES, ReadOptions
from ktray.data.readers.columns import FILE, NO_COLUMN, Columns
from ktray.data.readers.layouts import (
    COMPANION_LAYOUTS,
    GENERIC_TABLE,
    ITEM_LAYOUTS,
    LOG_LAYOUTS,
    MOODLE_SCORES,
    Layout,
)
from ktray.data.readers.names import (
    Positions,
    find_column,
    normalized_column_name,
    normalized_names,
)
from ktray.data.readers.sample import Sample
from ktray.data.readers.unreadable_tables import (
    find_value_in_header,
    missing_header_error,
    refuse_canvas_quiz,
    refuse_gradebook,
    refuse_missing_header,
)
from ktray.data.reading import Reading
from ktray.errors import InputError

_ROLES_THAT_MAY_SHARE_A_COLUMN = ("item", "key", "tie_group")
_ROLES_IN_AN_ITEM_TABLE = ("item", "skill", "skill_name", "key", "bundle")
# DataShop calls a skill a knowledge component (KC), and has a column `KC (name)` for each model.
_KC_MODEL = re.compile(r"KC\s*\(.*\)", re.IGNORECASE)
_MAX_NAMES_SHOWN = 40
_MAX_NAME_LENGTH_SHOWN = 60
_UNDECODABLE_CHARACTER = "\ufffd"


def _collect_known_names() -> set[str]:
    """Return every column name that any layout mentions, normalized for matching."""
    names: set[str] = set()
    for layout in (*LOG_LAYOUTS, GENERIC_TABLE, *ITEM_LAYOUTS):
        for name_list in (layout.signature, *layout.roles.values()):
            names.update(normalized_names(name_list))
    return names


_KNOWN_NAMES = _collect_known_names()


def response_columns(
    source: str, header: Sequence[str], sample: Sample, reading: Reading
) -> Columns:
    """Assign roles to the columns of a log of answers, or raise if a required one is missing.

    `sample` holds the table's first rows, and `source` names it in errors.
    """
    layout = _recognize_layout(header, LOG_LAYOUTS)
    if not reading.is_format_2:
        refuse_canvas_quiz(source, header)
        flagged_names = _column_flags(reading).values()
        refuse_missing_header(source, header, sample, _KNOWN_NAMES, flagged_names)

    flags = _column_flags_for_log(header, reading)
    if flags.get("student") == FILE and not find_column(header, FILE):
        layout = replace(layout, file_is_student=True)
        flags["student"] = NO_COLUMN

    roles = _assign_roles(source, header, layout, flags)
    if "correct" not in roles:
        roles |= _find_moodle_outcomes(header, sample)
    if "skill" in flags:
        roles_without_flags = _assign_roles(source, header, layout, {})
        if roles.get("skill") != roles_without_flags.get("skill"):
            # The layout's separator and skill names belong to the layout's own skill column.
            layout = replace(layout, skill_separator="")
            roles.pop("skill_name", None)
    elif "skill" not in roles and not reading.item_table_has_skills:
        roles |= _find_only_kc_model(source, header)
    if roles.get("skill_name") == roles.get("skill"):  # The names themselves serve as the ids.
        roles.pop("skill_name", None)
    if len(roles.get("skill", ())) == 1:
        # DataShop repeats the skill column, under the same name, for each further skill.
        roles["skill"] = _positions_named(header, header[roles["skill"][0]])

    _require_roles(source, header, roles, _roles_required_of_log(layout, roles, reading))
    user_columns = _find_user_columns(source, header, reading)
    for column, positions in user_columns.items():
        if column.startswith(BEFORE) and positions == roles["correct"]:
            raise InputError(f"--known-before names the outcome of {source}. Leave it out.")
    return Columns(layout, header, roles | user_columns)


def _column_flags_for_log(header: Sequence[str], reading: Reading) -> dict[str, str]:
    """Return role → column name for the column flags, without those meant for the item table."""
    flags = _column_flags(reading)
    if reading.item_table_has_skills:
        flags.pop("skill", None)  # --skill-column names a column of the item table.
        # If the user gave --items, the log's own skills are ignored. If it is only remembered, the
        # table may not list this log's items, so the log's skills are still read as a fallback.
        if "items" not in reading.remembered:
            flags["skill"] = NO_COLUMN
            flags["skill_name"] = NO_COLUMN
    if reading.items and _names_missing_column(flags, "bundle", header):
        flags["bundle"] = NO_COLUMN  # It may be a column of the item table.
    return flags


def _roles_required_of_log(layout: Layout, roles: Collection[str], reading: Reading) -> list[str]:
    """List the roles that a log must have: student, item or skill, and outcome."""
    required = [] if layout.file_is_student else ["student"]
    has_items_flag = bool(reading.items) and "items" not in reading.remembered
    # --items is joined on the item column, so it needs one. Otherwise either column will do, since
    # items can serve as skills.
    required.append("item" if has_items_flag or "item" in roles else "skill")
    required.append("correct")
    return required


def companion_columns(source: str, header: Sequence[str], reading: Reading) -> Columns | None:
    """Assign roles to the columns of a companion table, or return None if this is not one.

    A companion table holds no answers. It adds columns to the answers in another file of its
    folder, as Eedi's answer metadata adds their dates.
    """
    layout = _recognize_layout(header, COMPANION_LAYOUTS)
    if not layout.is_companion:
        return None
    outcome_names = normalized_names(GENERIC_TABLE.roles["correct"])
    if any(normalized_column_name(name) in outcome_names for name in header):
        return None  # It has outcomes, so it is a log that happens to have these columns too.
    roles = {role: find_column(header, name) for role, name in layout.roles.items()}
    if reading.time_column == NO_COLUMN:
        del roles["time"]
    return Columns(layout, header, roles | _find_user_columns(source, header, reading))


def item_columns(source: str, header: Sequence[str], reading: Reading) -> Columns:
    """Assign roles to the columns of the --items table, which has items' skills or attributes."""
    layout = _recognize_layout(header, ITEM_LAYOUTS)
    user_columns = _find_user_columns(source, header, reading)
    # A table that supplies user columns is of use without skills. A remembered one may have been
    # such a table.
    may_lack_skills = bool(user_columns) or "items" in reading.remembered
    flags = _column_flags_for_item_table(header, reading, may_lack_skills)
    roles = {
        role: positions
        for role, positions in _assign_roles(source, header, layout, flags).items()
        if role in _ROLES_IN_AN_ITEM_TABLE
    }

    # A table may have both `id` and, say, `question`. Which of them holds the log's items shows
    # only beside the log, so both are read, and `cleaning/item_key.py` chooses.
    id_column = find_column(header, "id") or find_column(header, "pk")
    if id_column and not reading.is_format_2:
        if "item" not in roles:
            roles["item"] = id_column
        elif id_column != roles["item"]:
            roles["id"] = id_column

    # The column of names may not describe the skills that a flag chose, or may itself be the ids.
    if "skill" in flags or roles.get("skill_name") == roles.get("skill"):
        roles.pop("skill_name", None)
    _require_roles(source, header, roles, ["item"] if may_lack_skills else ["item", "skill"])
    return Columns(layout, header, roles | user_columns)


def _column_flags_for_item_table(
    header: Sequence[str], reading: Reading, may_lack_skills: bool
) -> dict[str, str]:
    """Return role → column name for the column flags, without those meant only for the log.

    A flag that names a column which this table lacks is taken to be meant for the log. A missing
    --skill-column stays, and so causes an error, only if the user typed it and skills are required.
    """
    flags = {
        role: name
        for role, name in _column_flags(reading).items()
        if role in _ROLES_IN_AN_ITEM_TABLE
    }
    if reading.is_format_2 or _names_missing_column(flags, "bundle", header):
        flags["bundle"] = NO_COLUMN
    if _names_missing_column(flags, "item", header):
        del flags["item"]  # The table's own name for the items is guessed.
    if _names_missing_column(flags, "skill", header):
        if may_lack_skills:
            flags["skill"] = NO_COLUMN
        elif "skill_column" in reading.remembered:
            del flags["skill"]
    return flags


def forget_missing_columns(reading: Reading, header: Sequence[str]) -> Reading:
    """Drop the column flags that a model remembers from training, if they do not fit this header.

    Flags that the user gives for this log are never dropped.
    """
    flags = _column_flags(reading)  # A flag that is taken out of these is not checked, and stays.
    if reading.item_table_has_skills:
        flags.pop("skill", None)  # --skill-column names a column of the item table.
    if flags.get("student") == FILE and not _has_usual_column("student", header):
        del flags["student"]  # With no column of students, each file is still one student.

    unfit_roles = [
        role for role, name in flags.items() if name != NO_COLUMN and not find_column(header, name)
    ]
    # If columns are missing, this is another kind of export than the training data. It may have
    # usable times, so a remembered `--time-column none` is dropped too.
    if unfit_roles and flags.get("time") == NO_COLUMN:
        unfit_roles.append("time")
    # `--skill-column none` lets the items serve as skills, so it needs a column of items.
    if flags.get("skill") == NO_COLUMN and "skill_column" in reading.remembered:
        has_flagged_items = bool(find_column(header, flags.get("item", "")))
        if not has_flagged_items and not _has_usual_column("item", header):
            unfit_roles.append("skill")
    return reading.without_remembered(*(f"{role}_column" for role in unfit_roles))


def known_names_in(cells: Iterable[str], options: ReadOptions) -> set[str]:
    """Return, normalized, the cells of a row that name a column of any layout or of a flag."""
    names = {normalized_column_name(cell) for cell in cells}
    flagged_names = {normalized_column_name(name) for name in _column_flags(options).values()}
    return (names & _KNOWN_NAMES) | (names & flagged_names)


def describe_header(header: Sequence[str]) -> str:
    """Return a sentence that lists a table's columns, for an error about a missing column."""
    names = ", ".join(repr(name[:_MAX_NAME_LENGTH_SHOWN]) for name in header[:_MAX_NAMES_SHOWN])
    if len(header) > _MAX_NAMES_SHOWN:
        names += ", …"
    sentence = f"Its columns are {names}."
    if _UNDECODABLE_CHARACTER in names:
        sentence += " If they look garbled, give --encoding."
    return sentence


def _column_flags(options: ReadOptions) -> dict[str, str]:
    """Return role → column name for each flag of the form --ROLE-column that is set."""
    names = {role: getattr(options, f"{role}_column") for role in COLUMN_ROLES}
    return {role: name for role, name in names.items() if name}


def _names_missing_column(flags: Mapping[str, str], role: str, header: Sequence[str]) -> bool:
    """Tell whether the role's flag is set, and names a column that the header does not have."""
    return role in flags and not find_column(header, flags[role])


def _recognize_layout(header: Sequence[str], layouts: Iterable[Layout]) -> Layout:
    """Return the first layout whose signature columns are all in the header, or the generic one."""
    names = {normalized_column_name(name) for name in header}
    for layout in layouts:
        if names.issuperset(normalized_names(layout.signature)):
            return layout
    return GENERIC_TABLE


def _has_usual_column(role: str, header: Sequence[str]) -> bool:
    """Tell whether a log with this header has a column that plays the role without any flag."""
    layout = _recognize_layout(header, LOG_LAYOUTS)
    names = layout.names_for(role) + GENERIC_TABLE.names_for(role)
    return any(find_column(header, name) for name in names)


def _positions_named(header: Sequence[str], name: str) -> Positions:
    return tuple(position for position, column in enumerate(header) if column == name)


def _assign_roles(
    source: str, header: Sequence[str], layout: Layout, flags: Mapping[str, str]
) -> dict[str, Positions]:
    """Return role → positions, taken from the flags, then the layout, then the usual names."""
    roles = _find_flagged_columns(source, header, flags)
    flagged_columns = set(roles.values())
    for known_layout in (layout, GENERIC_TABLE):
        for role in known_layout.roles:
            if role in roles or role in flags:
                continue
            for name in known_layout.names_for(role):
                positions = find_column(header, name)
                # A column that a flag took gets no second role, with a few exceptions: with
                # `--skill-column question`, say, that column may also hold the items.
                is_free = positions not in flagged_columns or role in _ROLES_THAT_MAY_SHARE_A_COLUMN
                if positions and is_free:
                    roles[role] = positions
                    break
    # The role "answer" is an answer's id. A column such as `log_id` is none if it holds the times.
    if roles.get("answer") == roles.get("time"):
        roles.pop("answer", None)
    _refuse_duplicate_names(source, header, roles)
    return roles


def _find_flagged_columns(
    source: str, header: Sequence[str], flags: Mapping[str, str]
) -> dict[str, Positions]:
    """Return role → positions for the columns that flags name, and raise if one is missing."""
    roles = {}
    for role, name in flags.items():
        if positions := find_column(header, name):
            roles[role] = positions
        elif name != NO_COLUMN:
            _refuse_header_of_values(source, header)  # a better error, if there is no header
            raise InputError(
                f"{source} has no column {name!r}, which --{role}-column names. "
                f"{describe_header(header)}"
            )
    return roles


def _find_user_columns(
    source: str, header: Sequence[str], options: ReadOptions
) -> dict[str, Positions]:
    """Return `before:NAME` or `after:NAME` → positions, for --known-before and --known-after.

    A column that this table lacks is left out, since it may be in the item table or a companion.
    """
    user_columns = {}
    for column, name in options.user_columns.items():
        if positions := find_column(header, name):
            user_columns[column] = positions
    _refuse_duplicate_names(source, header, user_columns)
    for positions, times_named in Counter(user_columns.values()).items():
        if times_named > 1:
            raise InputError(
                f"--known-before and --known-after name the column {header[positions[0]]!r} twice. "
                "Name it once."
            )
    return user_columns


def _find_moodle_outcomes(header: Sequence[str], sample: Sample) -> dict[str, Positions]:
    """Return {"correct": positions} for the first column with words such as `gradedright`, or {}.

    Moodle calls this column just `state`, so only its cells can identify it.
    """
    for position in range(len(header)):
        if any(cell in MOODLE_SCORES for cell in sample.cells(position)):
            return {"correct": (position,)}
    return {}


def _find_only_kc_model(source: str, header: Sequence[str]) -> dict[str, Positions]:
    """Return {"skill": positions} for DataShop's column `KC (…)`, or {} if there is none.

    DataShop calls a skill a knowledge component (KC), and has such a column for each *KC model*, a
    way of assigning skills to steps. Raise if there are several, as the user must choose.
    """
    kc_models = [name for name in dict.fromkeys(header) if _KC_MODEL.fullmatch(name)]
    if not kc_models:
        return {}
    if len(kc_models) > 1:
        names = ", ".join(repr(name) for name in kc_models)
        raise InputError(
            f"{source} has several skill models: {names}. Choose one with --skill-column."
        )
    return {"skill": (header.index(kc_models[0]),)}


def _refuse_duplicate_names(
    source: str, header: Sequence[str], roles: Mapping[str, Positions]
) -> None:
    """Raise if a used column shares its name with another, as only DataShop's skill columns may."""
    for positions in roles.values():
        name = header[positions[0]]
        if header.count(name) > 1 and not _KC_MODEL.fullmatch(name):
            raise InputError(f"{source} has two columns called {name!r}. Rename one.")


def _refuse_header_of_values(source: str, header: Sequence[str]) -> None:
    """Raise if the supposed header is a row of data, in which no flag could name a column."""
    value = find_value_in_header(header)
    # A known column name shows that the row is a header. "correct" does not, since it may also be
    # the outcome in a row of data.
    names = {normalized_column_name(name) for name in header}
    known_names = (names & _KNOWN_NAMES) - {"correct"}
    if value is not None and not known_names:
        raise missing_header_error(source, value)


def _require_roles(
    source: str, header: Sequence[str], roles: Collection[str], required: Sequence[str]
) -> None:
    """Raise if a required role has no column, and name the likeliest cause."""
    missing = [role for role in required if role not in roles]
    if not missing:
        return
    # These raise a better error for a table with a column for each question, or with no header.
    if "skill" in missing or "correct" in missing:
        refuse_gradebook(source, header, has_student="student" in roles)
    _refuse_header_of_values(source, header)

    flags = ", ".join(f"--{role}-column" for role in missing)
    advice = f"Say which with {flags}."
    if "student" in missing:
        advice += f" If each file is one student, give --student-column {FILE}."
    raise InputError(
        f"Cannot tell which column of {source} is: {', '.join(missing)}. {describe_header(header)} "
        f"{advice} A table needs a header, and a row for each answer."
    )
