"""What every worker of a search is given, whichever launcher starts it."""

from dataclasses import dataclass

import ray
import torch

from ktray.runs.folder import RunFolder
from ktray.training.fit import TrainingData
from ktray.tuning.resources import Plan
from ktray.tuning.worker import Worker


@dataclass(frozen=True, kw_only=True)
class Assignment:
    folder: RunFolder
    data: "ray.ObjectRef[TrainingData]"  # stored once; a node's workers share one copy
    plan: Plan
    kernel: str

    def take_up(self, gpu: torch.device) -> Worker:
        """Make this process a worker. `gpu` is its card, if it was given one that works."""
        torch.set_num_threads(max(int(self.plan.cpus), 1))
        torch.backends.cudnn.allow_tf32 = False  # The export must agree with what was validated.
        return Worker(
            folder=self.folder,
            data=ray.get(self.data),
            kernel=self.kernel,
            device=gpu if self.plan.gpus and torch.cuda.is_available() else torch.device("cpu"),
            node=ray.util.get_node_ip_address(),
        )
