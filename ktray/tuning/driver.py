"""A search from start to end: hold the run folder, run the trials, and publish the results."""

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

from ktray.errors import InputError, Interrupted, KtrayError
from ktray.models.registry import BASELINE
from ktray.report import finish_run
from ktray.results.all_runs import refresh_overview
from ktray.results.publish import Publisher, fit_baseline
from ktray.runs.heartbeat import driving, outwait
from ktray.runs.leaderboard import read_leaderboard
from ktray.runs.naming import check_unused
from ktray.runs.staging import settle
from ktray.runs.weights import SavedModel
from ktray.tuning.journal import quiet_optuna
from ktray.tuning.launch.local import run_locally
from ktray.tuning.launch.resources import TrialResources, check_this_machine, this_machine
from ktray.tuning.preparation import Search, prepare
from ktray.tuning.progress import Progress, describe_budget
from ktray.tuning.ray.session import RaySession
from ktray.tuning.resuming import resume_command
from ktray.tuning.scheduler import SearchScheduler
from ktray.tuning.signals import stop_requests
from ktray.tuning.winners import failures, runners_up, time_warnings, winners

_SHOW_SECONDS = 0.2
_MOST_PUBLISHING_THREADS = 8


@dataclass(frozen=True)
class SearchResult:
    path: str = field(repr=False)  # the run folder, with any credentials that its URI was given
    leaderboard: pd.DataFrame


def run_search(data: Any = None, **settings: Any) -> SearchResult:
    """Search as `ktray search` does. Each flag is a keyword: `--max-epochs 5` is `max_epochs=5`.

    `data`, `valid` and `test` may be DataFrames, `model` and `space` lists, and `set` a dict.
    A model may be a class.
    """
    gpus = range(torch.cuda.device_count() * torch.cuda.is_initialized())
    with torch.random.fork_rng(gpus):  # Each fit seeds the generators, which are the caller's too.
        return drive(settings | {"data": data}, Progress())


def drive(given: Mapping[str, Any], progress: Progress, started: float = 0) -> SearchResult:
    started = started or time.time()
    with closing(RaySession()) as ray, quiet_optuna():
        search = prepare(given, start_ray=ray.open)
        if search.settings.launcher == "local" or not ray.has_cluster:
            check_this_machine(search.settings, search.workload)
        if search.earlier:
            outwait(search.folder, progress.say)
        requested = threading.Event()
        with driving(search.folder, progress.seconds_left) as displaced, stop_requests(requested):
            driver = _Driver(search, ray, progress, started, requested, displaced)
            with closing(driver.scheduler.logger):
                driver.run()
    return SearchResult(search.folder.root.uri, read_leaderboard(search.folder))


