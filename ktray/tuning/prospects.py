"""Judge which models are likely to gain from more trials, by their scores so far.

Differences in score are measured as shares of the best model's lead over chance, so that the same
rules suit any metric and any log. If the best AUC is 0.80, the lead is 0.30, and a model at 0.797
has a gap of 0.01.

Scores are compared as merits: the metric, with the sign that makes higher better.
"""

import math
from collections.abc import Sequence

from ktray.runs.settings import DEFAULT_TRIALS
from ktray.training.metrics import Metric
from ktray.tuning.durations import relative_cost
from ktray.tuning.model_search import ModelSearch

# As shares of the best model's lead over chance:
_CONTENDER_GAP = 0.015  # A model that is further behind is not tuned, unless the user asks.
_WORTHWHILE_GAIN = 0.002
_COST_DOUBLING_GAP = 0.01  # A model this far behind counts as twice as costly to improve.

_PATIENCE = 2  # trials in a row without a worthwhile gain, after which a model's search ends
_TINY = 1e-6  # keeps a divisor or a factor above zero


class Prospects:
    """Compares each model's search with the best of them all."""

    def __init__(self, searches: Sequence[ModelSearch], objective: Metric) -> None:
        self._searches = searches
        self._objective = objective

    def trials_worth_having(self, search: ModelSearch, workers: int) -> int:
        """Return how many trials in all the model should get, if no flag says how many.

        It goes on while it is close to the best model and its latest trials have gained. `workers`
        is the number of trials that can run at once, over all models.
        """
        if not self._is_contender(search):
            return 1  # only the trial with its default hyperparameters
        # Trials that run side by side take no longer than one, so a cluster is more patient.
        patience = max(_PATIENCE, math.ceil(workers / len(self._searches)))
        trials_to_last_gain = self._last_gaining_trial(search) + 1  # Trials are numbered from 0.
        most_trials = max(DEFAULT_TRIALS, patience)
        return min(trials_to_last_gain + patience, most_trials)

    def cost_of_improvement(self, search: ModelSearch, trial_seconds: float) -> float:
        """Estimate the time that a better score will cost, as FLAML does (Wang et al., 2021).

        It grows with the length of the model's trials, the trials since its last gain, and its
        distance from the best model.
        """
        trials_since_gain = search.trials_begun - self._last_gaining_trial(search)
        handicap = 1 + self._gap_to_best(search) / _COST_DOUBLING_GAP
        return trials_since_gain * max(trial_seconds, _TINY) * handicap

    def least_contending_merit(self) -> float:
        """Return the lowest merit that still counts as close to the best model's."""
        return self._best_merit() - _CONTENDER_GAP * self._lead_over_chance()

    def _is_contender(self, search: ModelSearch) -> bool:
        """Tell whether the model is close to the best. The slower it is, the closer it must be."""
        if not search.finalists:  # It has no complete trial to be judged by.
            return True
        return self._gap_to_best(search) * max(relative_cost(search), 1) <= _CONTENDER_GAP

    def _last_gaining_trial(self, search: ModelSearch) -> int:
        """Return the number of the latest trial that beat the earlier ones by enough to count."""
        worthwhile_gain = _WORTHWHILE_GAIN * self._lead_over_chance()
        number = 0
        best_merit = -math.inf
        for trial in search.study.trials:
            merit = search.merit(trial)
            if trial.state == "complete" and merit > best_merit + worthwhile_gain:
                number = trial.number
                best_merit = merit
        return number

    def _gap_to_best(self, search: ModelSearch) -> float:
        return (self._best_merit() - search.best_merit) / self._lead_over_chance()

    def _lead_over_chance(self) -> float:
        chance = self._objective.merit(self._objective.chance)
        return max(self._best_merit() - chance, _TINY)

    def _best_merit(self) -> float:
        return max(search.best_merit for search in self._searches)
