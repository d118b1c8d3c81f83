"""Leaderboards on a terminal or in a log."""

import json
import shutil
import textwrap
from collections import defaultdict
from collections.abc import Iterable, Mapping

import pandas as pd
import typer

from ktray.data.tables import json_records
from ktray.results.all_runs import row_names
from ktray.runs.folder import RunFolder
from ktray.runs.leaderboard import (
    choose_model,
    flattered_by_retries,
    read_leaderboard,
    split_warnings,
)
from ktray.training.metrics import AUC, METRICS, Metric

# These are left out in turn while a terminal is too narrow.
_DISPENSABLE = ("options", "trials", "rank", "step ms", "CV AUC", "test AUC of a fit")


def print_leaderboard(table: pd.DataFrame, metric: Metric = AUC) -> None:
    """One ranking, and then its warnings. A column with nothing in it is left out."""
    names = row_names(table) if "run" in table else table["model"]
    first_attempts = table["test_auc_first_attempts"] if len(flattered_by_retries(table)) else []
    columns = {
        "rank": table["rank"].astype(str),
        "model": names,
        "valid AUC": _scores(table["valid_auc"]),
        "valid log loss": _scores(table["valid_loss"]) if metric is METRICS["log-loss"] else [],
        "CV AUC": _pairs(table["cv_auc_mean"], " ± ", table["cv_auc_sd"]),
        "test AUC": _scores(table["test_auc"]),
        "95% interval": _pairs(table["test_auc_low"], "–", table["test_auc_high"]),
        "on first attempts": _scores(first_attempts),
        "test AUC of a fit": _pairs(table["fold_test_auc_mean"], " ± ", table["fold_test_auc_sd"]),
        f"test {metric.name}": _scores(table[metric.test_column]),
        "verdict": table["verdict"].astype("str").fillna(table["status"].replace("ok", "")),
        "step ms": ["" if pd.isna(ms) else f"{ms:.1f}" for ms in table["step_milliseconds"]],
        "trials": table["trials"].astype("str").fillna(""),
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
        whose = (
            "" if len(models) == (table["status"] != "outside").sum() else f" ({', '.join(models)})"
        )
        print_paragraph(f"Warning{whose}: {warning}")


def print_json(folder: RunFolder) -> None:
    """A finished run, for a script."""
    table, default = read_leaderboard(folder), choose_model(folder, None)
    rows = [
        row | {"config": json.loads(row["config"]), "warnings": split_warnings(row["warnings"])}
        for row in json_records(table)
    ]
    export = None if pd.isna(default["export"]) else str(folder.export(default["model"]))
    result = {"run": str(folder.root), "model": default["model"], "export": export}
    typer.echo(json.dumps(result | {"leaderboard": rows}, indent=2))


def print_paragraph(text: str) -> None:
    typer.echo(textwrap.fill(text, _width(), break_on_hyphens=False, break_long_words=False))


def _width() -> int:
    return shutil.get_terminal_size((10_000, 0)).columns  # A log keeps everything on one line.


def _lines(columns: Mapping[str, Iterable[str]]) -> list[str]:
    cells = [[title, *column] for title, column in columns.items() if any(column)]
    padded = [[cell.ljust(max(map(len, column))) for cell in column] for column in cells]
    return ["  ".join(row).rstrip() for row in zip(*padded, strict=True)]


def _scores(column: Iterable[float]) -> list[str]:
    return ["" if pd.isna(value) else f"{value:.4f}" for value in column]


def _pairs(first: pd.Series, between: str, second: pd.Series) -> list[str]:
    return [a and f"{a}{between}{b}" for a, b in zip(_scores(first), _scores(second), strict=True)]
