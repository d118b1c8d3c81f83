"""`ktray report` writes a run's results as one HTML page."""

from typing import Annotated

import typer


def report(
    run: Annotated[str, typer.Argument(metavar="RUN", help="A run folder, or its URI.")],
) -> None:
    """Rebuild a run's report.html from its stored tables, predictions and pictures."""
    from ktray.report import write_report
    from ktray.runs.folder import RunFolder

    folder = RunFolder.open(run)
    for warning in write_report(folder):
        typer.echo(f"Warning: {warning}", err=True)
    typer.echo(f"Wrote {folder.report}")
