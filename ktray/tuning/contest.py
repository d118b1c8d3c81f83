"""One model's search: its trials, then repeats of the best few, and last its winner."""

import math
import statistics
import time
from collections.abc import Iterator
from dataclasses import replace

from ktray.runs.settings import SearchSettings
from ktray.runs.trials import State, Trial
from ktray.training.curves import best_auc
from ktray.tuning.jobs import Job, Report, fit_key
from ktray.tuning.pruning import Runner, is_hopeless
from ktray.tuning.study import FitId, Study

FINALISTS = 3


class Contest:
    def __init__(self, study: Study, settings: SearchSettings, stored: set[str]) -> None:
        """`stored` has the keys of the fits in the run folder, and is kept up to date."""
        self.study, self.settings, self.stored = study, settings, stored
        self.model = study.space.model
        self.running: dict[str, tuple[Job, float]] = {}  # with the time that each was set up
        seeds = range(settings.seed, settings.seed + settings.seeds)
        self.repeats = [(fold, seed) for fold in range(settings.folds) for seed in seeds]
        self._places = FINALISTS if len(self.repeats) > 1 else 1
        self._rank()

    def has_work(self) -> bool:
        """Whether a job can start now."""
        return self._owes_trial() or next(self._owed_repeats(), None) is not None

    def next_job(self) -> Job:
        if self._owes_trial():
            number, config = self.study.ask()
            job = self._job((number, *self.repeats[0]), config, is_repeat=False)
            job = replace(job, max_seconds=self.seconds_left(), keep_above=self._bar)
        else:
            trial, fit = next(self._owed_repeats())
            job = self._job(fit, dict(trial.config), is_repeat=True)
        self.running[job.key] = job, math.inf
        return job

    def hear(self, job: Job, report: Report) -> State | None:
        """Record a report. Returns how the job has ended, if it has."""
        self.running[job.key] = job, min(self.running[job.key][1], time.time())
        state = self._outcome(job, report)
        if state is None:
            return None
        auc = best_auc(report.curve) if state == "complete" else math.nan
        if job.is_repeat:
            self.study.tell_repeat((job.trial, job.fold, job.seed), auc)
        else:
            self.study.tell(_trial(job, report, state))
            self._rank()
        if auc >= job.keep_above:
            self.stored.add(job.key)
        del self.running[job.key]
        return state

    def winner(self) -> tuple[Trial, list[FitId]] | None:
        """The finalist with the best mean over all repeats, and those fits.

        While no finalist has them all, it is the best trial with its own fit.
        """
        means = [statistics.fmean(map(self._score, self._fits(t))) for t in self.finalists]
        confirmed = [(m, t) for m, t in zip(means, self.finalists, strict=True) if m >= 0]
        if confirmed:
            best = max(confirmed, key=lambda pair: pair[0])[1]
            return best, self._fits(best)
        return (self.finalists[0], self._fits(self.finalists[0])[:1]) if self.finalists else None

    def contenders(self) -> set[str]:
        """The keys of the fits that may yet be exported."""
        if not (self.running or self.has_work()) and (winner := self.winner()):
            return {fit_key(self.model, *fit) for fit in winner[1]}
        return {fit_key(self.model, *fit) for trial in self.finalists for fit in self._fits(trial)}

    def seconds_left(self) -> float:
        """Of the time budget, which runs whenever the model has a trial under way."""
        if self.settings.time_budget is None:
            return math.inf
        spans = [(t.finished_at - t.seconds, t.finished_at) for t in self.study.trials]
        spans += [(began, time.time()) for job, began in self.running.values() if not job.is_repeat]
        used, reached = 0.0, -math.inf
        for start, end in sorted(spans):
            used += max(end - max(start, reached), 0)
            reached = max(reached, end)
        return self.settings.time_budget - used

    def _rank(self) -> None:
        complete = [trial for trial in self.study.trials if trial.state == "complete"]
        self._peers = [Runner(trial.config, trial.curve) for trial in complete]
        self.finalists = sorted(complete, key=lambda trial: -trial.valid_auc)[: self._places]
        full = len(self.finalists) == self._places
        self._bar = self.finalists[-1].valid_auc if full else -math.inf

    def _outcome(self, job: Job, report: Report) -> State | None:
        if report.state == "complete" or report.state == "failed":
            return report.state
        protected = job.is_repeat or job.trial == 0  # The defaults always get their full score.
        pruned = not protected and is_hopeless(
            Runner(job.config, report.curve), self._peers, self._bar
        )
        return "pruned" if pruned else None

    def _trials_running(self) -> int:
        return sum(not job.is_repeat for job, _ in self.running.values())

    def _owes_trial(self) -> bool:
        begun = len(self.study.trials) + self._trials_running()
        return begun < self.settings.trials and self.seconds_left() > 0

    def _owed_repeats(self) -> Iterator[tuple[Trial, FitId]]:
        if self._owes_trial() or self._trials_running():
            return
        for trial in self.finalists:
            for fit in self._fits(trial)[1:]:
                if fit not in self.study.repeats and fit_key(self.model, *fit) not in self.running:
                    yield trial, fit
        # After a resume with a larger budget, the winner may be one whose fits were deleted.
        if not self.running and (winner := self.winner()):
            for fit in winner[1]:
                if fit_key(self.model, *fit) not in self.stored and self._score(fit) >= 0:
                    yield winner[0], fit

    def _fits(self, trial: Trial) -> list[FitId]:
        return [(trial.number, fold, seed) for fold, seed in self.repeats]

    def _score(self, fit: FitId) -> float:
        """NaN for a fit that has failed or has yet to end."""
        own = {self._fits(trial)[0]: trial.valid_auc for trial in self.finalists}
        return self.study.repeats.get(fit, own.get(fit, math.nan))

    def _job(self, fit: FitId, config: dict[str, object], is_repeat: bool) -> Job:
        return Job(
            model=self.model,
            reference=self.study.space.reference,
            trial=fit[0],
            fold=fit[1],
            seed=fit[2],
            is_repeat=is_repeat,
            config=config,
            max_epochs=self.settings.max_epochs,
        )


def _trial(job: Job, report: Report, state: State) -> Trial:
    return Trial(
        model=job.model,
        number=job.trial,
        state=state,
        config=job.config,
        curve=report.curve,
        seconds=report.seconds,
        finished_at=time.time(),
        error=report.error,
    )
