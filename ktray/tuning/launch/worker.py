"""Train the fits of a search, an epoch at a time. This same worker runs with Ray and without.

A fit is one training run, such as a trial. A `FitPlan` describes it, and a `Learner` holds its
model, its optimiser and its learning curve.
"""

import time
import traceback
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import torch
from safetensors import SafetensorError

from ktray.errors import DeviceError, InstallationError, KtrayError, StorageError, without_secrets
from ktray.models.faults import describe_fault
from ktray.runs.folder import RunFolder
from ktray.runs.weights import write_fit
from ktray.sequences.encoded import TrainingData
from ktray.training.curves import Epoch
from ktray.training.devices import (
    GpuFault,
    claim_gpu,
    classify_gpu_fault,
    is_lost,
    release_gpu_memory,
)
from ktray.training.distributed import DistributedContext, PeerLost
from ktray.training.fitting import start_learner
from ktray.training.learner import FitPlan, Learner

_SECONDS_AT_RISK = 25  # the most work that goes without a checkpoint, unless an epoch is longer
_CLAIM_SECONDS = 10  # how long a GPU that is full or busy is waited for
_MOST_ERROR_CHARACTERS = 500  # of the one-line error in trials.csv

_ReportedState = Literal["waiting", "running", "complete", "failed"]


class GpuLost(RuntimeError):
    """Every later call to the GPU in this process would fail, so the worker must end."""


class Place(NamedTuple):
    """Where a worker runs, by Ray's names. They are empty without Ray, and without a GPU."""

    node_id: str = ""
    gpu_id: str = ""


@dataclass(frozen=True, kw_only=True)
class FitReport:
    """A worker's report on a fit. It sends one after setting the fit up, and after each epoch."""

    state: _ReportedState  # "waiting" means that the fit's workers have yet to start
    curve: Sequence[Epoch] = ()  # all epochs so far
    seconds: float = 0.0  # that the fit has taken so far
    error: str = ""  # why the fit has failed, on one line
    traceback: str = ""  # of that error, whole
    fatal: KtrayError | None = None  # a fault of the node and not of the fit, which ends the search
    gpu_fault: GpuFault | None = None  # set if the fit may succeed with other hardware
    place: Place | None = None
    hardware: str = ""  # a sentence that names the worker's node, device, kernels and threads
    warnings: Sequence[str] = ()


