"""The command `ktray refit`, which trains a run's winning hyperparameters on new data."""

import sys
from contextlib import redirect_stdout
from typing import Annotated

import typer

from ktray.cli.reading_flags import with_reading_flags
from ktray.data.options import ReadOptions


@with_reading_flags
def refit(
    run: Annotated[
        str, typer.Argument(metavar="RUN", help="The run whose hyperparameters are used.")
    ],
    data: Annotated[
        str,
        typer.Option(metavar="FILE", help="The log to train on. It is read as the run's data was."),
    ],
    model: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="The model to train.",
            show_default="the run's default, and its irt",
        ),
    ] = None,
    all_students: Annotated[
        bool,
        typer.Option(
            "--all-students", help="Hold out no students. The export then has no test score."
        ),
    ] = False,
    results: Annotated[
        str | None,
        typer.Option(
            metavar="DIR_OR_URI",
            help="The folder that holds runs.",
            show_default="$KTRAY_RESULTS, else results",
        ),
    ] = None,
    name: Annotated[
        str | None,
        typer.Option(
            "--name",
            metavar="NAME",
            help="The name of the new run's folder.",
            show_default="the date and the data's name",
        ),
    ] = None,
    kernel: Annotated[
        str,
        typer.Option(
            metavar="auto|reference", help="Use fused kernels (auto) or plain PyTorch (reference)."
        ),
    ] = "auto",
    as_json: Annotated[
        bool, typer.Option("--json", help="Print the result as JSON, and all else on stderr.")
    ] = False,
    *,
    reading: ReadOptions,
) -> None:
    """Train a run's winning hyperparameters on new data, without a search, into a new run."""
    from ktray.cli.printing import print_json, print_leaderboard, print_paragraph
    from ktray.report.decision import conclusion
    from ktray.runs.leaderboard import read_leaderboard
    from ktray.tuning.refit import refit_run

    with redirect_stdout(sys.stderr if as_json else sys.stdout):
        folder = refit_run(
            run,
            data,
            reading,
            model=model,
            all_students=all_students,
            results=results,
            name=name,
            kernel=kernel,
        )
    if as_json:
        print_json(folder)
        return
    leaderboard = read_leaderboard(folder)
    print_leaderboard(leaderboard)
    print_paragraph(conclusion(folder.read_record(), leaderboard))
    typer.echo(f"The new run is in {folder.root}.")
