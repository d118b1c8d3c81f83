"""Spend a search's trials and time: given the clock, decide which fit is next, if any.

A *fit* is one training run. All the models go through these phases, side by side:

1. Trials, of which the first has the default hyperparameters. A model's three best complete trials
   are its *finalists*: one *winner* and two *runners-up*.
2. *Confirmations*: with `--folds` or `--seeds`, each finalist is trained on the other folds and
   seeds.
3. *Final fits*: the winner is trained on the training and validation data together. So is a
   runner-up that is good enough for the ensemble of all the models.

The fits of 2 and 3 are the *later fits*. After them comes *publishing*: exporting and testing the
winners, and writing the report. A *merit* is a validation score, signed so that higher is better.

Two flags bound the time. The *time budget* (`--time-budget`) is for each model's trials alone. The
*time limit* (`--time-limit`) is for the whole command, so trials must stop early enough to leave
time for the later fits and publishing. With neither `--trials` nor a time limit, the search "ends
by itself": a model gets trials for as long as a gain is likely.

In estimates, *work* is the sum of the seconds of some fits, which the workers share. A *chain* is
the seconds of fits that must follow one another, however many workers there are.

Times are in seconds since 1970, because the workers that keep a deadline are on other machines.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from enum import Enum, IntEnum, auto

from ktray.models.registry import find_model
from ktray.runs.settings import SearchSettings
from ktray.training.final_fit import DATA_GROWTH
from ktray.training.learner import FitPlan
from ktray.tuning.durations import Durations, measure_slowness, relative_cost
from ktray.tuning.fit_plans import fit_id
from ktray.tuning.model_search import FINALISTS, ModelSearch
from ktray.tuning.prospects import Prospects
from ktray.tuning.space.spaces import Space

# From this many responses outside the test, the ensemble gets more candidates: runners-up, and
# further models. They add less than the validation set of a smaller log could tell from noise.
LARGER_LOG = 50_000

_MOST_FAILURES = 10  # after which a model without any complete trial is given up
_RESERVE_MARGIN = 1.1  # a factor on the time that is reserved for the later fits
_LIKELY_PUBLISHING_SHARE = 0.8  # Publishing usually takes this much of the time reserved for it.
_LIKELY_TRIAL_GROWTH = 1.5  # Without a set budget, some trials will gain, and so earn more trials.
_NO_FEATURES_PENALTY = 3  # Models without history features seldom win, so they count as slower.

_Span = tuple[float, float]  # a start and an end


class Phase(Enum):
    """The phases of one model, in their order."""

    DEFAULTS = auto()  # trial 0
    SEARCH = auto()  # the further trials
    CONFIRMATION = auto()  # the best trials on other folds and seeds
    FINAL_FIT = auto()  # the winner on the training and validation data
    DONE = auto()


class _Urgency(IntEnum):
    """The kinds of fit, in the order in which they get a free worker."""

    DEFAULTS = auto()
    LATER_FIT_UNDER_TIME_LIMIT = auto()  # It must not be left until the deadline.
    TRIAL = auto()
    LATER_FIT = auto()
    TRIAL_OF_UNSCORED_MODEL = auto()  # There is no score yet to tell whether it is worth having.


class Budget:
    """Holds each model's phase, and every rule about trials and time."""

    def __init__(
        self,
        searches: Sequence[ModelSearch],
        settings: SearchSettings,
        started: float,
        responses: int,
    ) -> None:
        """`started` is when this command began. `responses` is the data's size without the test."""
        self.searches = searches
        self.settings = settings
        self.durations = Durations(searches, measure_slowness())
        self.workers = 1  # how many fits can run at once. The launcher keeps it up to date.
        self._prospects = Prospects(searches, settings.objective)
        self._phases = {search.name: Phase.DEFAULTS for search in searches}
        self._resumed_models = {search.name for search in searches if search.study.trials}
        self._is_larger_log = responses >= LARGER_LOG

        # The merit from which a runner-up gets a final fit, so that the ensemble can use it.
        self.runner_up_threshold = math.inf
        # The time limit counts the time that earlier commands spent on this run.
        self._clock_start = started - self._seconds_spent_before_resume()
        self.ends_at = self._clock_start + (settings.time_limit or math.inf)
        self._update_runner_up_threshold()

    def next_fit(self, now: float, has_room: Callable[[Space], bool]) -> FitPlan | None:
        """Return the fit to start now, among the models for whose space the launcher has room."""
        with_room = [search for search in self.searches if has_room(search.study.space)]
        for search in with_room:
            self._phases[search.name] = self._phase_at(search, now)
        ready = [
            search
            for search in with_room
            if self._fits_ready_in(self._phases[search.name], search, now)
        ]
        if not ready:
            return None

        search = min(ready, key=self._priority)
        phase = self._phases[search.name]
        if phase in (Phase.DEFAULTS, Phase.SEARCH):
            return self._new_trial(search, now)
        plan = self._startable_later_fits(phase, search, now)[0]
        # A final fit gets a deadline, as it may be of use even if it is cut short. One that a
        # resumed run owes is made in full, whatever the time.
        if plan.is_final and not self._is_owed_from_before_resume(search, plan):
            return replace(plan, deadline=self._fits_must_end_at())
        return plan

    def fits_ready(self, search: ModelSearch, now: float) -> float:
        """Count the model's fits that could start now, given workers enough. It may be infinite."""
        return self._fits_ready_in(self._phase_at(search, now), search, now)

    def on_fit_ended(self, search: ModelSearch, now: float) -> None:
        """Update the estimates, and record the time spent so that a resume can count it."""
        self.durations.update()
        self._update_runner_up_threshold()
        search.study.tell_seconds_spent(now - self._clock_start)

    def finish(self, now: float) -> None:
        """Record that the budget has run to its end, so that a resume does not start more fits."""
        for search in self.searches:
            unmade = search.missing_confirmations()
            unmade += search.missing_final_fits(self.runner_up_threshold)
            for plan in unmade:
                search.study.tell_skipped(fit_id(plan))
            if self.was_ended_by_time_limit(search, now):
                # Count the whole limit as spent, or a resume would use the seconds left over.
                search.study.tell_seconds_spent(self.ends_at - self._clock_start)

    def was_ended_by_time_limit(self, search: ModelSearch, now: float) -> bool:
        """Tell, after the last fit, whether the model would have had more trials with more time."""
        return self.settings.time_limit is not None and self._trials_wanted(search, now) > 0

    def time_budget_left(self, search: ModelSearch, now: float) -> float:
        """Return the rest of `--time-budget`, which runs while the model has a trial under way."""
        if self.settings.time_budget is None:
            return math.inf
        spans = _finished_trial_spans(search)
        for fit in search.running.values():
            is_trial = not fit.plan.is_repeat
            if is_trial and fit.began is not None:
                spans.append((fit.began, now))
        return self.settings.time_budget - _covered_seconds(spans)

    def publishing_seconds(self, searches: Sequence[ModelSearch]) -> float:
        """Estimate all that follows the last fit, if these models are to be exported."""
        return self.durations.publishing(searches, self.runner_up_threshold)

    def seconds_left(self, now: float) -> float | None:
        """Estimate the seconds until the command ends, for the progress display.

        Return None while there is too little to go by: until every model that is still being
        searched has finished a trial, and some trial has completed.
        """
        for search in self.searches:
            if not search.study.trials and self._phases[search.name] != Phase.DONE:
                return None
        has_complete_trial = any(search.finalists for search in self.searches)
        if not has_complete_trial:  # A failed trial does not show how long a whole one takes.
            return None

        total_work = 0.0
        longest_chain = 0.0
        for search in self.searches:
            work, chain = self._work_left(search, now)
            total_work += work
            longest_chain = max(longest_chain, chain)
        publishing = _LIKELY_PUBLISHING_SHARE * self.publishing_seconds(self._begun_searches())
        estimate = max(total_work / self.workers, longest_chain) + publishing
        allowed_by_limit = max(self.ends_at - now, publishing)  # Publishing happens even if late.
        return min(estimate, allowed_by_limit)

    # Phases

    def _phase_at(self, search: ModelSearch, now: float) -> Phase:
        """Return the model's phase, moving on from each that has no fit running or ready.

        After its last phase, a model goes back to trials if it wants more and there is time left.
        """
        trial_phase = Phase.SEARCH if search.trials_begun else Phase.DEFAULTS
        phase = self._phases[search.name]
        if phase == Phase.DEFAULTS:
            phase = trial_phase
        while phase != Phase.DONE:
            if search.running or self._fits_ready_in(phase, search, now):
                return phase
            phase = Phase(phase.value + 1)
        if self._fits_ready_in(trial_phase, search, now):
            return trial_phase  # The later fits took less time than was reserved for them.
        return Phase.DONE

    def _fits_ready_in(self, phase: Phase, search: ModelSearch, now: float) -> float:
        """Count the model's fits that could start now if it were in this phase."""
        if phase == Phase.DONE:
            return 0
        if phase in (Phase.CONFIRMATION, Phase.FINAL_FIT):
            return len(self._startable_later_fits(phase, search, now))
        trials = self._trials_wanted(search, now)
        if trials > 0 and self._has_time_for_trial(search, now):
            return trials
        return 0

    def _startable_later_fits(self, phase: Phase, search: ModelSearch, now: float) -> list[FitPlan]:
        """List the confirmations, or the final fits, that are missing and have time to end."""
        seconds_available = self._fits_must_end_at() - now
        if phase == Phase.CONFIRMATION:
            missing = search.missing_confirmations()
            startable = []
        else:
            missing = search.missing_final_fits(self.runner_up_threshold)
            # The winner's fits whose weights are gone. The export needs them, whatever the time.
            startable = search.lost_fits()
            # A final fit has `DATA_GROWTH` times its trial's data. It can be exported once it has
            # taken as many optimiser steps as the trial, so only that part of it must end in time.
            seconds_available *= DATA_GROWTH
        for plan in missing:
            ends_in_time = self.durations.planned_fit(search, plan) < seconds_available
            if ends_in_time or self._is_owed_from_before_resume(search, plan):
                startable.append(plan)
        return startable

    def _is_owed_from_before_resume(self, search: ModelSearch, plan: FitPlan) -> bool:
        """Tell whether a resumed run must make this later fit, whatever time is left.

        It must, unless an earlier command ran to its end and chose to skip the fit.
        """
        was_skipped = fit_id(plan) in search.study.skipped_fits
        return search.name in self._resumed_models and not was_skipped

    def _priority(self, search: ModelSearch) -> tuple[float, ...]:
        """Return the key by which models are ordered for a free worker. The lowest goes first.

        The key is the urgency of the model's next fit, followed by what breaks a tie.
        """
        phase = self._phases[search.name]
        has_time_limit = self.settings.time_limit is not None

        if phase == Phase.DEFAULTS:
            # Quick models that are likely to win go first.
            penalty = 1 if _reads_history_features(search) else _NO_FEATURES_PENALTY
            return _Urgency.DEFAULTS, relative_cost(search) * penalty

        if phase == Phase.SEARCH:
            has_equal_budgets = not has_time_limit and not self.settings.ends_by_itself
            if has_equal_budgets:  # The models take turns.
                return _Urgency.TRIAL, len(search.running), len(search.study.trials)
            if not search.finalists:
                return _Urgency.TRIAL_OF_UNSCORED_MODEL, search.trials_begun
            # Cheap trials go first, as a better score may show that a slow model needs none.
            cost = self._prospects.cost_of_improvement(search, self.durations.trial(search))
            return _Urgency.TRIAL, cost

        if has_time_limit:
            # Every model's winner goes before any runner-up, and better models before worse.
            only_runners_up_left = search.has_begun_final_fits()
            return _Urgency.LATER_FIT_UNDER_TIME_LIMIT, only_runners_up_left, -search.best_merit
        # Long fits go first, so that the workers end together.
        return _Urgency.LATER_FIT, -self.durations.trial(search)

    # How many trials a model is to have

    def _trials_wanted(self, search: ModelSearch, now: float) -> float:
        """Count the further trials that the model would get if there were no time limit."""
        if self.time_budget_left(search, now) <= 0:
            return 0
        further_trials = self._total_trials_wanted(search) - search.trials_begun
        return max(min(further_trials, search.study.combinations_left), 0)

    def _total_trials_wanted(self, search: ModelSearch) -> float:
        """Return how many trials the model should get in all, leaving time aside."""
        if self.settings.trials is not None:
            return self.settings.trials
        if search.study.is_grid:
            return math.inf  # until its combinations run out
        if self.settings.ends_by_itself:
            return self._prospects.trials_worth_having(search, self.workers)
        if not search.finalists and len(search.study.trials) >= _MOST_FAILURES:
            return 0  # All of its trials have failed, so give the model up.
        return math.inf  # until the time limit

    def _update_runner_up_threshold(self) -> None:
        """Set the merit from which a runner-up gets a final fit, so that the ensemble can use it.

        It is a little below the best merit of any model. It stays infinite, so that only winners
        get final fits, with `--trials`, `--max-latency`, a single model or a small log.
        """
        settings = self.settings
        wants_ensemble = len(self.searches) > 1 and settings.max_latency is None
        is_budget_open = settings.trials is None
        if wants_ensemble and is_budget_open and settings.final_fit and self._is_larger_log:
            self.runner_up_threshold = self._prospects.least_contending_merit()

    # The time limit

    def _has_time_for_trial(self, search: ModelSearch, now: float) -> bool:
        """Tell whether the time limit leaves room for another trial of this model.

        The running fits, every model's later fits and publishing must all end in time too. This
        assumes the costliest case, in which the new trial wins and so needs later fits of its own.
        """
        if self.settings.time_limit is None:
            return True
        expects_result = any(other.finalists or other.running for other in self.searches)
        if not search.trials_begun and not expects_result:
            return True  # There must be something to export, even if the limit is past.

        exported = self._begun_searches(including=search)
        seconds_available = self.ends_at - now - self.publishing_seconds(exported)
        trial_seconds = self.durations.trial(search)
        total_work = trial_seconds
        for other in exported:
            new_trials = 1 if other is search else 0
            total_work += sum(self.durations.rest_of_running_fits(other, now))
            total_work += _RESERVE_MARGIN * self._later_work(other, new_trials)
        chain = trial_seconds + _RESERVE_MARGIN * self._later_chain(search)
        return max(total_work / self.workers, chain) < seconds_available

    def _new_trial(self, search: ModelSearch, now: float) -> FitPlan:
        """Plan a trial, with a deadline that leaves time for the later fits and for publishing."""
        plan = replace(search.new_trial(), max_seconds=self.time_budget_left(search, now))
        if self.settings.time_limit is None:
            return plan

        exported = self._begun_searches(including=search)
        later_work = sum(self._later_work(other, new_trials=0) for other in exported)
        reserve = later_work / self.workers
        if search.finalists:  # A complete trial shows how long this model's later fits take.
            reserve = max(reserve, self._later_chain(search))
        elif self.settings.final_fit:
            # The length of the final fit is not known yet. So the worker stops the trial while
            # this multiple of the trial's own time is still left before the deadline.
            plan = replace(plan, reserve_share=_RESERVE_MARGIN * DATA_GROWTH)
        return replace(plan, deadline=self.ends_at - self.publishing_seconds(exported) - reserve)

    def _fits_must_end_at(self) -> float:
        """Return when the last fit must end, for the results to be published in time."""
        return self.ends_at - self.publishing_seconds(self._begun_searches())

    # Estimates

    def _work_left(self, search: ModelSearch, now: float) -> tuple[float, float]:
        """Estimate what is left of one model's search, as (work, longest chain) in seconds."""
        trials = self._trials_wanted(search, now)
        if self.settings.ends_by_itself:
            trials *= _LIKELY_TRIAL_GROWTH
        trial_seconds = self.durations.trial(search)
        allowed_by_time_budget = max(self.time_budget_left(search, now), 0) * self.workers
        trial_work = min(trials * trial_seconds, allowed_by_time_budget)
        running = self.durations.rest_of_running_fits(search, now)
        later_work = self._later_work(search, new_trials=trials)

        work = trial_work + sum(running) + later_work
        # The longest running fit, then one more trial, then its later fits. Each `min` drops a
        # step for which no work is left.
        trial_chain = min(trial_work, trial_seconds) + max(running, default=0)
        chain = trial_chain + min(later_work, self._later_chain(search))
        return work, chain

    def _later_work(self, search: ModelSearch, new_trials: float) -> float:
        """Estimate the seconds of the later fits that the model has yet to start.

        This assumes the costliest case: its running trials, and `new_trials` more, all become
        finalists and push out the worst of the present ones.
        """
        new_finalists = int(min(search.trials_running + new_trials, FINALISTS))
        staying = {trial.number for trial in search.finalists[: FINALISTS - new_finalists]}
        confirmations = new_finalists * search.confirmations_per_finalist
        confirmations += sum(plan.trial in staying for plan in search.missing_confirmations())

        final_fits = len(search.missing_final_fits(self.runner_up_threshold))
        winner_may_change = new_finalists > 0 or confirmations > 0
        if self.settings.final_fit and winner_may_change:
            # A new winner needs a final fit for each seed. The final fits that are missing at
            # present are then needed only if the beaten winner is good enough for the ensemble.
            kept_as_runner_up = final_fits if search.best_merit >= self.runner_up_threshold else 0
            per_trial = len(search.seeds)
            final_fits = min(kept_as_runner_up + per_trial, FINALISTS * per_trial)

        confirmation_work = confirmations * self.durations.confirmation(search)
        return confirmation_work + final_fits * self.durations.final_fit(search)

    def _later_chain(self, search: ModelSearch) -> float:
        """Estimate the chain that follows a new best trial: a confirmation, then a final fit."""
        seconds = 0.0
        if self.settings.final_fit:
            seconds += self.durations.final_fit(search)
        if search.confirmations_per_finalist:
            seconds += self.durations.confirmation(search)
        return seconds

    def _begun_searches(self, including: ModelSearch | None = None) -> list[ModelSearch]:
        """List the models that have begun a trial, and so will be exported."""
        return [search for search in self.searches if search.trials_begun or search is including]

    def _seconds_spent_before_resume(self) -> float:
        """Read from the stored studies how long earlier commands searched, or 0 for a new run."""
        # Each study holds the whole run's total as of its own last fit, so the largest is current.
        recorded = [search.study.seconds_spent or 0 for search in self.searches]
        if any(recorded):
            return max(recorded)
        # Runs from older releases (formats 1 and 2) stored no total, so estimate it from trials.
        spans = [span for search in self.searches for span in _finished_trial_spans(search)]
        if not spans:
            return 0
        return _covered_seconds(spans) + self.publishing_seconds(self._begun_searches())


def _reads_history_features(search: ModelSearch) -> bool:
    """Tell whether the model, by default, takes engineered features of a student's past answers."""
    space = search.study.space
    default_settings = space.config(space.defaults).settings
    return find_model(space.reference).reads_features(default_settings)


def _finished_trial_spans(search: ModelSearch) -> list[_Span]:
    return [(trial.finished_at - trial.seconds, trial.finished_at) for trial in search.study.trials]


def _covered_seconds(spans: list[_Span]) -> float:
    """Add up spans of time, counting their overlaps once."""
    covered = 0.0
    covered_until = -math.inf
    for start, end in sorted(spans):
        covered += max(end - max(start, covered_until), 0)
        covered_until = max(covered_until, end)
    return covered
