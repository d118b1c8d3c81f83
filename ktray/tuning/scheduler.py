"""Stand between a launcher and the models' searches: hand out fits, and act on their results.

A *fit* is one training run, and its *key* is the name of its files. A *launcher* runs fits on
workers. A model's *finalists* are its three best complete trials. They may be trained again
(`is_repeat`): on other folds and seeds, or as a *final fit* on the training and validation data
together. The *journal* is the file of the Optuna studies, from which a search resumes.
"""

import math
import time
from collections.abc import Callable
from functools import partial

from ktray.errors import InputError, without_secrets
from ktray.runs.folder import RunFolder
from ktray.runs.settings import SearchSettings
from ktray.runs.trials import FitOutcome, Trial
from ktray.runs.weights import read_fit
from ktray.training.devices import GpuFault
from ktray.training.learner import FitPlan
from ktray.tuning.budget import Budget
from ktray.tuning.journal import open_journal
from ktray.tuning.launch.worker import FitReport
from ktray.tuning.model_search import ModelSearch, RunningFit
from ktray.tuning.progress import Progress
from ktray.tuning.run_writer import RunWriter
from ktray.tuning.space.spaces import Space
from ktray.tuning.status import ModelStatus, RunStatus, format_score
from ktray.tuning.study import Study, planned_trials


