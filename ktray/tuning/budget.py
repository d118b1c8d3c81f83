"""The plan of a search. It answers one question: given the clock, what is the next fit, if any?

Each model goes through the phases of `Phase`, and all the models do so side by side. Its search
phase ends at `--trials`, at `--time-budget`, when `--time-limit` has only enough time left for the
later phases, or, with none of these, when a gain is no longer likely.

Times are in seconds since 1970, because the workers that keep a deadline are on other machines.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from enum import Enum, auto

from ktray.models.registry import find_model
from ktray.runs.settings import USUAL_TRIALS, SearchSettings
from ktray.training.final_fit import DATA_GROWTH
from ktray.training.learner import FitPlan
from ktray.tuning.durations import Durations, measure_slowness, relative_cost
from ktray.tuning.model_search import FINALISTS, ModelSearch, fit_id
from ktray.tuning.space.spaces import Space

# Responses outside the test, from which the ensemble gets more candidates: runners-up, and further
# models. They add less than the validation set of a smaller log could tell from noise.
LARGER_LOG = 50_000

# Differences in score, as shares of the best model's lead over chance:
_CONTENDER_GAP = 0.015  # A model that is further behind is not tuned unless that is asked for.
_WORTHWHILE_GAIN = 0.002
_DOUBLE_PRICE_GAP = 0.01

_PATIENCE = 2  # trials in a row without a worthwhile gain
_MOST_FAILURES = 10  # of a model that has yet to complete a trial
_MARGIN = 1.1  # on the time that is reserved for the later phases
_LIKELY_SHARE = 0.8  # of the time that is reserved for the final writing
_WITHOUT_FEATURES = 3  # Models that read no history features seldom win, so they count as dearer.


class Phase(Enum):
    DEFAULTS = auto()  # trial 0
    SEARCH = auto()  # the further trials
    CONFIRMATION = auto()  # the best trials on other folds and seeds
    FINAL_FIT = auto()  # the winner on the training and validation data
    DONE = auto()


class Budget:
    def __init__(
        self,
        searches: Sequence[ModelSearch],
        settings: SearchSettings,
        started: float,
        responses: int,
    ) -> None:
        """`started` is when this command began, and `responses` counts those outside the test."""
        self.searches = searches
        self.settings = settings
        self.durations = Durations(searches, measure_slowness())
        self._is_larger_log = responses >= LARGER_LOG
        self.phases = {search.name: Phase.DEFAULTS for search in searches}
        self.workers = 1  # how many fits can run at once. The launcher keeps it up to date.
        self._began = started - self._seconds_spent_earlier()
        self.ends_at = self._began + (settings.time_limit or math.inf)
        self._resumed = {search.name for search in searches if search.study.trials}
        self._update_runner_up_bar()

    def next_fit(self, now: float, has_room: Callable[[Space], bool]) -> FitPlan | None:
        """Return the fit to start now, of a model whose space the launcher `has_room` for."""
        with_room = [search for search in self.searches if has_room(search.study.space)]
        for search in with_room:
            self.phases[search.name] = self._phase_at(search, now)
        ready = [s for s in with_room if self._fits_ready(s, self.phases[s.name], now)]
        if not ready:
            return None

        search = min(ready, key=self._priority)
        phase = self.phases[search.name]
        if phase in (Phase.DEFAULTS, Phase.SEARCH):
            return self._new_trial(search, now)
        plan = self._owed_fits(search, phase, now)[0]
        if plan.is_final and not self._is_exempt(search, plan):
            return replace(plan, deadline=self.fits_end_at())
        return plan

    def fits_ready(self, search: ModelSearch, now: float) -> float:
        """Count the model's fits that could start now, given workers enough."""
        return self._fits_ready(search, self._phase_at(search, now), now)

    def on_fit_ended(self, search: ModelSearch, now: float) -> None:
        self.durations.update()
        self._update_runner_up_bar()
        search.study.tell_seconds_spent(now - self._began)

    def finish(self, now: float) -> None:
        """Record that the plan has run to its end, so that a resumed run does not take it up."""
        for search in self.searches:
            for plan in search.missing_confirmations() + search.missing_final_fits():
                search.study.tell_skipped(fit_id(plan))
            if self.was_ended_by_time_limit(search, now):
                search.study.tell_seconds_spent(self.ends_at - self._began)

    def was_ended_by_time_limit(self, search: ModelSearch, now: float) -> bool:
        return self.settings.time_limit is not None and self._trials_wanted(search, now) > 0

    def time_budget_left(self, search: ModelSearch, now: float) -> float:
        """Return the rest of `--time-budget`, which runs while the model has a trial under way."""
        if self.settings.time_budget is None:
            return math.inf
        spans = _trial_spans(search)
        for fit in search.running.values():
            if fit.began is not None and not fit.plan.is_repeat:
                spans.append((fit.began, now))
        return self.settings.time_budget - _covered_seconds(spans)

    def fits_end_at(self) -> float:
        """Return when the last fit must end, for the final writing to be in time."""
        return self.ends_at - self.durations.closing(self._begun())

    def seconds_left(self, now: float) -> float | None:
        """Estimate the rest of the command. There is no estimate until each model has had a fit."""
        phases = (self.phases[search.name] for search in self.searches if not search.study.trials)
        if any(phase != Phase.DONE for phase in phases):
            return None
        if not any(search.finalists for search in self.searches):  # Failures tell nothing.
            return None
        work = longest = 0.0
        for search in self.searches:
            trials = self._trials_wanted(search, now)
            if self.settings.ends_by_itself:
                trials *= 1.5  # Some of them will gain, and so earn more.
            trial_work = min(
                trials * self.durations.trial(search),
                max(self.time_budget_left(search, now), 0) * self.workers,
            )
            running = [self.durations.rest_of(search, fit, now) for fit in search.running.values()]
            later = self._later_work(search, new_trials=trials)
            work += trial_work + sum(running) + later
            in_turn = min(trial_work, self.durations.trial(search)) + max(running, default=0)
            longest = max(longest, in_turn + min(later, self._later_phases_in_turn(search)))
        closing = _LIKELY_SHARE * self.durations.closing(self._begun())
        estimate = max(work / self.workers, longest) + closing
        return min(estimate, max(self.ends_at - now, closing))

    # Phases

    def _phase_at(self, search: ModelSearch, now: float) -> Phase:
        """Move on from each phase that has no fit under way and none to start."""
        phase = self.phases[search.name]
        trial_phase = Phase.SEARCH if search.trials_begun else Phase.DEFAULTS
        if phase == Phase.DEFAULTS:
            phase = trial_phase
        while not (phase == Phase.DONE or search.running or self._fits_ready(search, phase, now)):
            phase = Phase(phase.value + 1)
        if phase == Phase.DONE and self._fits_ready(search, trial_phase, now):
            return trial_phase  # Time that was reserved and not needed goes back to trials.
        return phase

    def _fits_ready(self, search: ModelSearch, phase: Phase, now: float) -> float:
        if phase in (Phase.CONFIRMATION, Phase.FINAL_FIT):
            return len(self._owed_fits(search, phase, now))
        if phase == Phase.DONE:
            return 0
        trials = self._trials_wanted(search, now)
        return trials if trials and self._has_time_for_trial(search, now) else 0

    def _owed_fits(self, search: ModelSearch, phase: Phase, now: float) -> list[FitPlan]:
        """List the fits of a later phase that can start. A lost one is made whatever the time."""
        seconds = self.fits_end_at() - now
        if phase == Phase.CONFIRMATION:
            plans = search.missing_confirmations()
            lost = []
        else:
            plans = search.missing_final_fits()
            lost = search.lost_fits()
            seconds *= DATA_GROWTH  # It may ship once it has taken as many steps as its trial.
        return lost + [
            plan
            for plan in plans
            if self.durations.planned(search, plan) < seconds or self._is_exempt(search, plan)
        ]

    def _is_exempt(self, search: ModelSearch, plan: FitPlan) -> bool:
        """Tell whether a resumed run owes the fit. It is then made whatever time is left."""
        return search.name in self._resumed and fit_id(plan) not in search.study.skipped

    def _priority(self, search: ModelSearch) -> tuple[float, ...]:
        """Order the models for a free worker. The lowest goes first."""
        phase = self.phases[search.name]
        if phase == Phase.DEFAULTS:
            return 0, relative_cost(search) * (1 if _reads_features(search) else _WITHOUT_FEATURES)
        is_limited = self.settings.time_limit is not None
        if phase == Phase.SEARCH and not (is_limited or self.settings.ends_by_itself):
            return 2, len(search.running), len(search.study.trials)  # All share evenly.
        if phase == Phase.SEARCH:
            # Cheap trials go first, as a better score may show that a dear model needs none.
            return (2, self._price(search)) if search.finalists else (4, search.trials_begun)
        if is_limited:  # What is owed must not wait for the deadline. Winners go first.
            return 1, search.has_begun_final_fit(), -search.best_merit
        return 3, -self.durations.trial(search)  # Long fits go first, so that workers end together.

    # How many trials a model is to have

    def _trials_wanted(self, search: ModelSearch, now: float) -> float:
        """Count the further trials that it would get if there were no time limit."""
        if self.time_budget_left(search, now) <= 0:
            return 0
        if self.settings.trials is not None:
            total: float = self.settings.trials
        elif search.study.is_grid:
            total = math.inf
        elif self.settings.ends_by_itself:
            total = self._trials_worth_having(search)
        else:
            only_fails = not search.finalists and len(search.study.trials) >= _MOST_FAILURES
            total = 0 if only_fails else math.inf
        return max(min(total - search.trials_begun, search.study.combinations_left), 0)

    def _trials_worth_having(self, search: ModelSearch) -> int:
        """Go on with a model that is close to the best, while its latest trials have gained."""
        if not self._is_contender(search):
            return 1
        # Trials that run side by side take no longer than one, so a cluster is more patient.
        patience = max(_PATIENCE, math.ceil(self.workers / len(self.searches)))
        return min(self._last_gain(search) + 1 + patience, max(USUAL_TRIALS, patience))

    def _is_contender(self, search: ModelSearch) -> bool:
        """Tell whether it is close to the best. The dearer its fits, the closer it must be."""
        if not search.finalists:
            return True
        return self._gap(search) * max(relative_cost(search), 1) <= _CONTENDER_GAP

    def _update_runner_up_bar(self) -> None:
        """Unless the trials are counted, spend time on close runners-up for the ensemble too."""
        settings = self.settings
        wants_ensemble = len(self.searches) > 1 and settings.max_latency is None
        is_left_open = settings.trials is None and settings.final_fit
        if is_left_open and wants_ensemble and self._is_larger_log:
            bar = self._best_merit() - _CONTENDER_GAP * self._lead_over_chance()
            for search in self.searches:
                search.runner_up_bar = bar

    def _last_gain(self, search: ModelSearch) -> int:
        """Return the number of the latest trial that beat the earlier ones by enough to count."""
        worthwhile = _WORTHWHILE_GAIN * self._lead_over_chance()
        number = 0
        best = -math.inf
        for trial in search.study.trials:
            merit = search.objective.best_merit(trial.curve)
            if trial.state == "complete" and merit > best + worthwhile:
                number = trial.number
                best = merit
        return number

    def _price(self, search: ModelSearch) -> float:
        """Estimate the time that a better score will cost, as FLAML does (Wang et al., 2021).

        It grows with the length of the model's fits, the trials since its last gain, and its
        distance from the best.
        """
        trials = search.trials_begun - self._last_gain(search)
        handicap = 1 + self._gap(search) / _DOUBLE_PRICE_GAP
        return trials * max(self.durations.trial(search), 1e-6) * handicap

    def _gap(self, search: ModelSearch) -> float:
        return (self._best_merit() - search.best_merit) / self._lead_over_chance()

    def _lead_over_chance(self) -> float:
        objective = self.settings.objective
        return max(self._best_merit() - objective.merit(objective.chance), 1e-6)

    def _best_merit(self) -> float:
        return max(search.best_merit for search in self.searches)

    # The time limit

    def _has_time_for_trial(self, search: ModelSearch, now: float) -> bool:
        """Tell whether all the later phases would still fit, should this trial be the best yet."""
        if self.settings.time_limit is None:
            return True
        is_first = not search.trials_begun
        if is_first and not any(other.finalists or other.running for other in self.searches):
            return True  # There must be something to export, even if the limit is past.
        exported = self._begun_with(search)
        seconds = self.ends_at - now - self.durations.closing(exported)

        trial = self.durations.trial(search)
        work = trial
        for other in exported:
            work += sum(self.durations.rest_of(other, fit, now) for fit in other.running.values())
            work += _MARGIN * self._later_work(other, new_trials=int(other is search))
        in_turn = trial + _MARGIN * self._later_phases_in_turn(search)
        return max(work / self.workers, in_turn) < seconds

    def _new_trial(self, search: ModelSearch, now: float) -> FitPlan:
        """Plan a trial. If it takes longer than was thought, it gives way to the later phases."""
        plan = replace(search.new_trial(), max_seconds=self.time_budget_left(search, now))
        if self.settings.time_limit is None:
            return plan
        exported = self._begun_with(search)
        reserve = sum(self._later_work(other, new_trials=0) for other in exported) / self.workers
        if search.finalists:
            reserve = max(reserve, self._later_phases_in_turn(search))
        elif self.settings.final_fit:  # Only its own epochs will tell how long that takes.
            plan = replace(plan, reserve_share=_MARGIN * DATA_GROWTH)
        return replace(plan, deadline=self.ends_at - self.durations.closing(exported) - reserve)

    def _later_work(self, search: ModelSearch, new_trials: float) -> float:
        """Estimate its confirmation and final fits, if its running and new trials are the best."""
        newcomers = int(min(search.trials_running + new_trials, FINALISTS))
        staying = {trial.number for trial in search.finalists[: FINALISTS - newcomers]}
        confirmations = newcomers * (len(search.repeats) - 1)
        confirmations += sum(plan.trial in staying for plan in search.missing_confirmations())
        final_fits = len(search.missing_final_fits())
        if self.settings.final_fit and (newcomers or confirmations):
            # A winner that is beaten may keep its final fit, as a runner-up.
            stays = final_fits if search.best_merit >= search.runner_up_bar else 0
            final_fits = min(stays + len(search.seeds), FINALISTS * len(search.seeds))
        confirming = confirmations * self.durations.confirmation(search)
        return confirming + final_fits * self.durations.final_fit(search)

    def _later_phases_in_turn(self, search: ModelSearch) -> float:
        """Estimate the least time that must follow a best trial, however many workers there are."""
        seconds = self.durations.final_fit(search) if self.settings.final_fit else 0
        if len(search.repeats) > 1:
            seconds += self.durations.confirmation(search)
        return seconds

    def _begun(self) -> list[ModelSearch]:
        return [search for search in self.searches if search.trials_begun]

    def _begun_with(self, search: ModelSearch) -> list[ModelSearch]:
        """List the models that will be exported if this one gets a trial."""
        return [other for other in self.searches if other.trials_begun or other is search]

    def _seconds_spent_earlier(self) -> float:
        """Read it from the journal. A journal of format 1 or 2 has only its trials' times."""
        recorded = [search.study.seconds_spent for search in self.searches]
        if any(recorded):
            return max(filter(None, recorded))
        spans = [span for search in self.searches for span in _trial_spans(search)]
        return _covered_seconds(spans) + self.durations.closing(self._begun()) if spans else 0


def _reads_features(search: ModelSearch) -> bool:
    space = search.study.space
    return find_model(space.reference).reads_features(space.config(space.defaults).settings)


def _trial_spans(search: ModelSearch) -> list[tuple[float, float]]:
    return [(trial.finished_at - trial.seconds, trial.finished_at) for trial in search.study.trials]


def _covered_seconds(spans: list[tuple[float, float]]) -> float:
    """Add up spans of time, counting their overlaps once."""
    covered = 0.0
    reached = -math.inf
    for start, end in sorted(spans):
        covered += max(end - max(start, reached), 0)
        reached = max(reached, end)
    return covered
