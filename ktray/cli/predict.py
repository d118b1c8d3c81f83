"""`ktray predict` writes a trained model's predictions for a log."""

from typing import TYPE_CHECKING, Annotated

import typer

from ktray.cli.reading_flags import with_reading_flags
from ktray.data.options import ReadOptions
from ktray.errors import InputError

if TYPE_CHECKING:
    from ktray.data.interactions import Interactions
    from ktray.serving.loading import LoadedExport
    from ktray.serving.unknown_ids import UnknownIds
    from ktray.storage import Location

OutOption = Annotated[
    str, typer.Option("--out", metavar="OUT", help="The .csv or .parquet file to write.")
]
AtOption = Annotated[
    str | None,
    typer.Option(
        metavar="DATE",
        help="Answer as of this moment, such as 2025-04-01, and leave out any later responses.",
        show_default="the log's last time",
    ),
]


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
    out: OutOption,
    model: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="The model to use. Default: the run's default model."),
    ] = None,
    next_exercise: Annotated[
        bool,
        typer.Option(
            "--next",
            help="Instead, predict each student's next answer on every skill, as of --at.",
        ),
    ] = False,
    at: AtOption = None,
    *,
    reading: ReadOptions,
) -> None:
    """Predict each response of a log from the student's earlier responses."""
    from ktray.data.tables import write_parts
    from ktray.serving.as_of import AsOf
    from ktray.serving.loading import load_export
    from ktray.serving.predict import predict_next, predict_responses
    from ktray.serving.rereading import describe_reading, read_for_prediction
    from ktray.serving.unknown_ids import find_unknown_ids

    if at is not None and not next_exercise:
        raise InputError("--at needs --next. Without it, each response is predicted at its time.")
    export = load_export(run_or_export, model)
    target = check_output(out, data, reading, export)
    log = read_for_prediction(export, data, reading)
    typer.echo(describe_reading(log))

    if next_exercise:
        as_of = AsOf.for_next_answer(export, log, at)
        row_count = write_parts(predict_next(export, as_of.log, as_of.seconds), target)
    else:
        as_of = AsOf(log)
        row_count = write_parts(predict_responses(export, log), target)

    typer.echo(
        f"Wrote {row_count:,} predictions for {len(as_of.log.students):,} students to {target}, "
        f"from {describe_model(export)}."
    )
    if next_exercise:
        typer.echo(as_of.describe())
    print_warnings(log, find_unknown_ids(export.vocabulary, as_of.log.table))


def check_output(out: str, data: str, reading: ReadOptions, export: "LoadedExport") -> "Location":
    """Return the place of --out. Refuse one that is no table, or that would replace an input."""
    from ktray.data.tables import check_not_an_input, check_table_name
    from ktray.storage import Location

    target = Location.parse(out)
    check_table_name(target)
    item_table = reading.items or export.notes.reading.items
    check_not_an_input(target, data, item_table)
    return target


def describe_model(export: "LoadedExport") -> str:
    """Name a model, and mark one that was trained on all students and so has never been tested."""
    return f"{export.notes.model} (unscored)" if export.notes.unscored else export.notes.model


def print_warnings(log: "Interactions", unknown_ids: "list[UnknownIds]") -> None:
    """Print the audit's warnings about the log, and how many of its ids the model does not know."""
    from ktray.data.audit import audit_responses

    for warning in audit_responses(log):
        typer.echo(f"Warning: {warning}", err=True)
    for unknown in unknown_ids:
        if unknown.affect_most_responses:
            typer.secho(f"Warning: {unknown.describe()}", err=True, fg="red", bold=True)
        else:
            typer.echo(unknown.describe())