class _Driver:
    def __init__(
        self,
        search: Search,
        ray: RaySession,
        progress: Progress,
        started: float,
        requested: threading.Event,
        displaced: threading.Event,
    ) -> None:
        self.search, self.ray, self.progress = search, ray, progress
        self.requested, self.displaced = requested, displaced
        self.settings, self.folder, self.record = search.settings, search.folder, search.record
        if search.earlier:
            settle(self.folder)
        else:
            check_unused(self.folder)
        responses = search.data.training.histories.responses
        self.scheduler = SearchScheduler(
            self.folder, search.spaces, self.settings, progress, started, responses
        )
        self.baseline = fit_baseline(search.data, self.settings)
        self._shown, self._resources, self._stopping = -math.inf, set[TrialResources](), False

    def run(self) -> None:
        try:
            self.folder.write_record(self.record)
            self._introduce()
            self.scheduler.discard_leftovers()
            if self.scheduler.has_work():
                self._run_trials()
            self.scheduler.finish()
            self._comment_on_time()
            searches = self.scheduler.searches.values()
            if searches and not any(search.finalists for search in searches):
                raise _AllFailed("\n".join(failures(self.scheduler)))
            with stop_requests(self.requested, self._say_finishing):
                self._publish("complete")
        except KtrayError as error:
            self.ray.close()
            raise self._end_early(error) from error

    def _introduce(self) -> None:
        record, say = self.record, self.progress.say
        say(" ".join([record.data_summary, record.data_credit]).strip())
        for warning in record.warnings:
            say(f"Warning: {warning}")
        say(f"Results go to {self.folder.root}")
        if self.settings.resume:
            say(f"Resuming after {len(self.scheduler.trials)} finished trials.")
        if names := ", ".join(self.scheduler.searches):
            say(f"Searching {names}: {describe_budget(self.settings)}.")
        if self.settings.folds > 1:
            say(f"The best trials are cross-validated on {self.settings.folds} folds.")
        for name, search in self.scheduler.searches.items():
            if search.study.is_grid:
                size = search.study.space.size
                say(f"{name} is a grid of {size}, in which each combination is tried once.")

    def _run_trials(self) -> None:
        self._tick()
        with closing(self.progress):
            if self.settings.launcher == "local":
                run_locally(self.search, self.scheduler, self._tick, self._announce)
            else:
                self._run_on_ray()
            self.scheduler.logger.flush()

    def _run_on_ray(self) -> None:
        sources = self.settings.results, self.settings.data
        self.ray.open(not self.folder.root.is_local or any("://" in (at or "") for at in sources))
        from ktray.tuning.ray.monitor import ClusterMonitor
        from ktray.tuning.ray.tuner import run_tuner

        monitor = ClusterMonitor(self.search, self.scheduler, self._announce, self.ray.has_cluster)
        run_tuner(monitor, self._tick, self._stop)
        if not self.ray.has_cluster:
            self.ray.close()
        if monitor.start_up_outweighed_training():
            self.progress.say(
                "Start-up outweighed training. For trials this small, try --launcher actor."
            )

    def _tick(self) -> None:
        if self.displaced.is_set():
            raise KtrayError("Another driver has taken this run over, so this one has stopped.")
        if self.requested.is_set():
            raise Interrupted("The search was interrupted.")
        self.scheduler.logger.check()
        if not self.scheduler.warnings.keys() <= {*self.record.worker_warnings}:
            known = dict.fromkeys(self.record.worker_warnings)
            self._update(worker_warnings=(*(known | self.scheduler.warnings),))
        if time.monotonic() - self._shown > _SHOW_SECONDS:
            self.progress.show(self.scheduler.status())
            self._shown = time.monotonic()

    def _announce(self, needs: TrialResources, at_once: int) -> None:
        self.scheduler.say_once(
            f"Up to {at_once} at a time, on {needs.describe()}. "
            f"Launcher: {needs.launcher}, because {needs.reason}."
        )
        if needs not in self._resources and (needs.gpus or not self._resources):
            self._update(launcher=needs.launcher, launcher_reason=needs.reason)
        self._resources.add(needs)

    def _comment_on_time(self) -> None:
        """Say where time has ended a search before its number of trials."""
        budget = self.scheduler.budget
        now = self.scheduler.clock()
        wanted = self.settings.trials
        for name, search in self.scheduler.searches.items():
            done = len(search.study.trials)
            if wanted is None or done >= wanted or not search.study.combinations_left:
                continue
            if budget.time_budget_left(search, now) <= 0:
                self.progress.say(
                    f"{name} has spent its time budget of {self.settings.time_budget:g} s after "
                    f"{done} of {wanted} trials. For more, resume with a larger --time-budget."
                )
            elif budget.was_ended_by_time_limit(search, now):
                self.progress.say(
                    f"The time limit has ended {name} after {done} of {wanted} trials. "
                    "For more, resume with a larger --time-limit."
                )
        if self.settings.resume and wanted is None and not self.scheduler.training_seconds:
            flag = "--trials" if self.settings.ends_by_itself else "a larger --time-limit"
            self.progress.say(f"The search had ended. For more trials, resume with {flag}.")

    def _say_finishing(self) -> None:
        command = resume_command(self.folder, self.settings)
        self.progress.say(f"Finishing the results first. If that is cut off: {command}")

    def _stop(self, error: Exception) -> None:
        """What takes no time comes first: `ray job stop` kills the driver after three seconds."""
        if self._stopping or self.displaced.is_set():
            return
        self._stopping = True
        with suppress(KtrayError):  # The storage may be what has failed.
            self.scheduler.logger.journal.save()
            self._record_end(error)
        if isinstance(error, Interrupted):
            self.progress.say(
                f"Stopping. To carry on: {resume_command(self.folder, self.settings)}"
            )
        with suppress(KtrayError):
            publisher, models = self._results(self.record.state)
            publisher.write_standings(models)

    def _record_end(self, error: Exception) -> None:
        """A run that has results in service has not failed, whatever became of this search."""
        earlier = self.search.earlier
        self.record = self.folder.read_record()  # It may say that new results are in service.
        unchanged = earlier and (earlier.settings, earlier.state) == (
            self.record.settings,
            "complete",
        )
        if unchanged or self.record.state == "complete":
            self._update(state="complete")
        elif isinstance(error, Interrupted):
            self._update(state="interrupted")
        else:
            state = "interrupted" if self.folder.saved_models() else "failed"
            self._update(state=state, error=str(error))

    def _end_early(self, error: KtrayError) -> KtrayError:
        """Record why the run has ended, and return the error to show."""
        if self.displaced.is_set():
            return error
        with suppress(KtrayError):
            if not self.folder.exists():  # Tables without a run.json would only block the name.
                return error
        self._stop(error)
        refused = isinstance(error, InputError) and not self.scheduler.trials
        with suppress(KtrayError):
            self.scheduler.logger.flush()
        with suppress(KtrayError):
            if refused and not self.settings.resume:
                self.folder.root.delete()  # Nothing has run, so the name stays free.
            elif isinstance(error, Interrupted):
                with stop_requests(self.requested):
                    self._publish(self.record.state)
            else:
                self.folder.write_trials(self.scheduler.trials, self.settings.objective)
        if refused or isinstance(error, _AllFailed):
            return error
        return type(error)(
            f"{error}\n{len(self.scheduler.trials)} finished trials are kept in "
            f"{self.folder.root}. To carry on: {resume_command(self.folder, self.settings)}"
        )

    def _publish(self, state: str) -> None:
        folder, logger = self.folder, self.scheduler.logger
        folder.write_trials(self.scheduler.trials, self.settings.objective)
        logger.write_importance(search.study for search in self.scheduler.searches.values())
        publisher, models = self._results(state)
        lacking = {
            name
            for name, search in self.scheduler.searches.items()
            if name not in models or search.awaits_final_fit()
        }
        if self._stopping and lacking.intersection(folder.saved_models()):
            return  # What is in service is better than part of what was to replace it.
        publisher.write_standings(models)
        budget = self.scheduler.budget
        deadline = budget.ends_at - budget.durations.last_pictures()
        if not self.scheduler.training_seconds:  # A resume that only publishes is in no hurry.
            deadline = math.inf
        with joblib.parallel_config(backend="threading", n_jobs=self._publishing_threads()):
            publisher.publish(models, runners_up(self.scheduler, self.search.data.vocabulary))
            warnings = *refresh_overview(folder.root.parent), *finish_run(folder, deadline)
        for warning in warnings:
            self.progress.say(f"Warning: {warning}")
        self.scheduler.delete_beaten()
        logger.delete(folder.staging)
        if state == "complete":
            logger.delete(folder.checkpoints)
        logger.flush()

    def _publishing_threads(self) -> int:
        """Count the threads that share the exports, the bootstrap and the concepts."""
        cores = max(int(this_machine().cpus) // torch.get_num_threads(), 1)
        return min(cores, self.settings.max_concurrent or cores, _MOST_PUBLISHING_THREADS)

    def _results(self, state: str) -> tuple[Publisher, dict[str, SavedModel]]:
        record, data = self.record, self.search.data
        models, warnings = winners(self.scheduler, data.vocabulary)
        shared = (*self.search.record.warnings, *record.worker_warnings, *failures(self.scheduler))
        shared += time_warnings(self.scheduler)
        record = record.changed(state=state, warnings=shared)
        publisher = Publisher(self.folder, record, data, self.scheduler.trials, warnings)
        return publisher, models | {BASELINE: self.baseline}

    def _update(self, **changes: Any) -> None:
        self.record = self.record.changed(**changes)
        self.folder.write_record(self.record)


class _AllFailed(KtrayError):
    """Resuming would not help, as failed trials have used the budget."""
