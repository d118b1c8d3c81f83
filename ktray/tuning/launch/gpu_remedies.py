"""This module decides what to try next when a GPU (a *card*) has let a fit down.

A fit is one training run. One that runs out of memory goes on from its last checkpoint with twice
the share of a card, and then with a larger card. Optuna is not told of the failure, so the fit's
hyperparameters do not count as bad.

A GPU is *optional* in a search on one machine without `--gpus-per-worker`, since no one has asked
for it. Whatever else goes wrong with an optional GPU, training goes on with the CPUs.
"""

from collections.abc import Callable, Sequence

from ktray.errors import DeviceError
from ktray.runs.settings import SearchSettings
from ktray.training.devices import GpuFault
from ktray.tuning.launch.cards import largest_usable_card
from ktray.tuning.launch.resources import Node
from ktray.tuning.launch.worker import FitReport

_ROOM_GROWTH = 2  # of a fit's share of a card, each time that it runs out of memory


class GpuRemedies:
    """Remembers what the faults so far have shown, about single fits and about the cards."""

    def __init__(
        self, settings: SearchSettings, is_cluster: bool, say: Callable[[str], None]
    ) -> None:
        self.gpu_is_optional = not is_cluster and settings.gpus_per_worker is None
        self.has_given_up_gpus = False
        self.exclusive_node_ids: set[str] = set()  # Their cards admit one process at a time.
        self.least_gpu_bytes: dict[str, float] = {}  # by the key of a fit that has run out
        self.moved_to_cpus: set[str] = set()  # the keys of fits
        self._settings = settings
        self._say = say

    def try_to_give_up_gpus(self, error: DeviceError) -> bool:
        """Have all further fits train on CPUs. Return False if the GPU is not optional."""
        if self.gpu_is_optional and not self.has_given_up_gpus:
            self.has_given_up_gpus = True
            self._say(f"Training on the CPUs. {error}")
        return self.gpu_is_optional

    def prepare_retry(
        self, key: str, share: float, report: FitReport, nodes: Sequence[Node]
    ) -> str | None:
        """Change what the fit `key` gets next, after it has failed with `share` of a card.

        Return a clause that tells the user so, or None if nothing is left to try.
        """
        node_id = report.place.node_id if report.place else ""
        if report.gpu_fault == GpuFault.BUSY and share < 1:  # It takes no second worker.
            self.exclusive_node_ids.add(node_id)
        if report.gpu_fault in (GpuFault.OUT_OF_MEMORY, GpuFault.BUSY):
            gpu_bytes = self._more_gpu_bytes(share, node_id, nodes)
            if gpu_bytes is not None:
                self.least_gpu_bytes[key] = gpu_bytes
                return "had too little room on its GPU, and will go on with more"

        if not self.gpu_is_optional:
            return None
        if isinstance(report.fatal, DeviceError):  # No other fit could use that GPU either.
            self.try_to_give_up_gpus(report.fatal)
        self.moved_to_cpus.add(key)
        return f"could not train on the GPU, and will go on with CPUs: {report.error.rstrip('.')}"

    def _more_gpu_bytes(self, share: float, node_id: str, nodes: Sequence[Node]) -> float | None:
        """Return the next step up from `share` of a card of that node, or None if there is none."""
        largest = largest_usable_card(nodes, self._settings.workers_per_trial)
        card_bytes_by_node = {node.id: node.gpu_memory for node in nodes if node.gpus}
        card_bytes = card_bytes_by_node.get(node_id, largest)  # The node may be new, or gone.
        if share == 1:
            return min(_ROOM_GROWTH * card_bytes, largest) if largest > card_bytes else None

        larger_share = min(_ROOM_GROWTH * share, 1)
        workers_that_fit = sum(int(node.gpus) for node in nodes) * int(1 / larger_share)
        if workers_that_fit < self._settings.workers_per_trial:
            return None
        return larger_share * card_bytes
