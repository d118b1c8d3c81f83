"""Estimate how long the coming fits (training runs), and the publishing of the results, will take.

A model's *finalists* are its three best complete trials, best first. A *confirmation* trains one of
them on another fold or seed. A *final fit* trains it on the training and validation data together,
which is `DATA_GROWTH` times as much. *Publishing* is all that follows the last fit: exporting the
best trials, scoring them on the test set, and writing the report.
"""

import statistics
import time
import timeit
from collections.abc import Collection, Sequence

from ktray.models.registry import IRT, find_model
from ktray.runs.trials import Trial
from ktray.training.curves import Epoch
from ktray.training.final_fit import DATA_GROWTH
from ktray.training.learner import FitPlan
from ktray.tuning.model_search import ModelSearch, RunningFit

_RECENT_TRIALS = 10  # whose mean length is taken for a model's next trial
_TYPICAL_EPOCHS = 15  # of a trial
_SET_UP_SHARE = 0.1  # Setting a fit up takes this share of the time of its epochs.
_HANDOVER_SECONDS = 0.05  # between one fit and the next
_OVERDUE_DIVISOR = 5  # An overdue fit is expected to go on for a fifth of its time so far.

# The parts of publishing, as measured on a fast core. Concept pictures take any time left over.
_FIXED_PUBLISHING_SECONDS = 6.0  # shutting Ray down, and the report
_EXPORT_SECONDS = 0.85  # compiling one export
_EXPORT_SECONDS_PER_FIT = 0.15  # and each fit that it averages
_TEST_EPOCHS = 0.6  # Scoring a fit on the test takes as long as this many training epochs.
_IRT_TABLES_EPOCHS = 2.0  # the same, for irt's tables of items and skills
_IRT_CHECK_SECONDS = 5.0  # Its export steps through each history, alone and in the ensemble.
_REPORT_SECONDS = 7.0  # the concept pictures of one model, and the report

_FAST_CORE_PROBE_SECONDS = 0.006


def measure_slowness() -> float:
    """Return how many times slower than a fast core this one runs Python, and at least 1.

    Most of publishing is plain Python, so its estimates are multiplied by this.
    """
    probe = "sum(n * n for n in range(100_000))"
    seconds = timeit.repeat(probe, timer=time.thread_time, number=1)
    return max(statistics.median(seconds) / _FAST_CORE_PROBE_SECONDS, 1)


def relative_cost(search: ModelSearch) -> float:
    """Return the time of a fit with the model's defaults, as a multiple of the model DKVMN's."""
    return find_model(search.study.space.reference).fit_cost


