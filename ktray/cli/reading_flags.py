"""This module adds the reading flags, such as --student-column, to each command that reads a log.

Typer makes a command's flags from its function's signature. To spare every command a list of the
same 18 parameters, a decorator adds them:

    @with_reading_flags
    def inspect(file: str, *, reading: ReadOptions) -> None: ...
"""

import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any, NamedTuple, TypeVar, get_type_hints

import typer

from ktray.data.options import FORMATS, ReadOptions

_Result = TypeVar("_Result")


class _Flag(NamedTuple):
    """How --help shows one reading flag."""

    metavar: str | None  # the placeholder for its value; None for a switch, which takes no value
    help: str


# The keys are the fields of `ReadOptions`.
_FLAGS = {
    "student_column": _Flag(
        "NAME", "The column of student ids, or 'file' if each file is one student."
    ),
    "skill_column": _Flag("NAME", "The column of skills. Join several in one cell with ~~."),
    "item_column": _Flag("NAME", "The column of items (questions), or 'none'."),
    "correct_column": _Flag("NAME", "The column of outcomes or scores."),
    "time_column": _Flag("NAME", "The column that orders the answers, or 'none'."),
    "bundle_column": _Flag("NAME", "The column that marks answers handed in together, or 'none'."),
    "time_format": _Flag("FORMAT", 'How times are written, such as "%d/%m/%Y %H:%M".'),
    "pass_mark": _Flag("SCORE", "The lowest score that counts as correct. Default: 1."),
    "correct_values": _Flag("A,B", "The outcomes that count as right. All others count as wrong."),
    "items": _Flag("FILE", "A second table that gives the skills or attributes of each item."),
    "encoding": _Flag("NAME", "The text encoding, such as cp1252 or utf-16. Default: UTF-8."),
    "format": _Flag("NAME", f"The file format: {', '.join(FORMATS)}. Default: detected."),
    "merge_repeats": _Flag(
        None,
        "Merge rows that repeat one answer, and shuffle tied rows that are sorted by outcome. "
        "Both would inflate the scores. Default: on, except for a public data set given by name.",
    ),
    "known_before": _Flag(
        "COL,…", "Feature columns, of the log or of --items, that are known before the answer."
    ),
    "known_after": _Flag(
        "COL,…", "Feature columns that are known only after the answer, such as duration or hints."
    ),
    "time_is": _Flag(
        "WHEN",
        "Whether a time is when the question was 'asked' or 'answered'. "
        "Default: answered, unless the log's layout is known to differ.",
    ),
    "skill_separator": _Flag("TEXT", "What joins several skills in a cell, besides ~~."),
    "data_name": _Flag("NAME", "The data's name in runs and tables. Default: the file's name."),
}


def with_reading_flags(command: Callable[..., _Result]) -> Callable[..., _Result]:
    """Replace a command's parameter `reading: ReadOptions` by a flag for each reading option.

    The wrapper collects those flags' values into the `ReadOptions` that the command receives.
    """

    @functools.wraps(command)
    def wrapper(*args: Any, **kwargs: Any) -> _Result:
        flag_values = {name: value for name, value in kwargs.items() if name in _FLAGS}
        other_kwargs = {name: value for name, value in kwargs.items() if name not in _FLAGS}
        # Typer never passes `reading`, but a caller in Python may.
        other_kwargs.setdefault("reading", ReadOptions(**flag_values))
        return command(*args, **other_kwargs)

    signature = inspect.signature(command, eval_str=True)
    parameters = [
        parameter for parameter in signature.parameters.values() if parameter.name != "reading"
    ]
    parameters += [_flag_parameter(name, flag) for name, flag in _FLAGS.items()]
    # Typer reads both the signature and the annotations.
    wrapper.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    wrapper.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return wrapper


def _flag_parameter(name: str, flag: _Flag) -> inspect.Parameter:
    """Build the parameter from which Typer makes the flag for the field `name` of `ReadOptions`."""
    dashed_name = name.replace("_", "-")
    is_switch = flag.metavar is None
    spelling = f"--{dashed_name}/--no-{dashed_name}" if is_switch else f"--{dashed_name}"
    option = typer.Option(spelling, metavar=flag.metavar, help=flag.help, rich_help_panel="Reading")

    default = getattr(ReadOptions, name)
    value_type = get_type_hints(ReadOptions)[name]
    if isinstance(default, tuple):  # Typer lets a flag be repeated if its type is a list.
        default = None
        value_type = list[str] | None
    return inspect.Parameter(
        name,
        inspect.Parameter.KEYWORD_ONLY,
        default=default,
        annotation=Annotated[value_type, option],
    )
