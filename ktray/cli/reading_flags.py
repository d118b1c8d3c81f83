"""The flags that every command which reads data shares."""

import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any, TypeVar, get_type_hints

import typer

from ktray.data.options import FORMATS, ReadOptions

_Result = TypeVar("_Result")

# A field of ReadOptions → the name of its value in --help, and its help.
_FLAGS = {
    "student_column": (
        "NAME",
        "The column of students, or 'file' if each file is one student.",
    ),
    "skill_column": ("NAME", "The column of skills; several in a cell are joined by ~~."),
    "item_column": ("NAME", "The column of items (questions), or 'none'."),
    "correct_column": ("NAME", "The column of outcomes or scores."),
    "time_column": ("NAME", "The column that orders the answers, or 'none'."),
    "bundle_column": ("NAME", "The column that marks answers handed in together, or 'none'."),
    "time_format": ("FORMAT", "How times are written, such as '%d/%m/%Y %H:%M'."),
    "pass_mark": ("SCORE", "The lowest score that counts as correct. Without it: 1."),
    "correct_values": ("A,B", "The outcomes that count as right. All others count as wrong."),
    "items": ("FILE", "A second table that gives the skills or attributes of each item."),
    "encoding": ("NAME", "The text encoding, such as cp1252 or utf-16. Without it: UTF-8."),
    "format": ("NAME", f"One of {', '.join(FORMATS)}. Without it: as the file shows."),
    "merge_repeats": (None, "Merge copies and twins, and shuffle sorted ties. Without it: on."),
    "known_before": ("COL,…", "Columns, of the log or of --items, known when a question is asked."),
    "known_after": ("COL,…", "Columns known only with the answer, such as duration or hints."),
    "time_is": ("WHEN", "What the time stamps: 'asked' or, unless the layout knows, 'answered'."),
    "skill_separator": ("TEXT", "What joins several skills in a cell, besides ~~."),
    "data_name": ("NAME", "What runs and tables call the data. Without it: as its file is."),
}


def with_reading_flags(command: Callable[..., _Result]) -> Callable[..., _Result]:
    """Give a command the reading flags in place of its parameter `reading: ReadOptions`."""

    @functools.wraps(command)
    def with_flags(*arguments: Any, **values: Any) -> _Result:
        reading = ReadOptions(**{name: values.pop(name) for name in _FLAGS if name in values})
        return command(*arguments, **{"reading": reading, **values})

    signature = inspect.signature(command, eval_str=True)
    own = [parameter for name, parameter in signature.parameters.items() if name != "reading"]
    parameters = [*own, *map(_flag, _FLAGS)]
    with_flags.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    with_flags.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return with_flags


def _flag(name: str) -> inspect.Parameter:
    metavar, text = _FLAGS[name]
    word = name.replace("_", "-")
    is_switch = metavar is None
    spelling = f"--{word}/--no-{word}" if is_switch else f"--{word}"
    option = typer.Option(spelling, metavar=metavar, help=text, rich_help_panel="Reading")
    default, kind = getattr(ReadOptions, name), get_type_hints(ReadOptions)[name]
    if default == ():  # a flag that may be repeated
        default, kind = None, list[str] | None
    return inspect.Parameter(
        name,
        inspect.Parameter.KEYWORD_ONLY,
        default=default,
        annotation=Annotated[kind, option],
    )
