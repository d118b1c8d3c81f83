"""The `local` launcher: fits run in this process, without Ray, where a debugger can reach them.

A fit is one training run, such as a trial.
"""

import socket
from collections import deque
from collections.abc import Callable

import torch

from ktray.errors import DeviceError
from ktray.models.registry import find_model
from ktray.training.learner import FitPlan
from ktray.tuning.launch.resources import TrialResources, this_machine, trial_resources
from ktray.tuning.launch.worker import GpuLost, Worker, format_traceback
from ktray.tuning.preparation import PreparedSearch
from ktray.tuning.scheduler import SearchScheduler


def run_locally(
    search: PreparedSearch,
    scheduler: SearchScheduler,
    tick: Callable[[], None],
    announce: Callable[[TrialResources, int], None],
) -> None:
    """Run all fits of the search. With `--max-concurrent`, that many take turns, an epoch each.

    `tick` is called after each epoch, and raises to stop the search. `announce` is told the
    resources of a fit, and how many fits run at once.
    """
    settings = search.settings
    resources = trial_resources(settings, [this_machine()], search.workload, search.uses_gpu)
    most_at_once = settings.max_concurrent or 1
    announce(resources, most_at_once)

    turns: deque[tuple[FitPlan, Worker]] = deque()
    callers_threads = torch.get_num_threads()
    torch.set_num_threads(max(int(resources.cpus), 1))
    try:
        while turns or scheduler.has_work():
            while len(turns) < most_at_once and (plan := scheduler.suggest()):
                turns.append((plan, _new_worker(search, resources, plan)))
            if not turns:  # --time-limit ran out between `has_work` and `suggest`.
                break
            plan, worker = turns.popleft()
            has_ended = _take_turn(scheduler, plan, worker)
            if not has_ended:
                turns.append((plan, worker))
            tick()
    finally:
        torch.set_num_threads(callers_threads)


def _new_worker(search: PreparedSearch, resources: TrialResources, plan: FitPlan) -> Worker:
    """Make a worker in this process, on the first GPU if one is offered and the model uses it."""
    uses_gpu = resources.gpus > 0 and find_model(plan.config.model).uses_gpu
    return Worker(
        folder=search.folder,
        data=search.data.training,
        node=socket.gethostname(),
        gpu=0 if uses_gpu else None,
    )


def _take_turn(scheduler: SearchScheduler, plan: FitPlan, worker: Worker) -> bool:
    """Set a fit up or train its next epoch, and return whether it has ended."""
    try:
        result = worker.advance(plan)
    except GpuLost as error:  # There is no other process to take over, so the search ends too.
        scheduler.on_worker_lost(plan, str(error), again=False, traceback=format_traceback(error))
        raise DeviceError(
            f"This process can no longer use its GPU. Resume in a new one. The cause: {error}"
        ) from error
    return scheduler.on_result(plan, result)
