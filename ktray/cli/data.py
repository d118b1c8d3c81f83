"""`ktray data` has the commands that inspect, convert and simulate a log."""

import json
from collections.abc import Mapping
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

from ktray.cli.reading_flags import with_reading_flags
from ktray.data.options import ReadOptions
from ktray.shell import shell_command

if TYPE_CHECKING:
    from ktray.data.overview import Overview

app = typer.Typer(help="Inspect, convert or simulate data.", no_args_is_help=True)

_LABEL_WIDTH = 17
_MAX_SUGGESTED_COLUMNS = 12
_DEFAULT_ITEMS_PER_SKILL = 10

_File = Annotated[
    str,
    typer.Argument(
        metavar="FILE", help="A file, a folder, a URI, the name of a public data set, or demo."
    ),
]
_Out = Annotated[str, typer.Argument(metavar="OUT", help="The .csv or .parquet file to write.")]


@app.command()
@with_reading_flags
def inspect(
    file: _File,
    valid: Annotated[str | None, typer.Option(help="A separate log to validate on.")] = None,
    test: Annotated[str | None, typer.Option(help="A separate log to test on.")] = None,
    split_seed: Annotated[int, typer.Option(help="The seed for splitting the students.")] = 0,
    as_json: Annotated[bool, typer.Option("--json", help="Print the result as JSON.")] = False,
    *,
    reading: ReadOptions,
) -> None:
    """Show how the data is read, what is in it, and what might inflate a score."""
    from ktray.data.dataset import examine
    from ktray.data.overview import Overview

    dataset = examine(file, valid=valid, test=test, reading=reading, split_seed=split_seed)
    overview = Overview.of(dataset)
    if as_json:
        typer.echo(json.dumps(asdict(overview), indent=2))
    else:
        typer.echo(_describe_overview(overview))


@app.command()
@with_reading_flags
def convert(
    file: _File,
    out: _Out,
    split_seed: Annotated[
        int | None,
        typer.Option(
            help="Add each response's position, and the fold that a search with this seed "
            "would put it in."
        ),
    ] = None,
    test_after: Annotated[
        str | None,
        typer.Option(
            metavar="DATE",
            help="Add each response's position, and its split in a search with this --test-after.",
        ),
    ] = None,
    *,
    reading: ReadOptions,
) -> None:
    """Write the data as one clean table, with a row for each response."""
    from ktray.data.audit import audit_responses, obstacles
    from ktray.data.dataset import load_interactions
    from ktray.data.overview import canonical_table, split_columns
    from ktray.data.tables import check_not_an_input, check_table_name, write_table
    from ktray.storage import Location

    target = Location.parse(out)
    check_table_name(target)
    check_not_an_input(target, file, reading.items)
    interactions = load_interactions(file, reading)
    # There are no such extra columns unless --split-seed or --test-after was given.
    split = split_columns(interactions, split_seed, test_after)
    write_table(canonical_table(interactions).assign(**split), target)

    typer.echo(f"Wrote {len(interactions.table):,} responses to {target}.")
    typer.echo(f"Order of answers: {interactions.order}.")
    typer.echo(f"Rows dropped: {_format_counts(interactions.dropped)}.")
    typer.echo(f"Rows merged: {_format_counts(interactions.merged)}.")
    for note in interactions.notes:
        typer.echo(note)
    for warning in audit_responses(interactions):
        typer.echo(f"Warning: {warning}", err=True)
    for obstacle in obstacles(interactions):
        typer.echo(f"Warning: A search would be refused. {obstacle}", err=True)