class SearchScheduler:
    """A launcher takes plans from `suggest`, and brings each epoch's result to `on_result`."""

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
        """`started` is when the command began, in seconds since 1970, as `clock` gives them.

        `responses` is the number of responses outside the test set.
        """
        self.folder = folder
        self.settings = settings
        self.progress = progress
        self.clock = clock
        journal = open_journal(folder)
        self._stored_keys = folder.fit_keys()  # of the fits whose weights are in the run folder
        self.searches: dict[str, ModelSearch] = {}  # by model
        for space in spaces:
            study = Study(journal, space, settings)
            self.searches[space.name] = ModelSearch(study, settings, self._stored_keys)
        self.budget = Budget(list(self.searches.values()), settings, started, responses)
        self.writer = RunWriter(folder, journal)
        self.training_seconds = 0.0  # of the fits that this driver has seen end
        self.worker_warnings: list[str] = []  # without duplicates
        self._messages_said: set[str] = set()
        self._keys_with_deletions: set[str] = set()  # fits of which a file was queued for deletion

    @property
    def running(self) -> list[RunningFit]:
        """The fits that have been handed out, whether or not a worker has taken them up."""
        return [fit for search in self.searches.values() for fit in search.running.values()]

    @property
    def trials(self) -> list[Trial]:
        """The finished trials of all models."""
        return [trial for search in self.searches.values() for trial in search.study.trials]

    def has_work(self) -> bool:
        """Tell whether a fit could start now. A moment later, `suggest` may still have none."""
        now = self.clock()
        return any(self.budget.fits_ready(search, now) for search in self.searches.values())

    def suggest(self, has_room: Callable[[Space], bool] = lambda _: True) -> FitPlan | None:
        """Hand out the next fit, if any, among the models for whose space there is room."""
        plan = self.budget.next_fit(self.clock(), has_room)
        if plan is None:
            return None
        self.searches[plan.config.name].running[plan.key] = RunningFit(plan)
        self.writer.save_journal()
        if plan.key in self._keys_with_deletions:
            # This fit has run before. The queued deletion of its old files must not hit new ones.
            self.writer.flush()
        return plan

    def on_result(self, plan: FitPlan, result: FitReport) -> bool:
        """Act on a worker's report, and return whether the fit is over."""
        if result.fatal is not None:  # The node's storage or GPU has failed, which ends the search.
            raise result.fatal
        if result.state == "waiting":  # The fit's workers have yet to start.
            return False
        self._pass_on_worker_messages(result)

        search = self.searches[plan.config.name]
        now = self.clock()
        outcome = search.on_result(plan, result, now, self.budget.runner_up_threshold)
        has_ended = outcome is not None
        if outcome is not None:
            self.budget.on_fit_ended(search, now)
            self._on_fit_ended(plan, result, outcome)
        if not plan.is_final:  # A final fit's curve would be mistaken for one on held-out data.
            self.writer.write_curve(plan, result.curve, has_ended)
        return has_ended

    def on_fit_moved(self, plan: FitPlan, why: str) -> None:
        """Note that a fit will go on with another worker. `why` follows the fit's name."""
        # Until a new worker reports, the fit does not count as training.
        self.searches[plan.config.name].running[plan.key].result = None
        self.progress.say(f"{_fit_title(plan)} {why}.")

    def report_of_lost_worker(self, plan: FitPlan, reason: str, traceback: str) -> FitReport:
        """Return the report of a fit that has failed because its worker has died.

        `reason` is a sentence for trials.csv. `traceback` is all else that is known of the death.
        """
        running = self.searches[plan.config.name].running[plan.key]
        last_result = running.result or FitReport(state="running")
        return FitReport(
            state="failed",
            curve=last_result.curve,
            seconds=last_result.seconds,
            error=without_secrets(reason),
            traceback=traceback,
            gpu_fault=GpuFault.BROKEN,  # If it had a GPU, that may well have been the cause.
        )

    def finish(self) -> None:
        """Record that no fit is left to make, and wait until that is stored."""
        self.budget.finish(self.clock())
        self.writer.save_journal()
        self.writer.flush()

    def discard_leftovers(self) -> None:
        """Before a resume, forget stored fits that cannot be trusted, and stray checkpoints."""
        for key in self._stored_keys & self._finalist_keys():
            try:
                read_fit(self.folder.fit(key))
            except InputError:  # The file is damaged, so the fit will be trained again.
                self._stored_keys.discard(key)
        for search in self.searches.values():
            # Without a score in the journal, a final fit's file may hold too few epochs.
            self._stored_keys.difference_update(search.unscored_final_fit_keys())
        self._delete_unknown_checkpoints()

    def delete_beaten_fits(self) -> None:
        """Delete the stored weights of the trials that are no longer finalists."""
        running_keys = {fit.plan.key for fit in self.running}
        for key in self._stored_keys - self._finalist_keys() - running_keys:
            self.writer.delete(self.folder.fit(key))
            self._stored_keys.discard(key)
            self._keys_with_deletions.add(key)

    def unfinished_models(self) -> set[str]:
        """Name the models that have no winner to export yet, or that await a final fit."""
        threshold = self.budget.runner_up_threshold
        return {
            name
            for name, search in self.searches.items()
            if search.stored_winner() is None or search.awaits_final_fit(threshold)
        }

    def say_once(self, text: str) -> None:
        """Report a message, unless the same text has been reported here before."""
        if text not in self._messages_said:
            self._messages_said.add(text)
            self.progress.say(text)

    def status(self) -> RunStatus:
        """Sum up the search's progress, for the display in the terminal."""
        models = [self._model_status(search) for search in self.searches.values()]
        return RunStatus(
            run=self.folder.name,
            seconds_left=self.budget.seconds_left(self.clock()),
            trials_done=sum(model.trials_done for model in models),
            metric=self.settings.metric,
            models=models,
        )

    def _model_status(self, search: ModelSearch) -> ModelStatus:
        """Return a model's status, whose best score includes the trials that are running."""
        epochs = [epoch for trial in search.finalists for epoch in trial.curve]
        for fit in search.running.values():
            if fit.result is not None and not fit.plan.is_repeat:
                epochs += fit.result.curve
        best = self.settings.objective.best(epochs)
        trials_done = len(search.study.trials)
        return ModelStatus(
            model=search.name,
            trials_done=trials_done,
            trials=planned_trials(search.study.space, self.settings, trials_done),
            best=None if math.isnan(best) else best,
            fits_running=len(search.running),
        )

    def _pass_on_worker_messages(self, result: FitReport) -> None:
        """Report where the worker trains, and its warnings, the first time that each is heard."""
        if result.hardware:
            self.say_once(result.hardware)
        for warning in result.warnings:
            if warning not in self.worker_warnings:
                self.worker_warnings.append(warning)
                self.progress.warn(warning)

    def _on_fit_ended(self, plan: FitPlan, result: FitReport, outcome: FitOutcome) -> None:
        """Save the journal, announce the fit, and delete the files that are no longer needed."""
        self.training_seconds += sum(epoch.seconds for epoch in result.curve)
        if outcome == "failed":
            announce = partial(self._store_and_announce_failure, plan, result)
        else:
            text = self._describe_ended_fit(plan, result, outcome)
            announce = partial(self.progress.fit_ended, text, self.status())
        self.writer.save_journal(afterwards=announce)

        self._keys_with_deletions.add(plan.key)
        self.writer.delete(self.folder.checkpoint(plan.key))
        if plan.is_final and outcome == "pruned":  # It had too few epochs to be exported.
            self.writer.delete(self.folder.fit(plan.key))
        self.delete_beaten_fits()
        self.writer.write_trials_if_due(self.trials, plan.objective)

    def _store_and_announce_failure(self, plan: FitPlan, result: FitReport) -> None:
        """Write a failed fit's traceback to the run folder, and tell the user where it is."""
        summary = f"{_fit_title(plan)} failed. {result.error}"
        file = self.folder.failure(plan.key)
        content = without_secrets(f"{summary}\n\n{result.traceback}".rstrip() + "\n")
        file.write_bytes(content.encode(errors="backslashreplace"))
        self.progress.fit_failed(f"{summary} (traceback: {file})", result.traceback)

    def _describe_ended_fit(self, plan: FitPlan, result: FitReport, outcome: FitOutcome) -> str:
        """Return the progress line for a fit that has completed or been pruned."""
        title = _fit_title(plan)
        epochs = "1 epoch" if len(result.curve) == 1 else f"{len(result.curve)} epochs"
        length = f"{epochs}, {result.seconds:.0f} s"
        if plan.is_final:  # It has no score on held-out data.
            ending = "complete" if outcome == "complete" else "ran out of time"
            return f"{title} {ending}: {length}"
        score = format_score(plan.objective.best(result.curve))
        model = self._model_status(self.searches[plan.config.name])
        return (
            f"{title} {outcome}: {plan.objective.name} {score} in {length}. "
            f"{model.describe_trials()} done, best {format_score(model.best)}"
        )

    def _delete_unknown_checkpoints(self) -> None:
        """Delete the checkpoints of trials that the journal lacks.

        A new trial will get such a trial's number, and must not go on from its checkpoint. Those of
        finished trials can wait for the end, as an object store takes a second for each.
        """
        known_keys = self._finalist_keys()
        for search in self.searches.values():
            finished_numbers = [trial.number for trial in search.study.trials]
            for number in (*finished_numbers, *search.study.resumed_trial_numbers()):
                known_keys.update(search.key(fit) for fit in search.validated_fits(number))
        for file in self.folder.checkpoints.children():
            if file.name.removesuffix(file.suffix) not in known_keys:
                file.delete()

    def _finalist_keys(self) -> set[str]:
        return {key for search in self.searches.values() for key in search.finalist_keys()}


def _fit_title(plan: FitPlan) -> str:
    """Name a fit for the user, as in "dkt trial 3 (fold 1, seed 0)"."""
    title = f"{plan.config.name} trial {plan.trial}"
    if plan.is_final:
        return f"{title} (final fit, seed {plan.seed})"
    if plan.is_repeat:
        return f"{title} (fold {plan.fold}, seed {plan.seed})"
    return title
