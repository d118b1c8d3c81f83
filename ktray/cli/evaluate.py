"""`ktray evaluate` scores trained models on a new log, and compares them."""

import math
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ktray.cli.reading_flags import with_reading_flags
from ktray.data.options import ReadOptions

if TYPE_CHECKING:
    from ktray.serving.evaluate import Evaluation

_EXIT_CANDIDATE_FAILED = 3


@with_reading_flags
def evaluate(
    runs_or_exports: Annotated[
        list[str],
        typer.Argument(
            metavar="RUN_OR_EXPORT...",
            help="Run folders, or .pt files from their models/. Each is compared with the first.",
        ),
    ],
    data: Annotated[
        str,
        typer.Option(
            metavar="FILE", help="The log to score. It is read as the models' training data was."
        ),
    ],
    after: Annotated[
        str | None,
        typer.Option(
            metavar="DATE",
            help="Score only the responses after this date. Earlier ones serve as history.",
        ),
    ] = None,
    by: Annotated[
        str | None,
        typer.Option(metavar="COL", help="Also score each group in this column, such as a school."),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the result as JSON.")] = False,
    require: Annotated[
        str | None,
        typer.Option(
            metavar="better|not-worse",
            help="Exit with 3 unless every model after the first meets this against the first. "
            "not-worse: it loses at most .005 of AUC and of log loss, with 95% confidence. "
            "better: it also gains significantly on one of them.",
        ),
    ] = None,
    *,
    reading: ReadOptions,
) -> None:
    """Score trained models on responses that they have not seen, and test whether they differ."""
    from ktray.serving.evaluate import evaluate_models

    evaluation = evaluate_models(runs_or_exports, data, reading, after, by, require)
    # With --json, stdout holds only the JSON, and all other lines go to stderr.
    typer.echo("\n".join([evaluation.reading, *evaluation.left_out]), err=as_json)
    typer.echo(evaluation.to_json() if as_json else _describe_scores(evaluation, after))
    for warning in evaluation.warnings:
        typer.echo(f"Warning: {warning}", err=True)

    if evaluation.gate is None:
        return
    for candidate in evaluation.gate.itertuples():
        verb = "passes" if candidate.passed else "fails"
        typer.echo(f"{candidate.name} {verb} --require {require}: {candidate.reason}", err=as_json)
    if not evaluation.gate["passed"].all():
        raise typer.Exit(_EXIT_CANDIDATE_FAILED)


def _describe_scores(evaluation: "Evaluation", after: str | None) -> str:
    """Return the scores as text: what was scored, and then a paragraph for each model."""
    heading = f"Scored {evaluation.responses:,} responses of {evaluation.students:,} students"
    if after:
        heading += f", later than {after}"
    paragraphs = [f"{heading}."]
    for model in evaluation.models.itertuples():
        paragraphs.append(_describe_model(evaluation, model))
    paragraphs.append("Brackets hold 95% intervals over students.")
    return "\n\n".join(paragraphs)


def _describe_model(evaluation: "Evaluation", model: Any) -> str:
    """Describe one row of `evaluation.models`: its scores, its verdict and its groups."""
    from ktray.runs.leaderboard import flattered_by_retries

    title = f"{model.name}: {model.model}"
    if evaluation.is_inflated:
        title += " (inflated)"  # The log gives answers away, so all scores are too high.
    auc_interval = _format_interval(model.test_auc_low, model.test_auc_high, ".4f")
    lines = [
        f"AUC {model.test_auc:.4f}{auc_interval}, accuracy {model.test_accuracy:.4f}, "
        f"log loss {model.test_log_loss:.4f}, RMSE {model.test_rmse:.4f}, "
        f"calibration error {model.test_calibration_error:.4f}"
    ]

    # A retry is a response to an item that the student has answered before. The function checks
    # only the rows whose `default` is True, so set it in all of them.
    raised_by_retries = flattered_by_retries(evaluation.models.assign(default=True))
    if model.Index in raised_by_retries.index:
        lines.append(
            f"Retries raise that AUC. On first attempts it is {model.test_auc_first_attempts:.4f}."
        )

    reference = evaluation.models["name"].iloc[0]  # The others are compared with the first model.
    for pair in evaluation.comparisons.itertuples():
        if pair.model_a == reference and pair.model_b == model.name:
            lines.append(f"Against {reference}: {model.verdict}. {_describe_gain(pair)}")

    if evaluation.slices is not None:
        groups = evaluation.slices[evaluation.slices["model"] == model.name]
        lines += [_describe_group(group) for group in groups.itertuples()]
    return "\n  ".join([title, *lines])


def _describe_gain(pair: Any) -> str:
    """Describe how much AUC `model_b` gains on `model_a`, from a row of the comparisons."""
    # The row has `model_a` minus `model_b`, so flip the signs and swap the interval's ends.
    # Unlike `-x`, `0 - x` never gives a zero that prints as "-0.0000".
    gain = 0 - pair.difference
    interval = _format_interval(0 - pair.high, 0 - pair.low, "+.4f")
    text = f"AUC {gain:+.4f}{interval}"
    if not math.isnan(pair.p_holm):
        text += f", p = {pair.p_holm:.2g}"
    return text


def _describe_group(group: Any) -> str:
    """Describe a model's scores on one group of --by, such as a school.

    `group` is a row of `Evaluation.slices`. Its `gap` is its AUC minus the other groups' mean AUC.
    """
    auc_interval = _format_interval(group.auc_low, group.auc_high, ".4f")
    facts = [f"AUC {group.auc:.4f}{auc_interval}"]
    if not math.isnan(group.gap):
        gap_interval = _format_interval(group.gap_low, group.gap_high, "+.4f")
        facts.append(f"gap {group.gap:+.4f}{gap_interval}, p = {group.p_holm:.2g}")
    facts.append(f"predicted minus observed {group.overprediction:+.3f}")
    return f"{group.slice} ({group.students:,} students): {', '.join(facts)}"


def _format_interval(low: float, high: float, number_format: str) -> str:
    """Return " [low, high]", or the empty text if the interval could not be computed."""
    if math.isnan(low):
        return ""
    return f" [{low:{number_format}}, {high:{number_format}}]"
