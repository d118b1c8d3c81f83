"""All the models' searches, side by side: which job is next, and what follows from a report."""

import math
import statistics

from ktray.errors import StorageError
from ktray.runs.folder import RunFolder
from ktray.runs.settings import SearchSettings
from ktray.runs.trials import State, Trial
from ktray.training.curves import best_auc
from ktray.tuning.contest import FINALISTS, Contest
from ktray.tuning.jobs import Job, Report
from ktray.tuning.journal import Journal
from ktray.tuning.logbook import Logbook
from ktray.tuning.progress import Progress, Standing, Status, score
from ktray.tuning.spaces import Space
from ktray.tuning.study import Study


class Agenda:
    def __init__(
        self, folder: RunFolder, spaces: list[Space], settings: SearchSettings, progress: Progress
    ) -> None:
        self.folder, self.settings, self.progress = folder, settings, progress
        journal, self._stored = Journal(folder.study), folder.fit_keys()
        self.contests = {
            space.model: Contest(Study(journal, space, settings.seed), settings, self._stored)
            for space in spaces
        }
        self.logbook = Logbook(folder)
        self.latest: dict[str, Report] = {}  # of each job that is under way
        self.training_seconds = 0.0  # of the fits that this driver has seen end
        self._places: set[tuple[str, str]] = set()

    @property
    def running(self) -> int:
        """The jobs that have been given out, whether or not a worker has taken them up."""
        return sum(len(contest.running) for contest in self.contests.values())

    @property
    def trials(self) -> list[Trial]:
        return [trial for contest in self.contests.values() for trial in contest.study.trials]

    def has_work(self) -> bool:
        return any(contest.has_work() for contest in self.contests.values())

    def next_job(self) -> Job | None:
        """A job of the model that has the fewest under way, so that the models share evenly."""
        ready = [contest for contest in self.contests.values() if contest.has_work()]
        ready.sort(key=lambda contest: (len(contest.running), len(contest.study.trials)))
        return ready[0].next_job() if ready else None

    def hear(self, job: Job, report: Report) -> bool:
        """Act on a report, and return whether the job is over."""
        if report.state == "no storage":
            raise StorageError(report.error)
        if report.state == "waiting":
            return False
        self._introduce(report)
        self.latest[job.key] = report
        state = self.contests[job.model].hear(job, report)
        self.logbook.note_epochs(job, report.curve, ended=state is not None)
        if state is None:
            return False
        del self.latest[job.key]
        self.training_seconds += sum(epoch.seconds for epoch in report.curve)
        self.folder.checkpoint(job.key).delete()
        self.delete_beaten()
        self.logbook.note_trials(self.trials)
        self._announce(job, report, state)
        return True

    def lose_worker(self, job: Job, reason: str, again: bool) -> None:
        """The job's worker has died. It is tried `again`, or else it has failed."""
        last = self.latest.pop(job.key, Report(state="running"))
        if again:
            self.progress.say(f"{_title(job)} lost its worker, and will go on with another.")
        else:
            error = f"Its worker died each time, as happens when memory runs out. {reason}"
            failure = Report(state="failed", curve=last.curve, seconds=last.seconds, error=error)
            self.hear(job, failure)

    def delete_beaten(self) -> None:
        kept = set().union(*(contest.contenders() for contest in self.contests.values()))
        running = {key for contest in self.contests.values() for key in contest.running}
        for key in self._stored - kept - running:
            self.folder.fit(key).delete()
            self._stored.discard(key)

    def status(self) -> Status:
        contests = self.contests.values()
        seconds = sum(self._work_left(contest) for contest in contests) / max(self.running, 1)
        return Status([self._standing(contest) for contest in contests], seconds)

    def _standing(self, contest: Contest) -> Standing:
        trials = [key for key, (job, _) in contest.running.items() if not job.is_repeat]
        live = [best_auc(self.latest[key].curve) for key in trials if key in self.latest]
        return Standing(
            model=contest.model,
            done=len(contest.study.trials),
            budget=self.settings.trials,
            running=len(contest.running),
            best_auc=max([-math.inf, *live, *(t.valid_auc for t in contest.finalists[:1])]),
        )

    def _work_left(self, contest: Contest) -> float:
        """In a worker's seconds, if the coming fits are like the latest ones."""
        recent = (contest.study.trials or self.trials)[-10:]
        if not recent:
            return math.nan
        each = statistics.fmean(trial.seconds for trial in recent)
        trials = (self.settings.trials - len(contest.study.trials)) * each
        allowed = max(contest.seconds_left(), 0) * max(len(contest.running), 1)
        repeats = FINALISTS * (len(contest.repeats) - 1) - len(contest.study.repeats)
        spent = sum(min(self.latest[k].seconds, each) for k in contest.running if k in self.latest)
        return min(trials - spent, allowed) + max(repeats, 0) * each

    def _introduce(self, report: Report) -> None:
        if report.kernels and (report.node, report.device) not in self._places:
            self._places.add((report.node, report.device))
            self.progress.say(
                f"Node {report.node} trains on {report.device} with the {report.kernels} kernels "
                f"and {report.threads} thread{'s' * (report.threads > 1)} a worker."
            )

    def _announce(self, job: Job, report: Report, state: State) -> None:
        if state == "failed":
            self.progress.say(f"{_title(job)} failed. {report.error}")
            return
        standing = self._standing(self.contests[job.model])
        self.progress.ended(
            f"{_title(job)} {state}: AUC {score(best_auc(report.curve))} in {len(report.curve)} "
            f"epochs, {report.seconds:.0f} s. {standing.done}/{standing.budget} done, "
            f"best {score(standing.best_auc)}",
            self.status(),
        )


def _title(job: Job) -> str:
    repeat = f" (fold {job.fold}, seed {job.seed})" if job.is_repeat else ""
    return f"{job.model} trial {job.trial}{repeat}"
