"""Choose the members of an ensemble, and their shares, from their validation predictions.

An ensemble predicts the weighted mean of the logits of its *members*, which are single models. A
member's *share* is its weight. A *fit* is one training of a model, and a `Repeat` is the
(fold, seed) of a fit. A model's best trial is its *winner*, and the next two are *runners-up*.
"""

import math
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from scipy.special import expit, stdtrit

from ktray.results.scores import clipped_logit, mean_logit
from ktray.results.statistics import ALPHA
from ktray.runs.settings import SearchSettings
from ktray.runs.weights import SavedModel
from ktray.sequences.encoded import EncodedDataset, Repeat
from ktray.training.metrics import AUC, Metric

_SELECTION_ROUNDS = 10
_GROUPS_A_FOLD = 20  # A fold's students are dealt into groups, each one sample of the t-test.


def validation_predictions_of(model: SavedModel) -> dict[Repeat, np.ndarray]:
    """Return a model's validation predictions by (fold, seed).

    A model that is exported as a final fit has trained on the validation students too. Its
    predictions come from the earlier fits that held them out, which `validated` returns.
    """
    return predictions_by_repeat(model.validated)


def predictions_by_repeat(model: SavedModel) -> dict[Repeat, np.ndarray]:
    """Average the predictions of a model's members, for each (fold, seed) that all of them have.

    The members' logits are weighted by their shares. A model that is no ensemble has one member.
    """
    by_member = []
    for member in model.members.values():
        by_member.append({(fit.fold, fit.seed): fit.predictions for fit in member.fits})
    if len(by_member) == 1:
        return by_member[0]
    shares = [member.share for member in model.members.values()]
    averaged = {}
    for repeat in _shared_repeats(by_member):
        averaged[repeat] = mean_logit([predictions[repeat] for predictions in by_member], shares)
    return averaged


@dataclass(frozen=True)
class Validation:
    """Several models' validation predictions, concatenated over the folds and seeds they share."""

    correct: np.ndarray  # [responses]
    groups: np.ndarray  # [responses] the group of students that each response belongs to
    predictions: Mapping[str, np.ndarray]  # [responses] for each model

    @classmethod
    def of(cls, models: Mapping[str, SavedModel], data: EncodedDataset) -> Self:
        """Line up the models' validation predictions with the answers and the student groups.

        With several seeds, a fold's responses appear once for each seed.
        """
        validations = {name: validation_predictions_of(model) for name, model in models.items()}
        repeats = _shared_repeats(validations.values())
        predictions = {}
        for name, validation in validations.items():
            predictions[name] = np.concatenate([validation[repeat] for repeat in repeats])
        return cls(
            correct=np.concatenate([data.answers(fold) for fold, _ in repeats]),
            groups=np.concatenate([_student_groups(data, fold) for fold, _ in repeats]),
            predictions=predictions,
        )

    def is_clearly_better(self, first: np.ndarray, second: np.ndarray, objective: Metric) -> bool:
        """Tell whether the `first` predictions beat the `second` beyond noise.

        Both are [responses]. The students are dealt into groups, and each group gives one sample of
        the difference in score. The mean difference must pass a two-sided t-test at 5%.
        """
        group_leads = []
        for group in np.unique(self.groups):
            in_group = self.groups == group
            first_score = objective.measure(self.correct[in_group], first[in_group])
            second_score = objective.measure(self.correct[in_group], second[in_group])
            group_leads.append(objective.direction * (first_score - second_score))
        leads = pd.Series(group_leads).dropna()  # AUC is NaN if all answers are right, or wrong.
        if len(leads) < 2:
            return False
        critical_t = stdtrit(len(leads) - 1, 1 - ALPHA / 2)
        return bool(leads.mean() > critical_t * leads.sem())

    def cross_fitted(self, candidates: Collection[str], objective: Metric) -> np.ndarray:
        """Predict each half of the students with an ensemble that was chosen on the other half."""
        predicted = np.empty(len(self.correct), np.float32)
        is_even_group = self.groups % 2 == 0
        for held_out in (is_even_group, ~is_even_group):
            other_half = {name: self.predictions[name][~held_out] for name in candidates}
            shares = choose_members(self.correct[~held_out], other_half, objective)
            members = [self.predictions[name][held_out] for name in shares]
            predicted[held_out] = mean_logit(members, list(shares.values()))
        return predicted


