"""A worker's side of a job, an epoch at a time. Both launchers run this, and it knows no Ray."""

import time
from dataclasses import dataclass
from typing import Any

import torch

from ktray.errors import KtrayError, StorageError
from ktray.models.registry import describe_fault
from ktray.runs.folder import RunFolder
from ktray.runs.weights import ValidatedFit
from ktray.training.checkpoint import restore_checkpoint, save_checkpoint
from ktray.training.curves import best_auc
from ktray.training.fit import Fit, FitPlan, TrainingData
from ktray.training.settings import Recipe
from ktray.training.team import TeammateLost
from ktray.tuning.jobs import Job, Report

_SECONDS_AT_RISK = 25  # the most work that goes without a checkpoint, unless an epoch is longer


@dataclass(frozen=True, kw_only=True)
class Worker:
    folder: RunFolder
    data: TrainingData
    kernel: str
    device: torch.device
    node: str


class Attempt:
    """One try at a job. It goes on from the job's checkpoint if there is one."""

    def __init__(self, worker: Worker, job: Job) -> None:
        self.worker, self.job = worker, job
        self.fit: Fit | None = None
        self.began = self.saved = time.monotonic()
        self.earlier_seconds = 0.0

    def advance(self) -> Report:
        """Set up, or run one epoch. A fault is reported, so that the worker can go on."""
        try:
            if self.fit is None:
                self._set_up()
                return self._report(state="running")
            return self._report(state="complete" if self._run_epoch(self.fit) else "running")
        except TeammateLost:
            raise  # The group ends, and the job is tried again from its checkpoint.
        except StorageError as error:
            return self._report(state="no storage", error=f"On node {self.worker.node}: {error}")
        except Exception as error:  # Running out of memory, and any mistake in a user's model.
            reason = str(error) if isinstance(error, KtrayError) else describe_fault(error)
            return self._report(state="failed", error=" ".join(reason.split())[:500])

    def _set_up(self) -> None:
        job, worker = self.job, self.worker
        if not worker.folder.exists():
            raise StorageError(f"{worker.folder.root} is missing. All nodes must share --results.")
        plan = FitPlan(
            recipe=Recipe.of(job.reference, job.config),
            fold=job.fold,
            seed=job.seed,
            max_epochs=job.max_epochs,
            kernel=worker.kernel,
        )
        self.fit = Fit(plan, worker.data, worker.device)
        checkpoint = worker.folder.checkpoint(job.key)
        if checkpoint.exists():
            restore_checkpoint(self.fit, checkpoint.read_bytes())
            self.earlier_seconds = sum(epoch.seconds for epoch in self.fit.curve)

    def _run_epoch(self, fit: Fit) -> bool:
        """Whether the job has ended. The first worker of a team does the writing."""
        if not fit.finished:
            fit.run_epoch()
        now, folder = time.monotonic(), self.worker.folder
        ended = fit.finished or fit.team.gather(now - self.began >= self.job.max_seconds)[0]
        if fit.team.rank > 0:
            return ended
        if ended and best_auc(fit.curve) >= self.job.keep_above:
            ValidatedFit(fit.fitted(), fit.best_predictions).write(folder.fit(self.job.key))
        elif not ended and now - self.saved + fit.curve[-1].seconds > _SECONDS_AT_RISK:
            folder.checkpoint(self.job.key).write_bytes(save_checkpoint(fit))
            self.saved = now
        return ended

    def _report(self, **outcome: Any) -> Report:
        return Report(
            **outcome,
            curve=tuple(self.fit.curve) if self.fit else (),
            seconds=self.earlier_seconds + time.monotonic() - self.began,
            node=self.worker.node,
            device=self.worker.device.type,
            kernels=self.fit.ops.path if self.fit else "",
            threads=torch.get_num_threads(),
        )
