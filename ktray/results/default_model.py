"""Choose a run's default model: the one that `Predictor` loads unless it is given another name."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import pandas as pd

from ktray.models.registry import BASELINE, ENSEMBLE
from ktray.results.ensemble import Validation
from ktray.runs.settings import SearchSettings
from ktray.runs.weights import SavedModel
from ktray.sequences.encoded import EncodedDataset


class DefaultChoice(NamedTuple):
    model: str | None  # None if no export can be the default
    warning: str | None = None


def choose_default(
    table: pd.DataFrame,
    models: Mapping[str, SavedModel],
    data: EncodedDataset,
    settings: SearchSettings,
) -> DefaultChoice:
    """Choose the best row of a ranked leaderboard that has an export and meets --max-latency.

    --max-latency limits a model's *step*: the time to take in one answer and predict the next ones.
    If every model but the baseline is too slow, the quickest of them is chosen, with a warning.

    An ensemble is as slow as all its members together, so it is chosen only if it is significantly
    better on validation than the best single model.

    The baseline is not chosen if a model without an export is the only one to beat it.
    """
    exported = table[table["export"].astype(bool)]  # The cell is the file's path, or "".
    steps = exported.set_index("model")["step_milliseconds"]
    limit = settings.max_latency or math.inf
    is_too_slow = steps > limit

    steps_without_baseline = steps.drop(BASELINE, errors="ignore")
    if len(steps_without_baseline) and is_too_slow[steps_without_baseline.index].all():
        quickest = steps_without_baseline.idxmin()
        warning = (
            f"No trained model meets --max-latency {limit:g}. The default is the quickest, "
            f"{quickest}, at {steps[quickest]:g} ms."
        )
        return DefaultChoice(quickest, warning)

    candidates = steps.index[~is_too_slow].tolist()  # best first
    if candidates == [BASELINE] and table["status"].iloc[0] == "no export":
        return DefaultChoice(None)
    singles = [name for name in candidates if name not in (BASELINE, ENSEMBLE)]
    if singles and candidates[0] == ENSEMBLE:
        validation = Validation.of({name: models[name] for name in (ENSEMBLE, singles[0])}, data)
        ensemble = validation.predictions[ENSEMBLE]
        single = validation.predictions[singles[0]]
        if not validation.is_clearly_better(ensemble, single, settings.objective):
            candidates.remove(ENSEMBLE)
    return DefaultChoice(candidates[0] if candidates else None)
