"""Which model a run stands for: the one that `Predictor` loads unless it is told another."""

import math
from collections.abc import Mapping

import pandas as pd

from ktray.models.registry import BASELINE, ENSEMBLE
from ktray.results.ensemble import Validation
from ktray.runs.settings import SearchSettings
from ktray.runs.weights import SavedModel
from ktray.sequences.encoded import EncodedDataset


def choose_default(
    table: pd.DataFrame,
    models: Mapping[str, SavedModel],
    data: EncodedDataset,
    settings: SearchSettings,
) -> tuple[str | None, str | None]:
    """From a ranked table, the best export that is quick enough, and a warning if there is one."""
    exported = table[table["export"].astype(bool)].set_index("model")
    steps, limit = exported["step_milliseconds"], settings.max_latency or math.inf
    quick = [name for name in exported.index if not steps[name] > limit]
    if quick[:1] == [ENSEMBLE] and (singles := [n for n in quick[1:] if n != BASELINE]):
        validation = Validation.of({name: models[name] for name in (ENSEMBLE, singles[0])}, data)
        ensemble, single = validation.predictions.values()
        quick = quick if validation.leads(ensemble, single, settings.objective) else quick[1:]
    learned = steps.drop(BASELINE, errors="ignore")
    if learned.empty or not (learned > limit).all():
        return next(iter(quick), None), None
    return learned.idxmin(), (
        f"No model that learns meets --max-latency {limit:g}. The default is the quickest, "
        f"{learned.idxmin()}, at {learned.min():g} ms."
    )
