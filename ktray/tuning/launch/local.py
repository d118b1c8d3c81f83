"""The `local` launcher: fits run in this process, without Ray, where a debugger can reach them."""

import socket
from collections import deque
from collections.abc import Callable

import torch

from ktray.errors import DeviceError
from ktray.models.registry import find_model
from ktray.training.learner import FitPlan
from ktray.tuning.launch.resources import TrialResources, this_machine, trial_resources
from ktray.tuning.launch.worker import GpuLost, Worker
from ktray.tuning.preparation import Search
from ktray.tuning.scheduler import SearchScheduler


def run_locally(
    search: Search,
    scheduler: SearchScheduler,
    tick: Callable[[], None],
    announce: Callable[[TrialResources, int], None],
) -> None:
    """One fit at a time. With `--max-concurrent`, that many take turns at an epoch each."""
    settings, threads = search.settings, torch.get_num_threads()
    needs = trial_resources(settings, [this_machine()], search.workload, search.uses_gpu)
    announce(needs, limit := settings.max_concurrent or 1)
    turns: deque[tuple[FitPlan, Worker]] = deque()
    torch.set_num_threads(max(int(needs.cpus), 1))
    try:
        while turns or scheduler.has_work():
            while len(turns) < limit and (plan := scheduler.suggest()):
                gpu = 0 if needs.gpus and find_model(plan.config.model).uses_gpu else None
                data, node = search.data.training, socket.gethostname()
                turns.append((plan, Worker(folder=search.folder, data=data, node=node, gpu=gpu)))
            if not turns:  # The time limit has just passed.
                break
            plan, worker = turns.popleft()
            try:
                if not scheduler.on_result(plan, worker.advance(plan)):
                    turns.append((plan, worker))
            except GpuLost as error:
                scheduler.on_worker_lost(plan, str(error), again=False)
                raise DeviceError(f"This process can use its GPU no more: {error}") from error
            tick()
    finally:
        torch.set_num_threads(threads)
