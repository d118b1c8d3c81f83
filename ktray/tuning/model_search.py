"""One model's search so far: its trials, the fits that its best ones still need, and its winner.

A fit is one training run, and its key is the name of its files. The three best complete trials are
the finalists. With several cross-validation folds or seeds, each finalist is confirmed: it is
fitted on every other combination of fold and seed. The finalist with the best mean score is the
winner, and the other two are runners-up. The winner may then get a final fit for each seed, on the
training and validation data together. Confirmations and final fits are the "later fits", and their
plans have `is_repeat` set.

Scores are compared as merits: the metric, with the sign that makes higher better. A runner-up whose
merit reaches `runner_up_threshold` is wanted for the ensemble, and so gets a final fit too.

Nothing here reads a clock. `ktray.tuning.budget` decides which of these fits are made, and when.
"""

import math
import statistics
from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

from ktray.data.split import FINAL_FOLD
from ktray.runs.settings import SearchSettings
from ktray.runs.trials import FitOutcome, Trial
from ktray.training.final_fit import has_enough_epochs, plan_final_fit
from ktray.training.learner import FitPlan, fit_key
from ktray.training.settings import ModelConfig
from ktray.tuning.fit_plans import FitId, fit_id, plan_fit
from ktray.tuning.launch.worker import FitReport
from ktray.tuning.pruning import TrialCurve, is_hopeless
from ktray.tuning.study import Study

FINALISTS = 3


@dataclass
class RunningFit:
    """A fit that has been handed to the launcher, and has not ended."""

    plan: FitPlan
    began: float | None = None  # when a worker took it up, in seconds since 1970
    result: FitReport | None = None  # the worker's latest report


