"""This module decides what one trial asks of the nodes, and which launcher runs it.

It also counts how many such trials the nodes hold at once. It does not import Ray, so it serves a
single machine as well as a cluster.

The launchers are `local` (this process), `actor` (a Ray Tune actor trains) and `train` (a group of
one or more data-parallel Ray Train workers trains).
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import joblib
import torch

from ktray.errors import InputError
from ktray.runs.settings import SearchSettings

# Main memory for the processes with which Ray Train runs one group of workers
_TRAIN_GROUP_BYTES = 1e9
# Main memory for one trial on a GPU: its group, and a worker that has loaded CUDA
_GPU_TRIAL_BYTES = _TRAIN_GROUP_BYTES + 2e9
_USABLE_MEMORY_SHARE = 0.9
_STEPS_PER_GPU = 10_000  # Ray counts a resource in steps of 1 / 10,000.
_SUM_TOLERANCE = 1e-6  # for rounding errors in a sum of GPU shares

Launcher = Literal["local", "train", "actor"]


@dataclass(frozen=True)
class Node:
    """The resources of one machine."""

    cpus: float
    gpus: float
    memory: float = math.inf  # bytes
    gpu_memory: float = math.inf  # bytes of one GPU


@dataclass(frozen=True, kw_only=True)
class Workload:
    """The facts about a search that the choice of resources depends on."""

    gpu_bytes: float  # the GPU memory that its largest trial may take


@dataclass(frozen=True, kw_only=True)
class TrialResources:
    """The workers, CPUs and GPUs of one trial, and the launcher that runs it."""

    workers: int
    cpus: float  # for each worker
    gpus: float  # for each worker: 0, a share of one GPU, or 1
    launcher: Launcher
    reason: str  # why that launcher was chosen, as a clause that follows "because"
    group_bytes: float  # the memory to reserve for Ray Train's own processes, if it is the launcher

    @property
    def bundle(self) -> dict[str, float]:
        """One worker's resources, in the form that Ray takes."""
        return {"CPU": self.cpus, "GPU": self.gpus}

    def slots(self, nodes: Sequence[Node]) -> int:
        """Count how many such trials the nodes can run at once."""
        workers = sum(self._workers_that_fit(node) for node in nodes)
        return workers // self.workers

    def has_room(self, nodes: Sequence[Node], running: Sequence["TrialResources"]) -> bool:
        """Tell whether the nodes can run this trial beside those that are `running`.

        All trials of a search take the same CPUs, but only some may hold a GPU.
        """
        most_trials_by_cpus = replace(self, gpus=0).slots(nodes)
        if len(running) >= most_trials_by_cpus:
            return False
        if not self.gpus:
            return True
        # All trials have equally many workers, so both sides count one worker for each trial.
        gpus_needed = sum(trial.gpus for trial in running) + self.gpus
        gpus_usable = self.slots(nodes) * self.gpus
        return gpus_needed <= gpus_usable + _SUM_TOLERANCE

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
        by_cpus = _floor(node.cpus / self.cpus)
        if not self.gpus:
            return by_cpus
        by_gpus = int(node.gpus) * _floor(1 / self.gpus)  # A worker's share cannot span two GPUs.
        return min(by_cpus, by_gpus)


def this_machine() -> Node:
    """Return the CPUs that this process may use, and the GPUs that its PyTorch sees."""
    return Node(joblib.cpu_count(), torch.cuda.device_count())


def trial_resources(
    settings: SearchSettings, nodes: Sequence[Node], workload: Workload, uses_gpu: bool
) -> TrialResources:
    """Choose one trial's resources and launcher, from the flags and the nodes at hand.

    `uses_gpu` says whether the model gains from a GPU. Without `--gpus-per-worker`, such a model
    takes a share of a GPU as soon as a node has one.
    """
    if not uses_gpu:
        gpus = 0.0
    elif settings.gpus_per_worker is None:
        gpus = _default_gpu_share(settings, nodes, workload)
    else:
        gpus = settings.gpus_per_worker
    launcher, reason = _choose_launcher(settings, gpus)
    return TrialResources(
        workers=settings.workers_per_trial,
        cpus=settings.cpus_per_worker,
        gpus=gpus,
        launcher=launcher,
        reason=reason,
        group_bytes=_train_group_bytes(settings, nodes),
    )


def check_this_machine(settings: SearchSettings, workload: Workload) -> None:
    """Refuse a local search whose trials do not fit on this machine, as no other node will join."""
    nodes = [this_machine()]
    resources = trial_resources(settings, nodes, workload, uses_gpu=True)
    if resources.slots(nodes) == 0:
        raise InputError(resources.describe_shortage(nodes, "this machine"))


def _default_gpu_share(
    settings: SearchSettings, nodes: Sequence[Node], workload: Workload
) -> float:
    """Return the share of a GPU that a worker gets without `--gpus-per-worker`.

    A training step is a hundred small kernel launches, so one trial leaves most of a GPU idle. Each
    GPU is therefore shared by as many trials as the most constrained node allows.
    """
    gpu_nodes = [node for node in nodes if node.gpus and node.cpus >= settings.cpus_per_worker]
    if not gpu_nodes:
        return 0.0
    if settings.workers_per_trial > 1:
        return 1.0  # NCCL refuses two workers on one GPU.

    limits: list[float] = [_STEPS_PER_GPU]  # each an upper limit on the trials that share a GPU
    for node in gpu_nodes:
        limits.append(node.cpus / settings.cpus_per_worker / node.gpus)
        limits.append(node.memory / _GPU_TRIAL_BYTES / node.gpus)
        limits.append(node.gpu_memory / workload.gpu_bytes)
    trials_per_gpu = max(_floor(min(limits)), 1)
    # Round 1 / trials_per_gpu down to Ray's steps, so that the shares add up to at most one GPU.
    return (_STEPS_PER_GPU // trials_per_gpu) / _STEPS_PER_GPU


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


def _floor(quotient: float) -> int:
    """Round down, but treat a rounding error such as 0.3 / 0.1 = 2.999… as the whole number."""
    return math.floor(quotient + 1e-9)
