"""`ktray evaluate` scores trained models on a new log or several steps ahead, and compares them."""

import math
import textwrap
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ktray.cli.leaderboard import MetricName, TableFormat
from ktray.cli.reading_flags import with_reading_flags
from ktray.data.options import ReadOptions
from ktray.errors import InputError

if TYPE_CHECKING:
    from ktray.serving.evaluate import Evaluation, HorizonScores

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
        str | None,
        typer.Option(
            metavar="FILE",
            help="The log to score. It is read as the models' training data was.",
            show_default="the run's own test set",
        ),
    ] = None,
    model: Annotated[
        str | None,
        typer.Option(
            metavar="A,B",
            help="The models of each run to score, in this order, or all.",
            show_default="its default model",
        ),
    ] = None,
    against: Annotated[
        str | None,
        typer.Option(metavar="MODEL", help="Test each other model against this one alone."),
    ] = None,
    horizon: Annotated[
        str | None,
        typer.Option(
            metavar="K,…",
            help="Also score each response with the K − 1 answers before it hidden, "
            "for each K in a list such as 2,5,10.",
        ),
    ] = None,
    table: Annotated[
        TableFormat | None,
        typer.Option(case_sensitive=False, help="Print test scores as models by horizons."),
    ] = None,
    metric: Annotated[
        MetricName, typer.Option(case_sensitive=False, help="The score for --table.")
    ] = MetricName.auc,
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
    from ktray.results.table_formats import latex_table, markdown_table
    from ktray.serving.evaluate import evaluate_models
    from ktray.training.metrics import METRICS

    if table is None and metric is not MetricName.auc:
        raise InputError("--metric chooses the score of a table. Add --table md or --table latex.")
    if table is not None and (as_json or by is not None):
        raise InputError("--table prints only the table. Leave out --json and --by.")
    evaluation = evaluate_models(
        runs_or_exports,
        data,
        reading,
        after=after,
        by=by,
        require=require,
        models=_split_list(model),
        against=against,
        horizons=_parse_horizons(horizon),
        table_metric=None if table is None else METRICS[metric],
        report_progress=partial(typer.echo, err=True),
    )

    # With --json or --table, stdout holds only that, and all other lines go to stderr.
    echo_remark = partial(typer.echo, err=as_json or table is not None)
    echo_remark("\n".join([evaluation.reading, *evaluation.notes]))
    if evaluation.table is not None:
        format_table = markdown_table if table is TableFormat.md else latex_table
        typer.echo(format_table(evaluation.table))
    else:
        typer.echo(evaluation.to_json() if as_json else _describe_evaluation(evaluation, after))
    for warning in evaluation.warnings:
        typer.echo(f"Warning: {warning}", err=True)

    has_failure = False
    for steps, scores in evaluation.scores.items():
        if scores.gate is None:
            continue
        where = f" at horizon {steps}" if steps > 1 else ""
        for candidate in scores.gate.itertuples():
            verb = "passes" if candidate.passed else "fails"
            echo_remark(f"{candidate.name} {verb} --require {require}{where}: {candidate.reason}")
        has_failure |= not scores.gate["passed"].all()
    if has_failure:
        raise typer.Exit(_EXIT_CANDIDATE_FAILED)


def _split_list(text: str | None) -> list[str]:
    """List the entries of a flag's value, such as "dkt, sakt". No flag gives an empty list."""
    return [] if text is None else [entry.strip() for entry in text.split(",")]


def _parse_horizons(text: str | None) -> list[int]:
    entries = _split_list(text)
    if not all(entry.isdecimal() and int(entry) >= 1 for entry in entries):
        raise InputError(f"--horizon takes whole numbers from 1, as in 2,5,10, not {text!r}.")
    return [int(entry) for entry in entries]


