"""This module writes the top of the report, for a product manager: which model to ship, and why.

Everything here describes the leaderboard's *default* model, which is the one that `Predictor.load`
picks. It was chosen on validation, so its test scores are only reported, and decide nothing. It is
also *recommended* if it clearly beats the baseline and meets --max-latency.

A *refit* is a run that retrains an earlier run's model on new data, without a search. A *slice* is
a kind of test response, such as those to rare items. A *group* is one value of the column that --by
names, such as one school.
"""

import math
from typing import NamedTuple

import pandas as pd

from ktray.models.registry import BASELINE, ENSEMBLE
from ktray.report.formatting import join_with_and
from ktray.runs.leaderboard import flattered_by_retries, inflation_of, is_too_slow
from ktray.runs.record import RunRecord

ALPHA = 0.05  # the significance level of `ktray.results.statistics`, whose import loads Numba

# Smaller values than these are not mentioned as weaknesses.
_NOTABLE_CALIBRATION_ERROR = 0.02
_NOTABLE_RIGHT_ANSWER_LOWERS = 0.1

_MAX_GROUPS_NAMED = 3
_MAX_GROUP_NAME_LENGTH = 60
_SMALLEST_SHOWN_MEGABYTES = 0.1

# How the slices of slices.csv are described to a reader who is not an engineer
_SLICE_DESCRIPTIONS = {
    "first five responses": "a student's first five answers",
    "first response on a skill": "a student's first answer on a skill",
    "rare items": "questions that are rare in the training data",
    "unseen items": "questions that are not in the training data",
    "repeats of an item": "retries of a question",
}


class Reason(NamedTuple):
    """A question that the reader may ask about the default model, and its answer."""

    question: str
    paragraphs: list[str]


def conclusion(record: RunRecord, leaderboard: pd.DataFrame) -> str:
    """Return the headline of a run: the model to ship with its test AUC, or why there is none."""
    if leaderboard.empty:
        return f"This run has no result: its state is {record.state}."
    top = leaderboard.iloc[0]
    if record.unscored:
        refitted = leaderboard.iloc[leaderboard["default"].argmax()]  # the default, or else row 0
        return (
            f"{refitted['model']} was trained on all students of {record.data_name}, "
            "so it is unscored: no student was held out to test it on."
        )
    if leaderboard["test_auc"].isna().all():
        return (
            "The search has not finished, and nothing has been tested. "
            f"So far {top['model']} leads, with a validation AUC of {top['valid_auc']:.3f}."
        )
    default = _tested_default_row(leaderboard)
    if default is None and top["status"] == "no export":
        return (
            f"{top['model']} ranks first, with {_describe_test_auc(record, leaderboard, top)}. "
            "No trained model has an export, so there is nothing to ship."
        )
    if default is None:
        return "No model could be exported, so there is nothing to ship. The warnings say why."

    name = "the ensemble" if default["model"] == ENSEMBLE else default["model"]
    score = _describe_test_auc(record, leaderboard, default)
    if default["model"] == BASELINE:
        return f"No model is worth shipping over the baseline (mean), which reaches {score}."
    if not default["recommended"]:
        cause = _why_not_recommended(record, default)
        return f"No model is worth shipping: {cause}. The default model, {name}, reaches {score}."
    if record.refit_of:
        return f"Ship {name}. Retrained on {record.data_name}, it reaches {score}."

    ended_early = record.state in ("interrupted", "failed", "killed")
    advice = f"Ship {name}, the best so far." if ended_early else f"Ship {name}."
    passed_over = _why_higher_ranks_were_passed_over(record, leaderboard, default)
    return " ".join([advice, f"It reaches {score}.", *passed_over])


def reasons(
    record: RunRecord,
    leaderboard: pd.DataFrame,
    comparisons: pd.DataFrame,
    slices: pd.DataFrame,
    export_megabytes: float,
) -> list[Reason]:
    """Return the questions and answers below the headline; none without a tested default model.

    `comparisons` and `slices` are the run's tables of those names.
    """
    default = _tested_default_row(leaderboard)
    if default is None:
        return []

    all_reasons = []
    too_slow = is_too_slow(default, record.settings)
    # If a model is quick enough and still not recommended, its lead over the baseline is unproven.
    could_be_luck = not default["recommended"] and not too_slow and default["model"] != BASELINE
    if could_be_luck:
        all_reasons.append(Reason("Why none?", _why_it_could_be_luck(record, leaderboard, default)))
    elif not record.refit_of:  # A refit has only the model that it was asked to retrain.
        all_reasons.append(Reason("Why this one?", [_why_chosen(record, default)]))

    default_slices = slices[slices["model"] == default["model"]]
    all_reasons += [
        Reason("How much better?", _leads(leaderboard, comparisons, default)),
        Reason("What does it cost?", _serving_costs(default, export_megabytes)),
        Reason("Where is it weak?", _weaknesses(default_slices, default)),
    ]
    return [reason for reason in all_reasons if reason.paragraphs]


