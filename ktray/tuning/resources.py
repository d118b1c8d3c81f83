"""What a trial asks of the cluster, how many fit at once, and which launcher runs them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from ktray.errors import InputError
from ktray.runs.settings import SearchSettings

LARGE_DATA = 2_000_000  # training responses
_ROUNDS = 4  # An autoscaler is not asked for more than lets the sampler learn this many times.


@dataclass(frozen=True)
class Nodes:
    """Nodes of one kind."""

    cpus: float
    gpus: float
    count: int = 1


@dataclass(frozen=True)
class Capacity:
    present: Sequence[Nodes]
    scalable: Sequence[Nodes] = ()  # all that an autoscaler may run
    is_local: bool = False


@dataclass(frozen=True, kw_only=True)
class Plan:
    workers: int
    cpus: float  # a worker
    gpus: float
    launcher: Literal["train", "actor"]
    reason: str

    def slots(self, nodes: Sequence[Nodes]) -> int:
        """How many trials these nodes hold at once."""
        return sum(kind.count * self._workers_on(kind) for kind in nodes) // self.workers

    def concurrency(self, capacity: Capacity, settings: SearchSettings, models: int) -> int:
        growth = min(self.slots(capacity.scalable), settings.trials * models // _ROUNDS)
        room = max(self.slots(capacity.present), self.slots(capacity.scalable), 1)
        wanted = settings.max_concurrent or max(self.slots(capacity.present), growth, 1)
        return min(wanted, room)

    def describe(self) -> str:
        each = f"{self.cpus:g} CPU" + (f" and {self.gpus:g} GPU" if self.gpus else "")
        return f"{self.workers} worker{'s' * (self.workers > 1)} with {each}"

    def _workers_on(self, node: Nodes) -> int:
        # A share of a GPU cannot span two cards.
        by_gpu = int(node.gpus) * math.floor(1 / self.gpus + 1e-9) if self.gpus else math.inf
        return int(min(node.cpus / self.cpus + 1e-9, by_gpu))


def make_plan(settings: SearchSettings, capacity: Capacity, responses: int) -> Plan:
    """Refuses what no node could ever run, unless `--max-wait` says that nodes are to come."""
    nodes = [*capacity.present, *capacity.scalable]
    gpus = settings.gpus_per_worker
    if gpus is None:
        gpus = float(any(kind.gpus for kind in nodes))
    launcher, reason = _choose_launcher(settings, gpus, responses)
    plan = Plan(
        workers=settings.workers_per_trial,
        cpus=settings.cpus_per_worker,
        gpus=gpus,
        launcher=launcher,
        reason=reason,
    )
    expected = not capacity.is_local and "max_wait" in settings.model_fields_set
    if not (plan.slots(capacity.present) or plan.slots(capacity.scalable) or expected):
        raise InputError(_shortage(plan, capacity))
    return plan


def _choose_launcher(
    settings: SearchSettings, gpus: float, responses: int
) -> tuple[Literal["train", "actor"], str]:
    several = settings.workers_per_trial > 1
    if settings.launcher == "actor" and several:
        raise InputError(
            "--launcher actor runs one worker a trial; --workers-per-trial needs train."
        )
    if settings.launcher != "auto":
        return settings.launcher, "--launcher says so"
    if several:
        return "train", "a trial has several workers"
    if gpus == 1:
        return "train", "a trial has a whole GPU"
    if responses >= LARGE_DATA:
        return "train", f"there are {responses:,} training responses"
    return "actor", "trials are small, and actors start sooner"


def _shortage(plan: Plan, capacity: Capacity) -> str:
    where = "this machine" if capacity.is_local else "the cluster"
    later = "" if capacity.is_local else " If nodes are on their way, give --max-wait."
    cpus = sum(kind.cpus * kind.count for kind in capacity.present)
    gpus = sum(kind.gpus * kind.count for kind in capacity.present)
    if plan.gpus and not gpus:
        return (
            f"--gpus-per-worker {plan.gpus:g} asks for a GPU, but {where} has none that can be "
            f"used. Leave the flag out to train on CPUs.{later}"
        )
    return (
        f"A trial needs {plan.describe()} each, but {where} has {cpus:g} CPU and {gpus:g} GPU. "
        f"Lower --workers-per-trial, --cpus-per-worker or --gpus-per-worker.{later}"
    )
