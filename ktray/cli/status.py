"""The command `ktray status`, which shows how far a search has got."""

import json
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from ktray.tuning.status import RunStatus


def status(
    run: Annotated[str, typer.Argument(metavar="RUN", help="A run folder, or its URI.")],
    as_json: Annotated[bool, typer.Option("--json", help="Print the status as JSON.")] = False,
) -> None:
    """Show how far a search has got, and whether it is still running."""
    from ktray.runs.folder import RunFolder
    from ktray.tuning.stored_status import read_status

    run_status = read_status(RunFolder.open(run))
    if as_json:
        typer.echo(json.dumps(run_status.as_json_object(), indent=2))
    else:
        _print_status(run_status)


def _print_status(run: "RunStatus") -> None:
    """Print the run's state and each model's progress. The driver is the search's main process."""
    from ktray.tuning.status import format_score, with_time_left

    if run.driver_alive:
        driver = with_time_left(f"Its driver on {run.driver_host} is alive", run.seconds_left)
    else:
        driver = "No driver is running"
    typer.echo(f"{run.run}: {run.state}. {driver}.")
    for model in run.models:
        typer.echo(
            f"{model.model}: {model.describe_trials()} trials, "
            f"best validation {run.metric_name} {format_score(model.best)}"
        )
    if run.inflated:  # It is a sentence on why the data makes all scores too high.
        typer.echo(run.inflated)
    if run.error:
        typer.echo(f"It stopped with this error: {run.error}")
    if run.state in ("killed", "interrupted"):
        typer.echo("To continue it, run ktray search --resume with its --results and --name.")