def _describe_evaluation(evaluation: "Evaluation", after: str | None) -> str:
    """Return the scores as text: what was scored, a paragraph for each model, and any horizons."""
    heading = f"Scored {evaluation.responses:,} responses of {evaluation.students:,} students"
    if after:
        heading += f", later than {after}"
    paragraphs = [f"{heading}."]
    for model in evaluation.scores[1].models.itertuples():
        title = f"{model.name}: {model.model}"
        if evaluation.is_inflated:
            title += " (inflated)"  # The log gives answers away, so all scores are too high.
        lines = _describe_scores(evaluation.scores[1], model.name)
        for horizon, scores in list(evaluation.scores.items())[1:]:
            lines.append(f"Horizon {horizon}:")
            lines += [f"  {line}" for line in _describe_scores(scores, model.name)]
        paragraphs.append("\n  ".join([title, *lines]))
    if len(evaluation.scores) > 1:
        paragraphs += _tabulate_horizons(evaluation)
    paragraphs.append("Brackets hold 95% intervals over students.")
    return "\n\n".join(paragraphs)


def _tabulate_horizons(evaluation: "Evaluation") -> list[str]:
    """Return a table of AUCs as text, with models as rows and horizons as columns, and its key."""
    import pandas as pd

    from ktray.results.paper_table import MARKS

    columns = {}
    for horizon, scores in evaluation.scores.items():
        cells = {}
        for model in scores.models.itertuples():
            interval = _format_interval(model.test_auc_low, model.test_auc_high, ".4f")
            cells[model.name] = f"{model.test_auc:.4f}{interval} {MARKS.get(model.verdict, ' ')}"
        columns[f"K = {horizon}"] = [cells[name] for name in evaluation.labels]
    table = pd.DataFrame(columns, index=list(evaluation.labels.values())).to_string(justify="left")

    key = f"AUC at the horizon K. {evaluation.hiding}"
    reference, *others = evaluation.scores[1].models["name"]
    if others:
        key += f" * is better and † worse than {evaluation.labels[reference]}."
    return ["\n".join(line.rstrip() for line in table.splitlines()), textwrap.fill(key, 100)]


def _describe_scores(scores: "HorizonScores", name: str) -> list[str]:
    """List the lines on one model at one horizon: its scores, its verdict and its groups."""
    from ktray.runs.leaderboard import flattered_by_retries

    (model,) = scores.models[scores.models["name"] == name].itertuples()
    auc_interval = _format_interval(model.test_auc_low, model.test_auc_high, ".4f")
    lines = [
        f"AUC {model.test_auc:.4f}{auc_interval}, accuracy {model.test_accuracy:.4f}, "
        f"log loss {model.test_log_loss:.4f}, RMSE {model.test_rmse:.4f}, "
        f"calibration error {model.test_calibration_error:.4f}"
    ]

    # A retry is a response to an item that the student has answered before. The function checks
    # only the rows whose `default` is True, so set it in all of them.
    raised_by_retries = flattered_by_retries(scores.models.assign(default=True))
    if model.Index in raised_by_retries.index:
        lines.append(
            f"Retries raise that AUC. On first attempts it is {model.test_auc_first_attempts:.4f}."
        )

    reference = scores.models["name"].iloc[0]  # The others are compared with the first model.
    for pair in scores.comparisons.itertuples():
        if {pair.model_a, pair.model_b} == {reference, name}:
            lines.append(f"Against {reference}: {model.verdict}. {_describe_gain(pair, name)}")

    if scores.slices is not None:
        groups = scores.slices[scores.slices["model"] == name]
        lines += [_describe_group(group) for group in groups.itertuples()]
    return lines


def _describe_gain(pair: Any, name: str) -> str:
    """Describe how much AUC the model `name` gains on the other in a row of the comparisons."""
    # The row has `model_a` minus `model_b`. For `model_b`, flip the signs and swap the ends.
    # Unlike `-x`, `0 - x` never gives a zero that prints as "-0.0000".
    if pair.model_a == name:
        gain = pair.difference
        interval = _format_interval(pair.low, pair.high, "+.4f")
    else:
        gain = 0 - pair.difference
        interval = _format_interval(0 - pair.high, 0 - pair.low, "+.4f")
    text = f"AUC {gain:+.4f}{interval}"
    if not math.isnan(pair.p_holm):
        text += f", p = {pair.p_holm:.2g}"
    return text


def _describe_group(group: Any) -> str:
    """Describe a model's scores on one group of --by, such as a school.

    `group` is a row of the slices. Its `gap` is its AUC minus the other groups' mean AUC.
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
