"""This module describes the nodes, what one trial asks of them, and which launcher runs it.

It does not import Ray, so it serves a single machine as well as a cluster.

The launchers are `local` (this process), `actor` (a Ray Tune actor trains) and `train` (a group of
one or more data-parallel Ray Train workers trains).
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import joblib
import torch

from ktray.errors import InputError
from ktray.runs.settings import SearchSettings

# Main memory for the processes with which Ray Train runs one group of workers
_TRAIN_GROUP_BYTES = 1e9
_USABLE_MEMORY_SHARE = 0.9
WHOLE_CARD = 10_000  # Ray counts a GPU in this many steps.

Launcher = Literal["local", "train", "actor"]


@dataclass(frozen=True)
class Node:
    """The resources of one machine."""

    cpus: float
    gpus: float
    memory: float = math.inf  # bytes
    gpu_memory: float = math.inf  # bytes of one GPU
    id: str = ""  # Ray's name for it
    is_exclusive: bool = False  # whether each of its GPUs admits only one process at a time


@dataclass(frozen=True, kw_only=True)
class TrialResources:
    """The workers, CPUs and GPUs of one trial, and the launcher that runs it."""

    workers: int
    cpus: float  # for each worker
    gpus: float  # for each worker: 0, a share of one GPU, or 1
    launcher: Launcher
    reason: str  # why that launcher was chosen, as a clause that follows "because"
    group_bytes: float  # the memory to reserve for Ray Train's own processes, if it is the launcher
    excluded_nodes: tuple[str, ...] = ()  # the ids of the nodes on which it must not run

    @property
    def gpu_steps(self) -> int:
        """One worker's share of a GPU, in the steps in which Ray counts."""
        return round(self.gpus * WHOLE_CARD)

    @property
    def label_selector(self) -> dict[str, str]:
        """The nodes on which a worker may run, in the form that Ray takes. Empty means any."""
        return nodes_other_than(self.excluded_nodes) if self.excluded_nodes else {}

    @property
    def bundle(self) -> dict[str, float]:
        """One worker's resources, in the form that Ray takes."""
        return {"CPU": self.cpus, "GPU": self.gpus}

    def slots(self, nodes: Sequence[Node]) -> int:
        """Count how many such trials the nodes can run at once."""
        workers = sum(self._workers_that_fit(node) for node in nodes)
        return workers // self.workers

    def describe(self) -> str:
        """Return a phrase such as "2 workers with 1 CPU and 0.5 GPU"."""
        noun = "workers" if self.workers > 1 else "worker"
        phrase = f"{self.workers} {noun} with {self.cpus:g} CPU"
        if self.gpus:
            phrase += f" and {self.gpus:.3g} GPU"
        return phrase

    def describe_shortage(self, nodes: Sequence[Node], where: str) -> str:
        """Explain why the nodes cannot run even one trial. `where` names them: "this machine"."""
        total_cpus = sum(node.cpus for node in nodes)
        total_gpus = sum(node.gpus for node in nodes)
        if self.gpus and not total_gpus:
            return (
                f"--gpus-per-worker {self.gpus:g} asks for a GPU, but {where} has none that can be "
                "used. Leave the flag out to train on CPUs."
            )
        message = (
            f"A trial needs {self.describe()} each, but {where} has {total_cpus:g} CPU and "
            f"{total_gpus:g} GPU."
        )
        if total_cpus:
            message += " Lower --workers-per-trial, --cpus-per-worker or --gpus-per-worker."
        return message

    def _workers_that_fit(self, node: Node) -> int:
        """Count the workers that one node has CPUs and GPUs for."""
        by_cpus = floor_of_quotient(node.cpus, self.cpus)
        if not self.gpus:
            return by_cpus
        # A worker's share cannot span two GPUs.
        by_gpus = int(node.gpus) * floor_of_quotient(1, self.gpus)
        return min(by_cpus, by_gpus)


def nodes_other_than(node_ids: Sequence[str]) -> dict[str, str]:
    """Return Ray's label selector for all nodes but these, including those that join later."""
    return {"ray.io/node-id": f"!in({','.join(node_ids)})"}


def this_machine() -> Node:
    """Return the CPUs that this process may use, and the GPUs that its PyTorch sees."""
    return Node(joblib.cpu_count(), torch.cuda.device_count())


def trial_resources(settings: SearchSettings, nodes: Sequence[Node], gpus: float) -> TrialResources:
    """Return the resources and the launcher of a trial whose workers each have `gpus`."""
    launcher, reason = _choose_launcher(settings, gpus)
    return TrialResources(
        workers=settings.workers_per_trial,
        cpus=settings.cpus_per_worker,
        gpus=gpus,
        launcher=launcher,
        reason=reason,
        group_bytes=_train_group_bytes(settings, nodes),
    )


def check_this_machine(settings: SearchSettings) -> None:
    """Refuse a local search whose trials do not fit on this machine, as no other node will join."""
    nodes = [this_machine()]
    resources = trial_resources(settings, nodes, settings.gpus_per_worker or 0)
    if resources.slots(nodes) == 0:
        raise InputError(resources.describe_shortage(nodes, "this machine"))


def _train_group_bytes(settings: SearchSettings, nodes: Sequence[Node]) -> int:
    """Return the memory to reserve for Ray Train's own processes in one trial.

    If a node is short of memory, less is reserved, so that each of its CPUs can still run a trial.
    """
    reserved = _TRAIN_GROUP_BYTES
    for node in nodes:
        if node.cpus:
            per_trial = _USABLE_MEMORY_SHARE * node.memory * settings.cpus_per_worker / node.cpus
            reserved = min(reserved, per_trial)
    return round(reserved)


def _choose_launcher(settings: SearchSettings, gpus: float) -> tuple[Launcher, str]:
    """Return the launcher for a trial with `gpus` for each worker, and the reason for it."""
    has_several_workers = settings.workers_per_trial > 1
    if settings.launcher in ("actor", "local") and has_several_workers:
        raise InputError(
            f"--launcher {settings.launcher} runs one worker a trial; --workers-per-trial needs "
            "--launcher train."
        )
    if settings.launcher != "auto":
        return settings.launcher, "--launcher says so"
    if has_several_workers:
        return "train", "a trial has several workers"
    if gpus == 1:
        return "train", "a trial has a whole GPU"
    if gpus and settings.gpus_per_worker is None:  # a share that ktray chose, and not the user
        return "train", "trials run on GPUs"
    return "actor", "actors start sooner and take less memory"


def floor_of_quotient(total: float, part: float) -> int:
    """Count the parts that fit in a total. 0.3 holds 3 times 0.1, despite rounding errors."""
    return math.floor(total / part + 1e-9)
