"""The command `ktray leaderboard`, which ranks runs together or prints them as a paper's table.

`Gathered.table` has a row for each model of each run, and for each model of --predictions (an
*outside* row). Its column `scored` is a hash of the test responses, and only rows with the same
hash are ranked together. A row's *verdict* says how it does in a paired test against the best
model, or against the model that --against names.
"""

from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:  # The functions import what they need, so that `ktray --help` stays quick.
    from ktray.results.gathered import Gathered
    from ktray.storage import Location
    from ktray.training.metrics import Metric


class TableFormat(StrEnum):
    md = "md"
    latex = "latex"


class MetricName(StrEnum):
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
        TableFormat | None,
        typer.Option(case_sensitive=False, help="Print test scores as models by data sets."),
    ] = None,
    metric: Annotated[
        MetricName,
        typer.Option(case_sensitive=False, help="The score for the table and the paired tests."),
    ] = MetricName.auc,
    against: Annotated[
        str | None, typer.Option(metavar="MODEL", help="Test each other model against this one.")
    ] = None,
    rows: Annotated[
        str | None,
        typer.Option(
            metavar="A,B",
            help="The rows of --table, in this order, and the lines of a --train-share curve.",
            show_default="all",
        ),
    ] = None,
    predictions: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=FILE", help="Add predictions made elsewhere. Repeatable."),
    ] = None,
) -> None:
    """Rank the runs in a results folder, and test each pair that scored the same responses."""
    from ktray.errors import InputError
    from ktray.results.all_runs import gather
    from ktray.results.external_predictions import OutsidePredictions
    from ktray.results.paper_table import paper_table
    from ktray.results.table_formats import latex_table, markdown_table
    from ktray.runs.folder import RunFolder
    from ktray.runs.naming import results_folder
    from ktray.training.metrics import METRICS

    location = results_folder(results)
    is_one_run = location.is_folder() and RunFolder(location).exists()
    if is_one_run:
        # `gather` would skip an unreadable run with a note. For the only run, raise the error.
        RunFolder.open(location.uri)
    outside = [OutsidePredictions.read(argument, METRICS[metric]) for argument in predictions or ()]
    gathered = gather(location, outside)
    if gathered.table.empty:
        problem = "holds no run with a leaderboard."
        if is_one_run:
            problem = (
                "has no leaderboard. Let the run finish, or carry it on with ktray search --resume."
            )
        raise InputError(" ".join([f"{location} {problem}", *gathered.notes]))

    has_curve = gathered.table["train_share"].nunique() > 1
    if rows is not None and table is None and not has_curve:
        raise InputError("--rows chooses the rows of a table. Add --table md or --table latex.")

    if table is not None:
        format_table = markdown_table if table is TableFormat.md else latex_table
        typer.echo(format_table(paper_table(gathered, METRICS[metric], against, rows)))
    elif is_one_run:
        _print_one_run(gathered, METRICS[metric], against)
    else:
        _print_and_write_rankings(gathered, METRICS[metric], against, location)
    if has_curve:
        for file in _draw_train_shares(gathered, METRICS[metric], rows, location):
            # With --table, stdout holds only the table.
            typer.echo(f"Wrote {file}", err=table is not None)
    for note in dict.fromkeys(gathered.notes):
        typer.echo(f"Note: {note}", err=True)


def _print_one_run(gathered: "Gathered", metric: "Metric", against: str | None) -> None:
    """Print a run's leaderboard.

    Its stored verdicts compare the exports by AUC, against the best model. They are computed afresh
    only if --predictions, --against or --metric asks for other tests.
    """
    from ktray.cli.printing import print_leaderboard
    from ktray.results.verdicts import with_verdicts
    from ktray.training.metrics import AUC

    rows = gathered.table
    if gathered.outside_fits or against or metric is not AUC:
        rows, _ = with_verdicts(gathered, metric, against)
    print_leaderboard(rows.drop(columns="run"), metric)


def _print_and_write_rankings(
    gathered: "Gathered", metric: "Metric", against: str | None, location: "Location"
) -> None:
    """Print a ranking for each distinct test set, and save them all in the results folder."""
    from ktray.cli.printing import print_leaderboard
    from ktray.errors import StorageError
    from ktray.results.all_runs import GATHERED_COLUMNS
    from ktray.results.labels import column_titles
    from ktray.results.verdicts import with_verdicts
    from ktray.runs.folder import RunFolder

    rows, comparisons = with_verdicts(gathered, metric, against)
    for scored, title in column_titles(rows, gathered.records).items():
        typer.echo(f"{title} (scored responses {scored})")
        print_leaderboard(rows[rows["scored"] == scored], metric)
    try:
        # The results folder is not a run. `RunFolder` serves only to write the two CSV files.
        RunFolder(location).write_table("leaderboard", rows[list(GATHERED_COLUMNS)])
        RunFolder(location).write_table("comparisons", comparisons)
        typer.echo(f"Wrote leaderboard.csv and comparisons.csv to {location}")
    except StorageError as error:  # A colleague's folder may be read-only.
        gathered.notes.append(str(error))


def _draw_train_shares(
    gathered: "Gathered", metric: "Metric", rows: str | None, location: "Location"
) -> list["Location"]:
    """Chart score against --train-share for each data set with several, and list the files."""
    from ktray.errors import KtrayError
    from ktray.report.train_share import write_train_share_charts
    from ktray.results.table_cells import curve_points, score_cells

    try:
        points = curve_points(score_cells(gathered, metric, rows))
        return write_train_share_charts(points, metric, location)
    except KtrayError as error:  # The folder may be read-only, or a run's predictions damaged.
        gathered.notes.append(f"The chart of score against --train-share is not drawn. {error}")
        return []
