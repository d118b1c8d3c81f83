"""Leaderboards on a terminal or in a log."""

import shutil
import textwrap
from collections import defaultdict
from collections.abc import Iterable, Mapping

import pandas as pd
import typer

from ktray.results.leaderboard import split_warnings

_DISPENSABLE = ("options", "trials", "rank")  # left out in turn while a terminal is too narrow


def print_leaderboard(table: pd.DataFrame) -> None:
    """One ranking, and then its warnings. A column with nothing in it is left out."""
    names = table["run"] + "/" + table["model"] if "run" in table else table["model"]
    columns = {
        "rank": table["rank"].astype(str),
        "model": names,
        "valid AUC": _scores(table["valid_auc"]),
        "CV AUC": _pairs(table["cv_auc_mean"], " ± ", table["cv_auc_sd"]),
        "test AUC": _scores(table["test_auc"]),
        "95% interval": _pairs(table["test_auc_low"], "–", table["test_auc_high"]),
        "verdict": table["verdict"].astype("str").fillna(""),
        "trials": table["trials"].astype(str),
        "options": table["options"].fillna(""),
    }
    for title in _DISPENSABLE:
        if max(map(len, _lines(columns))) > _width():
            del columns[title]
    typer.echo("\n".join(["", *_lines(columns), ""]))
    for name, options in zip(names, table["options"].fillna(""), strict=True):
        if options and "options" not in columns:
            print_paragraph(f"Options ({name}): {options}")
    owners = defaultdict(list)
    for name, cell in zip(names, table["warnings"], strict=True):
        for warning in split_warnings(cell):
            owners[warning].append(name)
    for warning, models in owners.items():
        whose = "" if len(models) == len(table) else f" ({', '.join(models)})"
        print_paragraph(f"Warning{whose}: {warning}")


def print_paragraph(text: str) -> None:
    typer.echo(textwrap.fill(text, _width(), break_on_hyphens=False, break_long_words=False))


def _width() -> int:
    return shutil.get_terminal_size((10_000, 0)).columns  # A log keeps everything on one line.


def _lines(columns: Mapping[str, Iterable[str]]) -> list[str]:
    cells = [[title, *column] for title, column in columns.items() if any(column)]
    padded = [[cell.ljust(max(map(len, column))) for cell in column] for column in cells]
    return ["  ".join(row).rstrip() for row in zip(*padded, strict=True)]


def _scores(column: pd.Series) -> list[str]:
    return ["" if pd.isna(value) else f"{value:.4f}" for value in column]


def _pairs(first: pd.Series, between: str, second: pd.Series) -> list[str]:
    return [a and f"{a}{between}{b}" for a, b in zip(_scores(first), _scores(second), strict=True)]
