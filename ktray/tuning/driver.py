"""Run a search from start to end: hold the run folder, run the trials, and publish the results.

The command line and `run_search` both call `drive`. The process that does so is the run's *driver*.
It holds the run folder by writing a heartbeat there, and if that goes stale, another driver may
take the run over.

A *fit* is one training run, and a *launcher* is what runs fits: this process, or Ray. The *journal*
is the file of the Optuna studies. A model's *finalists* are its three best complete trials: the
*winner* and two *runners-up*. To *publish* is to export the winners, score them on the test set,
and write the leaderboard and the report.
"""

import functools
import math
import threading
import time
from collections.abc import Mapping
from contextlib import closing, suppress
from dataclasses import dataclass, field
from typing import Any

import joblib
import pandas as pd
import torch

from ktray.errors import InputError, Interrupted, KtrayError, StorageError
from ktray.models.registry import BASELINE
from ktray.report import finish_run
from ktray.results.all_runs import refresh_overview
from ktray.results.publish import Publisher, fit_baseline
from ktray.runs.heartbeat import driving, wait_for_remote_driver
from ktray.runs.leaderboard import read_leaderboard
from ktray.runs.naming import check_unused
from ktray.runs.staging import finish_pending_commit
from ktray.runs.trials import importance_table
from ktray.runs.weights import SavedModel
from ktray.storage.retries import stop_retrying_on
from ktray.tuning.announcements import announce_search, announce_spent_budgets
from ktray.tuning.hparams import write_winners_test_scores
from ktray.tuning.journal import quiet_optuna
from ktray.tuning.launch.local import run_locally
from ktray.tuning.launch.resources import TrialResources, check_this_machine, this_machine
from ktray.tuning.preparation import PreparedSearch, prepare
from ktray.tuning.progress import Progress
from ktray.tuning.ray.session import RaySession
from ktray.tuning.resuming import resume_command
from ktray.tuning.run_state import Action, Cause, Ending, EndingFacts, FinalState, decide_ending
from ktray.tuning.scheduler import SearchScheduler
from ktray.tuning.signals import catch_stop_signals
from ktray.tuning.winners import (
    failed_model_warnings,
    read_runners_up,
    read_winners,
    time_limit_warnings,
)

_STATUS_INTERVAL_SECONDS = 0.2
_MOST_PUBLISHING_THREADS = 8


@dataclass(frozen=True)
class SearchResult:
    """What `run_search` returns: the run folder and its leaderboard.

    Attributes:
        path: The run folder, as an absolute path or a URI. `Predictor.load` and every command take
            it. A URI keeps any credentials that it was given, so `repr` leaves this field out.
        leaderboard: The run's `leaderboard.csv`, with a row for each model, the best first.

    Example:
        ```python
        result = ktray.run_search("demo", model="dkt", trials=5)
        print(result.leaderboard[["model", "valid_auc", "test_auc"]])
        predictor = ktray.Predictor.load(result.path)
        ```
    """

    path: str = field(repr=False)
    leaderboard: pd.DataFrame


def drive(
    flags: Mapping[str, Any], progress: Progress, started: float | None = None
) -> SearchResult:
    """Run a whole search. `flags` holds keywords of `run_search`.

    `started` is the moment from which `--time-limit` counts, in seconds since 1970. Default: now.
    """
    if started is None:
        started = time.time()
    with closing(RaySession()) as ray, quiet_optuna():
        search = prepare(flags, start_ray=ray.open)
        if search.settings.launcher == "local" or not ray.has_cluster:
            check_this_machine(search.settings)
        if search.earlier:  # a resume
            wait_for_remote_driver(search.folder, progress.say)
        stop_requested = threading.Event()
        with (
            stop_retrying_on(stop_requested),
            driving(search.folder, progress.seconds_left) as taken_over,
            catch_stop_signals(stop_requested),
        ):
            driver = _Driver(search, ray, progress, started, stop_requested, taken_over)
            with closing(driver.scheduler.writer):
                driver.run()
    return SearchResult(search.folder.root.uri, read_leaderboard(search.folder))


class _AllTrialsFailed(KtrayError):
    """No model has a complete trial, so there is nothing to publish."""


