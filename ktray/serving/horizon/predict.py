"""Predict a log's responses several steps ahead, with each member of an export.

A *member* is the model from one training run (a *fit*). An export averages its members' logits.
"""

import math
import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ktray.data.spans import spans
from ktray.export.scoring import score_histories
from ktray.models.base import Model, featurizer_of
from ktray.models.registry import MODELS
from ktray.results.scores import mean_logit
from ktray.sequences.histories import Histories, split_into_parts, student_of_rows
from ktray.sequences.responses import Responses, responses_at, with_features
from ktray.serving.horizon import any_model
from ktray.serving.horizon.built_in import FORECASTERS
from ktray.serving.horizon.forecasts import Forecasts
from ktray.serving.horizon.hiding import find_cuts, is_known_ahead
from ktray.serving.loading import LoadedExport
from ktray.serving.state import predict_from, state_after

_SMALLEST_PROBABILITY = 1e-7
_FORECASTS_A_PART = 100_000  # bounds the memory
# An export of an earlier format has other methods inside, so only its live interface is used.
_FIRST_FORMAT_WITH_USABLE_MEMBERS = 3


@dataclass(frozen=True)
class Predicted:
    """A model's predictions of the scored responses at one horizon. Each array is [scored]."""

    probability: np.ndarray  # the export's
    # The same from each fold and seed alone. With one fit, or if `has_usable_members` is false, the
    # export's predictions stand for them.
    single_fits: list[np.ndarray]


def has_usable_members(export: LoadedExport) -> bool:
    """Tell whether the export's members can predict one by one."""
    return export.format_version >= _FIRST_FORMAT_WITH_USABLE_MEMBERS


def predict_ahead(
    export: LoadedExport,
    histories: Histories,
    is_scored: np.ndarray,
    horizons: Sequence[int],
    changing_columns: Collection[str] = (),
    needs_single_fits: bool = True,
) -> dict[int, Predicted]:
    """Predict the responses that `is_scored` [responses] marks, at each of the `horizons`.

    Every student must have such a response. Beyond the horizon 1, a target's time and its
    `changing_columns` are left empty. Without `needs_single_fits`, the horizon 1 saves their time.
    """
    predicted = {}
    if 1 in horizons:
        predicted[1] = _predict_next_steps(export, histories, is_scored, needs_single_fits)
    further = [horizon for horizon in horizons if horizon > 1]
    if further:
        ahead = _forecast_in_parts(export, histories, is_scored, further, changing_columns)
        for horizon, by_member in zip(further, ahead, strict=True):
            predicted[horizon] = _average_members(export, by_member)
    return {horizon: predicted[horizon] for horizon in horizons}


def _predict_next_steps(
    export: LoadedExport, histories: Histories, is_scored: np.ndarray, needs_single_fits: bool
) -> Predicted:
    """Return the ordinary predictions, as a search's test computes them.

    The export averages its members itself. Doing that here would round otherwise, and so change
    which predictions AUC counts as tied.
    """
    probability = score_histories(export.module, histories)[is_scored]
    if needs_single_fits and has_usable_members(export):
        members = list(export.module.members.children())
        if len(members) > 1:
            by_member = np.stack([_score_with_member(export, one, histories) for one in members])
            single_fits = _average_members(export, by_member[:, is_scored]).single_fits
            if len(single_fits) > 1:
                return Predicted(probability, single_fits)
    return Predicted(probability, [probability])


def _score_with_member(export: LoadedExport, member: Any, histories: Histories) -> np.ndarray:
    """Return the ordinary predictions [responses] of one member."""
    return score_histories(lambda *inputs: member(export.module.bundle(*inputs)), histories)


def _forecast_in_parts(
    export: LoadedExport,
    histories: Histories,
    is_scored: np.ndarray,
    horizons: Sequence[int],
    changing: Collection[str],
) -> np.ndarray:
    """Return P(correct) [horizons, members, scored] for horizons above 1."""
    parts = []
    for students in split_into_parts(histories.lengths * len(horizons), _FORECASTS_A_PART):
        targets = np.flatnonzero(is_scored[histories.rows_of(students)])
        part = histories.take(students)
        forecasts, order = _list_forecasts(part, targets, horizons, changing)
        # TorchScript's optimiser is off, because it would compile again for each new shape.
        with torch.no_grad(), torch.jit.optimized_execution(False):
            by_cut = torch.stack(_predict_with_members(export, part, forecasts)).numpy()
        parts.append(by_cut[:, order.argsort()].reshape(-1, len(horizons), len(targets)))
    return np.concatenate(parts, axis=2).swapaxes(0, 1)


