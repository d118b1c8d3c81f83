"""A worker's side of a search, an epoch at a time. Every launcher runs it."""

import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal

import torch
from safetensors import SafetensorError

from ktray.errors import DeviceError, KtrayError, StorageError
from ktray.models.registry import describe_fault
from ktray.runs.folder import RunFolder
from ktray.runs.weights import write_fit
from ktray.sequences.encoded import TrainingData
from ktray.training.curves import Epoch
from ktray.training.devices import claim_gpu, is_lost
from ktray.training.distributed import DistributedContext, PeerLost
from ktray.training.fitting import start_learner
from ktray.training.learner import FitPlan, Learner

_SECONDS_AT_RISK = 25  # the most work that goes without a checkpoint, unless an epoch is longer


class GpuLost(RuntimeError):
    """Every later call to the GPU in this process would fail, so the worker must end."""


@dataclass(frozen=True, kw_only=True)
class TrialResult:
    """A worker sends one when it has set a fit up, and one after each epoch."""

    state: Literal["waiting", "running", "complete", "failed"]  # `waiting` for workers to start
    curve: Sequence[Epoch] = ()
    seconds: float = 0.0
    error: str = ""
    fatal: KtrayError | None = None  # a fault of the node and not of the fit, which ends the search
    place: str = ""  # where and how the worker trains, as a sentence
    warnings: Sequence[str] = ()


@dataclass(kw_only=True)
class Worker:
    folder: RunFolder
    data: TrainingData
    node: str
    gpu: int | None = None  # the index of the card that it was granted

    def __post_init__(self) -> None:
        self._device: torch.device | None = None
        self._plan: FitPlan | None = None
        self._learner: Learner | None = None
        self._began = self._saved = self._earlier_seconds = 0.0

    def advance(self, plan: FitPlan) -> TrialResult:
        """Set a new fit up, or run one epoch. A fault is reported, so that the worker can go on."""
        try:
            if plan.key != (self._plan and self._plan.key) or self._learner is None:
                self._set_up(plan)
                return self._result(state="running")
            return self._result(state=self._run_epoch(plan, self._learner))
        except PeerLost:
            raise  # The group ends, and the fit is tried again from its checkpoint.
        except (StorageError, DeviceError) as error:
            return self._result(state="failed", fatal=type(error)(f"On node {self.node}: {error}"))
        except Exception as error:  # Running out of memory, and any mistake in a user's model.
            reason = str(error) if isinstance(error, KtrayError) else describe_fault(error)
            if self._device is not None and is_lost(self._device):
                raise GpuLost(reason) from error
            return self._result(state="failed", error=" ".join(reason.split())[:500])

    def _set_up(self, plan: FitPlan) -> None:
        self._plan, self._learner, self._earlier_seconds = plan, None, 0.0
        self._began = self._saved = time.monotonic()
        if self._device is None:
            if not self.folder.exists():
                raise StorageError(
                    f"{self.folder.root} is missing. All nodes must share --results."
                )
            self._device = torch.device("cpu") if self.gpu is None else claim_gpu(self.gpu)
        learner = start_learner(plan, self.data, self._device)
        if checkpoint := self.folder.checkpoint(plan.key).read_if_there():
            with suppress(SafetensorError):  # A damaged checkpoint costs only its epochs.
                learner.restore(checkpoint)
        self._learner, self._earlier_seconds = learner, sum(e.seconds for e in learner.curve)

    def _run_epoch(self, plan: FitPlan, learner: Learner) -> str:
        """The fit's state afterwards. The first worker of a group does the writing."""
        if not learner.finished:
            learner.run_epoch()
        now, group = time.monotonic(), DistributedContext.current()
        another = learner.curve[-1].seconds
        is_late = plan.is_late(learner.curve, now - self._began, time.time())
        ended = learner.finished or group.gather(is_late)[0]
        at_risk = now - self._saved + another
        if (
            group.rank == 0
            and ended
            and plan.objective.best_merit(learner.curve) >= plan.keep_above
        ):
            write_fit(learner.fitted(), self.folder.fit(plan.key))
        elif group.rank == 0 and not ended and at_risk > _SECONDS_AT_RISK:
            self.folder.checkpoint(plan.key).write_bytes(learner.checkpoint())
            self._saved = now
        return "complete" if ended else "running"

    def _result(self, **outcome: Any) -> TrialResult:
        seconds = self._earlier_seconds + time.monotonic() - self._began
        if (learner := self._learner) is None or self._device is None:
            return TrialResult(**outcome, seconds=seconds)
        if outcome["state"] != "running":
            self._learner = None
        threads = torch.get_num_threads()
        return TrialResult(
            **outcome,
            curve=tuple(learner.curve),
            seconds=seconds,
            place=f"Node {self.node} trains on {self._device.type} with the {learner.kernels} "
            f"kernels and {threads} thread{'s' * (threads > 1)} a worker.",
            warnings=learner.warnings,
        )
