"""`ktray explain` writes tables and pictures of what a run's models have learned."""

from collections.abc import Iterable
from typing import Annotated

import typer

from ktray.cli.reading_flags import with_reading_flags
from ktray.data.options import ReadOptions
from ktray.errors import InputError


@with_reading_flags
def explain(
    run: Annotated[str, typer.Argument(metavar="RUN", help="A run folder, or its URI.")],
    model: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="The model to explain. Default: every searched model."),
    ] = None,
    student: Annotated[
        str | None,
        typer.Option(
            metavar="ID",
            help="The student whose mastery is traced. Default: a typical one of the class.",
        ),
    ] = None,
    concepts: Annotated[
        int | None,
        typer.Option(
            metavar="N",
            min=1,
            help="How many concepts to group the skills into. Default: chosen from the data.",
        ),
    ] = None,
    data: Annotated[
        str | None,
        typer.Option(
            metavar="FILE",
            help="The log of the class and of --student. Default: the validation students.",
        ),
    ] = None,
    *,
    reading: ReadOptions,
) -> None:
    """Draw the mastery of a class and of one student, and models' concepts and attention."""
    from ktray.runs.folder import RunFolder
    from ktray.serving.rereading import read_for_explain

    if data is None and reading != ReadOptions():
        raise InputError(
            "The reading flags say how --data is read. Give --data, or leave them out."
        )
    folder = RunFolder.open(run)
    log = None if data is None else read_for_explain(folder.read_record(), data, reading)

    from ktray.explain.run import explain_run  # It is slow to import, so mistakes are caught first.

    explained = explain_run(folder, model=model, student=student, concepts=concepts, log=log)
    for name, concept_count in explained.concepts.items():
        noun = "concepts" if concept_count > 1 else "concept"
        typer.echo(f"{name} has {concept_count} {noun}.")
    if student is None and explained.student is not None:
        typer.echo(f"Traced the student {explained.student!r}. --student ID chooses another.")
    if explained.written.files:
        typer.echo(f"Wrote to {folder.explain}:")
        for line in _group_by_stem(file.name for file in explained.written.files):
            typer.echo(f"  {line}")
    for picture in explained.class_pictures:
        typer.echo(f"To see which students and skills are weak, open {picture}")
    if explained.class_pictures and data is None:
        typer.echo("  It shows the run's validation students. --data FILE draws your own class.")
    for picture in explained.student_pictures:
        typer.echo(f"To see one student's mastery over time, open {picture}")
    # The user chose a number of concepts, which the existing report does not reflect.
    if concepts:
        typer.echo("To show these concepts in report.html, run ktray report.")
    for warning in explained.written.warnings:
        typer.echo(f"Warning: {warning}", err=True)


def _group_by_stem(file_names: Iterable[str]) -> list[str]:
    """Join the names that differ only in their suffix: "a.csv" and "a.png" give "a.csv, .png"."""
    suffixes_by_stem: dict[str, list[str]] = {}
    for name in file_names:
        stem, _, suffix = name.rpartition(".")
        suffixes_by_stem.setdefault(stem, []).append(f".{suffix}")
    return [stem + ", ".join(suffixes) for stem, suffixes in suffixes_by_stem.items()]
