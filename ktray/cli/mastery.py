"""`ktray mastery` writes how well each student of a log knows each skill."""

from typing import Annotated

import typer

from ktray.cli.predict import AtOption, OutOption, check_output, describe_model, print_warnings
from ktray.cli.reading_flags import with_reading_flags
from ktray.data.options import ReadOptions
from ktray.errors import InputError


@with_reading_flags
def mastery(
    run: Annotated[str, typer.Argument(metavar="RUN", help="A run folder, or its models/irt.pt.")],
    data: Annotated[
        str,
        typer.Option(
            metavar="FILE", help="The students' responses, read as the model's training data was."
        ),
    ],
    out: OutOption,
    at: AtOption = None,
    *,
    reading: ReadOptions,
) -> None:
    """Estimate each student's mastery of each skill that they have met, with a 90% interval."""
    from ktray.data.tables import write_parts
    from ktray.serving.as_of import AsOf
    from ktray.serving.mastery_model import load_mastery_model
    from ktray.serving.mastery_table import mastery_table, trained_skills
    from ktray.serving.rereading import describe_reading, read_for_prediction
    from ktray.serving.unknown_ids import find_unknown_ids_for_mastery

    export = load_mastery_model(run)
    target = check_output(out, data, reading, export)
    log = read_for_prediction(export, data, reading)
    typer.echo(describe_reading(log))

    as_of = AsOf.of(export, log, at)
    skills = trained_skills(export)
    if skills.keys().isdisjoint(as_of.log.skills):
        raise InputError(
            f"The model has trained on none of the log's skills, such as {as_of.log.skills[0]!r}. "
            f"Its own look like {next(iter(skills))!r}. Check --skill-column, or train on this log "
            "with ktray refit."
        )
    row_count = write_parts(mastery_table(export, as_of.log, as_of.seconds), target)

    typer.echo(
        f"Wrote {row_count:,} rows of mastery for {len(as_of.log.students):,} students to "
        f"{target}, from {describe_model(export)}."
    )
    typer.echo(as_of.describe())
    print_warnings(log, find_unknown_ids_for_mastery(export.vocabulary, skills, as_of.log.table))
