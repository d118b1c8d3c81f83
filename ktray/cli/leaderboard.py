"""`ktray leaderboard`."""

from enum import StrEnum
from typing import Annotated

import typer


class _Style(StrEnum):
    md = "md"
    latex = "latex"


class _Metric(StrEnum):
    auc = "auc"
    accuracy = "accuracy"
    log_loss = "log-loss"
    rmse = "rmse"
    calibration_error = "calibration-error"
    auc_after_first = "auc-after-first"


def leaderboard(
    results: Annotated[
        str | None,
        typer.Argument(
            help="A folder of runs, or a run.", show_default="$KTRAY_RESULTS, else results"
        ),
    ] = None,
    table: Annotated[
        _Style | None,
        typer.Option(case_sensitive=False, help="Print test scores as models by data sets."),
    ] = None,
    metric: Annotated[
        _Metric, typer.Option(case_sensitive=False, help="Of the table and the paired tests.")
    ] = _Metric.auc,
    against: Annotated[
        str | None, typer.Option(metavar="MODEL", help="Test each other model against this one.")
    ] = None,
    predictions: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=FILE", help="Add predictions made elsewhere. Repeats."),
    ] = None,
) -> None:
    """Rank the runs in a results folder, and test each pair that scored the same responses."""
    from ktray.cli.printing import print_leaderboard
    from ktray.errors import InputError, StorageError
    from ktray.results.all_runs import gather, with_verdicts
    from ktray.results.external_predictions import OutsidePredictions
    from ktray.results.labels import column_titles
    from ktray.results.paper_table import latex_table, markdown_table, paper_table
    from ktray.runs.folder import RunFolder
    from ktray.runs.naming import results_folder
    from ktray.training.metrics import AUC, METRICS

    location, chosen = results_folder(results), METRICS[metric]
    if one_run := location.is_folder() and RunFolder(location).exists():
        RunFolder.open(location.uri)
        lack = "has no leaderboard. Let the run finish, or carry it on with ktray search --resume."
    else:
        lack = "holds no run with a leaderboard."
    gathered = gather(location, [OutsidePredictions.read(given) for given in predictions or ()])
    if gathered.table.empty:
        raise InputError(" ".join([f"{location} {lack}", *gathered.notes]))
    if table is not None:
        write = markdown_table if table is _Style.md else latex_table
        typer.echo(write(paper_table(gathered, chosen, against)))
    elif one_run:
        as_stored = not (predictions or against) and chosen is AUC
        rows = gathered.table if as_stored else with_verdicts(gathered, chosen, against)[0]
        print_leaderboard(rows.drop(columns="run"), chosen)
    else:
        rows, comparisons = with_verdicts(gathered, chosen, against)
        for scored, title in column_titles(rows, gathered.records).items():
            typer.echo(f"{title} (scored responses {scored})")
            print_leaderboard(rows[rows["scored"] == scored], chosen)
        try:
            RunFolder(location).write_table("leaderboard", rows)
            RunFolder(location).write_table("comparisons", comparisons)
            typer.echo(f"Wrote leaderboard.csv and comparisons.csv to {location}")
        except StorageError as error:  # A colleague's folder may be read-only.
            gathered.notes.append(str(error))
    for note in gathered.notes:
        typer.echo(f"Note: {note}", err=True)
