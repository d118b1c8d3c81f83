"""Which column of a table plays which role."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from ktray.data.options import BEFORE, COLUMN_ROLES, ReadOptions
from ktray.data.readers.layouts import (
    COMPANIONS,
    ITEM_LAYOUTS,
    LAYOUTS,
    MOODLE_SCORES,
    PYKT,
    TABLE,
    Layout,
)
from ktray.data.readers.names import find, key, keys
from ktray.data.readers.sample import Sample
from ktray.data.readers.shapes import (
    missing_header_error,
    refuse_canvas_quiz,
    refuse_gradebook,
    refuse_missing_header,
    value_in,
)
from ktray.data.reading import Reading
from ktray.errors import InputError

NONE = "none"
FILE = "file"  # as --student-column: each file is one student
_MAY_SHARE = ("item", "key", "tie_group")  # their column with another role
_OF_AN_ITEM = ("item", "skill", "skill_name", "key", "bundle")
_KC_MODEL = re.compile(r"KC\s*\(.*\)", re.IGNORECASE)


@dataclass(frozen=True)
class Columns:
    layout: Layout
    header: Sequence[str]
    roles: Mapping[str, tuple[int, ...]]  # role → the positions of its columns, mostly one
    notes: tuple[str, ...] = ()

    @property
    def names(self) -> dict[str, str]:
        return {
            role: " + ".join(dict.fromkeys(self.header[position] for position in at))
            for role, at in self.roles.items()
        }

    @property
    def positions(self) -> list[int]:
        return sorted({position for at in self.roles.values() for position in at})

    @property
    def unused_positions(self) -> list[int]:
        used = set(self.positions)
        return [position for position in range(len(self.header)) if position not in used]

    @property
    def unused(self) -> list[str]:
        names = (self.header[position] for position in self.unused_positions)
        return list(dict.fromkeys(filter(None, names)))

    @property
    def has_choices(self) -> bool:
        return self.roles.get("correct") == find(self.header, self.layout.choice)

    @property
    def stamps_asking(self) -> bool:
        return self.roles.get("time") == find(self.header, self.layout.asked)


def response_columns(
    source: str, header: Sequence[str], sample: Sample, options: Reading
) -> Columns:
    """A flag decides a role; else the layout does; else the usual names do."""
    layout, flags = _layout_of(header, (*LAYOUTS, PYKT)), _flags(options)
    if not options.is_format_2:
        refuse_canvas_quiz(source, header)
        refuse_missing_header(source, header, sample, _KNOWN, flags.values())
    if flags.get("student") == FILE and not find(header, FILE):
        layout = replace(layout, file_is_student=True)
        flags["student"] = NONE
    if options.skills_are_listed:  # then --skill-column names a column of the other table
        flags.pop("skill", None)
        if "items" not in options.remembered:  # or else the log's own skills may yet be needed
            flags |= {"skill": NONE, "skill_name": NONE}
    if options.items and "bundle" in flags and not find(header, flags["bundle"]):
        flags["bundle"] = NONE  # It may be a column of the item table.
    roles = _assign(source, header, layout, flags)
    if "correct" not in roles:
        roles |= _moodle_states(header, sample)
    if "skill" not in roles and "skill" not in flags and not options.skills_are_listed:
        roles |= _only_kc_model(source, header)
    if "skill" in flags and roles.get("skill") != _assign(source, header, layout, {}).get("skill"):
        # The layout's separator and names belong to its own skill column.
        layout = replace(layout, skill_separator="")
        roles.pop("skill_name", None)
    if roles.get("skill_name") == roles.get("skill"):
        roles.pop("skill_name", None)
    if len(at := roles.get("skill", ())) == 1:  # DataShop repeats a column for each further skill
        roles["skill"] = tuple(i for i, name in enumerate(header) if name == header[at[0]])
    needs_items = options.items and "items" not in options.remembered
    subject = "item" if needs_items or "item" in roles else "skill"
    _require(source, header, roles, ("student", subject, "correct")[layout.file_is_student :])
    own = _own_columns(source, header, options)
    for column, at in own.items():
        if column.startswith(BEFORE) and at == roles["correct"]:
            raise InputError(f"--known-before names the outcome of {source}. Leave it out.")
    return Columns(layout, header, roles | own)


def companion_columns(source: str, header: Sequence[str], options: Reading) -> Columns | None:
    """If the table holds no answers, but goes with those of another file."""
    layout = _layout_of(header, COMPANIONS)
    if not layout.is_companion or not set(map(key, header)).isdisjoint(
        keys(TABLE.roles["correct"])
    ):
        return None
    roles = {role: find(header, name) for role, name in layout.roles.items()}
    if options.time_column == NONE:
        del roles["time"]
    return Columns(layout, header, roles | _own_columns(source, header, options))


def item_columns(source: str, header: Sequence[str], options: Reading) -> Columns:
    """The columns of the table that gives each item's skills, or attributes, or both."""
    layout, own = _layout_of(header, ITEM_LAYOUTS), _own_columns(source, header, options)
    flags = {role: name for role, name in _flags(options).items() if role in _OF_AN_ITEM}
    if options.is_format_2 or ("bundle" in flags and not find(header, flags["bundle"])):
        flags["bundle"] = NONE
    if "item" in flags and not find(header, flags["item"]):
        del flags["item"]
    may_lack_skills = bool(own) or "items" in options.remembered
    if "skill" in flags and not find(header, flags["skill"]):
        if may_lack_skills:  # the flag is for the log
            flags["skill"] = NONE
        elif "skill_column" in options.remembered:
            del flags["skill"]
    found = _assign(source, header, layout, flags)
    roles = {role: at for role, at in found.items() if role in _OF_AN_ITEM}
    # Which of the two is the key shows only beside the log's items.
    table_id = find(header, "id") or find(header, "pk")
    if table_id and table_id != roles.get("item") and not options.is_format_2:
        roles["id" if "item" in roles else "item"] = table_id
    if flags.get("skill") or roles.get("skill_name") == roles.get("skill"):
        roles.pop("skill_name", None)
    _require(source, header, roles, ("item",) if may_lack_skills else ("item", "skill"))
    return Columns(layout, header, roles | own)