@app.command()
def simulate(
    out: _Out,
    students: Annotated[int, typer.Option(help="The number of students.")] = 600,
    responses: Annotated[int, typer.Option(help="The mean number of responses per student.")] = 67,
    skills: Annotated[int, typer.Option(help="The number of skills.")] = 20,
    concepts: Annotated[
        int,
        typer.Option(help="The number of concepts, which are groups of skills learned together."),
    ] = 5,
    items: Annotated[
        int | None, typer.Option(help="The number of items. Default: 10 per skill.")
    ] = None,
    seed: Annotated[
        int, typer.Option(help="The random seed. The same seed gives the same data.")
    ] = 0,
    shift_at: Annotated[
        str | None,
        typer.Option(metavar="DATE", help="Change the items' difficulty from this date on."),
    ] = None,
    truth: Annotated[
        bool, typer.Option("--truth", help="Add the columns true_probability and true_mastery.")
    ] = False,
) -> None:
    """Write the responses of simulated students who learn and forget."""
    from ktray.data import simulator
    from ktray.data.overview import canonical_table
    from ktray.data.tables import check_table_name, write_table
    from ktray.storage import Location

    target = Location.parse(out)
    check_table_name(target)
    if items is None:
        items = _DEFAULT_ITEMS_PER_SKILL * skills
    simulation = simulator.simulate(students, skills, concepts, items, seed, shift_at, responses)
    frame = canonical_table(simulation.interactions).join(simulation.user_column_table)
    if truth:
        frame["true_probability"] = simulation.probability
        frame["true_mastery"] = simulation.mastery
    write_table(frame, target)
    typer.echo(
        f"Wrote {len(frame):,} responses of {students:,} simulated students to {target}, "
        f"from {frame['time'].min():%Y-%m-%d} to {frame['time'].max():%Y-%m-%d}."
    )


def _describe_overview(overview: "Overview") -> str:
    """Return the text of `ktray data inspect`: a table of facts, then the notes and warnings."""
    name = f"{overview.name}. {overview.credit}" if overview.credit else overview.name
    indented_line_break = "\n" + " " * _LABEL_WIDTH
    facts = {
        "Data": name,
        "Layout": overview.layout,
        "Columns": _describe_columns(overview),
        "Order": overview.order,
        "Not used": indented_line_break.join(_suggest_feature_flags(overview.unused_columns)),
        "Students": f"{overview.students:,}: {_format_counts(overview.split)}",
        "Responses": (
            f"{overview.responses:,}, of which {overview.multi_skill_responses:,} "
            "have several skills"
        ),
        "Skills": f"{overview.skills:,}",
        "Items": f"{overview.items:,}",
        "History lengths": _format_counts(overview.history_lengths),
        "Correct": f"{overview.correct_rate:.1%}",
        "Rows dropped": _format_counts(overview.dropped),
        "Rows merged": _format_counts(overview.merged),
    }
    fact_lines = [label.ljust(_LABEL_WIDTH) + fact for label, fact in facts.items() if fact]

    findings = list(overview.notes)
    findings += [f"Warning: {warning}" for warning in overview.warnings]
    if not findings:
        findings = ["The audit found nothing."]
    return "\n".join([*fact_lines, "", *findings])


def _describe_columns(overview: "Overview") -> str:
    """List each role's column, as in "student = user_id, time = start (when asked)"."""
    # A feature column's remark is "numbers" or "categories". The time's says what it marks: when
    # the question was asked, or when it was answered.
    remark_by_role = dict(overview.own_columns)
    if overview.time_is:
        remark_by_role["time"] = f"when {overview.time_is}"
    entries = []
    for role, name in overview.columns.items():
        entry = f"{role} = {name}"
        if role in remark_by_role:
            entry += f" ({remark_by_role[role]})"
        entries.append(entry)
    return ", ".join(entries)


def _suggest_feature_flags(flag_by_unused_column: Mapping[str, str]) -> list[str]:
    """Suggest a --known-before and a --known-after that would use the log's unused columns.

    These flags give a model further columns as features. They differ in whether a column's value is
    known before the student answers, as a difficulty is, or only after, as a duration is.
    """
    advice_by_flag = {
        "--known-before": "if known when the question is asked",
        "--known-after": "to inform later responses",
    }
    suggestions = []
    for flag, advice in advice_by_flag.items():
        names = [name for name, suited in flag_by_unused_column.items() if suited == flag]
        if not names:
            continue
        # A comma in a name would split the flag's list. It is safe to drop, because ktray ignores
        # commas when it matches a name to a column.
        shown_names = [name.replace(",", "") for name in names[:_MAX_SUGGESTED_COLUMNS]]
        suggestion = shell_command([flag, ",".join(shown_names)])
        if len(names) > len(shown_names):
            suggestion += f" and {len(names) - len(shown_names)} more"
        suggestions.append(f"{suggestion}, {advice}")
    return suggestions


def _format_counts(counts: Mapping[str, int]) -> str:
    """Return text such as "12 (no skill), 3 (duplicate)", or "none" if there are no counts."""
    if not counts:
        return "none"
    return ", ".join(f"{count:,} ({label})" for label, count in counts.items())
