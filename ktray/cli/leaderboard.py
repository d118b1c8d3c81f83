"""`ktray leaderboard`."""

from enum import StrEnum
from typing import Annotated

import typer


class _Style(StrEnum):
    md = "md"
    latex = "latex"


def leaderboard(
    results: Annotated[
        str | None,
        typer.Argument(
            help="A folder of runs, or a run.", show_default="$KTRAY_RESULTS, else results"
        ),
    ] = None,
    table: Annotated[
        _Style | None,
        typer.Option(case_sensitive=False, help="Print test AUC as models by data sets."),
    ] = None,
) -> None:
    """Rank the runs in a results folder, and test each pair that scored the same responses."""
    from ktray.cli.printing import print_leaderboard
    from ktray.errors import InputError, StorageError
    from ktray.results.gather import gather, gather_one
    from ktray.results.paper import latex_table, markdown_table
    from ktray.runs.folder import RunFolder
    from ktray.runs.naming import results_folder

    location = results_folder(results)
    if one_run := location.is_folder() and RunFolder(location).exists():
        gathered = gather_one(RunFolder.open(str(location)))
        lack = "has no leaderboard. Let the run finish, or carry it on with ktray search --resume."
    else:
        gathered = gather(location, paired_tests=table is None)
        lack = "holds no run with a leaderboard."
    if gathered.table.empty:
        raise InputError(" ".join([f"{location} {lack}", *gathered.notes]))
    if table is not None:
        typer.echo((markdown_table if table is _Style.md else latex_table)(gathered.table))
    elif one_run:
        print_leaderboard(gathered.table.drop(columns="run"))
    else:
        for scored, rows in gathered.table.groupby("scored", sort=False):
            typer.echo(f"{rows['data'].iloc[0]} (scored responses {scored})")
            print_leaderboard(rows)
        try:
            RunFolder(location).write_table("leaderboard", gathered.table)
            RunFolder(location).write_table("comparisons", gathered.comparisons)
            typer.echo(f"Wrote leaderboard.csv and comparisons.csv to {location}")
        except StorageError as error:  # A colleague's folder may be read-only.
            gathered.notes.append(str(error))
    for note in gathered.notes:
        typer.echo(f"Note: {note}", err=True)
