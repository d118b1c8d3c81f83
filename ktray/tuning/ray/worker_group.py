"""The `train` launcher: a fit runs in a Ray Train worker group, data-parallel if it has several.

A group takes many seconds to start, so a Tune actor keeps its group from one fit to the next.
"""

import pickle
import tempfile
import threading
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import ray
import torch

from ktray.runs.folder import RunFolder
from ktray.sequences.encoded import TrainingData
from ktray.training.learner import FitPlan
from ktray.tuning.launch.resources import TrialResources
from ktray.tuning.launch.worker import TrialResult, Worker
from ktray.tuning.ray.mailbox import Mailbox

_POLL_SECONDS = 1
_IDLE_SECONDS = 30  # after which a group gives its resources back, for one that may be waiting
_CLOSING_SECONDS = 3


@dataclass(frozen=True)
class WorkerContext:
    """What every worker of a search is given."""

    folder: RunFolder
    data: "ray.ObjectRef[TrainingData]"  # stored once; a node's workers share one copy

    def start_worker(self, resources: TrialResources, gpu: int) -> Worker:
        """In this process. `gpu` is the index of its card, if its resources hold one."""
        torch.set_num_threads(max(int(resources.cpus), 1))
        return Worker(
            folder=self.folder,
            data=ray.get(self.data),
            node=ray.util.get_node_ip_address(),
            gpu=gpu if resources.gpus else None,
        )


class WorkerGroup:
    """A `TorchTrainer` that runs in a thread, and whose workers do as the mailbox says."""

    def __init__(self, context: WorkerContext, resources: TrialResources) -> None:
        here = {"ray.io/node-id": ray.get_runtime_context().get_node_id()}
        mailbox: Any = ray.remote(num_cpus=0)(Mailbox).options(label_selector=here)
        self.resources, self.mailbox = resources, mailbox.remote(resources.workers)
        self.is_open, self.error = True, "its workers have ended"
        self.answer: ray.ObjectRef[bytes] | None = None
        self.answered = False
        self.idle: threading.Timer | None = None
        self.thread = threading.Thread(target=self._run, args=(context,), daemon=True)
        self.thread.start()

    def claim(self) -> bool:
        """Keep the group from closing as idle. False if it has closed."""
        if self.idle is not None:
            self.idle.cancel()
            self.idle.join()
        return self.is_open

    def advance(self, plan: FitPlan) -> TrialResult:
        """The workers' next result. Until they have started, it says so at intervals."""
        self.answer = self.answer or self.mailbox.order.remote(pickle.dumps(plan))
        while not ray.wait([self.answer], timeout=_POLL_SECONDS)[0]:
            if not self.thread.is_alive():
                raise RuntimeError(f"The worker group has stopped: {self.error}")
            if not self.answered:
                return TrialResult(state="waiting")
        result, self.answer, self.answered = pickle.loads(ray.get(self.answer)), None, True
        self.idle = threading.Timer(_IDLE_SECONDS, self.close)
        self.idle.daemon = True
        self.idle.start()
        if result.state == "failed" and self.resources.workers > 1:
            self.close()  # The others may be waiting for the one that failed.
        return result

    def close(self, wait: bool = False) -> None:
        self.is_open = False
        ray.kill(self.mailbox)
        self.thread.join(_CLOSING_SECONDS * wait)

    def _run(self, context: WorkerContext) -> None:
        from ray.train import RunConfig, ScalingConfig  # Slow to import, and actors do without.
        from ray.train.torch import TorchConfig, TorchTrainer

        needs = self.resources
        # NCCL refuses two workers on one card, and a lone worker has nothing to exchange.
        backend = "nccl" if needs.gpus == 1 and needs.workers > 1 else "gloo"
        try:
            with tempfile.TemporaryDirectory(prefix="ktray-") as unused_storage:
                TorchTrainer(
                    _serve,
                    train_loop_config={"context": context, "needs": needs, "mailbox": self.mailbox},
                    torch_config=TorchConfig(backend=backend),
                    scaling_config=ScalingConfig(
                        num_workers=needs.workers,
                        use_gpu=needs.gpus > 0,
                        resources_per_worker=needs.bundle,
                    ),
                    run_config=RunConfig(storage_path=unused_storage),
                ).fit()
        except Exception as error:  # `advance` raises it, and Tune then tries the fit again.
            self.error = str(error)


def _serve(config: dict[str, Any]) -> None:
    """Each worker's loop. The first worker reports for all, and any worker reports its fault."""
    import ray.train.torch

    worker = config["context"].start_worker(
        config["needs"], ray.train.torch.get_device().index or 0
    )
    rank, answer = ray.train.get_context().get_world_rank(), None
    with suppress(ray.exceptions.RayActorError):  # The mailbox is killed to close the group.
        while order := ray.get(config["mailbox"].next_order.remote(rank, answer)):
            result = worker.advance(pickle.loads(order))
            answer = pickle.dumps(result) if rank == 0 or result.state == "failed" else None
    if ray.train.get_context().get_world_size() > 1:
        raise RuntimeError("closed")  # Ray Train then ends workers that wait in an exchange.
