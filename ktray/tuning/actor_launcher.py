"""The `actor` launcher: a job runs in the Tune actor itself, which then takes the next."""

from typing import Any

import torch
from ray import tune

from ktray.tuning.assignment import Assignment
from ktray.tuning.resources import Plan
from ktray.tuning.worker import Attempt


class ActorLauncher(tune.Trainable):
    @staticmethod
    def bundle(plan: Plan) -> dict[str, float]:
        return {"CPU": plan.cpus, "GPU": plan.gpus}

    def setup(self, config: dict[str, Any], assignment: Assignment) -> None:  # type: ignore[override]
        self.worker = assignment.take_up(torch.device("cuda"))  # Ray shows it only its own card.
        self.reset_config(config)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self.attempt = Attempt(self.worker, new_config["job"])
        return True

    def step(self) -> dict[str, Any]:
        return {"report": self.attempt.advance()}
