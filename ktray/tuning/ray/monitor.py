"""This module watches the nodes of a search's cluster. It runs in the driver.

`ClusterMonitor` tells the `Placement` which nodes there are, asks the autoscaler for more when
further fits could run, and ends the search if it has had no room for `--max-wait`.

A *fit* is one training run, such as a trial. A node is *joining* until it has passed ktray's
checks, and is then *ready*. `TrialResources.slots` counts the fits that some nodes can run at once.
A model's *backlog* is its fits that are running, or that could start if there were room.
"""

import math
import time
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from ktray.errors import KtrayError
from ktray.runs.settings import DEFAULT_TRIALS
from ktray.training.learner import FitPlan
from ktray.tuning.launch.placement import Placement
from ktray.tuning.launch.resources import Node, TrialResources
from ktray.tuning.preparation import PreparedSearch
from ktray.tuning.ray.demand import AutoscalerDemand
from ktray.tuning.ray.nodes import ClusterNodes
from ktray.tuning.scheduler import SearchScheduler
from ktray.tuning.space.spaces import Space

_REFRESH_SECONDS = 1
_WORKER_START_SECONDS = 120  # Workers that take longer than this to start are held up by something.
_FIRST_NODES_SECONDS = 30  # the longest that the first fit waits for slower nodes' GPUs
# The autoscaler is asked for room for only a quarter of a model's trials at once, so that the
# sampler can learn from each round of trials before it proposes the next.
_MIN_SAMPLER_ROUNDS = 4
_MAX_REQUESTED_TRIALS = 500  # at any one moment, beyond the trials that have room


class _Backlog(NamedTuple):
    """The number of one model's fits that are running, or that could start if there were room."""

    space: Space
    fits: float


