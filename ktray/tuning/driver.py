"""A search from start to end: hold the run folder, run the trials, and publish the results."""

import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import pandas as pd
import ray

from ktray.errors import InputError, Interrupted, KtrayError
from ktray.results.entries import Entry, baseline_entry
from ktray.results.gather import refresh_overview
from ktray.results.publish import publish, publish_standings
from ktray.results.report import finish_run
from ktray.runs.heartbeat import driving
from ktray.runs.naming import check_unused
from ktray.tuning.agenda import Agenda
from ktray.tuning.assignment import Assignment
from ktray.tuning.connection import connected, has_cluster, local_capacity
from ktray.tuning.nodes import check_shared, survey
from ktray.tuning.preparation import Search, prepare
from ktray.tuning.progress import Progress
from ktray.tuning.resources import Plan, make_plan
from ktray.tuning.resuming import resume_command
from ktray.tuning.signals import stop_requests
from ktray.tuning.tuner import run_jobs
from ktray.tuning.watch import Watch
from ktray.tuning.winners import failures, winning_entries


@dataclass(frozen=True)
class SearchResult:
    path: str  # the run folder
    leaderboard: pd.DataFrame


def run_search(data: Any = None, **settings: Any) -> SearchResult:
    """Search as `ktray search` does. Each flag is a keyword: `--max-epochs 5` is `max_epochs=5`.

    `data`, `valid` and `test` may be DataFrames, `model` and `space` lists, and `set` a dict.
    """
    return drive(settings | {"data": data}, Progress())


def drive(given: Mapping[str, Any], progress: Progress) -> SearchResult:
    search = prepare(given)
    if not has_cluster():
        make_plan(search.settings, local_capacity(), search.training_responses)
    requested = threading.Event()
    with driving(search.folder) as displaced, stop_requests(requested):
        if not search.settings.resume:
            check_unused(search.folder)
        leaderboard = _Driver(search, progress, requested, displaced).run()
    return SearchResult(str(search.folder.root), leaderboard)


