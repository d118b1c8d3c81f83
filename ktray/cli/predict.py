"""`ktray predict`: score a log with a trained model."""

from typing import Annotated

import typer

from ktray.cli.reading_flags import with_reading_flags
from ktray.data.options import ReadOptions


@with_reading_flags
def predict(
    run_or_export: Annotated[
        str, typer.Argument(metavar="RUN_OR_EXPORT", help="A run folder, or a .pt file from one.")
    ],
    data: Annotated[
        str, typer.Option(metavar="FILE", help="The log. It is read as the model's own data was.")
    ],
    out: Annotated[
        str, typer.Option("--out", metavar="OUT", help="The .csv or .parquet to write.")
    ],
    model: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Without it: the run's default."),
    ] = None,
    next_exercise: Annotated[
        bool, typer.Option("--next", help="Give each student's probability on every skill.")
    ] = False,
    *,
    reading: ReadOptions,
) -> None:
    """Predict each response of a log from the student's earlier ones."""
    from ktray.data.audit import audit_responses
    from ktray.data.tables import check_not_read, check_table_name, write_parts
    from ktray.serving.loading import load_export
    from ktray.serving.predict import predict_next, predict_responses, unknown_ids
    from ktray.serving.rereading import describe_reading, read_for
    from ktray.storage import Location

    target = Location.parse(out)
    check_table_name(target)
    export = load_export(run_or_export, model)
    check_not_read(target, data, reading.items or export.notes.reading.items)
    interactions = read_for(export, data, reading)
    typer.echo(describe_reading(interactions))
    write_parts(
        (predict_next if next_exercise else predict_responses)(export, interactions), target
    )
    students = len(interactions.students)
    rows = students * len(export.vocabulary.skills) if next_exercise else len(interactions.table)
    source = f"{export.notes.model} (unscored)" if export.notes.unscored else export.notes.model
    typer.echo(f"Wrote {rows:,} predictions for {students:,} students to {target}, from {source}.")
    for warning in audit_responses(interactions):
        typer.echo(f"Warning: {warning}", err=True)
    for unknown in unknown_ids(export.vocabulary, interactions.table):
        if unknown.is_most:
            typer.secho(f"Warning: {unknown}", err=True, fg="red", bold=True)
        else:
            typer.echo(str(unknown))