def fitted_to_header(reading: Reading, header: Sequence[str]) -> Reading:
    """Without the remembered columns that this table lacks."""
    flags = _flags(reading)
    if reading.skills_are_listed:
        flags.pop("skill", None)
    has_students = any(find(header, name) for name in _names_of("student", header))
    if flags.get("student") == FILE and not has_students:
        del flags["student"]
    lacking = [role for role, name in flags.items() if name != NONE and not find(header, name)]
    if lacking and flags.get("time") == NONE:  # another layout may well have times worth reading
        lacking.append("time")
    if flags.get("skill") == NONE and "skill_column" in reading.remembered:
        names = [flags.get("item", ""), *_names_of("item", header)]
        if not any(find(header, name) for name in names):
            lacking.append("skill")
    return reading.forgetting(*(f"{role}_column" for role in lacking))


def known_names(rows: Iterable[Sequence[str]], options: ReadOptions) -> list[set[str]]:
    """In each row, the cells that name columns which ktray would look for."""
    known = _KNOWN.union(map(key, _flags(options).values()))
    return [known.intersection(map(key, row)) for row in rows]


def listed(header: Sequence[str]) -> str:
    """For a message about a column that is not there."""
    shown = ", ".join(repr(name[:60]) for name in header[:40])
    garbled = " If they look garbled, give --encoding." if "\ufffd" in shown else ""
    return f"Its columns are {shown}{', …' if len(header) > 40 else ''}.{garbled}"


def _names_of(role: str, header: Sequence[str]) -> list[str]:
    """List the names that a role may have in a table with this header."""
    layout = _layout_of(header, (*LAYOUTS, PYKT))
    return [*layout.roles.get(role, "").split(", "), *TABLE.roles[role].split(", ")]


