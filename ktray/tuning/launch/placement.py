"""This module decides when a fit may start and on what, and moves it if its GPU lets it down.

A *fit* is one training run, such as a trial, and a *card* is a GPU. A fit asks for the share of a
card that its memory needs. If it runs out of memory all the same, it starts again from its last
checkpoint with twice the room. The search hears nothing of that, so the fit does not count as bad.

A GPU is *optional* in a search on one machine without `--gpus-per-worker`, since no one has asked
for it. Whatever goes wrong with an optional GPU, training goes on with the CPUs.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

from ktray.errors import DeviceError
from ktray.training.devices import GpuFault
from ktray.training.learner import FitPlan
from ktray.training.memory import estimate_gpu_bytes
from ktray.tuning.fit_plans import plan_fit
from ktray.tuning.launch.cards import Cards, Grant
from ktray.tuning.launch.resources import WHOLE_CARD, Node, TrialResources, trial_resources
from ktray.tuning.launch.worker import FitReport
from ktray.tuning.preparation import PreparedSearch
from ktray.tuning.scheduler import SearchScheduler
from ktray.tuning.space.spaces import Space

_ROOM_GROWTH = 2  # of a fit's share of a card, each time that it runs out of memory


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
        self._settings = search.settings
        self._data = search.data.training
        self._scheduler = scheduler
        self._announce = announce
        self._max_concurrent = search.settings.max_concurrent or math.inf
        self._gpu_is_optional = not is_cluster and search.settings.gpus_per_worker is None
        self._has_given_up_gpus = False
        self._exclusive_node_ids: set[str] = set()
        self._usual_gpu_bytes: dict[str, float] = {}  # by model, with its default hyperparameters

        # By the fit's key:
        self._started: dict[str, TrialResources] = {}
        self._waiting: dict[str, FitPlan] = {}  # planned, and waiting for room on a card
        self._gpu_bytes_for_retry: dict[str, float] = {}
        self._moved_to_cpus: set[str] = set()

    @property
    def fits_started(self) -> int:
        """The number of fits that hold resources at this moment."""
        return len(self._started)

    def next_fit(self) -> tuple[FitPlan, TrialResources] | None:
        """Return the next fit that the nodes have room for, with its resources, or else None."""
        if self._free_slots() <= 0:
            return None
        for plan in list(self._waiting.values()):
            if started := self._try_to_start(plan):
                return started
        plan = self._scheduler.suggest(self._has_room)
        if plan is None:
            return None
        self._waiting[plan.key] = plan
        return self._try_to_start(plan)

    def on_result(self, plan: FitPlan, report: FitReport) -> bool:
        """Act on a worker's report, and return whether that worker is done with the fit."""
        if report.gpu_fault is not None:
            remedy = self._find_remedy(plan, report)
            if remedy:
                del self._started[plan.key]
                self._waiting[plan.key] = plan
                self._scheduler.on_fit_moved(plan, remedy)
                return True
        has_ended = self._scheduler.on_result(plan, report)
        if has_ended:
            del self._started[plan.key]
        return has_ended

    def give_up_gpus(self, error: DeviceError) -> bool:
        """Train all further fits on CPUs if the GPU is optional, and return whether it is."""
        if self._gpu_is_optional and not self._has_given_up_gpus:
            self._has_given_up_gpus = True
            self._scheduler.progress.say(f"Training on the CPUs. {error}")
        return self._gpu_is_optional

    def usual_resources(self, space: Space, nodes: Sequence[Node]) -> TrialResources:
        """Return the least that a fit with the model's default hyperparameters asks of `nodes`."""
        if not self._wants_gpu(space, nodes):
            return self.cpu_resources(nodes)
        steps = self._empty_cards(nodes).least_share(self._usual_need(space))
        gpus = steps / WHOLE_CARD if steps else self._settings.gpus_per_worker or 0
        return trial_resources(self._settings, nodes, gpus)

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
        elif self._are_cards_small(space):
            fits = self._cpu_slots_beside_cards()
        else:
            fits = self.count_fits_on_cards(space, self.nodes)
        return int(min(fits, self._max_concurrent))

    # Starting a fit

    def _has_room(self, space: Space) -> bool:
        """Tell whether a usual fit of this model could start. A free slot is taken for granted."""
        if not self._wants_gpu(space, self.nodes):
            return True
        if self._waiting:  # Smaller fits must not keep taking the room that a larger one awaits.
            return False
        cards = self._cards()
        if cards.count_fits(self._usual_need(space)):
            return True
        return self._are_cards_small(space) and cards.roomiest_node_beside_cards() is not None

    def _try_to_start(self, plan: FitPlan) -> tuple[FitPlan, TrialResources] | None:
        """Give a waiting fit its resources, or return None if it has to go on waiting."""
        space = self._scheduler.searches[plan.config.name].study.space
        resources = self._choose_resources(plan, space)
        if resources is None:
            return None
        del self._waiting[plan.key]
        self._started[plan.key] = resources

        usual = self.usual_resources(space, self.nodes)
        if not usual.gpus:
            self._announce(usual, self.concurrency(space))
        elif resources.gpus:
            on_cards = self.count_fits_on_cards(space, self.nodes)
            self._announce(usual, int(min(on_cards, self._max_concurrent)))
        return plan, resources

    def _choose_resources(self, plan: FitPlan, space: Space) -> TrialResources | None:
        """Return a share of a card, or else CPUs alone, or None if the fit must wait for a card."""
        on_cpus = self.cpu_resources(self.nodes)
        if not self._wants_gpu(space, self.nodes) or plan.key in self._moved_to_cpus:
            return on_cpus

        cards = self._cards()
        gpu_bytes = max(self._need(plan), self._gpu_bytes_for_retry.get(plan.key, 0))
        share = cards.choose_share(gpu_bytes, self._count_gpu_fits_to_start())
        if share is not None:
            resources = trial_resources(self._settings, self.nodes, share.steps / WHOLE_CARD)
            return replace(resources, excluded_nodes=share.excluded_nodes)

        node = cards.roomiest_node_beside_cards()
        if node is None or not self._are_cards_small(space):
            return None
        self._scheduler.say_once(
            "The GPUs are full, so further trials run on the CPUs beside them."
        )
        # Elsewhere, the fit might take a CPU that a larger card needs for its own fits.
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
        if not space.uses_gpu or self._has_given_up_gpus:
            return False
        if self._settings.gpus_per_worker is not None:
            return self._settings.gpus_per_worker > 0
        return any(node.gpus and node.cpus >= self._settings.cpus_per_worker for node in nodes)

    def _are_cards_small(self, space: Space) -> bool:
        """Tell whether fits that find the cards full should train on the idle CPUs beside them.

        Such a fit may be much slower, and the search has to wait for it. So this is done only if
        the cards would leave most CPUs idle, as a laptop's card does.
        """
        settings = self._settings
        is_share_fixed = settings.gpus_per_worker is not None or settings.workers_per_trial > 1
        if is_share_fixed or settings.launcher == "local":  # Its fits only take turns.
            return False
        return self.count_fits_on_cards(space, self.nodes) < self._cpu_slots_beside_cards() / 2

    def _cpu_slots_beside_cards(self) -> int:
        """Count the fits that the nodes with a card have CPUs for."""
        with_cards = [node for node in self.nodes if node.gpus]
        return self.cpu_resources(with_cards).slots(with_cards)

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
        return [replace(node, is_exclusive=node.id in self._exclusive_node_ids) for node in nodes]

    # Moving a fit

    def _find_remedy(self, plan: FitPlan, report: FitReport) -> str:
        """Change what a fit gets after a fault of its GPU, and return a clause that says so.

        Return "" if nothing else can be tried, so that the fault stands.
        """
        is_crowded_out = report.gpu_fault in (GpuFault.OUT_OF_MEMORY, GpuFault.BUSY)
        if is_crowded_out and self._make_more_room(plan, report):
            return "had too little room on its GPU, and will go on with more"
        if not self._gpu_is_optional:
            return ""
        if isinstance(report.fatal, DeviceError):  # No other fit could use that GPU either.
            self.give_up_gpus(report.fatal)
        self._moved_to_cpus.add(plan.key)
        return f"could not train on the GPU, and will go on with CPUs: {report.error.rstrip('.')}"

    def _make_more_room(self, plan: FitPlan, report: FitReport) -> bool:
        """Raise the GPU memory for the fit's next attempt. Return False if it had all there is."""
        node_id = report.place.node_id if report.place else None
        cards = {node.id: node.gpu_memory for node in self.nodes if node.gpus}
        if node_id not in cards:  # The node has left, or has only just joined.
            return True

        share = self._started[plan.key].gpus
        if report.gpu_fault == GpuFault.BUSY:  # The card admits one process at a time.
            self._exclusive_node_ids.add(node_id)
            return share < 1
        if share < 1:
            self._gpu_bytes_for_retry[plan.key] = min(_ROOM_GROWTH * share, 1) * cards[node_id]
            return True
        larger_cards = [memory for memory in cards.values() if memory > cards[node_id]]
        if larger_cards:
            self._gpu_bytes_for_retry[plan.key] = min(_ROOM_GROWTH * cards[node_id], *larger_cards)
        return bool(larger_cards)
