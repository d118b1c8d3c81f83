"""How long the coming fits and the final writing will take, judged by the fits so far."""

import statistics
import time
import timeit
from collections.abc import Collection, Sequence

from ktray.models.registry import find_model
from ktray.runs.trials import Trial
from ktray.training.curves import Epoch
from ktray.training.final_fit import DATA_GROWTH
from ktray.training.learner import FitPlan
from ktray.tuning.model_search import ModelSearch, RunningFit

_RECENT_TRIALS = 10
_USUAL_EPOCHS = 15
_SET_UP_SHARE = 0.1  # of a fit's epochs
_HANDOVER_SECONDS = 0.05  # between one fit and the next
# The final writing on a quick core: Ray's end and the report; an export; each fit in it; and that
# fit's test, in epochs. The concepts' pictures take what is left.
_CLOSING_SECONDS = 6.0
_EXPORT_SECONDS = 0.85
_MEMBER_SECONDS = 0.15
_TEST_EPOCHS = 0.6
_LAST_SECONDS = 6.0  # for one model's concepts and the report
_PROBE_SECONDS = 0.006  # A core on which the probe takes three times this closes as much slower.


def measure_slowness() -> float:
    """Time this core at running Python, which most of the final writing is. A quick one has 1."""
    times = timeit.repeat("sum(n * n for n in range(100_000))", timer=time.thread_time, number=1)
    return max(statistics.median(times) / _PROBE_SECONDS, 1)


class Durations:
    """Estimates, in the seconds of one worker. Until some trial has ended, a fit counts as 0."""

    def __init__(self, searches: Collection[ModelSearch], slowness: float) -> None:
        self._searches = searches
        self._slowness = slowness
        self._trial_seconds: dict[str, float] = {}
        self.update()

    def update(self) -> None:
        """Take in the trials that have ended. A model without any is judged by the others."""
        timed = {}
        for search in self._searches:
            trials = [trial for trial in search.study.trials if trial.state != "failed"]
            if trials:
                timed[search.name] = statistics.fmean(map(_whole_fit, trials[-_RECENT_TRIALS:]))
        rates = [timed[s.name] / relative_cost(s) for s in self._searches if s.name in timed]
        rate = statistics.median(rates) if rates else 0
        for search in self._searches:
            self._trial_seconds[search.name] = timed.get(search.name, rate * relative_cost(search))

    def trial(self, search: ModelSearch) -> float:
        return self._trial_seconds[search.name]

    def confirmation(self, search: ModelSearch) -> float:
        if not search.finalists:
            return self.trial(search)
        return statistics.fmean(map(_whole_fit, search.finalists))

    def final_fit(self, search: ModelSearch) -> float:
        if not search.finalists:
            return self.trial(search)
        best = search.finalists[0]
        epochs = search.objective.best_epoch(best.curve).epoch
        return _fit(best.curve, DATA_GROWTH * epochs)

    def planned(self, search: ModelSearch, plan: FitPlan) -> float:
        if not plan.is_repeat:
            return self.trial(search)
        trial = next(trial for trial in search.study.trials if trial.number == plan.trial)
        if plan.is_final:
            return _fit(trial.curve, DATA_GROWTH * plan.max_epochs)
        return _whole_fit(trial)

    def rest_of(self, search: ModelSearch, fit: RunningFit, now: float) -> float:
        """Estimate what is left of a fit under way. A trial that is overdue goes on a little."""
        elapsed = 0 if fit.began is None else now - fit.began
        return max(self.planned(search, fit.plan) - elapsed, elapsed / 5)

    def closing(self, searches: Sequence[ModelSearch]) -> float:
        """Estimate the final writing, by the clock, if these models are to be exported."""
        seconds = self._slowness * _CLOSING_SECONDS
        for search in searches:
            merits = (search.objective.best_merit(trial.curve) for trial in search.finalists[1:])
            exports = 1 + sum(merit >= search.runner_up_bar for merit in merits)
            seconds += exports * self._export(search)
        return seconds

    def last_pictures(self) -> float:
        return self._slowness * _LAST_SECONDS

    def _export(self, search: ModelSearch) -> float:
        fits = len(search.seeds) if search.settings.final_fit else len(search.repeats)
        epoch = self.trial(search) / _USUAL_EPOCHS
        if search.finalists:
            epoch = _epoch(search.finalists[0].curve)
        tests = 1 if fits == 1 else 2 * fits  # Several fits are also scored one by one.
        compiling = _EXPORT_SECONDS + fits * _MEMBER_SECONDS
        return self._slowness * compiling + tests * _TEST_EPOCHS * epoch


def relative_cost(search: ModelSearch) -> float:
    """Return the time of a fit with the model's defaults, beside that of DKVMN's."""
    return find_model(search.study.space.reference).fit_cost


def _whole_fit(trial: Trial) -> float:
    return _fit(trial.curve, len(trial.curve))


def _fit(like: Sequence[Epoch], epochs: float) -> float:
    return _epoch(like) * epochs * (1 + _SET_UP_SHARE) + _HANDOVER_SECONDS


def _epoch(curve: Sequence[Epoch]) -> float:
    """The median, since a worker's first epoch also compiles the kernels."""
    return statistics.median_low(epoch.seconds for epoch in curve)
