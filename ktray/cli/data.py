"""`ktray data`: look at, convert and simulate data."""

import json
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

from ktray.cli.reading_flags import with_reading_flags
from ktray.data.options import ReadOptions

if TYPE_CHECKING:
    from ktray.data.overview import Overview

app = typer.Typer(help="Inspect, convert or simulate data.", no_args_is_help=True)

_MOST_SHOWN = 12  # unused columns
_File = Annotated[
    str, typer.Argument(metavar="FILE", help="A file, a folder, a URI, a named set, or demo.")
]
_Out = Annotated[str, typer.Argument(metavar="OUT", help="The .csv or .parquet file to write.")]


@app.command()
@with_reading_flags
def inspect(
    file: _File,
    valid: Annotated[str | None, typer.Option(help="A file of validation students.")] = None,
    test: Annotated[str | None, typer.Option(help="A file of test students.")] = None,
    split_seed: Annotated[int, typer.Option(help="Seeds the split by student.")] = 0,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    *,
    reading: ReadOptions,
) -> None:
    """Show how the data is read, what is in it, and what might inflate a score."""
    from ktray.data.dataset import examine
    from ktray.data.overview import Overview

    dataset = examine(file, valid=valid, test=test, reading=reading, split_seed=split_seed)
    overview = Overview.of(dataset)
    typer.echo(json.dumps(asdict(overview), indent=2) if as_json else _describe(overview))


@app.command()
@with_reading_flags
def convert(
    file: _File,
    out: _Out,
    split_seed: Annotated[
        int | None, typer.Option(help="Add the position, and the fold that a search would give.")
    ] = None,
    test_after: Annotated[
        str | None, typer.Option(metavar="DATE", help="Add the position, and the split by time.")
    ] = None,
    *,
    reading: ReadOptions,
) -> None:
    """Write the data as one clean table, with a row a response."""
    from ktray.data.audit import audit_responses, obstacles
    from ktray.data.dataset import load_interactions
    from ktray.data.overview import canonical_table, split_columns
    from ktray.data.tables import check_not_read, check_table_name, write_table
    from ktray.storage import Location

    target = Location.parse(out)
    check_table_name(target)
    check_not_read(target, file, reading.items)
    interactions = load_interactions(file, reading)
    split = split_columns(interactions, split_seed, test_after)
    write_table(canonical_table(interactions).assign(**split), target)
    typer.echo(f"Wrote {len(interactions.table):,} responses to {target}.")
    typer.echo(f"Order of answers: {interactions.order}.")
    typer.echo(f"Rows dropped: {_counts(interactions.dropped)}.")
    typer.echo(f"Rows merged: {_counts(interactions.merged)}.")
    for note in interactions.notes:
        typer.echo(note)
    for warning in audit_responses(interactions):
        typer.echo(f"Warning: {warning}", err=True)
    for obstacle in obstacles(interactions):
        typer.echo(f"Warning: A search would be refused. {obstacle}", err=True)


@app.command()
def simulate(
    out: _Out,
    students: Annotated[int, typer.Option(help="How many students.")] = 600,
    responses: Annotated[int, typer.Option(help="The mean length of a history.")] = 67,
    skills: Annotated[int, typer.Option(help="How many skills.")] = 20,
    concepts: Annotated[int, typer.Option(help="Groups of skills learned together.")] = 5,
    items: Annotated[
        int | None, typer.Option(help="How many items. Without it: 10 a skill.")
    ] = None,
    seed: Annotated[int, typer.Option(help="The same seed gives the same data.")] = 0,
    shift_at: Annotated[
        str | None, typer.Option(metavar="DATE", help="Items change difficulty from this date on.")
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
    items = 10 * skills if items is None else items
    simulation = simulator.simulate(students, skills, concepts, items, seed, shift_at, responses)
    frame = canonical_table(simulation.interactions).join(simulation.others)
    if truth:
        frame["true_probability"] = simulation.probability
        frame["true_mastery"] = simulation.mastery
    write_table(frame, target)
    typer.echo(
        f"Wrote {len(frame):,} responses of {students:,} simulated students to {target}, "
        f"from {frame['time'].min():%Y-%m-%d} to {frame['time'].max():%Y-%m-%d}."
    )


def _describe(overview: "Overview") -> str:
    notes = {"time": f"when {overview.time_is}"} if overview.time_is else {}
    notes |= overview.own_columns
    columns = ", ".join(
        f"{role} = {name}" + (f" ({notes[role]})" if role in notes else "")
        for role, name in overview.columns.items()
    )
    facts = {
        "Data": f"{overview.name}. {overview.credit}" if overview.credit else overview.name,
        "Layout": overview.layout,
        "Columns": columns,
        "Order": overview.order,
        "Not used": f"\n{'':17}".join(_suggestions(overview.unused_columns)),
        "Students": f"{overview.students:,}: {_counts(overview.split)}",
        "Responses": f"{overview.responses:,}, of which {overview.multi_skill_responses:,} "
        "have several skills",
        "Skills": f"{overview.skills:,}",
        "Items": f"{overview.items:,}",
        "History lengths": _counts(overview.history_lengths),
        "Correct": f"{overview.correct_rate:.1%}",
        "Rows dropped": _counts(overview.dropped),
        "Rows merged": _counts(overview.merged),
    }
    lines = [f"{label:<17}{fact}" for label, fact in facts.items() if fact]
    warnings = [f"Warning: {warning}" for warning in overview.warnings]
    findings = [*overview.notes, *warnings] or ["The audit found nothing."]
    return "\n".join([*lines, "", *findings])


def _suggestions(unused: Mapping[str, str]) -> Iterator[str]:
    conditions = {
        "--known-before": "if known when the question is asked",
        "--known-after": "to inform later responses",
    }
    for flag, condition in conditions.items():
        if names := [name for name in unused if unused[name] == flag]:
            more = f" and {len(names) - _MOST_SHOWN} more" * (len(names) > _MOST_SHOWN)
            shown = shlex.quote(",".join(name.replace(",", "") for name in names[:_MOST_SHOWN]))
            yield f"{flag} {shown}{more}, {condition}"


def _counts(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count:,} ({label})" for label, count in counts.items()) or "none"
