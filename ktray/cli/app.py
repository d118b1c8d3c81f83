"""This module assembles the `ktray` command from its subcommands, and runs it."""

import atexit
import gc
import io
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from ktray import __version__
from ktray.cli import data
from ktray.cli.evaluate import evaluate
from ktray.cli.explain import explain
from ktray.cli.export import export
from ktray.cli.leaderboard import leaderboard
from ktray.cli.mastery import mastery
from ktray.cli.predict import predict
from ktray.cli.refit import refit
from ktray.cli.report import report
from ktray.cli.search import search
from ktray.cli.serve import serve
from ktray.cli.status import status
from ktray.errors import KtrayError
from ktray.versions import check_library_versions

app = typer.Typer(
    help="Search hyperparameters for knowledge-tracing models, compare them and serve them.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.command()(search)
app.command()(status)
app.command()(leaderboard)
app.command()(report)
app.command()(explain)
app.command()(predict)
app.command()(mastery)
app.command()(evaluate)
app.command()(refit)
app.command()(export)
app.command()(serve)
app.add_typer(data.app, name="data")


def _print_version_and_exit(is_requested: bool) -> None:
    if is_requested:
        typer.echo(f"ktray {__version__}")
        raise typer.Exit


# Typer takes the flags that come before any command from this function's signature.
@app.callback()
def _global_flags(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version_and_exit, help="Print the version."),
    ] = False,
) -> None:
    pass


def main(arguments: Sequence[str] | None = None) -> None:
    """Run a command. A `KtrayError` ends it with a message and an exit code, and no traceback."""
    _tune_process_for_speed()
    _escape_unprintable_output()
    sys.path.append(str(Path.cwd()))  # A user's own model may be in the working folder.
    try:
        check_library_versions()
        # On Windows, Typer would otherwise expand the `*` of `--skill-separator *` to file names.
        app(args=arguments, prog_name="ktray", windows_expand_args=False)
    except KtrayError as error:
        typer.echo(f"ktray: {error}", err=True)
        sys.exit(error.exit_code)


def _escape_unprintable_output() -> None:
    """Print a letter that the output's encoding lacks as an escape, as stderr does, and go on.

    On Windows, output to a file or a pipe has a code page such as cp1252, which lacks most letters.
    """
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


def _tune_process_for_speed() -> None:
    """Use one OpenMP thread unless the user chose otherwise, and collect garbage less often."""
    # Threads gain these small models little, and on a busy machine they burn CPU while waiting.
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    # The imports make a million objects and next to no garbage. Scanning those objects slows the
    # start, and would take another second at the exit.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
