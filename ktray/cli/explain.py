"""`ktray explain`: what a run's models have learned."""

from typing import Annotated

import typer

from ktray.cli.reading_flags import with_reading_flags
from ktray.data.options import ReadOptions
from ktray.errors import InputError


@with_reading_flags
def explain(
    run: Annotated[str, typer.Argument(metavar="RUN", help="A run folder, or its URI.")],
    model: Annotated[
        str | None, typer.Option(metavar="NAME", help="Without it: every searched model.")
    ] = None,
    student: Annotated[
        str | None, typer.Option(metavar="ID", help="Without it: a typical validation student.")
    ] = None,
    concepts: Annotated[
        int | None,
        typer.Option(metavar="N", min=1, help="How many concepts. Without it: as the data shows."),
    ] = None,
    data: Annotated[
        str | None,
        typer.Option(metavar="FILE", help="The student's log, if the run did not hold them out."),
    ] = None,
    *,
    reading: ReadOptions,
) -> None:
    """Write tables and pictures of concepts, attention and one student's mastery."""
    from ktray.runs.folder import RunFolder
    from ktray.serving.rereading import read_for_explain

    if data is not None and student is None:
        raise InputError("--data gives the history of one student. Say who with --student ID.")
    if data is None and reading != ReadOptions():
        raise InputError(
            "The reading flags say how --data is read. Give --data, or leave them out."
        )
    folder = RunFolder.open(run)
    log = None if data is None else read_for_explain(folder.read_record(), data, reading)

    from ktray.explain.run import explain_run

    explained = explain_run(folder, model=model, student=student, concepts=concepts, log=log)
    for name, count in explained.concepts.items():
        typer.echo(f"{name} has {count} concept{'s' * (count > 1)}.")
    if student is None and explained.student is not None:
        typer.echo(f"Traced the student {explained.student!r}. --student ID chooses another.")
    suffixes: dict[str, list[str]] = {}
    for file in explained.written.files:
        stem, _, suffix = file.name.rpartition(".")
        suffixes.setdefault(stem, []).append(suffix)
    if suffixes:
        typer.echo(f"Wrote to {folder.explain}:")
    for stem, own in suffixes.items():
        typer.echo(f"  {stem}.{', .'.join(own)}")
    if concepts:
        typer.echo("To show these concepts in report.html, run ktray report.")
    for warning in explained.written.warnings:
        typer.echo(f"Warning: {warning}", err=True)
