"""The nodes of a running cluster. Each counts once it has shown that it can take part."""

import math
import time
import uuid
from dataclasses import dataclass, replace
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from ktray.errors import DeviceError, InputError
from ktray.storage import Location
from ktray.tuning.launch.resources import Node
from ktray.tuning.ray.probe import probe

_PROBE_SECONDS = 120


@dataclass(frozen=True)
class _Probe:
    answer: "ray.ObjectRef[tuple[str, float]]"
    mark: Location
    sent: float


class Nodes:
    def __init__(self, folder: Location, wants_gpus: bool) -> None:
        self.folder, self.wants_gpus = folder, wants_gpus
        self.alive: list[str] = []  # the ids of all nodes, ready or not
        self.ready: list[Node] = []
        self.joining: list[Node] = []
        self._probes: dict[str, _Probe] = {}
        self._gpu_memory: dict[str, float] = {}  # of each node that has passed

    def survey(self) -> None:
        """It raises if a node cannot run ktray, reach the run folder or use its GPU."""
        alive = {node["NodeID"]: node for node in ray.nodes() if node["Alive"]}
        self.alive, self.ready, self.joining = sorted(alive), [], []
        for name, found in alive.items():
            has = found["Resources"]
            node = Node(has.get("CPU", 0), has.get("GPU", 0), has.get("memory", math.inf))
            if node.cpus and name not in self._gpu_memory:
                self._examine(name, found["NodeManagerAddress"], self.wants_gpus and node.gpus > 0)
            if name in self._gpu_memory:
                self.ready.append(replace(node, gpu_memory=self._gpu_memory[name]))
            elif node.cpus:
                self.joining.append(node)

    def close(self) -> None:
        for pending in self._probes.values():
            ray.cancel(pending.answer, force=True)

    def _examine(self, name: str, address: str, with_gpu: bool) -> None:
        if name == ray.get_runtime_context().get_node_id() and not with_gpu:
            self._gpu_memory[name] = 0
        elif name not in self._probes:
            mark = self.folder / f".probe-{uuid.uuid4().hex}"
            there = NodeAffinitySchedulingStrategy(name, soft=False)
            task: Any = ray.remote(num_cpus=0, num_gpus=0.01 * with_gpu, max_calls=with_gpu)(probe)
            answer = task.options(scheduling_strategy=there).remote(mark, with_gpu)
            self._probes[name] = _Probe(answer, mark, time.monotonic())
        elif ray.wait([(sent := self._probes[name]).answer], timeout=0)[0]:
            try:
                self._gpu_memory[name] = _verdict(address, self._probes.pop(name))
            finally:
                sent.mark.delete()
        elif time.monotonic() - sent.sent > _PROBE_SECONDS:  # Its workers check before they train.
            ray.cancel(self._probes.pop(name).answer, force=True)
            self._gpu_memory[name] = 0


def _verdict(address: str, answered: _Probe) -> float:
    """The memory of the node's GPU."""
    try:
        problem, gpu_memory = ray.get(answered.answer)
    except (ray.exceptions.RayTaskError, ray.exceptions.RaySystemError) as error:
        if isinstance(cause := getattr(error, "cause", None), DeviceError):
            raise DeviceError(f"On node {address}: {cause}") from None
        raise InputError(
            f"Node {address} cannot run ktray: {str(error).strip().splitlines()[-1]}. "
            "Install it on every node, or submit the job with --working-dir."
        ) from error
    except ray.exceptions.RayError:
        return 0  # The node has gone.
    if problem or not answered.mark.exists():
        raise InputError(
            f"Node {address} does not share {answered.mark.parent.parent}: "
            f"{problem or 'what it writes there is not seen here'}. Give --results (or "
            "KTRAY_RESULTS) a folder that every node mounts, or an s3:// URI."
        )
    return gpu_memory