def _tested_default_row(leaderboard: pd.DataFrame) -> pd.Series | None:
    """Return the default model's row, or None if there is none or it has no test score."""
    rows = leaderboard[leaderboard["default"] & leaderboard["test_auc"].notna()]
    return None if rows.empty else rows.iloc[0]


def _describe_test_auc(record: RunRecord, leaderboard: pd.DataFrame, default: pd.Series) -> str:
    """Word the default model's test AUC, with every caveat that belongs with the figure.

    The AUC is called inflated if the data has copied rows that give answers away. If it is notably
    lower without retries of the same question, that figure is given too.
    """
    kind = "an inflated test AUC" if inflation_of(record) else "a test AUC"
    text = f"{kind} of {default['test_auc']:.3f}"
    if pd.notna(default["test_auc_low"]):
        text += f" (95% interval {default['test_auc_low']:.3f} to {default['test_auc_high']:.3f})"
    if not flattered_by_retries(leaderboard).empty:  # It looks at the default model's row only.
        text += (
            ". Retries of the same question raise that score: on first attempts alone, "
            f"it is {default['test_auc_first_attempts']:.3f}"
        )
    return text


def _why_not_recommended(record: RunRecord, default: pd.Series) -> str:
    """Return a clause that says why not even the default model is recommended."""
    max_latency = record.settings.max_latency
    if is_too_slow(default, record.settings):  # A slow model is the default only if all are slow.
        return f"every trained model is slower than --max-latency {max_latency:g}"
    models = "none" if max_latency is None else "none that meets --max-latency"
    return f"on the validation data, {models} beats the baseline (mean) beyond noise"


def _why_higher_ranks_were_passed_over(
    record: RunRecord, leaderboard: pd.DataFrame, default: pd.Series
) -> list[str]:
    """Return a sentence for each model that ranks above the default, to say why it lost out."""
    max_latency = record.settings.max_latency or math.inf
    sentences = []
    for row in leaderboard[leaderboard["rank"] < default["rank"]].itertuples():
        if pd.isna(row.export):
            cause = "it could not be exported"
        elif row.step_milliseconds > max_latency:
            cause = f"it takes more than the allowed {max_latency:g} ms per answer"
        else:  # Only the ensemble is passed over for any other cause.
            cause = "its lead could be chance, and a single model is cheaper to run"
        name = "The ensemble" if row.model == ENSEMBLE else row.model
        sentences.append(f"{name} ranks higher, but {cause}.")
    return sentences


def _why_chosen(record: RunRecord, default: pd.Series) -> str:
    """Say how the default model was chosen."""
    # If no trained model meets --max-latency, the fastest of them becomes the default.
    if is_too_slow(default, record.settings) and default["model"] != BASELINE:
        return "It is the fastest of the trained models."
    if default["rank"] == 1:
        choice = "It scored best on the validation data, which is set aside for choosing a model."
    else:  # Higher ranks were passed over, for example as too slow or without an export.
        choice = "Of the models not ruled out above, it scored best on the validation data."
    if default["model"] == ENSEMBLE:
        return f"The ensemble combines the predictions of several trained models. {choice}"
    return choice


def _why_it_could_be_luck(
    record: RunRecord, leaderboard: pd.DataFrame, default: pd.Series
) -> list[str]:
    """Explain that the default model's lead over the baseline is unproven, and what may help."""
    baseline_auc = leaderboard.loc[leaderboard["model"] == BASELINE, "valid_auc"].item()
    paragraphs = [
        f"The default model has a validation AUC of {default['valid_auc']:.3f}, and the baseline "
        f"has {baseline_auc:.3f}. The difference could be luck, since training keeps the best of "
        "many tries."
    ]
    # Neither a refit nor a split by date (--test-after) takes --folds.
    can_cross_validate = not record.refit_of and not record.settings.test_after
    if can_cross_validate and record.settings.folds == 1:
        paragraphs.append(
            "If there are few students, try cross-validation with --folds 5, which validates on "
            "more of them."
        )
    return paragraphs


