"""`ktray refit`: train a run's winning settings on new data."""

from functools import partial
from typing import Annotated

import typer

from ktray.cli.reading_flags import with_reading_flags
from ktray.data.options import ReadOptions


@with_reading_flags
def refit(
    run: Annotated[str, typer.Argument(metavar="RUN", help="The run whose settings are used.")],
    data: Annotated[
        str, typer.Option(metavar="FILE", help="The log. It is read as the run's own data was.")
    ],
    model: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Without it: the run's default."),
    ] = None,
    all_students: Annotated[
        bool,
        typer.Option("--all-students", help="Train on everyone. The export is then unscored."),
    ] = False,
    results: Annotated[
        str | None,
        typer.Option(metavar="DIR_OR_URI", help="Without it: $KTRAY_RESULTS, else results."),
    ] = None,
    name: Annotated[
        str | None,
        typer.Option("--name", metavar="NAME", help="Of the new run. Without it: date and data."),
    ] = None,
    kernel: Annotated[
        str, typer.Option(metavar="auto|reference", help="Fused kernels, or plain PyTorch.")
    ] = "auto",
    as_json: Annotated[
        bool, typer.Option("--json", help="Print the result as JSON, and the rest on stderr.")
    ] = False,
    *,
    reading: ReadOptions,
) -> None:
    """Train a run's winning settings on new data, without a search, into a new run folder."""
    from ktray.cli.printing import print_json, print_leaderboard, print_paragraph
    from ktray.report.decision import conclusion
    from ktray.runs.leaderboard import read_leaderboard
    from ktray.tuning.refit import refit_run

    folder = refit_run(
        run,
        data,
        reading,
        model=model,
        all_students=all_students,
        results=results,
        name=name,
        kernel=kernel,
        say=partial(typer.echo, err=as_json),
    )
    if as_json:
        print_json(folder)
        return
    table = read_leaderboard(folder)
    print_leaderboard(table)
    print_paragraph(conclusion(folder.read_record(), table))
    typer.echo(f"The new run is in {folder.root}.")
