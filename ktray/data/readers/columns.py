"""Which column of a table plays which role."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from ktray.data.options import ReadOptions
from ktray.data.readers.layouts import ITEM_LAYOUTS, LAYOUTS, PYKT, TABLE, Layout
from ktray.errors import InputError

NONE = "none"
_KC_MODEL = re.compile(r"KC\s*\(.*\)", re.IGNORECASE)
_TIME_WORDS = {"date", "datetime", "time", "timestamp", "ts", "when", "at", "on", "created"}
_OTHER_TIME_WORDS = {"taken", "spent", "elapsed", "response", "total", "task", "limit", "birth"}


@dataclass(frozen=True)
class Columns:
    layout: Layout
    header: Sequence[str]
    roles: Mapping[str, tuple[int, ...]]  # role → the positions of its columns, mostly one

    @property
    def names(self) -> dict[str, str]:
        return {role: " + ".join(self.header[i] for i in at) for role, at in self.roles.items()}

    @property
    def positions(self) -> list[int]:
        return sorted({position for at in self.roles.values() for position in at})


def response_columns(source: str, header: Sequence[str], options: ReadOptions) -> Columns:
    """A flag decides a role; else the layout does; else the usual names do."""
    layout, flags = _layout_of(header, (*LAYOUTS, PYKT)), _flags(options)
    if options.items:  # the skills are in the other table, and so is the column that names them
        flags |= {"skill": NONE, "skill_name": NONE}
    roles = _assign(source, header, layout, flags)
    if "skill" not in roles and "skill" not in flags:
        roles |= _only_kc_model(source, header)
    if "skill" in flags and roles.get("skill") != _assign(source, header, layout, {}).get("skill"):
        # The layout's separator and names belong to its own skill column.
        layout = replace(layout, skill_separator="")
        roles.pop("skill_name", None)
    if roles.get("skill_name") == roles.get("skill"):
        roles.pop("skill_name", None)
    subject = "item" if options.items or "item" in roles else "skill"
    _require(source, header, roles, ("student", subject, "correct"))
    return Columns(layout, header, roles)


def item_columns(source: str, header: Sequence[str], options: ReadOptions) -> Columns:
    """The columns of the table that gives each item's skills."""
    layout = _layout_of(header, ITEM_LAYOUTS)
    flags = {"skill": options.skill_column} if options.skill_column else {}
    if options.item_column and _find(header, options.item_column):
        flags["item"] = options.item_column
    found = _assign(source, header, layout, flags)
    roles = {role: at for role, at in found.items() if role in ("item", "skill", "skill_name")}
    if flags.get("skill") or roles.get("skill_name") == roles.get("skill"):
        roles.pop("skill_name", None)
    _require(source, header, roles, ("item", "skill"))
    return Columns(layout, header, roles)


def header_score(cells: Sequence[str], options: ReadOptions) -> int:
    """How many of these cells are names of columns that ktray would look for."""
    return len({_key(cell) for cell in cells} & (_KNOWN | set(map(_key, _flags(options).values()))))


def overlooked_time(columns: Columns, options: ReadOptions) -> list[str]:
    """A warning if rows stay in file order although a column seems to hold their times."""
    if options.time_column or {"time", "answer"} & set(columns.roles):
        return []
    return [
        f"Answers are taken in file order. If {name!r} says when they were given, "
        "name it with --time-column."
        for name in columns.header
        if _words(name) & _TIME_WORDS and not _words(name) & _OTHER_TIME_WORDS
    ][:1]


def _flags(options: ReadOptions) -> dict[str, str]:
    roles = ("student", "skill", "item", "correct", "time")
    return {role: name for role in roles if (name := getattr(options, f"{role}_column"))}


def _layout_of(header: Sequence[str], layouts: Iterable[Layout]) -> Layout:
    keys = set(map(_key, header))
    return next((one for one in layouts if keys.issuperset(_keys(one.signature))), TABLE)


def _assign(
    source: str, header: Sequence[str], layout: Layout, flags: Mapping[str, str]
) -> dict[str, tuple[int, ...]]:
    roles = {}
    for role, name in flags.items():
        if at := _find(header, name):
            roles[role] = at
        elif name != NONE:
            raise InputError(
                f"{source} has no column {name!r}, which --{role}-column names. {_listed(header)}"
            )
    taken = set(roles.values())
    for role, names in (*layout.roles.items(), *TABLE.roles.items()):
        found = (_find(header, name) for name in names.split(", "))
        at = next((at for at in found if at and (at not in taken or role == "item")), ())
        if at and role not in roles and role not in flags:
            roles[role] = at
    for position, *_ in roles.values():
        if header.count(header[position]) > 1:
            raise InputError(f"{source} has two columns called {header[position]!r}. Rename one.")
    return roles


def _find(header: Sequence[str], name: str) -> tuple[int, ...]:
    if name in header:
        return (header.index(name),)
    keys, wanted = [_key(cell) for cell in header], [_key(part) for part in name.split(" + ")]
    found = all(key and key in keys for key in wanted)
    return tuple(keys.index(key) for key in wanted) if found else ()


def _only_kc_model(source: str, header: Sequence[str]) -> dict[str, tuple[int, ...]]:
    models = [name for name in header if _KC_MODEL.fullmatch(name)]
    if len(models) > 1:
        raise InputError(
            f"{source} has several skill models: {', '.join(map(repr, models))}. "
            "Choose one with --skill-column."
        )
    return {"skill": (header.index(models[0]),)} if models else {}


def _require(
    source: str, header: Sequence[str], roles: Mapping[str, object], needed: Sequence[str]
) -> None:
    if missing := [role for role in needed if role not in roles]:
        flags = ", ".join(f"--{role}-column" for role in missing)
        raise InputError(
            f"Cannot tell which column of {source} is: {', '.join(missing)}. {_listed(header)} "
            f"Say which with {flags}. A table needs a header, and a row for each answer."
        )


def _listed(header: Sequence[str]) -> str:
    shown = ", ".join(repr(name[:60]) for name in header[:40])
    garbled = " If they look garbled, give --encoding." if "\ufffd" in shown else ""
    return f"Its columns are {shown}{', …' if len(header) > 40 else ''}.{garbled}"


def _words(name: str) -> set[str]:
    return {word.lower() for word in re.findall("[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)}


def _key(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())


def _keys(names: str) -> list[str]:
    return [_key(name) for name in re.split(r", | \+ ", names) if name]


_KNOWN = {
    key
    for layout in (*LAYOUTS, PYKT, TABLE, *ITEM_LAYOUTS)
    for names in (layout.signature, *layout.roles.values())
    for key in _keys(names)
}
