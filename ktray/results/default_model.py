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

    An ensemble's step costs as much as those of all its members, so it is chosen only if it beats
    the best single model beyond noise. If every model but the baseline is too slow, the quickest
    of them is chosen, with a warning.
    """
    exported = table[table["export"].astype(bool)]
    steps = exported.set_index("model")["step_milliseconds"]
    limit = settings.max_latency or math.inf
    is_too_slow = steps > limit

    learning_steps = steps.drop(BASELINE, errors="ignore")
    if len(learning_steps) and is_too_slow[learning_steps.index].all():
        quickest = learning_steps.idxmin()
        warning = (
            f"No model that learns meets --max-latency {limit:g}. The default is the quickest, "
            f"{quickest}, at {steps[quickest]:g} ms."
        )
        return DefaultChoice(quickest, warning)

    candidates = steps.index[~is_too_slow].tolist()  # best first
    singles = [name for name in candidates if name not in (BASELINE, ENSEMBLE)]
    if singles and candidates[0] == ENSEMBLE:
        validation = Validation.of({name: models[name] for name in (ENSEMBLE, singles[0])}, data)
        ensemble, single = validation.predictions.values()
        if not validation.is_clearly_better(ensemble, single, settings.objective):
            candidates.remove(ENSEMBLE)
    return DefaultChoice(candidates[0] if candidates else None)
