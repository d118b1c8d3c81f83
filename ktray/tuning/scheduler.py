"""Between the launcher and the models' searches: it hands fits out, and acts on their results."""

import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from ktray.errors import InputError
from ktray.runs.folder import RunFolder
from ktray.runs.settings import SearchSettings
from ktray.runs.trials import State, Trial
from ktray.runs.weights import read_fit
from ktray.training.learner import FitPlan
from ktray.tuning.budget import Budget
from ktray.tuning.journal import open_journal
from ktray.tuning.launch.worker import TrialResult
from ktray.tuning.model_search import ModelSearch, RunningFit
from ktray.tuning.progress import Progress, Standing, Status, score, tally
from ktray.tuning.space.spaces import Space
from ktray.tuning.study import Study
from ktray.tuning.trial_logger import TrialLogger


class SearchScheduler:
    """A launcher takes plans from `suggest`, and brings their results to `on_result`."""

    def __init__(
        self,
        folder: RunFolder,
        spaces: list[Space],
        settings: SearchSettings,
        progress: Progress,
        started: float,
        responses: int,
        clock: Callable[[], float] = time.time,
    ) -> None:
        """`started` and `responses` are for the `Budget`. Times are in seconds since 1970."""
        self.folder = folder
        self.settings = settings
        self.progress = progress
        self.clock = clock
        journal = open_journal(folder)
        self._stored = folder.fit_keys()
        self.searches = {
            space.name: ModelSearch(Study(journal, space, settings), settings, self._stored)
            for space in spaces
        }
        self.budget = Budget([*self.searches.values()], settings, started, responses)
        self.logger = TrialLogger(folder, journal)
        self.training_seconds = 0.0  # of the fits that this driver has seen end
        self.warnings: dict[str, None] = {}  # the workers', each once
        self._said: set[str] = set()
        self._deleted: set[str] = set()

    @property
    def running(self) -> list[RunningFit]:
        """The fits that have been given out, whether or not a worker has taken them up."""
        return [fit for search in self.searches.values() for fit in search.running.values()]

    @property
    def trials(self) -> list[Trial]:
        return [trial for search in self.searches.values() for trial in search.study.trials]

    def has_work(self) -> bool:
        """Tell whether a fit could start now. A moment later, `suggest` may still have none."""
        now = self.clock()
        return any(self.budget.fits_ready(search, now) for search in self.searches.values())

    def discard_leftovers(self) -> None:
        """Drop what an earlier driver left: damaged fits, and files that it never recorded."""
        for key in self._stored & self._contenders():
            with suppress(InputError):
                self._stored.discard(key)
                read_fit(self.folder.fit(key))
                self._stored.add(key)
        recorded: set[str] = set()
        for search in self.searches.values():
            recorded |= search.contenders()
            for trial in search.study.recorded():
                recorded.update(search.key((trial, *repeat)) for repeat in search.repeats)
            self._stored.difference_update(search.unrecorded_final_fits())
        for file in self.folder.checkpoints.children():
            if file.name.removesuffix(file.suffix) not in recorded:
                file.delete()

    def suggest(self, has_room: Callable[[Space], bool] = lambda _: True) -> FitPlan | None:
        plan = self.budget.next_fit(self.clock(), has_room)
        if plan is None:
            return None
        self.searches[plan.config.name].running[plan.key] = RunningFit(plan)
        self.logger.save()
        if plan.key in self._deleted:  # The deletion must not overtake the new fit.
            self.logger.flush()
        return plan

    def on_result(self, plan: FitPlan, result: TrialResult) -> bool:
        """Act on a result, and return whether the fit is over."""
        if result.fatal is not None:
            raise result.fatal
        if result.state == "waiting":
            return False
        self.warnings.update(dict.fromkeys(result.warnings))
        self.say_once(result.place, *(f"Warning: {warning}" for warning in result.warnings))
        search = self.searches[plan.config.name]
        now = self.clock()
        state = search.on_result(plan, result, now)
        if state is not None:
            self.budget.on_fit_ended(search, now)
            self.training_seconds += sum(epoch.seconds for epoch in result.curve)
            self.logger.save(self._announcement(plan, result, state))
            self._deleted.add(plan.key)
            self.logger.delete(self.folder.checkpoint(plan.key))
            if plan.is_final and state == "pruned":
                self.logger.delete(self.folder.fit(plan.key))
            self.delete_beaten()
            self.logger.log_trials(self.trials, plan.objective)
        if not plan.is_final:  # Its curve would pass for one on held-out data.
            self.logger.log_epochs(plan, result.curve, ended=state is not None)
        return state is not None

    def on_worker_lost(self, plan: FitPlan, reason: str, again: bool) -> None:
        """The fit is tried `again`, or else it has failed."""
        running = self.searches[plan.config.name].running[plan.key]
        last = running.result or TrialResult(state="running")
        running.result = None
        if again:
            self.progress.say(f"{_title(plan)} lost its worker, and will go on with another.")
        else:
            failure = TrialResult(
                state="failed", curve=last.curve, seconds=last.seconds, error=reason
            )
            self.on_result(plan, failure)

    def finish(self) -> None:
        """Record that no fit is left to make."""
        self.budget.finish(self.clock())
        self.logger.save()
        self.logger.flush()

    def delete_beaten(self) -> None:
        for key in self._stored - self._contenders() - {fit.plan.key for fit in self.running}:
            self.logger.delete(self.folder.fit(key))
            self._stored.discard(key)
            self._deleted.add(key)

    def say_once(self, *texts: str) -> None:
        for text in texts:
            if text and text not in self._said:
                self._said.add(text)
                self.progress.say(text)

    def status(self) -> Status:
        standings = [self._standing(search) for search in self.searches.values()]
        seconds_left = self.budget.seconds_left(self.clock())
        return Status(standings, seconds_left, self.settings.objective.name)

    def _contenders(self) -> set[str]:
        return set().union(*(search.contenders() for search in self.searches.values()))

    def _standing(self, search: ModelSearch) -> Standing:
        epochs = [epoch for trial in search.finalists for epoch in trial.curve]
        for fit in search.running.values():
            if fit.result is not None and not fit.plan.is_repeat:
                epochs += fit.result.curve
        trials = self.settings.trials
        if search.study.is_grid:
            trials = max(int(search.study.space.size), len(search.study.trials))
        return Standing(
            model=search.name,
            done=len(search.study.trials),
            budget=trials,
            running=len(search.running),
            best=self.settings.objective.best(epochs),
        )

    def _announcement(self, plan: FitPlan, result: TrialResult, state: State) -> Callable[[], None]:
        if state == "failed":
            return partial(self.progress.say, f"{_title(plan)} failed. {result.error}")
        epochs = "1 epoch" if len(result.curve) == 1 else f"{len(result.curve)} epochs"
        length = f"{epochs}, {result.seconds:.0f} s"
        if plan.is_final:
            ending = "complete" if state == "complete" else "ran out of time"
            return partial(self.progress.ended, f"{_title(plan)} {ending}: {length}", self.status())
        standing = self._standing(self.searches[plan.config.name])
        reached = f"{plan.objective.name} {score(plan.objective.best(result.curve))}"
        text = (
            f"{_title(plan)} {state}: {reached} in {length}. "
            f"{tally(standing.done, standing.budget)} done, best {score(standing.best)}"
        )
        return partial(self.progress.ended, text, self.status())


def _title(plan: FitPlan) -> str:
    title = f"{plan.config.name} trial {plan.trial}"
    if plan.is_final:
        return f"{title} (final fit, seed {plan.seed})"
    if plan.is_repeat:
        return f"{title} (fold {plan.fold}, seed {plan.seed})"
    return title
