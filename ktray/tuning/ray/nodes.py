"""This module keeps track of a cluster's nodes. It runs in the driver.

Each node that joins is sent a small task, the `probe`. The node is ready for trials once the probe
has shown that it can import ktray, write to the run folder, and use its GPU. If the probe
takes very long, as when other jobs hold the GPUs, the node's CPUs are used until it has ended.
"""

import math
import time
import uuid
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from ktray.errors import DeviceError, InputError
from ktray.storage import Location
from ktray.tuning.launch.resources import Node
from ktray.tuning.ray.probe import GpuCheck, ProbeResult, probe

_PROBE_PATIENCE_SECONDS = 120
_PROBE_GPU_SHARE = 0.01  # Any share is enough for Ray to show the task a GPU.


@dataclass(frozen=True)
class _PendingProbe:
    """A probe that has been sent to a node."""

    result: "ray.ObjectRef[ProbeResult]"
    marker: Location  # the file that the node is to write in the run folder
    sent_at: float


class ClusterNodes:
    """The cluster's nodes as of the last `refresh`. A node without CPUs is only in `alive_ids`."""

    def __init__(
        self,
        run_folder: Location,
        wants_gpus: bool,
        give_up_gpus: Callable[[DeviceError], bool],
        delete_later: Callable[[Location], None],
        say_once: Callable[[str], None],
    ) -> None:
        """`give_up_gpus` hears of a GPU that cannot be used, and tells if the search can go on.

        `delete_later` deletes a file in the background, as an object store takes a second for it.
        """
        self.alive_ids: list[str] = []
        self.ready: list[Node] = []  # nodes that have passed their probe
        self.joining: list[Node] = []  # nodes whose probe is still running
        self._run_folder = run_folder
        self._wants_gpus = wants_gpus
        self._give_up_gpus = give_up_gpus
        self._say_once = say_once
        self._delete_later = delete_later
        self._pending: dict[str, _PendingProbe] = {}  # by node id
        # By node id, for each node that has passed. It is 0 if no GPU was measured.
        self._gpu_memory_of_passed: dict[str, float] = {}

    def refresh(self) -> None:
        """List the nodes again, and probe those that have not passed yet.

        Raise if a node cannot run ktray, reach the run folder or use its GPU.
        """
        alive = {record["NodeID"]: record for record in ray.nodes() if record["Alive"]}
        self.alive_ids = sorted(alive)
        self.ready = []
        self.joining = []
        for node_id, record in alive.items():
            resources = record["Resources"]
            node = Node(
                cpus=resources.get("CPU", 0),
                gpus=resources.get("GPU", 0),
                memory=resources.get("memory", math.inf),
                id=node_id,
            )
            if not node.cpus:
                continue
            if node_id in self._pending:
                self._poll_probe(node_id, record["NodeManagerAddress"])
            elif node_id not in self._gpu_memory_of_passed:
                self._start_probe(node_id, with_gpu=self._wants_gpus and node.gpus > 0)

            if node_id in self._gpu_memory_of_passed:
                gpu_memory = self._gpu_memory_of_passed[node_id]
                gpus = node.gpus if gpu_memory else 0
                self.ready.append(replace(node, gpus=gpus, gpu_memory=gpu_memory))
            elif self._is_probe_overdue(node_id):
                self._say_once(
                    f"Node {record['NodeManagerAddress']} is slow to answer, or other jobs hold "
                    "its GPUs. Until it answers, only its CPUs are used."
                )
                self.ready.append(replace(node, gpus=0, gpu_memory=0))
            else:
                self.joining.append(node)

    def close(self) -> None:
        """Cancel the probes that are still running."""
        for pending in self._pending.values():
            ray.cancel(pending.result, force=True)

    def _is_probe_overdue(self, node_id: str) -> bool:
        return time.monotonic() - self._pending[node_id].sent_at > _PROBE_PATIENCE_SECONDS

    def _start_probe(self, node_id: str, *, with_gpu: bool) -> None:
        """Send the probe to a node. The driver's own passes at once, unless a GPU needs a check."""
        is_drivers_node = node_id == ray.get_runtime_context().get_node_id()
        if is_drivers_node and not with_gpu:
            self._gpu_memory_of_passed[node_id] = 0  # passed, with no GPU measured
            return
        task: Any = ray.remote(
            num_cpus=0,
            num_gpus=_PROBE_GPU_SHARE if with_gpu else 0,
            # With 1, the process ends after the task, and so frees its GPU memory. 0 is no limit.
            max_calls=1 if with_gpu else 0,
        )(probe)
        on_that_node = NodeAffinitySchedulingStrategy(node_id, soft=False)
        # The node writes this file. If the driver then sees it, the two share the run folder.
        marker = self._run_folder / f".probe-{uuid.uuid4().hex}"
        result = task.options(scheduling_strategy=on_that_node).remote(marker, with_gpu)
        self._pending[node_id] = _PendingProbe(result, marker, time.monotonic())

    def _poll_probe(self, node_id: str, address: str) -> None:
        """Let a node pass if its probe has succeeded. Raise if the probe has failed."""
        pending = self._pending[node_id]
        finished, _ = ray.wait([pending.result], timeout=0)
        if not finished:
            return
        del self._pending[node_id]
        try:
            gpu = self._check_probe(pending, address)
        finally:
            self._delete_later(pending.marker)
        if gpu.error:
            has_given_up = self._give_up_gpus(DeviceError(gpu.error))
            # A card that has told its size is only busy. A fit that finds it still busy is retried.
            is_only_busy = gpu.memory > 0
            if not has_given_up and not is_only_busy:
                raise DeviceError(f"On node {address}: {gpu.error}")
        self._gpu_memory_of_passed[node_id] = gpu.memory

    def _check_probe(self, pending: _PendingProbe, address: str) -> GpuCheck:
        """Return what a finished probe has found of the GPU.

        Raise if the node cannot run ktray or reach the run folder.
        """
        try:
            result = ray.get(pending.result)
        except (ray.exceptions.RayTaskError, ray.exceptions.RaySystemError) as error:
            last_line = str(error).strip().splitlines()[-1]
            raise InputError(
                f"Node {address} cannot run ktray: {last_line}. "
                "Install it on every node, or submit the job with --working-dir."
            ) from error
        except ray.exceptions.WorkerCrashedError:  # Ray has already tried the probe four times.
            return GpuCheck(error="The process that checks the node has crashed.")
        except ray.exceptions.RayError:  # The node is leaving the cluster.
            return GpuCheck()

        # The marker is the file that the probe wrote in the run folder.
        if result.storage_error or not pending.marker.exists():
            problem = result.storage_error or "what it writes there is not seen here"
            raise InputError(
                f"Node {address} does not share {self._run_folder.parent}: {problem}. Give "
                "--results (or KTRAY_RESULTS) a folder that every node mounts, or an s3:// URI."
            )
        return result.gpu
