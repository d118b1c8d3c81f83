"""The real scheduler and journal, with a clock and workers that are simulated."""

import heapq
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from unittest.mock import patch

from ktray.runs.folder import RunFolder
from ktray.runs.settings import SearchSettings
from ktray.storage import Location
from ktray.training.curves import Epoch
from ktray.training.learner import FitPlan
from ktray.tuning.budget import LARGER_LOG
from ktray.tuning.journal import quiet_optuna
from ktray.tuning.launch.worker import FitReport
from ktray.tuning.progress import Progress
from ktray.tuning.scheduler import SearchScheduler
from ktray.tuning.space.spaces import parse_space

EPOCHS = 8  # of a trial, of which the fifth is the best
ENDLESS = {"learning_rate": {"low": 0.01, "high": 0.1}}


@dataclass(frozen=True)
class Behaviour:
    """How a model's fits go."""

    seconds: float = 4.0  # of a whole trial
    score: Callable[[FitPlan], float] = lambda plan: 0.8  # NaN fails the fit
    space: dict = field(default_factory=lambda: ENDLESS)
    compiling: float = 0.0  # seconds more in the first epoch of trial 0


@dataclass(frozen=True)
class Made:
    """A fit that has ended."""

    plan: FitPlan
    began: float
    ended: float
    epochs: int


class Silent(Progress):
    def print_line(self, text):
        pass


class Simulation:
    """One command of a search. Another in the same folder resumes it."""

    def __init__(self, folder, models, workers=2, now=0.0, **flags):
        self.now = self.started = now
        self.models = models
        self.workers = workers
        self.made = []
        self.estimates = []  # the time, and the seconds that were thought to be left
        self.folder = RunFolder(Location.parse(folder))
        spaces = [parse_space(name, model.space, "a test") for name, model in models.items()]
        settings = SearchSettings.check({"final_fit": True} | flags)
        with quiet_optuna(), patch("ktray.tuning.budget.measure_slowness", lambda: 1):
            self.scheduler = SearchScheduler(
                self.folder, spaces, settings, Silent(), now, LARGER_LOG, clock=lambda: self.now
            )
        self.scheduler.writer.write_curve = lambda *_: None  # TensorBoard's files are slow.
        self.scheduler.budget.workers = workers

    def run(self, killed_at=math.inf):
        with quiet_optuna():
            self._run(killed_at)
        self.scheduler.writer.flush()
        self.scheduler.writer.close()
        return self

    @property
    def ends_at(self):
        """When the command would end, publishing included."""
        searches = [s for s in self.scheduler.searches.values() if s.finalists]
        return self.now + self.scheduler.budget.publishing_seconds(searches)

    def trials(self, model=None):
        plans = [made.plan for made in self.made if not made.plan.is_repeat]
        return [plan for plan in plans if model in (None, plan.config.name)]

    def final_fits(self):
        return [made for made in self.made if made.plan.is_final]

    def _run(self, killed_at):
        events = []  # when an epoch ends, and its fit
        while events or self.scheduler.has_work():
            while len(events) < self.workers and (plan := self.scheduler.suggest()):
                self.scheduler.on_result(plan, FitReport(state="running"))
                heapq.heappush(events, self._next_epoch(plan, self.now, ()))
            if events[0][0] > killed_at:
                return
            self.now, _, plan, began, curve = heapq.heappop(events)
            if self.scheduler.on_result(plan, self._result(plan, began, curve)):
                self.made.append(Made(plan, began, self.now, len(curve)))
                self.estimates.append((self.now, self.scheduler.status().seconds_left))
            else:
                heapq.heappush(events, self._next_epoch(plan, began, curve))
        self.scheduler.finish()

    def _next_epoch(self, plan, began, curve):
        model = self.models[plan.config.name]
        number = len(curve) + 1
        seconds = model.seconds / EPOCHS * (1.25 if plan.is_final else 1)
        if number == 1 and plan.trial == 0 and not plan.is_repeat:
            seconds += model.compiling
        auc = model.score(plan) - 0.002 * abs(number - 5)
        epoch = Epoch(
            epoch=number,
            train_loss=1.3 - auc,
            train_auc=auc,
            valid_loss=1.3 - auc,
            valid_auc=auc,
            seconds=seconds,
        )
        return self.now + seconds, plan.key, plan, began, (*curve, epoch)

    def _result(self, plan, began, curve):
        seconds = self.now - began
        if math.isnan(curve[-1].valid_auc):
            return FitReport(state="failed", seconds=seconds, error="It diverged.")
        is_late = plan.is_late(curve, seconds, self.now)
        if len(curve) < min(EPOCHS, plan.max_epochs) and not is_late:
            return FitReport(state="running", curve=curve, seconds=seconds)
        if plan.objective.best_merit(curve) >= plan.keep_above:
            self.folder.fit(plan.key).write_bytes(b"weights")
        return FitReport(state="complete", curve=curve, seconds=seconds)
