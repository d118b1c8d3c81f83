"""This module defines the Tune actor that runs a fit (one training run) in a process on some node.

With the `actor` launcher, the actor holds the fit's CPUs and GPU share, and trains in its own
process. With the `train` launcher, it holds only some memory, and passes each step on to a
`WorkerGroup`, whose Ray Train workers hold the CPUs and GPUs.
"""

from typing import Any

from ray import tune

from ktray.tuning.launch.resources import TrialResources
from ktray.tuning.launch.worker import Worker
from ktray.tuning.ray.worker_group import WorkerContext, WorkerGroup


class FitTrainable(tune.Trainable):
    """Runs one fit at a time, an epoch for each `step`. Tune reuses it for later fits.

    Its config has two keys: `plan`, a `FitPlan`, and `resources`, a `TrialResources`.
    """

    @classmethod
    def default_resource_request(cls, config: dict[str, Any]) -> tune.PlacementGroupFactory:
        """Return what Tune must reserve for the actor itself. Tune calls this in the driver."""
        resources: TrialResources = config["resources"]
        if resources.launcher == "actor":
            selectors = [resources.label_selector] if resources.excluded_nodes else None
            return tune.PlacementGroupFactory([resources.bundle], bundle_label_selector=selectors)
        # Ray Train puts its own processes beside this actor. Asking for their memory spreads them
        # over the nodes. Asking for a CPU would leave a small cluster none for the workers.
        # Tune reuses an actor for any equal request. A byte less for each step of a GPU makes the
        # requests differ, so that a fit gets an actor whose workers already have the right share.
        memory = resources.group_bytes - resources.gpu_steps
        return tune.PlacementGroupFactory([{"memory": memory}])

    def setup(self, config: dict[str, Any], context: WorkerContext) -> None:  # type: ignore[override]
        """Store what Tune passes to a new actor. The worker is made later, when it is needed."""
        self.context = context
        self.worker: Worker | WorkerGroup | None = None
        self.plan = config["plan"]
        self.resources: TrialResources = config["resources"]

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        """Take on another fit, and keep the worker or group if that fit has the same resources."""
        if new_config["resources"] != self.resources:
            self.cleanup()
        self.plan = new_config["plan"]
        self.resources = new_config["resources"]
        return True  # This tells Tune that the actor can be reused.

    def step(self) -> dict[str, Any]:
        """Set the fit up, or run its next epoch. Tune sends the `FitReport` to the driver."""
        self.worker = self._live_worker()
        return {"result": self.worker.advance(self.plan)}

    def cleanup(self) -> None:
        """Drop the worker, or end the group."""
        if isinstance(self.worker, WorkerGroup):
            self.worker.close(wait=True)
        self.worker = None

    def _live_worker(self) -> Worker | WorkerGroup:
        """Return the current worker or group, or start one if there is none that is still open."""
        if self.resources.launcher == "actor":
            # Ray shows an actor only the GPU that it was granted, so that GPU has index 0.
            return self.worker or self.context.start_worker(self.resources, gpu_index=0)
        if isinstance(self.worker, WorkerGroup):
            self.worker.cancel_idle_timer()
            if self.worker.is_open:
                return self.worker
        return WorkerGroup(self.context, self.resources)
