"""Print a leaderboard to a terminal or a log, or as JSON for a script."""

import io
import json
import shutil
import textwrap
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

import pandas as pd
import typer
from rich.cells import cell_len
from rich.console import Console
from rich.table import Table
from rich.text import Text

from ktray.data.tables import json_records
from ktray.results.labels import row_names
from ktray.runs.folder import RunFolder
from ktray.runs.leaderboard import (
    find_model_row,
    flattered_by_retries,
    read_leaderboard,
    split_warnings,
)
from ktray.training.metrics import AUC, METRICS, Metric

# These columns are dropped, in this order, until the table fits the terminal.
_DISPENSABLE_COLUMNS = ("options", "trials", "rank", "step ms", "CV AUC")
_UNLIMITED_WIDTH = 10_000


def print_leaderboard(table: pd.DataFrame, metric: Metric = AUC) -> None:
    """Print one ranking, and then its warnings.

    A narrow terminal gets fewer columns, but no cell is ever cut short or folded.
    """
    # In a table of several runs, a row is named RUN/MODEL.
    names = list(row_names(table) if "run" in table else table["model"])
    columns = _format_columns(table, names, metric)
    lines = _render(columns)
    tests_single_fits = "fit_mean" in table and table["fit_mean"].notna().any()
    dispensable = list(_DISPENSABLE_COLUMNS)
    if not tests_single_fits:  # Otherwise the verdicts rest on this column.
        dispensable.append("test AUC of a fit")
    for title in dispensable:
        if max(cell_len(line) for line in lines) <= _terminal_width():
            break
        columns.pop(title, None)
        lines = _render(columns)
    typer.echo("\n".join(["", *lines, ""]))

    if "options" not in columns:  # The column did not fit, so its cells go below the table.
        for name, options in zip(names, table["options"].fillna(""), strict=True):
            if options:
                print_paragraph(f"Options ({name}): {options}")
    if tests_single_fits:
        print_paragraph(
            f"A verdict compares the mean test {metric.name} of single fits, as --table does."
        )
    _print_warnings(table, names)


def print_json(folder: RunFolder) -> None:
    """Print a finished run's folder, default model, export and leaderboard as one JSON object."""
    rows = json_records(read_leaderboard(folder))
    for row in rows:
        row["config"] = json.loads(row["config"])
        row["warnings"] = split_warnings(row["warnings"])
    default = find_model_row(folder, None)  # the model that is loaded when none is named
    has_export = pd.notna(default["export"])
    result = {
        "run": str(folder.root),
        "model": default["model"],
        "export": str(folder.export(default["model"])) if has_export else None,
        "leaderboard": rows,
    }
    typer.echo(json.dumps(result, indent=2))


def print_paragraph(text: str) -> None:
    """Print text wrapped to the terminal, without breaking a flag or a path."""
    width = _terminal_width()
    typer.echo(textwrap.fill(text, width, break_on_hyphens=False, break_long_words=False))


def _format_columns(table: pd.DataFrame, names: list[str], metric: Metric) -> dict[str, list[str]]:
    """Format the cells of each column that may be printed, by the column's title."""
    columns = {
        "rank": list(table["rank"].astype(str)),
        "model": names,
        "valid AUC": _numbers(table["valid_auc"]),
    }
    if metric is METRICS["log-loss"]:
        columns["valid log loss"] = _numbers(table["valid_loss"])
    columns["CV AUC"] = _pairs(table["cv_auc_mean"], " ± ", table["cv_auc_sd"])
    columns["test AUC"] = _numbers(table["test_auc"])
    columns["95% interval"] = _pairs(table["test_auc_low"], "–", table["test_auc_high"])
    # This column is shown only if repeated attempts at an item raise the test AUC notably.
    if not flattered_by_retries(table).empty:
        columns["on first attempts"] = _numbers(table["test_auc_first_attempts"])
    # The mean and deviation over the single training runs that a model averages.
    if metric is AUC or "fit_mean" not in table:
        columns["test AUC of a fit"] = _pairs(
            table["fold_test_auc_mean"], " ± ", table["fold_test_auc_sd"]
        )
    if metric is not AUC:
        columns[f"test {metric.name}"] = _numbers(table[metric.test_column])
        if "fit_mean" in table:  # `with_verdicts` has scored the single fits by this metric.
            columns["of a fit"] = _pairs(table["fit_mean"], " ± ", table["fit_sd"])
    # A row without a verdict from the paired tests shows its status, such as "failed".
    why_no_verdict = table["status"].replace("ok", "")
    columns["verdict"] = list(table["verdict"].astype("str").fillna(why_no_verdict))
    # The time to take in one response and predict the next questions.
    columns["step ms"] = _numbers(table["step_milliseconds"], decimals=1)
    columns["trials"] = list(table["trials"].astype("str").fillna(""))
    columns["options"] = list(table["options"].fillna(""))
    return columns


def _render(columns: Mapping[str, Sequence[str]]) -> list[str]:
    """Lay out the columns that are not empty as lines of plain text, at their natural width."""
    filled = {title: cells for title, cells in columns.items() if any(cells)}
    table = Table(*filled, box=None, pad_edge=False)
    for cells in zip(*filled.values(), strict=True):
        table.add_row(*(Text(cell) for cell in cells))  # In a str, rich would read [x] as markup.
    # At the terminal's own width, rich would fold or cut cells to make them fit.
    output = io.StringIO()
    console = Console(
        file=output, width=_UNLIMITED_WIDTH, force_terminal=False, force_jupyter=False
    )
    console.print(table)
    return [line.rstrip() for line in output.getvalue().splitlines()]


def _print_warnings(table: pd.DataFrame, names: Sequence[str]) -> None:
    """Print each warning once, with the names of its rows unless it concerns them all."""
    names_by_warning = defaultdict(list)
    for name, cell in zip(names, table["warnings"], strict=True):
        for warning in split_warnings(cell):
            names_by_warning[warning].append(name)
    # An "outside" row holds imported predictions and never has warnings, so "all" leaves it out.
    rows_of_runs = (table["status"] != "outside").sum()
    for warning, concerned in names_by_warning.items():
        if len(concerned) == rows_of_runs:
            print_paragraph(f"Warning: {warning}")
        else:
            print_paragraph(f"Warning ({', '.join(concerned)}): {warning}")


def _terminal_width() -> int:
    """Return the terminal's width. A log has none, and keeps each paragraph on one line."""
    return shutil.get_terminal_size(fallback=(_UNLIMITED_WIDTH, 0)).columns


def _numbers(column: Iterable[float], decimals: int = 4) -> list[str]:
    return ["" if pd.isna(value) else f"{value:.{decimals}f}" for value in column]


def _pairs(left: pd.Series, separator: str, right: pd.Series) -> list[str]:
    """Format two columns as one, such as "0.7000 ± 0.0100". A cell is empty if its left is NaN."""
    pairs = zip(_numbers(left), _numbers(right), strict=True)
    return [f"{first}{separator}{second}" if first else "" for first, second in pairs]
