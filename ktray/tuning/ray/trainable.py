"""Tune's side of a fit: an actor that trains it, or that keeps a Ray Train group which does."""

from typing import Any

from ray import tune

from ktray.tuning.launch.resources import TrialResources
from ktray.tuning.launch.worker import Worker
from ktray.tuning.ray.worker_group import WorkerContext, WorkerGroup


class FitTrainable(tune.Trainable):
    """Its config has a `plan` and `resources`. Tune reuses it for the next fit that needs alike."""

    @classmethod
    def default_resource_request(cls, config: dict[str, Any]) -> tune.PlacementGroupFactory:
        needs: TrialResources = config["resources"]
        if needs.launcher == "actor":
            return tune.PlacementGroupFactory([needs.bundle])
        # Ray Train puts its own processes beside this actor. Asking for their memory spreads them
        # over the nodes; asking for a CPU would leave a small cluster none for the workers. The
        # amounts differ by a byte so that a group with GPUs is not reused for a fit without.
        return tune.PlacementGroupFactory([{"memory": needs.group_bytes - bool(needs.gpus)}])

    def setup(self, config: dict[str, Any], context: WorkerContext) -> None:  # type: ignore[override]
        self.context = context
        self.worker: Worker | WorkerGroup | None = None
        self.resources: TrialResources = config["resources"]
        self.reset_config(config)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        if new_config["resources"] != self.resources:
            self.cleanup()
        self.plan, self.resources = new_config["plan"], new_config["resources"]
        return True

    def step(self) -> dict[str, Any]:
        if self.resources.launcher == "actor":  # Ray shows it only its own card.
            self.worker = self.worker or self.context.start_worker(self.resources, gpu=0)
        elif not (isinstance(self.worker, WorkerGroup) and self.worker.claim()):
            self.worker = WorkerGroup(self.context, self.resources)
        return {"result": self.worker.advance(self.plan)}

    def cleanup(self) -> None:
        if isinstance(self.worker, WorkerGroup):
            self.worker.close(wait=True)
        self.worker = None