def _leads(leaderboard: pd.DataFrame, comparisons: pd.DataFrame, default: pd.Series) -> list[str]:
    """Compare the default model's test AUC with the baseline's and the smallest other model's."""
    rival_descriptions = {BASELINE: "the baseline, which ignores a student's past answers"}
    if smallest := _smallest_rival(leaderboard, default):
        rival_descriptions[smallest] = f"{smallest}, the smallest trained model"

    paragraphs = []
    for rival, description in rival_descriptions.items():
        for pair in comparisons.itertuples():
            if {pair.model_a, pair.model_b} != {default["model"], rival}:
                continue
            # The stored difference is the AUC of model_a minus that of model_b.
            lead = pair.difference if pair.model_b == rival else -pair.difference
            side = "higher" if lead >= 0 else "lower"
            significance = _describe_significance(pair.p_holm)
            paragraphs.append(
                f"Its test AUC is {abs(lead):.3f} {side} than that of {description}. {significance}"
            )
    return paragraphs


def _smallest_rival(leaderboard: pd.DataFrame, default: pd.Series) -> str | None:
    """Name the tested single model with the fewest parameters, if it has fewer than the default."""
    is_compared = leaderboard["verdict"].notna()  # Only these have rows in comparisons.csv.
    is_rival = ~leaderboard["model"].isin([default["model"], BASELINE, ENSEMBLE])
    is_smaller = leaderboard["parameters"] < default["parameters"]
    rivals = leaderboard[is_compared & is_rival & is_smaller]
    if rivals.empty:
        return None
    return rivals.sort_values("parameters", kind="stable")["model"].iloc[0]


def _describe_significance(p_holm: float) -> str:
    """Put a p-value, corrected by Holm's method, into a sentence. NaN means no test."""
    if math.isnan(p_holm):
        return "The test data has too few students to say whether the difference is chance."
    if p_holm < ALPHA:
        return "The difference is unlikely to be chance."
    return "The difference could be chance."


def _serving_costs(default: pd.Series, export_megabytes: float) -> list[str]:
    """Describe the default model's latency and file size, as far as they are known."""
    paragraphs = []
    milliseconds = default["step_milliseconds"]
    if milliseconds > 0:  # False for NaN, which means that it was not timed
        answers_per_second = float(f"{1000 / milliseconds:.2g}")  # to two significant digits
        paragraphs.append(
            f"It takes {milliseconds:.1f} ms to process an answer and score 50 possible next "
            f"questions. So one CPU core can handle about {answers_per_second:,.0f} answers a "
            "second, or fewer behind a web server."
        )
    if export_megabytes > 0:
        shown_megabytes = max(export_megabytes, _SMALLEST_SHOWN_MEGABYTES)
        paragraphs.append(f"The model is a {shown_megabytes:.1f} MB file, and needs no GPU.")
    return paragraphs


def _weaknesses(slices: pd.DataFrame, default: pd.Series) -> list[str]:
    """Describe where the default model clearly does badly. `slices` has only that model's rows."""
    paragraphs = []
    if not slices.empty:
        is_group = slices["groups"].notna()  # The table holds both, and only groups fill this in.
        paragraphs += _weak_slices(slices[~is_group], default["test_auc"])
        paragraphs += _weak_groups(slices[is_group])

    calibration_error = default["test_calibration_error"]
    if calibration_error > _NOTABLE_CALIBRATION_ERROR:
        paragraphs.append(
            f"Its predicted chances of a right answer are off by {100 * calibration_error:.0f} "
            "percentage points on average."
        )
    right_answer_lowers = default["right_answer_lowers"]
    if right_answer_lowers > _NOTABLE_RIGHT_ANSWER_LOWERS:
        paragraphs.append(
            "A right answer should raise its estimate of the student's skill, but "
            f"{right_answer_lowers:.0%} of the time the estimate goes down."
        )

    if not paragraphs and not slices.empty:
        return ["No clear weak spot showed up in the test data."]
    return paragraphs


def _weak_slices(slices: pd.DataFrame, overall_auc: float) -> list[str]:
    """Return a sentence on the slices whose whole 95% interval is below the overall AUC, if any."""
    weak_slices = slices[slices["auc_high"] < overall_auc].sort_values("auc")
    if weak_slices.empty:
        return []
    phrases = [
        f"to {row.auc:.2f} on {_SLICE_DESCRIPTIONS.get(row.slice, row.slice)}"
        for row in weak_slices.itertuples()
    ]
    return [f"Its AUC falls {join_with_and(phrases)}."]


def _weak_groups(groups: pd.DataFrame) -> list[str]:
    """Return a sentence for each of the few groups whose AUC lags most, if that is significant.

    `gap` is a group's AUC minus the mean AUC of the others, and `slice` is the group's name.
    """
    weak_groups = groups[(groups["gap"] < 0) & (groups["p_holm"] < ALPHA)]
    return [
        f"For {row.slice[:_MAX_GROUP_NAME_LENGTH]}, its AUC is {-row.gap:.2f} lower than for the "
        "other groups."
        for row in weak_groups.nsmallest(_MAX_GROUPS_NAMED, "gap").itertuples()
    ]
