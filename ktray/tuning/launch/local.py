"""The `local` launcher: fits run in this process, without Ray, where a debugger can reach them.

A fit is one training run, such as a trial.
"""

import socket
from collections import deque
from collections.abc import Callable

from ktray.errors import DeviceError
from ktray.training.devices import claim_gpu, gpu_memory_bytes, using_threads
from ktray.training.learner import FitPlan
from ktray.tuning.launch.placement import Placement
from ktray.tuning.launch.resources import Node, TrialResources, this_machine
from ktray.tuning.launch.worker import GpuLost, Place, Worker, format_traceback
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
    placement = Placement(search, scheduler, announce, is_cluster=False)
    placement.nodes = [_this_process_as_node(search, placement)]

    turns: deque[tuple[FitPlan, Worker]] = deque()
    with using_threads(max(int(search.settings.cpus_per_worker), 1)):
        while True:
            while next_fit := placement.next_fit():
                plan, resources = next_fit
                turns.append((plan, _new_worker(search, resources)))
            if not turns:
                break
            plan, worker = turns.popleft()
            is_worker_done = _take_turn(scheduler, placement, plan, worker)
            if not is_worker_done:
                turns.append((plan, worker))
            tick()


def _this_process_as_node(search: PreparedSearch, placement: Placement) -> Node:
    """Return a node with CPUs for the fits that may take turns, and the first GPU if it works."""
    cpus = (search.settings.max_concurrent or 1) * search.settings.cpus_per_worker
    if not search.wants_gpus or not this_machine().gpus:
        return Node(cpus, gpus=0)
    try:
        claim_gpu()
    except DeviceError as error:
        if placement.remedies.try_to_give_up_gpus(error):
            return Node(cpus, gpus=0)
        raise
    return Node(cpus, gpus=1, gpu_memory=gpu_memory_bytes())


def _new_worker(search: PreparedSearch, resources: TrialResources) -> Worker:
    return Worker(
        folder=search.folder,
        data=search.data.training,
        node=socket.gethostname(),
        place=Place(),
        gpu=0 if resources.gpus else None,
    )


def _take_turn(
    scheduler: SearchScheduler, placement: Placement, plan: FitPlan, worker: Worker
) -> bool:
    """Set a fit up or train its next epoch, and return whether the worker is done with it."""
    try:
        return placement.on_result(plan, worker.advance(plan))
    except GpuLost as error:  # There is no other process to take the GPU over.
        lost = DeviceError(f"This process can no longer use its GPU. The cause: {error}")
        can_go_on = placement.remedies.try_to_give_up_gpus(lost)
        # This reports a broken GPU, so the fit starts again on CPUs if the GPU is optional.
        report = scheduler.report_of_lost_worker(plan, str(error), format_traceback(error))
        placement.on_result(plan, report)
        if not can_go_on:
            raise lost from error
        return True
