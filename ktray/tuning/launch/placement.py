"""This module decides when a fit may start, and with which CPUs and share of a GPU.

A *fit* is one training run, such as a trial, and a *card* is a GPU. A *slot* is the CPUs for one
fit. A model's *usual* fit has its default hyperparameters: it stands in for those that have not
been chosen yet. A fit that finds the cards full waits for one, or else *overflows*: it trains on
the idle CPUs of a node that has a card.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

from ktray.training.learner import FitPlan
from ktray.training.memory import estimate_gpu_bytes
from ktray.tuning.fit_plans import plan_fit
from ktray.tuning.launch.cards import Cards, Grant
from ktray.tuning.launch.gpu_remedies import GpuRemedies
from ktray.tuning.launch.resources import WHOLE_CARD, Node, TrialResources, trial_resources
from ktray.tuning.launch.worker import FitReport
from ktray.tuning.preparation import PreparedSearch
from ktray.tuning.scheduler import SearchScheduler
from ktray.tuning.space.spaces import Space


class Placement:
    """Stands between a launcher and the scheduler, and gives each fit its CPUs and GPUs.

    `announce` is called for each fit that starts, with the resources that are usual for its model
    and the number of such fits that can run at once.
    """

    def __init__(
        self,
        search: PreparedSearch,
        scheduler: SearchScheduler,
        announce: Callable[[TrialResources, int], None],
        is_cluster: bool,
    ) -> None:
        self.nodes: Sequence[Node] = ()  # those that fits may use. The launcher keeps it current.
        self.remedies = GpuRemedies(search.settings, is_cluster, scheduler.progress.say)
        self._settings = search.settings
        self._data = search.data.training
        self._scheduler = scheduler
        self._announce = announce
        self._max_concurrent = search.settings.max_concurrent or math.inf
        self._usual_gpu_bytes: dict[str, float] = {}  # by model, with its default hyperparameters
        self._trials_on_gpus: set[tuple[str, int]] = set()  # each as (model, number)

        # By the fit's key:
        self._started: dict[str, TrialResources] = {}
        self._waiting: dict[str, FitPlan] = {}  # planned, and waiting for room
        self._has_lost_worker: set[str] = set()

    @property
    def fits_started(self) -> int:
        """The number of fits that hold resources at this moment."""
        return len(self._started)

    def next_fit(self) -> tuple[FitPlan, TrialResources] | None:
        """Return the next fit that the nodes have room for, with its resources, or else None."""
        if self._free_slots() <= 0:
            return None
        for waiting_plan in list(self._waiting.values()):
            if started := self._try_to_start(waiting_plan):
                return started
        plan = self._scheduler.suggest(self._could_start)
        if plan is None:
            return None
        self._waiting[plan.key] = plan
        return self._try_to_start(plan)

    def on_result(self, plan: FitPlan, report: FitReport) -> bool:
        """Act on a worker's report, and return whether that worker is done with the fit."""
        share = self._started[plan.key].gpus
        if share and report.gpu_fault is not None:
            remedy = self.remedies.prepare_retry(plan.key, share, report, self.nodes)
            if remedy is not None:
                self._start_again_later(plan, remedy)
                return True
        has_ended = self._scheduler.on_result(plan, report)
        if has_ended:
            del self._started[plan.key]
        return has_ended

    def on_worker_lost(self, plan: FitPlan) -> None:
        """Have a fit whose worker has died go on from its last checkpoint, with another."""
        self._has_lost_worker.add(plan.key)
        self._start_again_later(plan, "lost its worker, and will go on with another")

    def usual_resources(self, space: Space, nodes: Sequence[Node]) -> TrialResources:
        """Return the least that a fit with the model's default hyperparameters asks of `nodes`."""
        if not self._wants_gpu(space, nodes):
            return self.cpu_resources(nodes)
        steps = self._empty_cards(nodes).least_share(self._usual_need(space))
        if not steps:  # There is no card yet, and the user has asked for a share of one.
            return trial_resources(self._settings, nodes, self._settings.gpus_per_worker or 0)
        return trial_resources(self._settings, nodes, steps / WHOLE_CARD)

    def cpu_resources(self, nodes: Sequence[Node]) -> TrialResources:
        """Return what a fit without a GPU asks of `nodes`."""
        return trial_resources(self._settings, nodes, gpus=0)

    def count_fits_on_cards(self, space: Space, nodes: Sequence[Node]) -> int:
        """Count the model's usual fits that the cards of `nodes` hold at once, when empty."""
        if not self._wants_gpu(space, nodes):
            return 0
        return self._empty_cards(nodes).count_fits(self._usual_need(space))

    def concurrency(self, space: Space) -> int:
        """Count the model's usual fits that can run at once."""
        if not self._wants_gpu(space, self.nodes):
            fits = self.cpu_resources(self.nodes).slots(self.nodes)
        elif self._may_overflow(space):
            fits = self._slots_on_gpu_nodes()
        else:
            fits = self.count_fits_on_cards(space, self.nodes)
        return int(min(fits, self._max_concurrent))

    def _start_again_later(self, plan: FitPlan, why: str) -> None:
        del self._started[plan.key]
        self._waiting[plan.key] = plan
        self._scheduler.on_fit_moved(plan, why)

    def _could_start(self, space: Space) -> bool:
        """Tell whether a usual fit of this model could start, given that a slot is free."""
        if not self._wants_gpu(space, self.nodes):
            return True
        if self._waiting:  # Smaller fits must not keep taking the room that a larger one awaits.
            return False
        cards = self._cards()
        if cards.count_fits(self._usual_need(space)):
            return True
        return self._may_overflow(space) and cards.node_with_most_idle_cpus() is not None

    def _try_to_start(self, plan: FitPlan) -> tuple[FitPlan, TrialResources] | None:
        """Give a waiting fit its resources, or return None if it has to go on waiting."""
        space = self._scheduler.searches[plan.config.name].study.space
        resources = self._choose_resources(plan, space)
        if resources is None:
            return None
        if plan.key in self._has_lost_worker:
            # Allow any node. If the lost one was the last allowed, the fit would wait for ever.
            self._has_lost_worker.remove(plan.key)
            resources = replace(resources, excluded_nodes=())
        del self._waiting[plan.key]
        self._started[plan.key] = resources
        if resources.gpus and not plan.is_repeat:
            self._trials_on_gpus.add((plan.config.name, plan.trial))
        self._announce_usual_resources(space)
        return plan, resources

    def _announce_usual_resources(self, space: Space) -> None:
        """Announce what the model's fits run on. Each fit's own share would be too much to read."""
        usual = self.usual_resources(space, self.nodes)
        if usual.gpus:
            fits = self.count_fits_on_cards(space, self.nodes)
        else:
            fits = usual.slots(self.nodes)
        self._announce(usual, int(min(fits, self._max_concurrent)))

    def _choose_resources(self, plan: FitPlan, space: Space) -> TrialResources | None:
        """Return a share of a card, or else CPUs alone, or None if the fit must wait for a card."""
        on_cpus = self.cpu_resources(self.nodes)
        if not self._wants_gpu(space, self.nodes) or plan.key in self.remedies.moved_to_cpus:
            return on_cpus

        cards = self._cards()
        gpu_bytes = max(self._need(plan), self.remedies.least_gpu_bytes.get(plan.key, 0))
        share = cards.choose_share(gpu_bytes, self._count_gpu_fits_to_start())
        if share is not None:
            resources = trial_resources(self._settings, self.nodes, share.steps / WHOLE_CARD)
            return replace(resources, excluded_nodes=share.excluded_nodes)

        # The budget expects a trial's further fits to be as quick as the trial was.
        needs_gpus_speed = plan.is_repeat and (space.name, plan.trial) in self._trials_on_gpus
        node = cards.node_with_most_idle_cpus()
        if node is None or needs_gpus_speed or not self._may_overflow(space):
            return None
        self._scheduler.say_once("The GPUs are full, so further trials run on their nodes' CPUs.")
        # Keep to nodes with this size of card, so as to take no CPU that other cards' fits need.
        others = [other for other in self.nodes if other.gpu_memory != node.gpu_memory]
        return replace(on_cpus, excluded_nodes=tuple(sorted(other.id for other in others)))

    def _free_slots(self) -> float:
        """Count the further fits that there are CPUs for, and that `--max-concurrent` allows."""
        by_cpus = self.cpu_resources(self.nodes).slots(self.nodes)
        return min(by_cpus, self._max_concurrent) - len(self._started)

    def _count_gpu_fits_to_start(self) -> int:
        """Count the fits that could take a card at this moment, including the waiting ones."""
        now = self._scheduler.clock()
        fits: float = len(self._waiting)
        for search in self._scheduler.searches.values():
            if search.study.space.uses_gpu:
                fits += self._scheduler.budget.fits_ready(search, now)
        return int(min(fits, self._free_slots()))

    def _wants_gpu(self, space: Space, nodes: Sequence[Node]) -> bool:
        """Tell whether the model's fits take a GPU. By default they do as soon as there is one."""
        settings = self._settings
        if not space.uses_gpu or self.remedies.has_given_up_gpus:
            return False
        if settings.gpus_per_worker is not None:
            return settings.gpus_per_worker > 0
        cards = sum(node.gpus for node in nodes if node.cpus >= settings.cpus_per_worker)
        if self.remedies.gpu_is_optional:  # No more will come, and each worker needs its own.
            return cards >= settings.workers_per_trial
        return cards > 0

    def _may_overflow(self, space: Space) -> bool:
        """Tell whether the model's fits should train on CPUs when they find the cards full.

        Such a fit may be much slower, and the search has to wait for it. So this is done only if
        the cards would leave most of their nodes' CPUs idle, as a laptop's card does.
        """
        settings = self._settings
        is_share_fixed = settings.gpus_per_worker is not None or settings.workers_per_trial > 1
        runs_one_at_a_time = settings.launcher == "local"
        if is_share_fixed or runs_one_at_a_time:
            return False
        return self.count_fits_on_cards(space, self.nodes) < self._slots_on_gpu_nodes() / 2

    def _slots_on_gpu_nodes(self) -> int:
        gpu_nodes = [node for node in self.nodes if node.gpus]
        return self.cpu_resources(gpu_nodes).slots(gpu_nodes)

    def _need(self, plan: FitPlan) -> float:
        """Estimate the GPU memory of a fit's worker. It is 0 if the user has set the share."""
        if self._settings.gpus_per_worker is not None:
            return 0
        return estimate_gpu_bytes(plan, self._data)

    def _usual_need(self, space: Space) -> float:
        """Estimate the GPU memory of a fit with the model's default hyperparameters."""
        if space.name not in self._usual_gpu_bytes:
            plan = plan_fit(self._settings, space.config(space.defaults), fold=0, seed=0)
            self._usual_gpu_bytes[space.name] = self._need(plan)
        return self._usual_gpu_bytes[space.name]

    def _cards(self) -> Cards:
        """Return the room that is left on the cards beside the fits that have started."""
        grants = []
        for fit in self._scheduler.running:
            if fit.plan.key in self._started:
                place = fit.result.place if fit.result else None
                grants.append(Grant(self._started[fit.plan.key], place))
        return Cards(self._settings, self._mark_exclusive(self.nodes), grants)

    def _empty_cards(self, nodes: Sequence[Node]) -> Cards:
        return Cards(self._settings, self._mark_exclusive(nodes))

    def _mark_exclusive(self, nodes: Sequence[Node]) -> list[Node]:
        exclusive_ids = self.remedies.exclusive_node_ids
        return [replace(node, is_exclusive=node.id in exclusive_ids) for node in nodes]
