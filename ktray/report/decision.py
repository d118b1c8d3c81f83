"""The top of the report, for the person who decides: what to ship, and in plain words why."""

import math
from collections.abc import Iterator

import pandas as pd

from ktray.models.registry import BASELINE, ENSEMBLE
from ktray.runs.leaderboard import flattered_by_retries, inflation_of, is_too_slow
from ktray.runs.record import RunRecord

_NAMES = {BASELINE: "the baseline", ENSEMBLE: "the ensemble"}
_ALPHA = 0.05  # as in `ktray.results.statistics`, whose import would load Numba
_NOTABLE_LOWERING, _NOTABLE_MISCALIBRATION = 0.1, 0.02
_SLICES = {
    "first five responses": "a student's first five answers",
    "first response on a skill": "a student's first answer on a skill",
}


def conclusion(record: RunRecord, table: pd.DataFrame) -> str:
    """About the model that `Predictor` loads. Validation chose it; the test only describes it."""
    if table.empty:
        return f"This run has no result: its state is {record.state}."
    if record.unscored:
        return (
            f"{table['model'].iloc[0]} was trained on all students of {record.data_name}, "
            "so it is unscored: none was left to test it on."
        )
    if (row := _tested_default(table)) is None:
        if table["test_auc"].notna().any():
            return "No model has an export, so there is nothing to ship. The warnings say why."
        return (
            f"The search has not finished; so far {table['model'].iloc[0]} leads on validation, "
            f"with an AUC of {table['valid_auc'].iloc[0]:.3f}, and nothing has been tested."
        )
    score = _score(record, table, row)
    if row["model"] == BASELINE:
        return f"No model is worth shipping over the baseline, mean, which reaches {score}."
    name = _NAMES.get(row["model"], row["model"])
    if not row["recommended"]:
        cause = _obstacle(record, row)
        return f"No model is worth shipping: {cause}. The default, {name}, reaches {score}."
    if record.refit_of:
        return f"Ship {name}. Trained again on {record.data_name}, it reaches {score}."
    so_far = ", the best so far" * (record.state in ("interrupted", "failed", "killed"))
    return " ".join(
        [f"Ship {name}{so_far}. It reaches {score}.", *_why_not_top(record, table, row)]
    )


def reasons(
    record: RunRecord,
    table: pd.DataFrame,
    comparisons: pd.DataFrame,
    slices: pd.DataFrame,
    megabytes: float,
) -> list[tuple[str, str]]:
    """Questions and their answers; none if there is no tested default model."""
    if (row := _tested_default(table)) is None:
        return []
    is_unproven = not (
        row["recommended"] or row["model"] == BASELINE or is_too_slow(row, record.settings)
    )
    is_chosen = not (record.refit_of or is_unproven)
    answers = {
        "Why this one?": [_why(row)] if is_chosen else [],
        "Why none?": _why_none(record, table, row) if is_unproven else [],
        "How much better?": _leads(table, comparisons, row),
        "What does it cost?": _cost(row, megabytes),
        "Where is it weak?": _weaknesses(slices[slices["model"] == row["model"]], row),
    }
    return [(question, text) for question, said in answers.items() if (text := " ".join(said))]


def _tested_default(table: pd.DataFrame) -> pd.Series | None:
    rows = table[table["default"] & table["test_auc"].notna()]
    return rows.iloc[0] if len(rows) else None


def _obstacle(record: RunRecord, row: pd.Series) -> str:
    """Say why the default row is not recommended."""
    if is_too_slow(row, record.settings):
        return f"none that learns meets --max-latency {record.settings.max_latency:g}"
    models = "none" if record.settings.max_latency is None else "none that meets --max-latency"
    return f"{models} beats the baseline, mean, beyond noise on validation"


def _score(record: RunRecord, table: pd.DataFrame, row: pd.Series) -> str:
    """Give the row's test AUC, with all that a reader must know before quoting it."""
    kind = "an inflated test AUC" if inflation_of(record) else "a test AUC"
    score = f"{kind} of {row['test_auc']:.3f}"
    if pd.notna(row["test_auc_low"]):
        score += f" (95% interval {row['test_auc_low']:.3f} to {row['test_auc_high']:.3f})"
    if len(flattered_by_retries(table)):
        score += (
            f". Retries flatter that: on first attempts it is {row['test_auc_first_attempts']:.3f}"
        )
    return score


