"""What a trial asks of the nodes at hand, how many fit at once, and which launcher runs them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import joblib
import torch

from ktray.errors import InputError
from ktray.runs.settings import SearchSettings

_GROUP_BYTES = 1e9  # of a node's memory, for the processes with which Ray Train runs a group
_GPU_PROCESS_BYTES = _GROUP_BYTES + 2e9  # and with a worker that has loaded CUDA
_SHARES = 10_000  # Ray counts a resource in these steps.

Launcher = Literal["local", "train", "actor"]


@dataclass(frozen=True)
class Node:
    cpus: float
    gpus: float
    memory: float = math.inf  # bytes
    gpu_memory: float = math.inf  # of one card


@dataclass(frozen=True, kw_only=True)
class Workload:
    """What the choice of resources needs to know of a search."""

    gpu_bytes: float  # that its largest trial may take


@dataclass(frozen=True, kw_only=True)
class TrialResources:
    workers: int
    cpus: float  # a worker
    gpus: float
    launcher: Launcher
    reason: str
    group_bytes: float  # to set aside on any node, if Ray Train runs it

    @property
    def bundle(self) -> dict[str, float]:
        return {"CPU": self.cpus, "GPU": self.gpus}

    def slots(self, nodes: Sequence[Node]) -> int:
        """How many trials these nodes hold at once."""
        return sum(map(self._workers_on, nodes)) // self.workers

    def has_room(self, nodes: Sequence[Node], taken: Sequence["TrialResources"]) -> bool:
        """Beside the trials under way, of which some may hold a GPU and some not."""
        gpus = sum(other.gpus for other in taken) + self.gpus
        by_gpu = not self.gpus or gpus <= self.slots(nodes) * self.gpus + 1e-6
        return by_gpu and len(taken) < replace(self, gpus=0).slots(nodes)

    def describe(self) -> str:
        each = f"{self.cpus:g} CPU" + (f" and {self.gpus:.3g} GPU" if self.gpus else "")
        return f"{self.workers} worker{'s' * (self.workers > 1)} with {each}"

    def shortage(self, nodes: Sequence[Node], where: str) -> str:
        cpus, gpus = sum(node.cpus for node in nodes), sum(node.gpus for node in nodes)
        if self.gpus and not gpus:
            return (
                f"--gpus-per-worker {self.gpus:g} asks for a GPU, but {where} has none that can be "
                "used. Leave the flag out to train on CPUs."
            )
        lower = " Lower --workers-per-trial, --cpus-per-worker or --gpus-per-worker." * bool(cpus)
        return (
            f"A trial needs {self.describe()} each, but {where} has {cpus:g} CPU and {gpus:g} GPU."
            + lower
        )

    def _workers_on(self, node: Node) -> int:
        # A share of a GPU cannot span two cards.
        by_gpu = int(node.gpus) * math.floor(1 / self.gpus + 1e-9) if self.gpus else math.inf
        return int(min(node.cpus / self.cpus + 1e-9, by_gpu))


def this_machine() -> Node:
    """The CPUs that this process may use, and the GPUs that its PyTorch sees."""
    return Node(joblib.cpu_count(), torch.cuda.device_count())


def trial_resources(
    settings: SearchSettings, nodes: Sequence[Node], workload: Workload, uses_gpu: bool
) -> TrialResources:
    """By default, a model that gains from a GPU takes a share of one as soon as there is one."""
    gpus = settings.gpus_per_worker
    if gpus is None:
        gpus = _default_share(settings, nodes, workload)
    gpus *= uses_gpu
    launcher, reason = _choose_launcher(settings, gpus)
    # On a node that is short of memory, less is set aside, so that each of its CPUs has a trial.
    each = (0.9 * node.memory * settings.cpus_per_worker / node.cpus for node in nodes if node.cpus)
    return TrialResources(
        workers=settings.workers_per_trial,
        cpus=settings.cpus_per_worker,
        gpus=gpus,
        launcher=launcher,
        reason=reason,
        group_bytes=round(min([_GROUP_BYTES, *each])),
    )


def check_this_machine(settings: SearchSettings, workload: Workload) -> None:
    """No node will join it, so what it cannot run is refused at once."""
    nodes = [this_machine()]
    needs = trial_resources(settings, nodes, workload, uses_gpu=True)
    if not needs.slots(nodes):
        raise InputError(needs.shortage(nodes, "this machine"))


def _default_share(settings: SearchSettings, nodes: Sequence[Node], workload: Workload) -> float:
    """A step is a hundred small launches, so one trial leaves most of a card idle."""
    a_card = [
        min(
            node.cpus / settings.cpus_per_worker / node.gpus,
            node.memory / _GPU_PROCESS_BYTES / node.gpus,
            node.gpu_memory / workload.gpu_bytes,
        )
        for node in nodes
        if node.gpus and node.cpus >= settings.cpus_per_worker
    ]
    if not a_card or settings.workers_per_trial > 1:  # NCCL refuses two workers on one card.
        return float(bool(a_card))
    return _SHARES // max(int(min(*a_card, _SHARES) + 1e-9), 1) / _SHARES


def _choose_launcher(settings: SearchSettings, gpus: float) -> tuple[Launcher, str]:
    several = settings.workers_per_trial > 1
    if settings.launcher in ("actor", "local") and several:
        raise InputError(
            f"--launcher {settings.launcher} runs one worker a trial; --workers-per-trial needs "
            "train."
        )
    if settings.launcher != "auto":
        return settings.launcher, "--launcher says so"
    if several:
        return "train", "a trial has several workers"
    if gpus == 1:
        return "train", "a trial has a whole GPU"
    if gpus and settings.gpus_per_worker is None:
        return "train", "trials run on GPUs"
    return "actor", "actors start sooner and take less memory"