def _list_forecasts(
    histories: Histories, targets: np.ndarray, horizons: Sequence[int], changing: Collection[str]
) -> tuple[Forecasts, np.ndarray]:
    """Make a forecast for each of the rows `targets` at each horizon.

    Also return each forecast's index in a flattened array [horizons, targets].
    """
    cuts = np.concatenate([find_cuts(histories, targets, horizon) for horizon in horizons])
    order = cuts.argsort(kind="stable")
    target_rows = torch.from_numpy(np.tile(targets, len(horizons))[order])

    history = responses_at(histories, np.arange(histories.responses))
    asked = Responses(*(field[target_rows] for field in history))  # These are copies.
    asked.correct.zero_()
    for index, column in enumerate(histories.schema):
        if not is_known_ahead(column, changing):
            asked.columns[:, index] = math.nan

    lengths = histories.lengths
    forecasts = Forecasts(
        history=history,
        student=torch.from_numpy(student_of_rows(histories)),
        position=torch.from_numpy(spans(np.zeros_like(lengths), lengths)),
        asked=asked,
        targets=target_rows,
        cuts=torch.from_numpy(cuts[order]),
    )
    return forecasts, order


def _predict_with_members(
    export: LoadedExport, histories: Histories, forecasts: Forecasts
) -> list[Tensor]:
    """Return P(correct) [forecasts] from each member, or from an older export as a whole."""
    if has_usable_members(export):
        members = export.module.members.children()
        return [_predict_with_member(export, member, histories, forecasts) for member in members]

    def update(state: list[Tensor], response: Responses) -> list[Tensor]:
        return state_after(export, response, state)

    predict = partial(predict_from, export)
    return [any_model.by_streaming(forecasts, export.module.start, predict, update)]


def _predict_with_member(
    export: LoadedExport, member: Any, histories: Histories, forecasts: Forecasts
) -> Tensor:
    """Return P(correct) [forecasts], in the quickest way that the member's model allows."""
    model = member.model
    forecasts = _with_inputs_of(member, forecasts)
    for name, forecaster in FORECASTERS.items():
        if _class_path(model) == MODELS[name].replace(":", "."):  # A subclass may differ.
            return forecaster(model, forecasts)
    if member.model_state_size == 0:
        return any_model.without_state(model, forecasts)
    if _is_streaming(model):
        return any_model.by_streaming(
            forecasts, model.initial_state, model.predict_next, model.update_state
        )
    one_step_ahead = torch.from_numpy(_score_with_member(export, member, histories))
    return any_model.by_forward(model, forecasts, one_step_ahead)


def _with_inputs_of(member: Any, forecasts: Forecasts) -> Forecasts:
    """Map the ids that the member never trained on to 0, and compute the features that it reads."""
    history = Responses(*member.with_known_ids(forecasts.history))
    asked = Responses(*member.with_known_ids(forecasts.asked))
    featurizer = featurizer_of(member.model)
    if featurizer is not None:
        features_ahead = featurizer.for_forecasts(
            history, forecasts.student, asked, forecasts.targets, forecasts.cuts
        )
        asked = with_features(asked, features_ahead)
        history = with_features(history, featurizer.for_packed(history, forecasts.student))
    return replace(forecasts, history=history, asked=asked)


def _class_path(model: Any) -> str:
    """Name the class of a model, or that it was compiled from, as in "ktray.models.dkt.DKT"."""
    if not isinstance(model, torch.jit.ScriptModule):
        return f"{type(model).__module__}.{type(model).__qualname__}"
    # The first input of `forward` is `self`. Its type may be
    # "__torch__.ktray.models.dkt.___torch_mangle_3.DKT".
    compiled_type = next(model.graph.inputs()).type().annotation_str
    return re.sub(r"__torch__\.|___torch_mangle_\d+\.", "", compiled_type)


def _is_streaming(model: Any) -> bool:
    """Tell whether the model has a `predict_next` of its own."""
    if isinstance(model, torch.jit.ScriptModule):
        # An export has only the methods that are called, and the default calls this one.
        return not hasattr(model, "_predict_by_forward")
    return type(model).predict_next is not Model.predict_next


def _average_members(export: LoadedExport, probabilities: np.ndarray) -> Predicted:
    """Average the members' predictions [members, scored], as a whole and for each fold and seed."""
    if not has_usable_members(export):
        return Predicted(probabilities[0], [probabilities[0]])
    members = list(export.module.members.children())
    logits = torch.zeros(probabilities.shape[1])
    for member, probability in zip(members, probabilities, strict=True):
        logits += member.share * torch.logit(torch.from_numpy(probability), _SMALLEST_PROBABILITY)
    averaged = torch.sigmoid(logits).numpy()

    # An ensemble has several models, each with its fits in the same order of folds and seeds.
    fits_by_model = defaultdict(list)
    share_by_model: dict[str, float] = defaultdict(float)
    for member, probability in zip(members, probabilities, strict=True):
        fits_by_model[member.name].append(probability)
        share_by_model[member.name] += member.share
    shares = list(share_by_model.values())
    single_fits = [mean_logit(fits, shares) for fits in zip(*fits_by_model.values(), strict=False)]
    return Predicted(averaged, single_fits if len(single_fits) > 1 else [averaged])