class _Driver:
    def __init__(
        self,
        search: Search,
        progress: Progress,
        requested: threading.Event,
        displaced: threading.Event,
    ) -> None:
        self.search, self.progress = search, progress
        self.requested, self.displaced = requested, displaced
        self.settings, self.folder, self.record = search.settings, search.folder, search.record
        self.agenda = Agenda(self.folder, search.spaces, self.settings, progress)
        self.folder.write_record(self.record)
        self._introduce()
        self.baseline = baseline_entry(search.data, self.settings.folds, self.settings.seed)

    def run(self) -> pd.DataFrame:
        try:
            if self.agenda.has_work():
                self._run_trials()
            self._comment_on_time_budget()
            if self.agenda.contests and not winning_entries(self.agenda):
                raise _AllFailed("\n".join(failures(self.agenda)))
            return self._publish("complete")
        except KtrayError as error:
            raise self._end_early(error) from error

    def _introduce(self) -> None:
        record, say = self.record, self.progress.say
        say(" ".join([record.data_summary, record.data_credit]).strip())
        for warning in record.warnings:
            say(f"Warning: {warning}")
        say(f"Results go to {self.folder.root}")
        if self.settings.resume:
            say(f"Resuming after {len(self.agenda.trials)} finished trials.")

    def _run_trials(self) -> None:
        search, sources = self.search, (self.settings.results, self.settings.data)
        remote = not self.folder.root.is_local or any("://" in (at or "") for at in sources)
        self._check()
        # `ray.init` replaces the handler of SIGTERM.
        with connected(remote), stop_requests(self.requested):
            plan = make_plan(self.settings, survey(), search.training_responses)
            check_shared(self.folder.root)
            self._update(launcher=plan.launcher, launcher_reason=plan.reason)
            watch = Watch(self.agenda, plan, self._check)
            self.progress.say(
                f"Searching {', '.join(self.agenda.contests)}: {self.settings.trials} trials each, "
                f"{watch.limit} at a time, on {plan.describe()}. "
                f"Launcher: {plan.launcher}, because {plan.reason}."
            )
            data = ray.put(search.data.training)
            work = Assignment(folder=self.folder, data=data, plan=plan, kernel=self.settings.kernel)
            started = time.monotonic()
            try:
                run_jobs(watch, work, self._save_standings)
            finally:
                self.progress.close()
            self._comment_on_start_up(plan, time.monotonic() - started, watch.limit)

    def _check(self) -> None:
        if self.displaced.is_set():
            raise KtrayError("Another driver has taken this run over, so this one has stopped.")
        if self.requested.is_set():
            raise Interrupted("The search was interrupted.")

    def _comment_on_start_up(self, plan: Plan, seconds: float, slots: int) -> None:
        training = self.agenda.training_seconds / min(slots, max(len(self.agenda.trials), 1))
        if plan.launcher == "train" and training < seconds / 2:
            self.progress.say(
                f"Start-up outweighed training: of {seconds:.0f} s, a worker trained for about "
                f"{training:.0f} s. For trials this small, try --launcher actor, or share each GPU "
                "with --gpus-per-worker 0.25."
            )

    def _comment_on_time_budget(self) -> None:
        for model, contest in self.agenda.contests.items():
            done, wanted = len(contest.study.trials), self.settings.trials
            if done < wanted and contest.seconds_left() <= 0:
                self.progress.say(
                    f"{model} has spent its time budget of {self.settings.time_budget:g} s after "
                    f"{done} of {wanted} trials. For more, resume with a larger --time-budget."
                )

    def _save_standings(self) -> None:
        """What takes no time comes first: `ray job stop` kills the driver after three seconds."""
        if self.displaced.is_set():
            return
        with suppress(KtrayError):
            self._update(state="interrupted")
            self.agenda.logbook.write_trials(self.agenda.trials)
            publish_standings(self.folder, self.record, self.search.data, self._entries())
        self.progress.say(f"Stopping. To carry on: {resume_command(self.folder, self.settings)}")

    def _end_early(self, error: KtrayError) -> KtrayError:
        """Record why the run has ended, and return the error to show."""
        if self.displaced.is_set():
            return error
        refused = isinstance(error, InputError) and not self.agenda.trials
        with suppress(KtrayError):  # The storage may be what has failed.
            if refused and not self.settings.resume:
                self.folder.root.delete()  # Nothing has run, so the name stays free.
            elif isinstance(error, Interrupted):
                self._publish("interrupted")
            else:
                self._update(state="failed", error=str(error))
                self.agenda.logbook.write_trials(self.agenda.trials)
        if refused or isinstance(error, _AllFailed):
            return error
        return type(error)(
            f"{error}\n{len(self.agenda.trials)} finished trials are kept in {self.folder.root}. "
            f"To carry on: {resume_command(self.folder, self.settings)}"
        )

    def _publish(self, state: str) -> pd.DataFrame:
        folder, agenda = self.folder, self.agenda
        self._update(warnings=(*self.record.warnings, *failures(agenda)))
        agenda.logbook.write_trials(agenda.trials)
        agenda.logbook.write_importance(contest.study for contest in agenda.contests.values())
        leaderboard = publish(folder, self.record, self.search.data, self._entries())
        agenda.delete_beaten()
        if state == "complete":
            folder.checkpoints.delete()
        self._update(state=state)
        refresh_overview(folder.root.parent)
        for warning in finish_run(folder):
            self.progress.say(f"Warning: {warning}")
        return leaderboard

    def _entries(self) -> list[Entry]:
        return [*winning_entries(self.agenda), self.baseline]

    def _update(self, **changes: Any) -> None:
        self.record = self.record.changed(**changes)
        self.folder.write_record(self.record)


class _AllFailed(KtrayError):
    """Resuming would not help, as failed trials have used the budget."""