def _why_none(record: RunRecord, table: pd.DataFrame, row: pd.Series) -> Iterator[str]:
    baseline_auc = table.loc[table["model"] == BASELINE, "valid_auc"].item()
    yield (
        f"On validation the default has an AUC of {row['valid_auc']:.3f}, and the baseline "
        f"{baseline_auc:.3f}. Luck could explain that, as training keeps the best of many tries."
    )
    can_have_folds = not (record.refit_of or record.settings.test_after)
    if can_have_folds and record.settings.folds == 1:
        yield "If the students are few, --folds 5 validates on more of them."


def _why(row: pd.Series) -> str:
    best = "It scored best" if row["rank"] == 1 else "Of the rest, it scored best"
    return f"{best} on the validation responses, which are apart from the test."


def _why_not_top(record: RunRecord, table: pd.DataFrame, row: pd.Series) -> Iterator[str]:
    """Give a sentence for each row that ranks above the one to ship."""
    limit = record.settings.max_latency or math.inf
    for other in table[table["rank"] < row["rank"]].itertuples():
        if pd.isna(other.export):
            reason = "it has no export"
        elif other.step_milliseconds > limit:
            reason = f"its step takes more than {limit:g} ms"
        else:
            reason = "its lead on validation could be chance, and one model costs less to serve"
        name = "The ensemble" if other.model == ENSEMBLE else other.model
        yield f"{name} ranks higher, but {reason}."


def _leads(table: pd.DataFrame, comparisons: pd.DataFrame, row: pd.Series) -> Iterator[str]:
    others = table[table["verdict"].notna() & (table["model"] != row["model"])]
    rivals = {BASELINE: "the baseline, which ignores a student's history"}
    learned = others[~others["model"].isin(_NAMES)].sort_values("parameters", kind="stable")
    for name, parameters in learned[["model", "parameters"]].to_numpy()[:1]:
        if parameters < row["parameters"]:
            rivals[name] = f"{name}, the simplest model that learns"
    for name, described in rivals.items():
        for pair in comparisons.itertuples():
            if {pair.model_a, pair.model_b} == {name, row["model"]}:
                lead = pair.difference if pair.model_b == name else -pair.difference
                side = "above" if lead >= 0 else "below"
                yield f"Its AUC is {abs(lead):.3f} {side} that of {described}."
                yield _is_real(pair.p_holm)


def _is_real(p_holm: float) -> str:
    if math.isnan(p_holm):
        return "The test has too few students to say whether that is real."
    return "That is a real difference." if p_holm < _ALPHA else "That could be chance."


def _cost(row: pd.Series, megabytes: float) -> Iterator[str]:
    if (step := row["step_milliseconds"]) > 0:
        yield (
            f"Taking in an answer and rating 50 next questions takes {step:.1f} ms, so one CPU "
            f"core keeps up with about {float(f'{1000 / step:.2g}'):,.0f} answers a second, "
            "or fewer behind a web server."
        )
    if megabytes > 0:
        yield f"The file has {max(megabytes, 0.1):.1f} MB, and needs no GPU."


def _weaknesses(slices: pd.DataFrame, row: pd.Series) -> list[str]:
    """Only what lies beyond noise."""
    found = []
    if len(slices):
        is_group = slices["groups"].notna()
        hard = slices[~is_group & (slices["auc_high"] < row["test_auc"])].sort_values("auc")
        parts = [
            f"{own.auc:.2f} on {_SLICES.get(own.slice, own.slice)}" for own in hard.itertuples()
        ]
        found += [f"Its AUC falls to {', and '.join(parts)}."] * bool(parts)
        behind = slices[is_group & (slices["gap"] < 0) & (slices["p_holm"] < _ALPHA)]
        found += [
            f"For {own.slice[:60]} it is {-own.gap:.2f} below the other groups."
            for own in behind.nsmallest(3, "gap").itertuples()
        ]
    if (error := row["test_calibration_error"]) > _NOTABLE_MISCALIBRATION:
        found.append(f"Its probabilities are off by {100 * error:.0f} points in 100 on average.")
    if (share := row["right_answer_lowers"]) > _NOTABLE_LOWERING:
        found.append(f"A right answer lowers its estimate for that skill {share:.0%} of the time.")
    return found or ["No part of the test stands out beyond noise."] * bool(len(slices))
