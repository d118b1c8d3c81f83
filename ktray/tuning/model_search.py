"""One model's search so far: its trials, the fits that its best ones still need, and its winner.

It never reads a clock. `ktray.tuning.budget` decides which of these fits are made, and when.
"""

import math
import statistics
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from ktray.data.split import FINAL_FOLD
from ktray.runs.settings import SearchSettings
from ktray.runs.trials import State, Trial
from ktray.training.final_fit import has_enough_epochs, plan_final_fit
from ktray.training.learner import FitPlan, fit_key
from ktray.training.settings import ModelConfig
from ktray.tuning.launch.worker import TrialResult
from ktray.tuning.pruning import TrialCurve, is_hopeless
from ktray.tuning.study import FitId, Study

FINALISTS = 3


@dataclass
class RunningFit:
    plan: FitPlan
    began: float | None = None  # when a worker took it up, in seconds since 1970
    result: TrialResult | None = None  # the latest


class ModelSearch:
    def __init__(self, study: Study, settings: SearchSettings, stored: set[str]) -> None:
        """`stored` has the keys of the fits in the run folder, and is kept up to date."""
        self.study = study
        self.settings = settings
        self.stored = stored
        self.name = study.space.name
        self.objective = settings.objective
        self.running: dict[str, RunningFit] = {}  # by key
        self.seeds = range(settings.seed, settings.seed + settings.seeds)
        self.repeats = [(fold, seed) for fold in range(settings.folds) for seed in self.seeds]
        self.finalists: list[Trial] = []  # the best complete trials, best first
        # The merit from which a runner-up gets a final fit, for the ensemble. The budget sets it.
        self.runner_up_bar = math.inf
        self._peers: dict[int, TrialCurve] = {}
        self._rank()

    @property
    def trials_running(self) -> int:
        return sum(not fit.plan.is_repeat for fit in self.running.values())

    @property
    def trials_begun(self) -> int:
        return len(self.study.trials) + self.trials_running

    @property
    def best_merit(self) -> float:
        return self._merit_of_place(1)

    def new_trial(self) -> FitPlan:
        number, values = self.study.ask()
        plan = self._plan((number, *self.repeats[0]), values)
        return replace(plan, keep_above=self._merit_of_place(FINALISTS))

    def missing_confirmations(self) -> list[FitPlan]:
        """List the finalists' fits on other folds and seeds that have not begun, the best first."""
        return [
            replace(self._plan(fit, trial.config), is_repeat=True)
            for trial in self.finalists
            for fit in self._fits(trial)[1:]
            if fit not in self.study.scores and self.key(fit) not in self.running
        ]

    def lost_fits(self) -> list[FitPlan]:
        """List the winner's fits that are damaged, or were deleted while the budget was smaller."""
        winner = self.winner()
        if winner is None:
            return []
        return [
            replace(self._plan(fit, winner.config), is_repeat=True)
            for fit in self.scored_fits(winner)
            if self.key(fit) not in self.stored
            and self.key(fit) not in self.running
            and not self._has_failed(fit)
        ]

    def missing_final_fits(self) -> list[FitPlan]:
        """List the final fits that have not begun: the winner's, and then close runners-up's."""
        winner = self.winner()
        if winner is None or not self.settings.final_fit:
            return []
        close = [
            trial
            for trial in self.finalists
            if trial is not winner and self.objective.best_merit(trial.curve) >= self.runner_up_bar
        ]
        plans = [plan for trial in (winner, *close) for plan in self._plan_final_fits(trial)]
        return [p for p in plans if p.key not in self.stored and p.key not in self.running]

    def on_result(self, plan: FitPlan, result: TrialResult, now: float) -> State | None:
        """Record a result. Return how the fit has ended, if it has."""
        running = self.running[plan.key]
        running.result = result
        if running.began is None:
            running.began = now
        state = self._outcome(plan, result)
        if state is None:
            return None

        del self.running[plan.key]
        if state == "complete" and plan.is_final and not has_enough_epochs(plan, result.curve):
            self.study.tell_skipped(fit_id(plan))  # With more time it can be tried again.
            return "pruned"
        if state == "complete" and self.objective.best_merit(result.curve) >= plan.keep_above:
            self.stored.add(plan.key)
        if plan.is_repeat:
            self.study.tell_repeat(fit_id(plan), result.curve if state == "complete" else ())
        else:
            self.study.tell(_trial(plan, result, state, now))
            self._rank()
        return state

    def winner(self) -> Trial | None:
        """Return the finalist with the best mean score, of those that have the most fits."""
        if not self.finalists:
            return None
        fits = {trial.number: self.scored_fits(trial) for trial in self.finalists}
        most_fits = max(map(len, fits.values()))
        rivals = [trial for trial in self.finalists if len(fits[trial.number]) == most_fits]
        # Folds differ more than trials do, so only the repeats that all of them have are compared.
        shared = set.intersection(*({fit[1:] for fit in fits[trial.number]} for trial in rivals))

        def mean_merit(trial: Trial) -> float:
            scores = [self._score(trial, (trial.number, *repeat)) for repeat in shared]
            return self.objective.merit(statistics.fmean(scores))

        return max(rivals, key=mean_merit)

    def scored_fits(self, trial: Trial) -> list[FitId]:
        """List a finalist's own fit, and then those of its confirmation that have a score."""
        return [fit for fit in self._fits(trial) if not math.isnan(self._score(trial, fit))]

    def final_fits(self, trial: Trial) -> list[FitId]:
        if not self.settings.final_fit:
            return []
        return [(trial.number, FINAL_FOLD, seed) for seed in self.seeds]

    def final_fit_went_wrong(self, trial: Trial) -> bool:
        return any(map(self._has_failed, self.final_fits(trial)))

    def has_begun_final_fit(self) -> bool:
        winner = self.winner()
        keys = map(self.key, self.final_fits(winner)) if winner else []
        return all(key in self.stored or key in self.running for key in keys)

    def awaits_final_fit(self) -> bool:
        is_running = any(fit.plan.is_final for fit in self.running.values())
        return is_running or bool(self.missing_final_fits())

    def unrecorded_final_fits(self) -> list[str]:
        """List the keys of those that the journal lacks. A file of one may have been cut short."""
        fits = [fit for trial in self.finalists for fit in self.final_fits(trial)]
        return [self.key(fit) for fit in fits if math.isnan(self.study.scores.get(fit, math.nan))]

    def runners_up(self) -> list[Trial]:
        """List the other finalists that have all of their fits stored."""
        winner = self.winner()
        return [
            trial
            for trial in self.finalists
            if trial is not winner and self.stored.issuperset(self._keys(trial))
        ]

    def contenders(self) -> set[str]:
        """Return the keys of the fits that may yet be exported."""
        return {key for trial in self.finalists for key in self._keys(trial)}

    def key(self, fit: FitId) -> str:
        return fit_key(self.name, *fit)

    def _keys(self, trial: Trial) -> list[str]:
        return [self.key(fit) for fit in self._fits(trial) + self.final_fits(trial)]

    def _plan_final_fits(self, trial: Trial) -> list[FitPlan]:
        if self.final_fit_went_wrong(trial):
            return []
        trial_fit, *confirmations = self.scored_fits(trial)
        best_epochs = [self.objective.best_epoch(trial.curve).epoch]
        best_epochs += [self.study.epochs[fit] for fit in confirmations if fit in self.study.epochs]
        trial_plan = self._plan(trial_fit, trial.config)
        return [plan_final_fit(trial_plan, trial.curve, best_epochs, seed) for seed in self.seeds]

    def _rank(self) -> None:
        complete = [trial for trial in self.study.trials if trial.state == "complete"]
        for trial in complete:
            if trial.number not in self._peers:
                pace = self._config(trial.config).training.pace
                self._peers[trial.number] = TrialCurve(pace, trial.curve)
        complete.sort(key=lambda trial: -self.objective.best_merit(trial.curve))
        self.finalists = complete[:FINALISTS]

    def _merit_of_place(self, place: int) -> float:
        """Return the merit that a trial needs to be among so many of the best."""
        if len(self.finalists) < place:
            return -math.inf
        return self.objective.best_merit(self.finalists[place - 1].curve)

    def _outcome(self, plan: FitPlan, result: TrialResult) -> State | None:
        if result.state == "complete" or result.state == "failed":
            return result.state
        has_defaults = plan.trial == 0
        if plan.is_repeat or has_defaults or self.study.is_grid:  # These need their full score.
            return None
        curve = TrialCurve(plan.config.training.pace, result.curve)
        bar = self._merit_of_place(FINALISTS)
        if len(self.repeats) == 1:  # Without a confirmation, only the ensemble needs a runner-up.
            bar = min(max(bar, self.runner_up_bar), self.best_merit)
        return (
            "pruned" if is_hopeless(curve, [*self._peers.values()], bar, self.objective) else None
        )

    def _fits(self, trial: Trial) -> list[FitId]:
        return [(trial.number, fold, seed) for fold, seed in self.repeats]

    def _score(self, trial: Trial, fit: FitId) -> float:
        """Return NaN for a fit that has failed or has yet to end."""
        if fit[1:] == self.repeats[0]:
            return self.objective.best(trial.curve)
        return self.study.scores.get(fit, math.nan)

    def _has_failed(self, fit: FitId) -> bool:
        return fit in self.study.scores and math.isnan(self.study.scores[fit])

    def _config(self, values: Mapping[str, Any]) -> ModelConfig:
        return ModelConfig(name=self.name, model=self.study.space.reference, values=dict(values))

    def _plan(self, fit: FitId, values: Mapping[str, Any]) -> FitPlan:
        trial, fold, seed = fit
        return FitPlan(
            config=self._config(values),
            trial=trial,
            fold=fold,
            seed=seed,
            max_epochs=self.settings.max_epochs,
            kernel=self.settings.kernel,
            objective=self.objective,
        )


def fit_id(plan: FitPlan) -> FitId:
    return plan.trial, plan.fold, plan.seed


def _trial(plan: FitPlan, result: TrialResult, state: State, now: float) -> Trial:
    return Trial(
        model=plan.config.name,
        number=plan.trial,
        state=state,
        config=plan.config.values,
        curve=result.curve,
        seconds=result.seconds,
        finished_at=now,
        error=result.error,
    )
