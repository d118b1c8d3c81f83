"""`ktray status`."""

import dataclasses
import json
from typing import Annotated

import typer


def status(
    run: Annotated[str, typer.Argument(metavar="RUN", help="A run folder, or its URI.")],
    as_json: Annotated[bool, typer.Option("--json", help="Print it for a script.")] = False,
) -> None:
    """Say how far a search has got, and whether its driver is alive."""
    from ktray.runs.folder import RunFolder
    from ktray.training.metrics import METRICS
    from ktray.tuning.progress import score, tally, with_time_left
    from ktray.tuning.status import run_status

    found = run_status(RunFolder.open(run))
    if as_json:
        typer.echo(json.dumps(dataclasses.asdict(found), indent=2))
        return
    driver = "No driver is at work."
    if found.driver_alive:
        driver = (
            with_time_left(f"Its driver on {found.driver_host} is alive", found.seconds_left) + "."
        )
    typer.echo(f"{found.run}: {found.state}. {driver}")
    for own in found.models:
        done, metric = tally(own.trials_done, own.trials), METRICS[found.metric].name
        typer.echo(f"{own.model}: {done} trials, best validation {metric} {score(own.best)}")
    if found.inflated:
        typer.echo(found.inflated)
    if found.error:
        typer.echo(f"It stopped with: {found.error}")
    if found.state in ("killed", "interrupted"):
        typer.echo("ktray search --resume, with its --results and --name, carries it on.")
