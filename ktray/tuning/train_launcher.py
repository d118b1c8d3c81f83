"""The `train` launcher: a job runs in a Ray Train worker group, data-parallel if it has several.

A group takes many seconds to start, so a Tune actor keeps its group from one job to the next.
"""

import tempfile
import threading
from contextlib import suppress
from typing import Any

import ray
import ray.train.torch
from ray import tune
from ray.train import RunConfig, ScalingConfig
from ray.train.torch import TorchConfig, TorchTrainer

from ktray.tuning.assignment import Assignment
from ktray.tuning.jobs import Job, Report
from ktray.tuning.mailbox import Mailbox
from ktray.tuning.resources import Plan
from ktray.tuning.worker import Attempt

_POLL_SECONDS = 1
_IDLE_SECONDS = 30  # after which a group gives its resources back, for one that may be waiting
_CLOSING_SECONDS = 3


class TrainLauncher(tune.Trainable):
    @staticmethod
    def bundle(plan: Plan) -> dict[str, float]:
        """No CPU, or a small cluster would have none left for the workers."""
        return {"node:__internal_head__": 0.001}

    def setup(self, config: dict[str, Any], assignment: Assignment) -> None:  # type: ignore[override]
        self.assignment = assignment
        self.group = _Group(assignment)
        self.reset_config(config)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self.job = new_config["job"]
        return True

    def step(self) -> dict[str, Any]:
        if not self.group.claim():
            self.group = _Group(self.assignment)
        report = self.group.advance(self.job)
        if report.state == "failed" and self.assignment.plan.workers > 1:
            self.group.close()  # The others may be waiting for the one that failed.
        return {"report": report}

    def cleanup(self) -> None:
        self.group.close()
        self.group.thread.join(_CLOSING_SECONDS)


class _Group:
    """A `TorchTrainer` that runs in a thread, and whose workers do as the mailbox says."""

    def __init__(self, assignment: Assignment) -> None:
        self.mailbox: Any = (
            ray.remote(num_cpus=0)(Mailbox)
            .options(label_selector=_this_node())
            .remote(assignment.plan.workers)
        )
        self.is_open, self.error = True, "its workers have ended"
        self.answer: ray.ObjectRef[Report] | None = None
        self.answered = False
        self.idle: threading.Timer | None = None
        self.thread = threading.Thread(target=self._run, args=(assignment,), daemon=True)
        self.thread.start()

    def claim(self) -> bool:
        """Keep the group from closing as idle. False if it has closed."""
        if self.idle is not None:
            self.idle.cancel()
            self.idle.join()
        return self.is_open

    def advance(self, job: Job) -> Report:
        """The workers' next report. Until they have started, it says so at intervals."""
        self.answer = self.answer or self.mailbox.order.remote(job)
        while not ray.wait([self.answer], timeout=_POLL_SECONDS)[0]:
            if not self.thread.is_alive():
                raise RuntimeError(f"The worker group has stopped: {self.error}")
            if not self.answered:
                return Report(state="waiting")
        report, self.answer, self.answered = ray.get(self.answer), None, True
        self.idle = threading.Timer(_IDLE_SECONDS, self.close)
        self.idle.daemon = True
        self.idle.start()
        return report

    def close(self) -> None:
        self.is_open = False
        ray.kill(self.mailbox)

    def _run(self, assignment: Assignment) -> None:
        plan = assignment.plan
        # NCCL refuses two workers on one card, and a lone worker has nothing to exchange.
        backend = "nccl" if plan.gpus == 1 and plan.workers > 1 else "gloo"
        try:
            with tempfile.TemporaryDirectory(prefix="ktray-") as unused_storage:
                TorchTrainer(
                    _serve,
                    train_loop_config={"assignment": assignment, "mailbox": self.mailbox},
                    torch_config=TorchConfig(backend=backend),
                    scaling_config=ScalingConfig(
                        num_workers=plan.workers,
                        use_gpu=plan.gpus > 0,
                        resources_per_worker={"CPU": plan.cpus, "GPU": plan.gpus},
                    ),
                    run_config=RunConfig(storage_path=unused_storage),
                ).fit()
        except Exception as error:  # `advance` raises it, and Tune then tries the job again.
            self.error = str(error)


def _this_node() -> dict[str, str]:
    return {"ray.io/node-id": ray.get_runtime_context().get_node_id()}


def _serve(config: dict[str, Any]) -> None:
    """Each worker's loop. The first worker reports for all, and any worker reports its fault."""
    worker = config["assignment"].take_up(ray.train.torch.get_device())
    rank = ray.train.get_context().get_world_rank()
    attempt, answer = None, None
    with suppress(ray.exceptions.RayActorError):  # The mailbox is killed to close the group.
        while job := ray.get(config["mailbox"].next_order.remote(rank, answer)):
            if attempt is None or attempt.job != job:
                attempt = Attempt(worker, job)
            report = attempt.advance()
            answer = report if rank == 0 or report.error else None
            if report.state != "running":
                attempt = None
    if ray.train.get_context().get_world_size() > 1:
        raise RuntimeError("closed")  # Ray Train then ends workers that wait in an exchange.
