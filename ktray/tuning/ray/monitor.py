"""A search and its cluster: which fit has room, what to ask for, and when to give up waiting."""

import math
import time
from collections.abc import Callable
from dataclasses import replace

from ktray.errors import KtrayError
from ktray.runs.settings import USUAL_TRIALS
from ktray.training.learner import FitPlan
from ktray.tuning.launch.resources import TrialResources, trial_resources
from ktray.tuning.preparation import Search
from ktray.tuning.ray.demand import Demand
from ktray.tuning.ray.nodes import Nodes
from ktray.tuning.scheduler import SearchScheduler
from ktray.tuning.space.spaces import Space

_SURVEY_SECONDS = 1
_START_SECONDS = 120  # Workers that take longer than this to start are held up by something.
_ROUNDS = 4  # An autoscaler is not asked for more than lets the sampler learn this many times.
_MOST_ASKED = 500  # trials beyond those that have room, at any one moment


class ClusterMonitor:
    def __init__(
        self,
        search: Search,
        scheduler: SearchScheduler,
        announce: Callable[[TrialResources, int], None],
        can_grow: bool,
    ) -> None:
        self.search, self.settings, self.scheduler = search, search.settings, scheduler
        self.announce, self.can_grow = announce, can_grow
        wants_gpus = search.uses_gpu and self.settings.gpus_per_worker != 0
        self.nodes, self.demand = Nodes(search.folder.root, wants_gpus), Demand()
        self._limit = self.settings.max_concurrent or math.inf
        self._granted: dict[str, TrialResources] = {}  # by the key of each fit
        self._began, self.most_at_once = math.inf, 1
        self._surveyed, self._busy = -math.inf, time.monotonic()
        self._waiting_since: float | None = None
        self._had_room = False

    def suggest(self) -> tuple[FitPlan, TrialResources] | None:
        """The next fit that the nodes have room for."""
        taken = [self._granted[fit.plan.key] for fit in self.scheduler.running]
        nodes = self.nodes.ready
        plan = self.scheduler.suggest(
            lambda space: len(taken) < self._limit and self._needs(space).has_room(nodes, taken)
        )
        if plan is None:
            return None
        needs = self._needs(self.scheduler.searches[plan.config.name].study.space)
        self._granted[plan.key] = needs
        self._began = min(self._began, time.monotonic())
        self.most_at_once = max(self.most_at_once, len(taken) + 1)
        self.announce(needs, int(min(needs.slots(nodes), self._limit)))
        return plan, needs

    def tick(self) -> None:
        if (now := time.monotonic()) - self._surveyed < _SURVEY_SECONDS:
            return
        self._surveyed = now
        self.nodes.survey()
        slots = (self._needs(space).slots(self.nodes.ready) for space in self.search.spaces)
        self.scheduler.budget.workers = max(int(min(max(slots), self._limit)), 1)
        owed = self._owed()
        if self.can_grow:
            self.demand.state(self._wanted(owed), self.nodes.alive)
        present = [*self.nodes.ready, *self.nodes.joining]
        needs = [self._needs(space) for space, _ in owed]
        has_room = any(own.slots(present) for own in needs)
        is_training = any(fit.result for fit in self.scheduler.running)
        if is_training or not owed or (has_room and not self._had_room):
            self._busy, self._waiting_since = now, None  # New nodes get time to start workers.
        elif not has_room:
            self._wait(now, needs[0], needs[0].shortage(present, "the cluster"))
        elif now - self._busy > _START_SECONDS:
            self._wait(now, needs[0], "Its nodes are large enough, so other jobs may hold them.")
        self._had_room = has_room

    def start_up_outweighed_training(self) -> bool:
        """Under Ray Train, whose groups take many seconds to start."""
        if not any(needs.launcher == "train" for needs in self._granted.values()):
            return False
        each = self.scheduler.training_seconds / self.most_at_once
        return each < (time.monotonic() - self._began) / 2

    def close(self) -> None:
        self.demand.state([], [])
        self.nodes.close()

    def _owed(self) -> list[tuple[Space, float]]:
        """Count each model's fits that could be under way now, given workers enough."""
        now = self.scheduler.clock()
        counts = [
            (
                search.study.space,
                len(search.running) + self.scheduler.budget.fits_ready(search, now),
            )
            for search in self.scheduler.searches.values()
        ]
        return [(space, count) for space, count in counts if count]

    def _needs(self, space: Space) -> TrialResources:
        return trial_resources(
            self.settings, self.nodes.ready, self.search.workload, space.uses_gpu
        )

    def _wanted(self, owed: list[tuple[Space, float]]) -> list[TrialResources]:
        """The trials that the sampler could use and the nodes cannot hold."""
        settings, nodes = self.settings, [*self.nodes.ready, *self.nodes.joining]
        useful = max((settings.trials or USUAL_TRIALS) // _ROUNDS, 1)
        each = settings.max_concurrent or useful
        counts = [(space, min(count, each)) for space, count in owed]
        total = min(sum(count for _, count in counts), self._limit)
        on_gpus = min(sum(count for space, count in counts if space.uses_gpu), total)
        workload = self.search.workload
        gpu, cpu = (trial_resources(settings, nodes, workload, uses) for uses in (True, False))
        wanted = [gpu] * int(min(on_gpus - gpu.slots(nodes), _MOST_ASKED)) if gpu.gpus else []
        wanted += [cpu] * int(min(total - cpu.slots(nodes) - len(wanted), _MOST_ASKED))
        if on_gpus and not gpu.gpus and settings.gpus_per_worker is None:
            wanted.insert(0, replace(gpu, gpus=1))  # If the cluster can get a GPU, one comes.
        return wanted

    def _wait(self, now: float, needs: TrialResources, reason: str) -> None:
        limit = self.settings.max_wait
        if self._waiting_since is None:
            self._waiting_since = now
            self.scheduler.progress.say(
                f"Waiting up to {limit:g} s (--max-wait) for the cluster to make room for "
                f"{needs.describe()}. {reason}"
            )
        if now - self._waiting_since >= limit:
            raise KtrayError(
                f"The cluster had no room for {needs.describe()} within {limit:g} s. {reason} "
                "See `ray status`, or raise --max-wait."
            )