class ModelSearch:
    """Plans the fits of one model, and records their results in its study."""

    def __init__(self, study: Study, settings: SearchSettings, stored_keys: set[str]) -> None:
        """`stored_keys` names the fits whose weights are in the run folder. All models share it."""
        self.study = study
        self.settings = settings
        self.stored_keys = stored_keys
        self.name = study.space.name
        self.objective = settings.objective
        self.running: dict[str, RunningFit] = {}  # by the fit's key
        self.seeds = range(settings.seed, settings.seed + settings.seeds)
        # A trial runs on the first of these pairs, and is confirmed on the others.
        self.folds_and_seeds = list(product(range(settings.folds), self.seeds))
        self.finalists: list[Trial] = []  # best first
        self._complete_curves: dict[int, TrialCurve] = {}  # by trial number, for the pruner
        self._update_finalists()

    @property
    def trials_running(self) -> int:
        return sum(not fit.plan.is_repeat for fit in self.running.values())

    @property
    def trials_begun(self) -> int:
        return len(self.study.trials) + self.trials_running

    @property
    def confirmations_per_finalist(self) -> int:
        return len(self.folds_and_seeds) - 1

    @property
    def best_merit(self) -> float:
        """The merit of the best complete trial, or -inf if there is none."""
        return self._merit_at_rank(1)

    def merit(self, trial: Trial) -> float:
        """Return the merit of a trial's best epoch."""
        return self.objective.best_merit(trial.curve)

    def key(self, fit: FitId) -> str:
        """Return the name under which the fit's files are stored."""
        return fit_key(self.name, fit.trial, fit.fold, fit.seed)

    # Fits that could start

    def new_trial(self) -> FitPlan:
        """Ask the study for a trial. Its weights will be stored only if it can be a finalist."""
        number, hyperparameters = self.study.ask()
        plan = self._plan(self.trial_fit(number), hyperparameters)
        return replace(plan, keep_above=self._merit_at_rank(FINALISTS))

    def missing_confirmations(self) -> list[FitPlan]:
        """List the finalists' fits on other folds and seeds that have not begun, the best first."""
        plans = []
        for trial in self.finalists:
            for fit in self.confirmation_fits(trial.number):
                has_begun = fit in self.study.later_scores or self.key(fit) in self.running
                if not has_begun:
                    plans.append(self._plan_again(fit, trial))
        return plans

    def lost_fits(self) -> list[FitPlan]:
        """List the winner's fits that have a score but no weights, and must be trained again.

        Their files are damaged, or were deleted before a resume with a larger budget.
        """
        winner = self.winner()
        if winner is None:
            return []
        return [
            self._plan_again(fit, winner)
            for fit in self.scored_fits(winner)
            if not self._is_stored_or_running(self.key(fit)) and not self.has_failed(fit)
        ]

    def missing_final_fits(self, runner_up_threshold: float) -> list[FitPlan]:
        """List the final fits that have not begun: the winner's, and then close runners-up's."""
        winner = self.winner()
        if winner is None or not self.settings.final_fit:
            return []
        plans = self._plan_final_fits(winner)
        for trial in self.finalists:
            if trial is not winner and self.merit(trial) >= runner_up_threshold:
                plans += self._plan_final_fits(trial)
        return [plan for plan in plans if not self._is_stored_or_running(plan.key)]

    # Results

    def on_result(
        self, plan: FitPlan, result: FitReport, now: float, runner_up_threshold: float = math.inf
    ) -> FitOutcome | None:
        """Record a worker's report, and decide whether to prune the fit.

        Return how the fit has ended, or None if it goes on. A final fit that a deadline has ended
        too early to be exported counts as pruned.
        """
        running = self.running[plan.key]
        running.result = result
        if running.began is None:
            running.began = now

        outcome: FitOutcome
        if result.state == "complete" or result.state == "failed":
            outcome = result.state
        elif self._should_prune(plan, result, runner_up_threshold):
            outcome = "pruned"
        else:
            return None

        del self.running[plan.key]
        is_complete = outcome == "complete"
        if is_complete and plan.is_final and not has_enough_epochs(plan, result.curve):
            self.study.tell_skipped(fit_id(plan))  # A resume with more time can try it again.
            return "pruned"
        if is_complete and self.objective.best_merit(result.curve) >= plan.keep_above:
            self.stored_keys.add(plan.key)  # The worker saves the weights on this same condition.
        if plan.is_repeat:
            self.study.tell_later_fit(fit_id(plan), result.curve if is_complete else ())
        else:
            self.study.tell(_finished_trial(plan, result, outcome, now))
            self._update_finalists()
        return outcome

    def winner(self) -> Trial | None:
        """Return the finalist with the best mean validation score over folds and seeds.

        Some confirmations may have failed or not have been made. So only the finalists that have
        the most scores compete.
        """
        if not self.finalists:
            return None
        scores = {trial.number: self._validation_scores(trial) for trial in self.finalists}
        most_fits = max(len(trial_scores) for trial_scores in scores.values())
        rivals = [trial for trial in self.finalists if len(scores[trial.number]) == most_fits]

        # Folds differ more than trials do, so only the folds and seeds that all have are compared.
        shared = set(self.folds_and_seeds)
        for trial in rivals:
            shared.intersection_update(scores[trial.number])

        def mean_merit(trial: Trial) -> float:
            shared_scores = [scores[trial.number][fold_and_seed] for fold_and_seed in shared]
            return self.objective.merit(statistics.fmean(shared_scores))

        return max(rivals, key=mean_merit)

    def stored_winner(self) -> Trial | None:
        """Return the winner if the weights of its trial are stored, so that it can be exported."""
        winner = self.winner()
        if winner is None or self.key(self.trial_fit(winner.number)) not in self.stored_keys:
            return None
        return winner

    def stored_runners_up(self) -> list[Trial]:
        """List the other finalists, leaving out any that lacks the weights of one of its fits."""
        winner = self.winner()
        return [
            trial
            for trial in self.finalists
            if trial is not winner and self.stored_keys.issuperset(self._all_keys(trial))
        ]

    def finalist_keys(self) -> set[str]:
        """Return the keys of all the finalists' fits, which are those that may yet be exported."""
        return {key for trial in self.finalists for key in self._all_keys(trial)}

    # The fits of a trial

    def trial_fit(self, number: int) -> FitId:
        """Return the fit that is the trial itself."""
        fold, seed = self.folds_and_seeds[0]
        return FitId(number, fold, seed)

    def confirmation_fits(self, number: int) -> list[FitId]:
        """List a trial's fits on the other folds and seeds, whether or not they have been made."""
        return [FitId(number, fold, seed) for fold, seed in self.folds_and_seeds[1:]]

    def validated_fits(self, number: int) -> list[FitId]:
        """List a trial's own fit and its confirmations, whether or not they have been made."""
        return [self.trial_fit(number), *self.confirmation_fits(number)]

    def final_fits(self, trial: Trial) -> list[FitId]:
        """List a trial's final fits, one for each seed, whether or not they have been made."""
        if not self.settings.final_fit:
            return []
        return [FitId(trial.number, FINAL_FOLD, seed) for seed in self.seeds]

    def scored_fits(self, trial: Trial) -> list[FitId]:
        """List a finalist's own fit, and then those of its confirmations that have a score."""
        return [FitId(trial.number, fold, seed) for fold, seed in self._validation_scores(trial)]

    def has_failed(self, fit: FitId) -> bool:
        """Tell whether a confirmation or a final fit was tried, and failed."""
        return fit in self.study.later_scores and not self._has_score(fit)

    def has_begun_final_fits(self) -> bool:
        """Tell whether all the winner's final fits are done or running. True if it needs none."""
        winner = self.winner()
        if winner is None:
            return True
        return all(self._is_stored_or_running(self.key(fit)) for fit in self.final_fits(winner))

    def awaits_final_fit(self, runner_up_threshold: float) -> bool:
        """Tell whether a final fit is running, or has yet to begin."""
        is_running = any(fit.plan.is_final for fit in self.running.values())
        return is_running or bool(self.missing_final_fits(runner_up_threshold))

    def unscored_final_fit_keys(self) -> list[str]:
        """List the keys of the finalists' final fits that have no score in the journal."""
        fits = [fit for trial in self.finalists for fit in self.final_fits(trial)]
        return [self.key(fit) for fit in fits if not self._has_score(fit)]

    def _should_prune(self, plan: FitPlan, result: FitReport, runner_up_threshold: float) -> bool:
        """Tell whether to stop a running trial, because it is unlikely to end among the best."""
        uses_defaults = plan.trial == 0
        # Later fits, the default hyperparameters and the points of a grid are trained in full.
        if plan.is_repeat or uses_defaults or self.study.is_grid:
            return False
        merit_to_beat = self._merit_at_rank(FINALISTS)  # that of the worst finalist
        if not self.confirmations_per_finalist:
            # Without confirmations a runner-up cannot win. So the trial must beat the best one,
            # unless it can be a finalist that is good enough for the ensemble.
            merit_for_ensemble = max(merit_to_beat, runner_up_threshold)
            merit_to_beat = min(merit_for_ensemble, self.best_merit)
        trial = TrialCurve(plan.config.training.pace, result.curve)
        peers = list(self._complete_curves.values())
        return is_hopeless(trial, peers, merit_to_beat, self.objective)

    def _update_finalists(self) -> None:
        """Rank the complete trials again, and keep each new one's learning curve for the pruner."""
        complete = [trial for trial in self.study.trials if trial.state == "complete"]
        for trial in complete:
            if trial.number not in self._complete_curves:
                pace = self._config(trial.config).training.pace
                self._complete_curves[trial.number] = TrialCurve(pace, trial.curve)
        self.finalists = sorted(complete, key=self.merit, reverse=True)[:FINALISTS]

    def _merit_at_rank(self, rank: int) -> float:
        """Return the merit of the finalist at this rank (1 is the best), or -inf if none is."""
        if len(self.finalists) < rank:
            return -math.inf
        return self.merit(self.finalists[rank - 1])

    def _validation_scores(self, trial: Trial) -> dict[tuple[int, int], float]:
        """Return a finalist's score on each (fold, seed) for which it has one, its own first."""
        scores = {self.folds_and_seeds[0]: self.objective.best(trial.curve)}
        for fit in self.confirmation_fits(trial.number):
            if self._has_score(fit):
                scores[fit.fold, fit.seed] = self.study.later_scores[fit]
        return scores

    def _has_score(self, later_fit: FitId) -> bool:
        return not math.isnan(self.study.later_scores.get(later_fit, math.nan))

    def _is_stored_or_running(self, key: str) -> bool:
        return key in self.stored_keys or key in self.running

    def _all_keys(self, trial: Trial) -> list[str]:
        fits = self.validated_fits(trial.number) + self.final_fits(trial)
        return [self.key(fit) for fit in fits]

    def _plan_final_fits(self, trial: Trial) -> list[FitPlan]:
        """Plan a final fit for each seed. Once one has failed, the trial gets no more.

        A final fit has no held-out data to stop early on. So its number of epochs comes from the
        best epochs of the trial and of its confirmations.
        """
        if any(self.has_failed(fit) for fit in self.final_fits(trial)):
            return []
        best_epochs = [self.objective.best_epoch(trial.curve).epoch]
        for fit in self.confirmation_fits(trial.number):
            if self._has_score(fit) and fit in self.study.later_best_epochs:
                best_epochs.append(self.study.later_best_epochs[fit])
        trial_plan = self._plan(self.trial_fit(trial.number), trial.config)
        return [plan_final_fit(trial_plan, trial.curve, best_epochs, seed) for seed in self.seeds]

    def _plan_again(self, fit: FitId, trial: Trial) -> FitPlan:
        """Plan another fit with the hyperparameters of a finished trial."""
        return replace(self._plan(fit, trial.config), is_repeat=True)

    def _plan(self, fit: FitId, hyperparameters: Mapping[str, Any]) -> FitPlan:
        config = self._config(hyperparameters)
        return plan_fit(self.settings, config, trial=fit.trial, fold=fit.fold, seed=fit.seed)

    def _config(self, hyperparameters: Mapping[str, Any]) -> ModelConfig:
        model = self.study.space.reference
        return ModelConfig(name=self.name, model=model, values=dict(hyperparameters))


def _finished_trial(plan: FitPlan, result: FitReport, outcome: FitOutcome, now: float) -> Trial:
    """Make the record of a trial that has ended, for trials.csv and curves.csv."""
    return Trial(
        model=plan.config.name,
        number=plan.trial,
        state=outcome,
        config=plan.config.values,
        curve=result.curve,
        seconds=result.seconds,
        finished_at=now,
        error=result.error,
    )