class _Driver:
    """Runs one prepared search, in a run folder that this process already holds."""

    def __init__(
        self,
        search: PreparedSearch,
        ray: RaySession,
        progress: Progress,
        started: float,
        stop_requested: threading.Event,
        taken_over: threading.Event,
    ) -> None:
        """`stop_requested` is set by a signal, and `taken_over` if another driver takes the run."""
        self.search = search
        self.settings = search.settings
        self.folder = search.folder
        self.record = search.record  # the content of run.json
        self.ray = ray
        self.progress = progress
        self.stop_requested = stop_requested
        self.taken_over = taken_over

        if search.earlier:
            # This is a resume, and the last driver may have died while moving results into place.
            finish_pending_commit(self.folder)
        else:
            check_unused(self.folder)
        responses = search.data.training.histories.responses
        self.scheduler = SearchScheduler(
            self.folder, search.spaces, self.settings, progress, started, responses
        )
        self.baseline = fit_baseline(search.data, self.settings)  # Every leaderboard has it.
        self._status_shown_at = -math.inf
        self._resources_seen: set[TrialResources] = set()
        self._has_saved_essentials = False

    def run(self) -> None:
        """Run the trials and publish the results, or record why that could not be done."""
        try:
            self.folder.write_record(self.record)
            announce_search(self.record, self.scheduler)
            self.scheduler.discard_leftovers()
            if self.scheduler.has_work():
                self._run_fits()
            self.scheduler.finish()
            announce_spent_budgets(self.scheduler)
            self._check_that_a_trial_completed()
            with catch_stop_signals(self.stop_requested, on_signal=self._say_publishing_goes_on):
                self._publish("complete")
        except KtrayError as error:
            self.ray.close()
            cause = error
            if self.stop_requested.is_set() and isinstance(error, StorageError):
                # The signal has cut short the wait for an object store.
                cause = Interrupted(f"The search was interrupted. {error}")
            ending = self._end_early(cause)
            raise self._error_for_user(cause, ending) from error

    # The fits

    def _run_fits(self) -> None:
        """Train all that the scheduler hands out, in this process or on Ray, and save it."""
        self._tick()
        with closing(self.progress):
            if self.settings.launcher == "local":
                run_locally(self.search, self.scheduler, self._tick, self._announce_resources)
            else:
                self._run_fits_on_ray()
            self.scheduler.writer.flush()

    def _run_fits_on_ray(self) -> None:
        """Join the Ray cluster or start a local Ray, and run all fits through Ray Tune."""
        has_uri = "://" in (self.settings.results or "") or "://" in (self.settings.data or "")
        uses_object_store = has_uri or not self.folder.root.is_local  # such as S3
        self.ray.open(uses_object_store)
        # These import Ray, which takes seconds, and which the local launcher does without.
        from ktray.tuning.ray.monitor import ClusterMonitor
        from ktray.tuning.ray.tuner import run_tuner

        monitor = ClusterMonitor(
            self.search, self.scheduler, self._announce_resources, self.ray.has_cluster
        )
        run_tuner(monitor, self._tick, self._save_essentials)
        if not self.ray.has_cluster:  # ktray started this Ray, and publishing does not use it.
            self.ray.close()
        if monitor.start_up_outweighed_training():
            self.progress.say(
                "Start-up outweighed training. For trials this small, try --launcher actor."
            )

    def _tick(self) -> None:
        """Raise if the search must stop, and else update the progress. Launchers call it often."""
        if self.taken_over.is_set():
            raise KtrayError("Another driver has taken this run over, so this one has stopped.")
        if self.stop_requested.is_set():
            raise Interrupted("The search was interrupted.")
        self.scheduler.writer.raise_if_failed()
        self._record_new_worker_warnings()
        if time.monotonic() - self._status_shown_at > _STATUS_INTERVAL_SECONDS:
            self.progress.show(self.scheduler.status())
            self._status_shown_at = time.monotonic()

    def _record_new_worker_warnings(self) -> None:
        """Add the workers' new warnings to run.json, where a resumed run also finds them."""
        recorded = self.record.worker_warnings
        new = [warning for warning in self.scheduler.worker_warnings if warning not in recorded]
        if new:
            self._update_record(worker_warnings=(*recorded, *new))

    def _announce_resources(self, resources: TrialResources, fits_at_once: int) -> None:
        """Say what a fit runs on, and store its launcher in run.json."""
        self.scheduler.say_once(
            f"Up to {fits_at_once} at a time, on {resources.describe()}. "
            f"Launcher: {resources.launcher}, because {resources.reason}."
        )
        # run.json names one launcher: that of the fits on GPUs, or else that of the first fit.
        is_first = not self._resources_seen
        is_new_on_gpus = resources.gpus > 0 and resources not in self._resources_seen
        if is_first or is_new_on_gpus:
            self._update_record(launcher=resources.launcher, launcher_reason=resources.reason)
        self._resources_seen.add(resources)

    def _check_that_a_trial_completed(self) -> None:
        """Raise if models were searched, and not one of their trials completed."""
        # There are no searches if only the baseline is asked for, as it has nothing to tune.
        searches = self.scheduler.searches.values()
        if searches and not any(search.finalists for search in searches):
            raise _AllTrialsFailed("\n".join(failed_model_warnings(self.scheduler)))

    # An early end. `decide_ending` makes the decisions, and these methods carry them out.

    def _end_early(self, error: KtrayError) -> Ending:
        """Leave the run folder in order after a signal or an error.

        Errors of storage are ignored here, since storage may be the very thing that has failed.
        """
        self._save_essentials(error)
        # Decided afresh, since another driver may have taken over while Ray was shutting down.
        ending = decide_ending(self._gather_facts(error))
        if ending.state is None:  # The run folder must not be written to.
            return ending

        with suppress(KtrayError):
            self.scheduler.writer.flush()
        with suppress(KtrayError):
            if ending.action == Action.DELETE_RUN:
                self.folder.root.delete()
            elif ending.action == Action.WRITE_SEARCH_TABLES:
                self._write_search_tables()
            elif ending.action == Action.PUBLISH:
                # Shutting Ray down may have replaced the signal handlers.
                with catch_stop_signals(self.stop_requested):
                    self._publish(ending.state)
        return ending

    def _save_essentials(self, error: Exception) -> None:
        """Save the journal, the run's state and a leaderboard of validation scores, once.

        `ray job stop` kills the driver after three seconds. So under Ray this is called before Tune
        winds down, and the quickest and most needed writes come first.
        """
        if self._has_saved_essentials or self.taken_over.is_set():
            return
        self._has_saved_essentials = True
        with suppress(KtrayError):
            self.scheduler.writer.journal.save()

        ending = decide_ending(self._gather_facts(error))
        if ending.state is None:  # The run folder must not be written to.
            return
        with suppress(KtrayError):
            if ending.records_error:
                self._update_record(state=ending.state, error=str(error))
            else:
                self._update_record(state=ending.state)
        if isinstance(error, Interrupted):
            self.progress.say(f"Stopping. To carry on: {self._resume_command()}")
        with suppress(KtrayError):
            publisher, models = self._prepare_publisher(ending.state)
            publisher.write_standings(models)

    def _gather_facts(self, error: Exception) -> EndingFacts:
        """Collect what `decide_ending` needs. This reloads `self.record` from run.json."""
        facts = functools.partial(
            EndingFacts,
            cause=_cause_of(error),
            is_resume=self.settings.resume,
            has_finished_trials=bool(self.scheduler.trials),
            is_taken_over=self.taken_over.is_set(),
        )
        try:
            if not self.folder.exists():
                return facts(is_run_missing=True)
            self.record = self.folder.read_record()  # Publishing may have changed it.
            published = self.folder.saved_models()
        except KtrayError:
            return facts(is_storage_failing=True)

        earlier = self.search.earlier  # run.json as it was before this resume, if it is one
        unfinished = self.scheduler.unfinished_models()
        return facts(
            is_stored_as_complete=self.record.state == "complete",
            resumed_complete_run_unchanged=(
                earlier is not None
                and earlier.state == "complete"
                and earlier.settings == self.record.settings
            ),
            has_published_models=bool(published),
            would_lose_published_model=any(model in unfinished for model in published),
        )

    def _error_for_user(self, error: KtrayError, ending: Ending) -> KtrayError:
        """Return the error with the run folder's path added, and how to resume if that can help."""
        if ending.suggests_resume:
            return type(error)(
                f"{error}\n{len(self.scheduler.trials)} finished trials are kept in "
                f"{self.folder.root}. To carry on: {self._resume_command()}"
            )
        if isinstance(error, _AllTrialsFailed):
            return _AllTrialsFailed(f"{error}\nThe run folder is {self.folder.root}")
        return error

    # Publishing

    def _publish(self, state: FinalState) -> None:
        """Export and test the winners, write the report, and delete what is no longer needed."""
        self._write_search_tables()
        publisher, models = self._prepare_publisher(state)
        publisher.write_standings(models)  # a quick leaderboard, in case the rest is cut off
        pictures_deadline = self._pictures_deadline()
        with joblib.parallel_config(backend="threading", n_jobs=self._publishing_threads()):
            publisher.publish(models, read_runners_up(self.scheduler, self.search.data.vocabulary))
            overview_warnings = refresh_overview(self.folder.root.parent)  # of all the runs there
            report_warnings = finish_run(self.folder, pictures_deadline)
        for warning in (*overview_warnings, *report_warnings):
            self.progress.warn(warning)

        write_winners_test_scores(self.folder, self.scheduler.searches, models, self.search.data)

        writer = self.scheduler.writer
        self.scheduler.delete_beaten_fits()
        writer.delete(self.folder.staging)
        if state == "complete":  # Otherwise a resume goes on from the checkpoints.
            writer.delete(self.folder.checkpoints)
        writer.flush()

    def _write_search_tables(self) -> None:
        """Write trials.csv, curves.csv and importance.csv."""
        self.folder.write_trials(self.scheduler.trials, self.settings.objective)
        importances = {
            name: search.study.importance() for name, search in self.scheduler.searches.items()
        }
        self.folder.write_table("importance", importance_table(importances))

    def _prepare_publisher(self, state: FinalState) -> tuple[Publisher, dict[str, SavedModel]]:
        """Return a publisher that will record the run as `state`, and the models to give it.

        Those are each model's winner and the baseline, by their names on the leaderboard.
        """
        data = self.search.data
        winners, warnings_by_model = read_winners(self.scheduler, data.vocabulary)
        run_warnings = (
            *self.search.record.warnings,  # about the data
            *self.record.worker_warnings,
            *failed_model_warnings(self.scheduler),
            *time_limit_warnings(self.scheduler),
        )
        record = self.record.changed(state=state, warnings=run_warnings)
        publisher = Publisher(self.folder, record, data, self.scheduler.trials, warnings_by_model)
        return publisher, winners | {BASELINE: self.baseline}

    def _pictures_deadline(self) -> float:
        """Return when to stop charting the models' concepts (clusters of related skills).

        The report can do without those charts, so they are cut short to keep `--time-limit`.
        """
        if not self.scheduler.training_seconds:  # A resume that only publishes is in no hurry.
            return math.inf
        budget = self.scheduler.budget
        return budget.ends_at - budget.durations.report()

    def _publishing_threads(self) -> int:
        """Count the threads that share the exports, the bootstrap and the charts of concepts."""
        # Each of them may use all of PyTorch's own threads.
        threads = max(int(this_machine().cpus) // torch.get_num_threads(), 1)
        return min(threads, self.settings.max_concurrent or threads, _MOST_PUBLISHING_THREADS)

    def _say_publishing_goes_on(self) -> None:
        self.progress.say(
            f"Writing the results before stopping. If that is cut off: {self._resume_command()}"
        )

    def _resume_command(self) -> str:
        return resume_command(self.folder, self.settings)

    def _update_record(self, **changes: Any) -> None:
        self.record = self.record.changed(**changes)
        self.folder.write_record(self.record)


def _cause_of(error: Exception) -> Cause:
    """Classify the error that ended a search, from which the run's final state is decided."""
    if isinstance(error, Interrupted):
        return Cause.SIGNAL
    if isinstance(error, InputError):
        return Cause.BAD_INPUT
    if isinstance(error, _AllTrialsFailed):
        return Cause.ALL_TRIALS_FAILED
    return Cause.OTHER_ERROR