def _moodle_states(header: Sequence[str], sample: Sample) -> dict[str, tuple[int, ...]]:
    """Find the outcomes by their words, since their column is called just `state`."""
    for position in range(len(header)):
        if not MOODLE_SCORES.keys().isdisjoint(sample.cells(position)):
            return {"correct": (position,)}
    return {}


def _refuse_header_of_values(source: str, header: Sequence[str]) -> None:
    """Give the cause of a missing column, if no flag could name it."""
    value = value_in(header)
    if value is not None and _KNOWN.intersection(map(key, header)) <= {"correct"}:
        raise missing_header_error(source, value)


def _flags(options: ReadOptions) -> dict[str, str]:
    return {role: name for role in COLUMN_ROLES if (name := getattr(options, f"{role}_column"))}


def _layout_of(header: Sequence[str], layouts: Iterable[Layout]) -> Layout:
    found = set(map(key, header))
    return next((one for one in layouts if found.issuperset(keys(one.signature))), TABLE)


def _assign(
    source: str, header: Sequence[str], layout: Layout, flags: Mapping[str, str]
) -> dict[str, tuple[int, ...]]:
    roles = {}
    for role, name in flags.items():
        if at := find(header, name):
            roles[role] = at
        elif name != NONE:
            _refuse_header_of_values(source, header)
            raise InputError(
                f"{source} has no column {name!r}, which --{role}-column names. {listed(header)}"
            )
    taken = set(roles.values())
    for role, names in (*layout.roles.items(), *TABLE.roles.items()):
        found = (find(header, name) for name in names.split(", "))
        at = next((at for at in found if at and (at not in taken or role in _MAY_SHARE)), ())
        if at and role not in roles and role not in flags:
            roles[role] = at
    if roles.get("answer") == roles.get("time"):
        roles.pop("answer", None)
    _check_distinct(source, header, roles)
    return roles


def _own_columns(
    source: str, header: Sequence[str], options: ReadOptions
) -> dict[str, tuple[int, ...]]:
    """Those that --known-before and --known-after name, as far as this table has them."""
    own = {role: at for role, name in options.own_columns.items() if (at := find(header, name))}
    _check_distinct(source, header, own)
    for at, count in Counter(own.values()).items():
        if count > 1:
            raise InputError(
                f"--known-before and --known-after name the column {header[at[0]]!r} twice. "
                "Name it once."
            )
    return own


def _check_distinct(
    source: str, header: Sequence[str], roles: Mapping[str, tuple[int, ...]]
) -> None:
    for position, *_ in roles.values():
        if header.count(header[position]) > 1 and not _KC_MODEL.fullmatch(header[position]):
            raise InputError(f"{source} has two columns called {header[position]!r}. Rename one.")


def _only_kc_model(source: str, header: Sequence[str]) -> dict[str, tuple[int, ...]]:
    models = [name for name in dict.fromkeys(header) if _KC_MODEL.fullmatch(name)]
    if len(models) > 1:
        raise InputError(
            f"{source} has several skill models: {', '.join(map(repr, models))}. "
            "Choose one with --skill-column."
        )
    return {"skill": (header.index(models[0]),)} if models else {}


def _require(
    source: str, header: Sequence[str], roles: Mapping[str, object], needed: Sequence[str]
) -> None:
    missing = [role for role in needed if role not in roles]
    if not missing:
        return
    if "skill" in missing or "correct" in missing:
        refuse_gradebook(source, header, has_student="student" in roles)
    _refuse_header_of_values(source, header)
    flags = ", ".join(f"--{role}-column" for role in missing)
    advice = f"Say which with {flags}."
    if "student" in missing:
        advice += f" If each file is one student, give --student-column {FILE}."
    raise InputError(
        f"Cannot tell which column of {source} is: {', '.join(missing)}. {listed(header)} "
        f"{advice} A table needs a header, and a row for each answer."
    )


_KNOWN = {
    one
    for layout in (*LAYOUTS, PYKT, TABLE, *ITEM_LAYOUTS)
    for names in (layout.signature, *layout.roles.values())
    for one in keys(names)
}