class Worker:
    """Trains one fit at a time, and keeps its learner from one call of `advance` to the next."""

    def __init__(
        self, *, folder: RunFolder, data: TrainingData, node: str, place: Place, gpu: int | None
    ) -> None:
        """`node` names this machine in messages. `gpu` is the index of the card to use, if any."""
        self.folder = folder
        self.data = data
        self.node = node
        self.place = place
        self.gpu = gpu
        self._device: torch.device | None = None  # claimed at the first fit

        # Of the current fit:
        self._fit_key: str | None = None
        self._learner: Learner | None = None
        self._began_at = 0.0
        self._checkpointed_at = 0.0
        self._restored_seconds = 0.0  # of the epochs that came from a checkpoint

    def advance(self, plan: FitPlan) -> FitReport:
        """Set the fit up if it is new to this worker, or else run its next epoch.

        An error in the fit is reported and not raised, so that the worker can take another fit.
        """
        report = self._try_to_advance(plan)
        if report.state != "running":
            self._drop_learner()
        return report

    def _try_to_advance(self, plan: FitPlan) -> FitReport:
        try:
            if self._learner is None or plan.key != self._fit_key:
                self._set_up(plan)
                return self._report("running")
            has_ended = self._run_epoch(plan, self._learner)
            return self._report("complete" if has_ended else "running")
        except PeerLost:
            # Another data-parallel worker of this fit has died. The whole group of workers ends,
            # and a new one goes on from the checkpoint.
            raise
        except (StorageError, DeviceError, InstallationError) as error:
            fatal = type(error)(f"On node {self.node}: {error}")
            return replace(self._report_failure(error), fatal=fatal)
        except Exception as error:  # Running out of memory, and any mistake in a user's model.
            return self._report_failure(error)

    def _set_up(self, plan: FitPlan) -> None:
        """Build the fit's learner, and restore its checkpoint if there is one."""
        self._fit_key = plan.key
        self._drop_learner()  # A worker is not told if its last fit was pruned.
        self._restored_seconds = 0.0
        self._began_at = time.monotonic()
        self._checkpointed_at = self._began_at
        if self._device is None:
            self._check_shared_folder()
            self._device = torch.device("cpu") if self.gpu is None else _claim_when_free(self.gpu)

        learner = start_learner(plan, self.data, self._device)
        checkpoint = self.folder.checkpoint(plan.key).read_if_exists()
        if checkpoint:
            with suppress(SafetensorError):  # A damaged checkpoint costs only its epochs.
                learner.restore(checkpoint)
        self._learner = learner
        self._restored_seconds = sum(epoch.seconds for epoch in learner.curve)

    def _drop_learner(self) -> None:
        """Free the memory of the last fit. Other workers may need it, if they share the GPU."""
        self._learner = None
        if self.gpu is not None:
            release_gpu_memory()

    def _check_shared_folder(self) -> None:
        if not self.folder.exists():
            raise StorageError(f"{self.folder.root} is missing. All nodes must share --results.")

    def _run_epoch(self, plan: FitPlan, learner: Learner) -> bool:
        """Train an epoch, store the weights or a checkpoint if due, and tell if the fit is over."""
        if not learner.finished:
            learner.run_epoch()
        now = time.monotonic()
        group = DistributedContext.current()

        has_ended = learner.finished
        if not has_ended:
            is_late = plan.is_late(learner.curve, now - self._began_at, time.time())
            # Data-parallel workers must stop together, so all go by the first one's clock.
            has_ended = group.gather(is_late)[0]
        if group.rank != 0:  # The first worker does the writing.
            return has_ended

        if has_ended:
            # Only a model's three best trials can be exported, so worse ones are not stored.
            is_worth_storing = plan.objective.best_merit(learner.curve) >= plan.keep_above
            if is_worth_storing:
                write_fit(learner.fitted(), self.folder.fit(plan.key))
            return True
        # The seconds of training that a crash would lose, if the checkpoint waited another epoch.
        at_risk_after_next_epoch = now - self._checkpointed_at + learner.curve[-1].seconds
        if at_risk_after_next_epoch > _SECONDS_AT_RISK:
            with suppress(StorageError):  # Without it, a crash would only lose more epochs.
                self.folder.checkpoint(plan.key).write_bytes(learner.checkpoint())
            self._checkpointed_at = now
        return False

    def _report_failure(self, error: Exception) -> FitReport:
        """Report the fit as failed, or raise GpuLost if the error has left the GPU unusable."""
        reason = str(error) if isinstance(error, KtrayError) else describe_fault(error)
        reason = without_secrets(reason)  # Once it is cut short, a secret may not be recognised.
        if self._device is not None and is_lost(self._device):
            raise GpuLost(reason) from error
        one_line = " ".join(reason.split())[:_MOST_ERROR_CHARACTERS]
        return replace(
            self._report("failed"),
            error=one_line,
            traceback=format_traceback(error),
            gpu_fault=None if self.gpu is None else classify_gpu_fault(error),
        )

    def _report(self, state: _ReportedState) -> FitReport:
        """Describe the current fit."""
        seconds = self._restored_seconds + time.monotonic() - self._began_at
        learner = self._learner
        if learner is None or self._device is None:  # Setting the fit up has failed.
            return FitReport(state=state, seconds=seconds, place=self.place)

        thread_count = torch.get_num_threads()
        threads = "1 thread" if thread_count == 1 else f"{thread_count} threads"
        return FitReport(
            state=state,
            curve=tuple(learner.curve),
            seconds=seconds,
            place=self.place,
            hardware=f"Node {self.node} trains on {self._device.type} with the {learner.kernels} "
            f"kernels and {threads} per worker.",
            warnings=learner.warnings,
        )


def _claim_when_free(gpu_index: int) -> torch.device:
    """Claim a GPU, and wait a little if it is full or busy: its last worker may still be ending."""
    deadline = time.monotonic() + _CLAIM_SECONDS
    while True:
        try:
            return claim_gpu(gpu_index)
        except DeviceError as error:
            if classify_gpu_fault(error) == GpuFault.BROKEN or time.monotonic() >= deadline:
                raise
        time.sleep(1)


def format_traceback(error: BaseException) -> str:
    """Return an error's whole traceback, with its causes, and without the secrets of any URI."""
    return without_secrets("".join(traceback.format_exception(error)))