def choose_ensemble(
    candidates: Mapping[str, SavedModel],
    data: EncodedDataset,
    settings: SearchSettings,
    step_milliseconds: Mapping[str, float],
) -> SavedModel:
    """Build the ensemble of `candidates` that greedy selection finds best on validation.

    `step_milliseconds` has the time that each candidate takes to serve one answer. The members'
    times add up to no more than --max-latency. If even the quickest candidate is too slow, its time
    is the limit, so that an ensemble can still be built.
    """
    limit = max(settings.max_latency or math.inf, min(step_milliseconds.values()))

    def is_quick_enough(members: set[str]) -> bool:
        # Runners-up have not been timed, but they are only candidates when there is no limit.
        return sum(step_milliseconds.get(name, 0) for name in members) <= limit

    validation = Validation.of(candidates, data)
    shares = choose_members(
        validation.correct, validation.predictions, settings.objective, is_quick_enough
    )
    chosen = [(model, shares[name]) for name, model in candidates.items() if name in shares]
    return SavedModel.mixed(chosen)


def runners_up_help(validation: Validation, winners: Collection[str], objective: Metric) -> bool:
    """Tell whether an ensemble of all the models in `validation` beats one of the `winners` alone.

    The other models in `validation` are the runners-up. An ensemble with more candidates tends to
    score higher on the students that it was chosen on, even if it is no better. So both ensembles
    are chosen on one half of the students, and compared on the other.
    """
    everyone = list(validation.predictions)
    has_runners_up = len(everyone) > len(winners)
    has_enough_students = len(np.unique(validation.groups)) >= _GROUPS_A_FOLD
    if not (has_runners_up and has_enough_students):
        return False
    jobs = [delayed(validation.cross_fitted)(names, objective) for names in (everyone, winners)]
    with_runners_up, winners_alone = Parallel(require="sharedmem")(jobs)
    return validation.is_clearly_better(with_runners_up, winners_alone, objective)


def choose_members(
    correct: np.ndarray,
    predictions: Mapping[str, np.ndarray],
    objective: Metric = AUC,
    is_allowed: Callable[[set[str]], bool] = lambda members: True,
) -> dict[str, float]:
    """Return each member's share, by greedy selection with replacement (Caruana et al., 2004).

    Each round adds the model that improves the score of the mean logit most, and the best round is
    kept. The picks a, b, a, a give {a: 0.75, b: 0.25}. Such coarse shares overfit the validation
    students less than free weights would. `is_allowed` can rule out a set of members.
    """
    logits = {model: clipped_logit(probability) for model, probability in predictions.items()}
    logit_sum = np.zeros(len(correct), np.float32)
    picks: list[str] = []
    merit_by_round = []  # A merit is a score with the sign that makes higher better.
    for size in range(1, _SELECTION_ROUNDS + 1):
        merits = {}
        for model, model_logits in logits.items():
            if is_allowed({*picks, model}):
                probability = expit((logit_sum + model_logits) / np.float64(size))
                merits[model] = objective.merit(objective.measure(correct, probability))
        best = max(merits, key=lambda model: merits[model])
        picks.append(best)
        merit_by_round.append(merits[best])
        logit_sum += logits[best]
    kept = picks[: int(np.argmax(merit_by_round)) + 1]
    return {model: count / len(kept) for model, count in Counter(kept).most_common()}


def _student_groups(data: EncodedDataset, fold: int) -> np.ndarray:
    """Deal a fold's students into groups in turn, and return each scored response's group.

    Fold 0 has the groups 0 to 19, fold 1 has 20 to 39, and so on.
    """
    student = data.scored_windows(fold).window_of_scored()  # There is one window for each student.
    return student % _GROUPS_A_FOLD + fold * _GROUPS_A_FOLD


def _shared_repeats(validations: Iterable[Mapping[Repeat, np.ndarray]]) -> list[Repeat]:
    """Return the (fold, seed) pairs that every one of the mappings has, in order."""
    repeats = [set(validation) for validation in validations]
    return sorted(set.intersection(*repeats))
