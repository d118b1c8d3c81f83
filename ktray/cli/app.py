"""The `ktray` command."""

import sys
from collections.abc import Sequence
from pathlib import Path

import typer

from ktray.cli import data
from ktray.cli.evaluate import evaluate
from ktray.cli.explain import explain
from ktray.cli.leaderboard import leaderboard
from ktray.cli.predict import predict
from ktray.cli.refit import refit
from ktray.cli.report import report
from ktray.cli.search import search
from ktray.errors import KtrayError

app = typer.Typer(
    help="Search, compare and ship knowledge-tracing models.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.command()(search)
app.command()(leaderboard)
app.command()(report)
app.command()(explain)
app.command()(predict)
app.command()(evaluate)
app.command()(refit)
app.add_typer(data.app, name="data")


def main(arguments: Sequence[str] | None = None) -> None:
    sys.path.append(str(Path.cwd()))  # A user's own model may be in the working folder.
    try:
        app(args=arguments, prog_name="ktray")
    except KtrayError as error:
        typer.echo(f"ktray: {error}", err=True)
        sys.exit(error.exit_code)
