"""Averaging fits, and choosing an ensemble's members from their validation predictions."""

import math
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from scipy.special import expit, logit, stdtrit

from ktray.results.scores import mean_logit
from ktray.runs.settings import SearchSettings
from ktray.runs.weights import SavedModel
from ktray.sequences.encoded import EncodedDataset, Repeat
from ktray.sequences.windows import Windows
from ktray.training.metrics import AUC, Metric

_ROUNDS = 10
_GROUPS = 20  # of each fold's students


def validation_of(model: SavedModel) -> dict[Repeat, np.ndarray]:
    """Its predictions for each fold and seed on which all of its members were validated."""
    return predictions_by_repeat(model.validated)


def predictions_by_repeat(model: SavedModel) -> dict[Repeat, np.ndarray]:
    """Mix the predictions of its members' fits, for each fold and seed that they all have."""
    fits, shares = zip(*model.members.values(), strict=True)
    members = [{(fit.fold, fit.seed): fit.predictions for fit in own} for own in fits]
    if len(members) == 1:
        return members[0]
    return {r: mean_logit([own[r] for own in members], shares) for r in _in_all(members)}


@dataclass(frozen=True)
class Validation:
    """The responses of the folds and seeds that some models share, end to end."""

    correct: np.ndarray
    groups: np.ndarray  # of students
    predictions: Mapping[str, np.ndarray]

    @classmethod
    def of(cls, models: Mapping[str, SavedModel], data: EncodedDataset) -> Self:
        own = {name: validation_of(model) for name, model in models.items()}
        repeats = _in_all([*own.values()])
        return cls(
            np.concatenate([data.answers(fold) for fold, _ in repeats]),
            np.concatenate([groups_of(data.scored(fold)) + fold * _GROUPS for fold, _ in repeats]),
            {name: np.concatenate([p[r] for r in repeats]) for name, p in own.items()},
        )

    def leads(self, first: np.ndarray, second: np.ndarray, objective: Metric) -> bool:
        """Beyond noise: a t-test of the first predictions' lead within each group."""
        masks = (self.groups == group for group in np.unique(self.groups))
        scores = [
            [objective.measure(self.correct[m], p[m]) for p in (first, second)] for m in masks
        ]
        leads = pd.Series([objective.direction * (a - b) for a, b in scores]).dropna()
        return len(leads) > 1 and bool(leads.mean() > stdtrit(len(leads) - 1, 0.975) * leads.sem())

    def cross_fitted(self, names: Collection[str], objective: Metric) -> np.ndarray:
        """Each half of the students, predicted by an ensemble that was chosen on the other."""
        predicted = np.empty(len(self.correct), np.float32)
        for half in (self.groups % 2 == 0, self.groups % 2 == 1):
            other = {name: self.predictions[name][~half] for name in names}
            shares = choose_members(self.correct[~half], other, objective)
            members = [self.predictions[name][half] for name in shares]
            predicted[half] = mean_logit(members, [*shares.values()])
        return predicted


def ensemble_of(
    candidates: Mapping[str, SavedModel],
    data: EncodedDataset,
    settings: SearchSettings,
    steps: Mapping[str, float],
) -> SavedModel:
    """Its members' live `steps` add up to no more than --max-latency, if any one's does."""
    limit = max(settings.max_latency or math.inf, min(steps.values()))
    validation = Validation.of(candidates, data)
    shares = choose_members(
        validation.correct,
        validation.predictions,
        settings.objective,
        lambda members: sum(steps.get(name, 0) for name in members) <= limit,
    )
    chosen = [(model, shares[name]) for name, model in candidates.items() if name in shares]
    return SavedModel.mixed(chosen)


def runners_up_help(validation: Validation, winners: Collection[str], objective: Metric) -> bool:
    """More candidates always score higher on the students that chose them, so others judge."""
    choices = [*validation.predictions], [*winners]
    if len(choices[0]) == len(winners) or len(np.unique(validation.groups)) < _GROUPS:
        return False
    jobs = [delayed(validation.cross_fitted)(names, objective) for names in choices]
    wide, narrow = Parallel(require="sharedmem")(jobs)
    return validation.leads(wide, narrow, objective)


def choose_members(
    correct: np.ndarray,
    predictions: Mapping[str, np.ndarray],
    objective: Metric = AUC,
    allows: Callable[[set[str]], bool] = lambda _: True,
) -> dict[str, float]:
    """Each member's share, by greedy selection with replacement (Caruana et al., 2004).

    A few coarse shares overfit the validation students less than free weights would.
    """
    logits = {model: logit(np.clip(p, 1e-7, 1 - 1e-7)) for model, p in predictions.items()}
    total = np.zeros(len(correct), np.float32)
    picks, scores = list[str](), []
    for count in range(1, _ROUNDS + 1):
        tried = {
            model: objective.merit(
                objective.measure(correct, expit((total + own) / np.float64(count)))
            )
            for model, own in logits.items()
            if allows({*picks, model})
        }
        picks.append(max(tried, key=tried.__getitem__))
        scores.append(tried[picks[-1]])
        total += logits[picks[-1]]
    kept = picks[: int(np.argmax(scores)) + 1]
    return {model: count / len(kept) for model, count in Counter(kept).most_common()}


def groups_of(scored: Windows) -> np.ndarray:
    return scored.window_of_scored() % _GROUPS


def _in_all(validations: Sequence[Mapping[Repeat, np.ndarray]]) -> list[Repeat]:
    return sorted(set.intersection(*map(set, validations)))