class Durations:
    """Estimates in seconds, from the trials so far. Until a trial has ended, a fit counts as 0."""

    def __init__(self, searches: Collection[ModelSearch], slowness: float) -> None:
        self._searches = searches
        self._slowness = slowness
        self._trial_seconds: dict[str, float] = {}  # by model
        self.update()

    def update(self) -> None:
        """Estimate each model's next trial from its latest ones.

        A model without trials is estimated from the other models' times and its `relative_cost`.
        """
        measured = {}
        seconds_per_cost = []
        for search in self._searches:
            trials = [trial for trial in search.study.trials if trial.state != "failed"]
            if trials:
                measured[search.name] = _mean_trial_seconds(trials[-_RECENT_TRIALS:])
                seconds_per_cost.append(measured[search.name] / relative_cost(search))

        typical_seconds_per_cost = statistics.median(seconds_per_cost) if seconds_per_cost else 0
        for search in self._searches:
            guess = typical_seconds_per_cost * relative_cost(search)
            self._trial_seconds[search.name] = measured.get(search.name, guess)

    def trial(self, search: ModelSearch) -> float:
        """Estimate the model's next trial."""
        return self._trial_seconds[search.name]

    def confirmation(self, search: ModelSearch) -> float:
        """Estimate one fit of a finalist on another fold or seed."""
        if not search.finalists:
            return self.trial(search)
        return _mean_trial_seconds(search.finalists)

    def final_fit(self, search: ModelSearch) -> float:
        """Estimate one final fit of the model's best trial."""
        if not search.finalists:
            return self.trial(search)
        best_trial = search.finalists[0]
        epochs = search.objective.best_epoch(best_trial.curve).epoch
        return _fit_seconds(best_trial.curve, DATA_GROWTH * epochs)

    def planned_fit(self, search: ModelSearch, plan: FitPlan) -> float:
        """Estimate a particular fit. A confirmation or final fit goes by the trial it repeats."""
        if not plan.is_repeat:  # a new trial
            return self.trial(search)
        trial = next(trial for trial in search.study.trials if trial.number == plan.trial)
        epochs = DATA_GROWTH * plan.max_epochs if plan.is_final else len(trial.curve)
        return _fit_seconds(trial.curve, epochs)

    def rest_of_running_fits(self, search: ModelSearch, now: float) -> list[float]:
        """Estimate what is left of each of the model's running fits."""
        return [self._rest_of_fit(search, fit, now) for fit in search.running.values()]

    def publishing(self, searches: Sequence[ModelSearch], runner_up_threshold: float) -> float:
        """Estimate all that follows the last fit, if these models are to be exported.

        Each model's best trial is exported. So are its other finalists, for the ensemble, if their
        merit (the score, signed so that higher is better) reaches `runner_up_threshold`.
        """
        seconds = self._slowness * _FIXED_PUBLISHING_SECONDS
        for search in searches:
            runners_up = search.finalists[1:]
            wanted = [trial for trial in runners_up if search.merit(trial) >= runner_up_threshold]
            exports = 1 + len(wanted)
            seconds += exports * self._export(search)
            if search.study.space.reference == IRT:
                seconds += _IRT_TABLES_EPOCHS * self._epoch(search)
                seconds += self._slowness * _IRT_CHECK_SECONDS
        return seconds

    def report(self) -> float:
        """Estimate writing the report, with the charts of one model's skill clusters."""
        return self._slowness * _REPORT_SECONDS

    def _rest_of_fit(self, search: ModelSearch, fit: RunningFit, now: float) -> float:
        elapsed = 0 if fit.began is None else now - fit.began
        return max(self.planned_fit(search, fit.plan) - elapsed, elapsed / _OVERDUE_DIVISOR)

    def _export(self, search: ModelSearch) -> float:
        """Estimate compiling one export of the model, and scoring the test set with it."""
        # An export averages a trial's final fits, or else its fits on each fold and seed.
        fits = len(search.seeds) if search.settings.final_fit else len(search.folds_and_seeds)
        test_passes = 1 if fits == 1 else 2 * fits  # Several are scored together, and one by one.
        compiling = _EXPORT_SECONDS + fits * _EXPORT_SECONDS_PER_FIT
        return self._slowness * compiling + test_passes * _TEST_EPOCHS * self._epoch(search)

    def _epoch(self, search: ModelSearch) -> float:
        """Estimate one epoch of the model's best trial."""
        if search.finalists:
            return _epoch_seconds(search.finalists[0].curve)
        return self.trial(search) / _TYPICAL_EPOCHS


def _mean_trial_seconds(trials: Sequence[Trial]) -> float:
    return statistics.fmean(_fit_seconds(trial.curve, len(trial.curve)) for trial in trials)


def _fit_seconds(timed_curve: Sequence[Epoch], epochs: float) -> float:
    """Estimate a fit of so many epochs, each as long as those of `timed_curve`."""
    return _epoch_seconds(timed_curve) * epochs * (1 + _SET_UP_SHARE) + _HANDOVER_SECONDS


def _epoch_seconds(curve: Sequence[Epoch]) -> float:
    """Return the median time of an epoch. A mean would include the compiling of kernels."""
    return statistics.median_low(epoch.seconds for epoch in curve)
