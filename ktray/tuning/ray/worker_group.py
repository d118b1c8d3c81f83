"""This module is the `train` launcher: a fit (training run) runs in a group of Ray Train workers.

A group takes many seconds to start, so a Tune actor keeps its group from one fit to the next. Each
worker runs a loop that takes plans from a `Mailbox`, for as long as the group is open:

    Tune actor                 mailbox actor                 each Ray Train worker
    WorkerGroup.advance ──────► Mailbox ──── FitPlan ──────► _serve_plans, which calls
                        ◄──────         ◄──── FitReport ──── Worker.advance
"""

import pickle
import tempfile
import threading
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from typing import Any

import ray
import torch

from ktray.runs.folder import RunFolder
from ktray.sequences.encoded import TrainingData
from ktray.training.learner import FitPlan
from ktray.tuning.launch.resources import TrialResources
from ktray.tuning.launch.worker import FitReport, Place, Worker
from ktray.tuning.ray.mailbox import Mailbox

_POLL_SECONDS = 1
# A group that has had no work for this long closes, as another may be waiting for its resources.
_IDLE_SECONDS = 30
_CLOSE_TIMEOUT_SECONDS = 3


@dataclass(frozen=True)
class WorkerContext:
    """The run folder and the training data, which the driver sends to every worker."""

    folder: RunFolder
    data: "ray.ObjectRef[TrainingData]"  # in Ray's object store, so a node's workers share one copy

    def start_worker(self, resources: TrialResources, gpu_index: int) -> Worker:
        """Return a `Worker` that trains in the calling process, with a thread for each of its CPUs.

        `gpu_index` is ignored if `resources` has no GPU.
        """
        torch.set_num_threads(max(int(resources.cpus), 1))
        gpu_ids = ray.get_gpu_ids()
        return Worker(
            folder=self.folder,
            data=ray.get(self.data),
            node=ray.util.get_node_ip_address(),
            place=Place(ray.get_runtime_context().get_node_id(), "".join(map(str, gpu_ids))),
            gpu=gpu_index if resources.gpus else None,
        )


class WorkerGroup:
    """A Tune actor's handle on a group of Ray Train workers, with the `advance` of a `Worker`.

    `TorchTrainer.fit` blocks until its workers end, so it runs in a thread of the Tune actor.
    """

    def __init__(self, context: WorkerContext, resources: TrialResources) -> None:
        self.is_open = True
        self._resources = resources
        self._pending_result: ray.ObjectRef[bytes] | None = None
        self._has_started = False  # whether the workers have ever sent a result
        self._stop_reason = "its workers have ended"
        self._idle_timer: threading.Timer | None = None

        # The mailbox actor is placed on the same node as this Tune actor.
        this_node = {"ray.io/node-id": ray.get_runtime_context().get_node_id()}
        mailbox_class: Any = ray.remote(num_cpus=0)(Mailbox).options(label_selector=this_node)
        self._mailbox = mailbox_class.remote(resources.workers)
        self._thread = threading.Thread(target=self._run_trainer, args=(context,), daemon=True)
        self._thread.start()

    def advance(self, plan: FitPlan) -> FitReport:
        """Have the workers set the fit up or run its next epoch, and return their result.

        While the workers are still starting, return a result with the state `waiting` about once a
        second. The next call then goes on waiting, and does not send the plan again.
        """
        if self._pending_result is None:
            self._pending_result = self._mailbox.send_plan.remote(pickle.dumps(plan))
        while not _wait_briefly(self._pending_result):
            if not self._thread.is_alive():
                raise RuntimeError(f"The worker group has stopped: {self._stop_reason}")
            if not self._has_started:
                return FitReport(state="waiting")

        result = pickle.loads(ray.get(self._pending_result))
        self._pending_result = None
        self._has_started = True
        self._start_idle_timer()
        if result.state == "failed" and self._resources.workers > 1:
            self.close()  # The others may be stuck, waiting for the failed worker's gradients.
        return result

    def cancel_idle_timer(self) -> None:
        """Keep the group from closing as idle. It may have closed already: check `is_open`."""
        if self._idle_timer is not None:
            self._idle_timer.cancel()
            self._idle_timer.join()

    def close(self, wait: bool = False) -> None:
        """End the workers, by killing the mailbox on which they wait."""
        self.is_open = False
        ray.kill(self._mailbox)
        if wait:
            self._thread.join(_CLOSE_TIMEOUT_SECONDS)

    def _start_idle_timer(self) -> None:
        self._idle_timer = threading.Timer(_IDLE_SECONDS, self.close)
        self._idle_timer.daemon = True
        self._idle_timer.start()

    def _run_trainer(self, context: WorkerContext) -> None:
        """Start the Ray Train workers, and block until they have ended."""
        # Ray Train is slow to import, and the `actor` launcher does not need it.
        from ray.train import RunConfig, ScalingConfig
        from ray.train.torch import TorchConfig, TorchTrainer

        class LeavingGpuUntouched(TorchConfig):
            # Ray's own context selects the GPU, so a card that is full or busy would kill the
            # worker. `Worker` selects it instead, and reports such a fault.
            train_func_context: Any = nullcontext

        resources = self._resources
        # NCCL refuses two workers on one GPU, and a lone worker has nothing to exchange.
        backend = "nccl" if resources.gpus == 1 and resources.workers > 1 else "gloo"
        worker_config = {"context": context, "resources": resources, "mailbox": self._mailbox}
        try:
            with tempfile.TemporaryDirectory(prefix="ktray-", ignore_cleanup_errors=True) as unused:
                TorchTrainer(
                    _serve_plans,
                    train_loop_config=worker_config,
                    torch_config=LeavingGpuUntouched(backend=backend),
                    scaling_config=ScalingConfig(
                        num_workers=resources.workers,
                        use_gpu=resources.gpus > 0,
                        resources_per_worker=resources.bundle,
                        # mypy sees the class of Ray Train's first version, which lacks this.
                        label_selector=resources.label_selector or None,  # type: ignore[call-arg]
                    ),
                    run_config=RunConfig(storage_path=unused),
                ).fit()
        except Exception as error:  # `advance` reports it, and the fit is then tried again.
            self._stop_reason = str(error)


def _wait_briefly(reference: "ray.ObjectRef[bytes]") -> bool:
    """Wait up to `_POLL_SECONDS` for a remote call, and tell whether it has finished."""
    finished, _ = ray.wait([reference], timeout=_POLL_SECONDS)
    return bool(finished)


def _serve_plans(config: dict[str, Any]) -> None:
    """Take plans from the mailbox and advance their fits, until the mailbox is killed.

    This runs in each Ray Train worker. Rank 0 reports for the group, but any worker that fails
    reports its own failure.
    """
    import ray.train.torch

    gpu_index = ray.train.torch.get_device().index or 0
    worker = config["context"].start_worker(config["resources"], gpu_index)
    rank = ray.train.get_context().get_world_rank()

    pickled_result = None
    with suppress(ray.exceptions.RayActorError):  # `WorkerGroup.close` has killed the mailbox.
        while True:
            pickled_plan = ray.get(config["mailbox"].next_plan.remote(rank, pickled_result))
            result = worker.advance(pickle.loads(pickled_plan))
            should_report = rank == 0 or result.state == "failed"
            pickled_result = pickle.dumps(result) if should_report else None

    if ray.train.get_context().get_world_size() > 1:
        # Another worker may be stuck in an exchange of gradients. An error makes Ray Train end it.
        raise RuntimeError("closed")
