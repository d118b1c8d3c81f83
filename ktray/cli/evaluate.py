"""`ktray evaluate`: score trained models on a new log, and compare them."""

import math
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ktray.cli.reading_flags import with_reading_flags
from ktray.data.options import ReadOptions

if TYPE_CHECKING:
    from ktray.serving.evaluate import Evaluation


@with_reading_flags
def evaluate(
    runs_or_exports: Annotated[
        list[str],
        typer.Argument(
            metavar="RUN_OR_EXPORT...",
            help="Run folders, or files in their models/. Each is compared with the first.",
        ),
    ],
    data: Annotated[
        str, typer.Option(metavar="FILE", help="The log. It is read as the models' own data was.")
    ],
    after: Annotated[
        str | None,
        typer.Option(metavar="DATE", help="Score later responses only; earlier ones are history."),
    ] = None,
    by: Annotated[
        str | None, typer.Option(metavar="COL", help="Also score each group of this column.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    require: Annotated[
        str | None,
        typer.Option(
            metavar="better|not-worse",
            help="Exit with 3 unless each later model is so, on AUC and log loss, within .005.",
        ),
    ] = None,
    *,
    reading: ReadOptions,
) -> None:
    """Score trained models on responses that they have not seen, and test whether they differ."""
    from ktray.serving.evaluate import evaluate_models

    evaluation = evaluate_models(runs_or_exports, data, reading, after, by, require)
    typer.echo("\n".join([evaluation.reading, *evaluation.left_out]), err=as_json)
    typer.echo(evaluation.to_json() if as_json else _describe(evaluation, after))
    for warning in evaluation.warnings:
        typer.echo(f"Warning: {warning}", err=True)
    if evaluation.gate is not None:
        for row in evaluation.gate.itertuples():
            outcome = f"{row.name} {'passes' if row.passed else 'fails'} --require {require}"
            typer.echo(f"{outcome}: {row.reason}", err=as_json)
        if not evaluation.gate["passed"].all():
            raise typer.Exit(3)


def _describe(evaluation: "Evaluation", after: str | None) -> str:
    from ktray.runs.leaderboard import flattered_by_retries

    later = f", later than {after}" if after else ""
    lines = [
        f"Scored {evaluation.responses:,} responses of {evaluation.students:,} students{later}."
    ]
    mark = " (inflated)" if evaluation.is_inflated else ""
    flattered = flattered_by_retries(evaluation.models.assign(default=True))
    reference = evaluation.models["name"].iloc[0]
    pairs = evaluation.comparisons
    against = {pair.model_b: pair for pair in pairs[pairs["model_a"] == reference].itertuples()}
    for row in evaluation.models.itertuples():
        lines += [
            "",
            f"{row.name}: {row.model}{mark}",
            f"  AUC {row.test_auc:.4f}{_interval(row.test_auc_low, row.test_auc_high, '.4f')}, "
            f"accuracy {row.test_accuracy:.4f}, log loss {row.test_log_loss:.4f}, "
            f"RMSE {row.test_rmse:.4f}, calibration error {row.test_calibration_error:.4f}",
        ]
        if row.Index in flattered.index:
            lines.append(
                f"  Retries flatter that AUC. On first attempts it is "
                f"{row.test_auc_first_attempts:.4f}."
            )
        if row.name in against:
            lines.append(f"  Against {reference}: {row.verdict}. {_gain(against[row.name])}")
        if (slices := evaluation.slices) is not None:
            lines += map(_group, slices[slices["model"] == row.name].itertuples())
    return "\n".join([*lines, "", "Brackets hold 95% intervals over students."])


def _group(row: Any) -> str:
    gap = (
        f", gap {row.gap:+.4f}{_interval(row.gap_low, row.gap_high, '+.4f')}, p = {row.p_holm:.2g}"
    )
    return (
        f"  {row.slice} ({row.students:,} students): "
        f"AUC {row.auc:.4f}{_interval(row.auc_low, row.auc_high, '.4f')}"
        f"{'' if math.isnan(row.gap) else gap}, predicted less observed {row.overprediction:+.3f}"
    )


def _gain(pair: Any) -> str:
    """The second model's lead. Subtracting from 0 avoids a negative zero."""
    gain = f"AUC {0 - pair.difference:+.4f}{_interval(0 - pair.high, 0 - pair.low, '+.4f')}"
    return gain if math.isnan(pair.p_holm) else f"{gain}, p = {pair.p_holm:.2g}"


def _interval(low: float, high: float, form: str) -> str:
    return "" if math.isnan(low) else f" [{low:{form}}, {high:{form}}]"