class ClusterMonitor:
    """Keeps the cluster large enough for the search.

    `announce` is passed on to the `Placement`. `can_grow` is false for a local Ray, which has no
    autoscaler.
    """

    def __init__(
        self,
        search: PreparedSearch,
        scheduler: SearchScheduler,
        announce: Callable[[TrialResources, int], None],
        can_grow: bool,
    ) -> None:
        self.search = search
        self.scheduler = scheduler
        self._settings = search.settings
        self.placement = Placement(search, scheduler, announce, is_cluster=can_grow)
        self._can_grow = can_grow
        self._max_concurrent = search.settings.max_concurrent or math.inf

        self._nodes = ClusterNodes(
            search.folder.root,
            search.wants_gpus,
            self.placement.remedies.try_to_give_up_gpus,
            scheduler.writer.delete,
            scheduler.say_once,
        )
        self._demand = AutoscalerDemand()
        self._has_used_ray_train = False
        self._peak_concurrency = 1
        self._had_room = False  # at the last refresh

        # Moments on the monotonic clock
        self._began_at = time.monotonic()
        self._first_fit_at = math.inf
        self._refreshed_at = -math.inf
        self._last_progress_at = time.monotonic()
        self._waiting_since: float | None = None

    def suggest(self) -> tuple[FitPlan, TrialResources] | None:
        """Return the next fit that the nodes have room for, with its resources, or else None."""
        if self._awaits_first_gpus():
            return None
        next_fit = self.placement.next_fit()
        if next_fit is not None:
            _, resources = next_fit
            self._has_used_ray_train |= resources.launcher == "train"
            self._first_fit_at = min(self._first_fit_at, time.monotonic())
            self._peak_concurrency = max(self._peak_concurrency, self.placement.fits_started)
        return next_fit

    def tick(self) -> None:
        """Look at the cluster, at most once a second, and act on what has changed.

        This tells the budget how many fits can run at once, and updates the request for nodes. It
        raises if a node is unfit, or if the search has waited too long for room.
        """
        now = time.monotonic()
        if now - self._refreshed_at < _REFRESH_SECONDS:
            return
        self._refreshed_at = now
        self._nodes.refresh()
        self.placement.nodes = self._nodes.ready

        concurrency = max(self.placement.concurrency(space) for space in self.search.spaces)
        self.scheduler.budget.workers = max(concurrency, 1)

        backlogs = self._backlogs()
        if self._can_grow:
            self._demand.update(self._trials_without_room(backlogs), self._nodes.alive_ids)
        self._check_progress(backlogs, now)

    def start_up_outweighed_training(self) -> bool:
        """Tell whether Ray Train was used, and its workers trained for less than half of the time.

        A Ray Train group takes many seconds to start, so small trials run sooner in Tune's actors.
        """
        if not self._has_used_ray_train:
            return False
        training_seconds_per_worker = self.scheduler.training_seconds / self._peak_concurrency
        elapsed_seconds = time.monotonic() - self._first_fit_at
        return training_seconds_per_worker < elapsed_seconds / 2

    def close(self) -> None:
        """Withdraw the request for nodes, and cancel the checks that are still running on nodes."""
        self._demand.withdraw()
        self._nodes.close()

    def _awaits_first_gpus(self) -> bool:
        """Tell whether the first fit should wait a moment, because GPUs are still being checked.

        Otherwise the first fits would all be sized for the node that happened to answer first.
        """
        has_started = self._first_fit_at < math.inf
        if has_started or not self.search.wants_gpus:
            return False
        is_early = time.monotonic() - self._began_at < _FIRST_NODES_SECONDS
        return is_early and any(node.gpus for node in self._nodes.joining)

    def _backlogs(self) -> list[_Backlog]:
        """Count each model's fits that could be running now, if there were workers enough."""
        now = self.scheduler.clock()
        backlogs = []
        for search in self.scheduler.searches.values():
            fits = len(search.running) + self.scheduler.budget.fits_ready(search, now)
            if fits:
                backlogs.append(_Backlog(search.study.space, fits))
        return backlogs

    def _trials_without_room(self, backlogs: list[_Backlog]) -> list[TrialResources]:
        """List what to ask the autoscaler for: an entry for each useful trial that has no room."""
        nodes = self._nodes.ready + self._nodes.joining
        without_gpu = self.placement.cpu_resources(nodes)
        all_trials, gpu_trials = self._count_useful_trials(backlogs)

        wanted = []
        if gpu_trials:
            gpu_spaces = [backlog.space for backlog in backlogs if backlog.space.uses_gpu]
            wanted += self._gpu_trials_without_room(gpu_spaces[0], gpu_trials, nodes)
        # Each request with a GPU brings a trial's CPUs too, so only the rest ask for CPUs alone.
        wanted += _copies(without_gpu, all_trials - without_gpu.slots(nodes) - len(wanted))

        # By default, trials ask for a GPU only once the cluster has one. So ask for a first GPU,
        # which comes if the cluster can get any.
        has_gpu = any(node.gpus for node in nodes)
        if gpu_trials and not has_gpu and self._settings.gpus_per_worker is None:
            wanted.insert(0, replace(without_gpu, gpus=1))
        return wanted

    def _gpu_trials_without_room(
        self, space: Space, trials: float, nodes: list[Node]
    ) -> list[TrialResources]:
        """List those of `trials` that the GPUs cannot hold, if each is a usual one of `space`."""
        resources = self.placement.usual_resources(space, nodes)
        if not resources.gpus:
            return []
        return _copies(resources, trials - self.placement.count_fits_on_cards(space, nodes))

    def _count_useful_trials(self, backlogs: list[_Backlog]) -> tuple[float, float]:
        """Count the trials that are worth running at once: (all, those that can use a GPU).

        Without `--max-concurrent`, that is at most a quarter of a model's trials, so that the
        sampler can learn from each round before it proposes the next.
        """
        trials_per_round = max((self._settings.trials or DEFAULT_TRIALS) // _MIN_SAMPLER_ROUNDS, 1)
        limit_per_model = self._settings.max_concurrent or trials_per_round
        all_trials = 0.0
        gpu_trials = 0.0
        for backlog in backlogs:
            trials = min(backlog.fits, limit_per_model)
            all_trials += trials
            if backlog.space.uses_gpu:
                gpu_trials += trials
        return min(all_trials, self._max_concurrent), min(gpu_trials, self._max_concurrent)

    def _check_progress(self, backlogs: list[_Backlog], now: float) -> None:
        """Notice when the search is stuck, and then start or continue the wait of `--max-wait`.

        It is stuck if fits are due and none is training, because the nodes are too small for any of
        them, or because the nodes are large enough but no worker has started for two minutes.
        """
        nodes = self._nodes.ready + self._nodes.joining
        needed = [self.placement.usual_resources(backlog.space, nodes) for backlog in backlogs]
        has_room = any(resources.slots(nodes) > 0 for resources in needed)
        has_just_got_room = has_room and not self._had_room  # Its workers need time to start.
        is_training = any(fit.result for fit in self.scheduler.running)  # A worker has reported.
        self._had_room = has_room

        if is_training or not backlogs or has_just_got_room:
            self._last_progress_at = now
            self._waiting_since = None
        elif not has_room:
            self._wait_for_room(needed[0], needed[0].describe_shortage(nodes, "the cluster"), now)
        elif now - self._last_progress_at > _WORKER_START_SECONDS:
            reason = "Its nodes are large enough, so other jobs may hold them."
            self._wait_for_room(needed[0], reason, now)

    def _wait_for_room(self, resources: TrialResources, reason: str, now: float) -> None:
        """Tell the user once that the search is waiting, and raise after `--max-wait`."""
        max_wait = self._settings.max_wait
        if self._waiting_since is None:
            self._waiting_since = now
            self.scheduler.progress.say(
                f"Waiting up to {max_wait:g} s (--max-wait) for the cluster to make room for "
                f"{resources.describe()}. {reason}"
            )
        if now - self._waiting_since >= max_wait:
            raise KtrayError(
                f"The cluster had no room for {resources.describe()} within {max_wait:g} s. "
                f"{reason} See `ray status`, or raise --max-wait."
            )


def _copies(resources: TrialResources, count: float) -> list[TrialResources]:
    """Return `count` copies of a request, up to the limit. A negative count gives none."""
    return [resources] * int(min(count, _MAX_REQUESTED_TRIALS))
