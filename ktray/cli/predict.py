"""`ktray predict` writes a trained model's predictions for a log."""

from typing import TYPE_CHECKING, Annotated

import typer

from ktray.cli.reading_flags import with_reading_flags
from ktray.data.options import ReadOptions

if TYPE_CHECKING:
    from ktray.data.interactions import Interactions
    from ktray.sequences.vocabulary import Vocabulary


@with_reading_flags
def predict(
    run_or_export: Annotated[
        str,
        typer.Argument(
            metavar="RUN_OR_EXPORT", help="A run folder, or a .pt file from its models/."
        ),
    ],
    data: Annotated[
        str,
        typer.Option(
            metavar="FILE", help="The log to predict. It is read as the model's training data was."
        ),
    ],
    out: Annotated[
        str, typer.Option("--out", metavar="OUT", help="The .csv or .parquet file to write.")
    ],
    model: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="The model to use. Default: the run's default model."),
    ] = None,
    next_exercise: Annotated[
        bool,
        typer.Option(
            "--next",
            help="Instead, predict each student's next answer on every skill, after their history.",
        ),
    ] = False,
    *,
    reading: ReadOptions,
) -> None:
    """Predict each response of a log from the student's earlier responses."""
    from ktray.data.tables import check_not_an_input, check_table_name, write_parts
    from ktray.serving.loading import load_export
    from ktray.serving.predict import predict_next, predict_responses
    from ktray.serving.rereading import describe_reading, read_for_prediction
    from ktray.storage import Location

    target = Location.parse(out)
    check_table_name(target)
    export = load_export(run_or_export, model)
    item_table = reading.items or export.notes.reading.items
    check_not_an_input(target, data, item_table)
    log = read_for_prediction(export, data, reading)
    typer.echo(describe_reading(log))

    student_count = len(log.students)
    if next_exercise:
        write_parts(predict_next(export, log), target)
        row_count = student_count * len(export.vocabulary.skills)
    else:
        write_parts(predict_responses(export, log), target)
        row_count = len(log.table)

    # An unscored model was trained on all students, so it has never been tested.
    source = f"{export.notes.model} (unscored)" if export.notes.unscored else export.notes.model
    typer.echo(
        f"Wrote {row_count:,} predictions for {student_count:,} students to {target}, "
        f"from {source}."
    )
    _print_warnings(log, export.vocabulary)


def _print_warnings(log: "Interactions", vocabulary: "Vocabulary") -> None:
    """Print the audit's warnings about the log, and how many of its ids the model does not know."""
    from ktray.data.audit import audit_responses
    from ktray.serving.unknown_ids import find_unknown_ids

    for warning in audit_responses(log):
        typer.echo(f"Warning: {warning}", err=True)
    for unknown in find_unknown_ids(vocabulary, log.table):
        if unknown.affect_most_responses:
            typer.secho(f"Warning: {unknown.describe()}", err=True, fg="red", bold=True)
        else:
            typer.echo(unknown.describe())
