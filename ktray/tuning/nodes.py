"""Questions to a running cluster: what it has, what it may get, and what its nodes can reach."""

import uuid

import ray
from ray._private.state import state as cluster_state
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from ktray.errors import InputError, KtrayError
from ktray.storage import Location
from ktray.tuning.resources import Capacity, Nodes

_PROBE_SECONDS = 120
_UNLIMITED = 1000


def survey() -> Capacity:
    present = [
        Nodes(node["Resources"].get("CPU", 0), node["Resources"].get("GPU", 0))
        for node in ray.nodes()
        if node["Alive"]
    ]
    config = cluster_state.get_cluster_config()  # the autoscaler's, which has no public form
    scalable = [
        Nodes(
            group.resources.get("CPU", 0),
            group.resources.get("GPU", 0),
            group.max_count if group.max_count >= 0 else _UNLIMITED,
        )
        for group in (config.node_group_configs if config else ())
    ]
    return Capacity(present, scalable)


def check_shared(folder: Location) -> None:
    """Have every other node that can train write into `folder`, and look for what it wrote."""
    here = ray.get_runtime_context().get_node_id()
    others = [
        node
        for node in ray.nodes()
        if node["Alive"] and node["Resources"].get("CPU") and node["NodeID"] != here
    ]
    marks = [folder / f".probe-{uuid.uuid4().hex}" for _ in others]
    answers = [
        ray.remote(_leave_mark)
        .options(num_cpus=0, scheduling_strategy=NodeAffinitySchedulingStrategy(n["NodeID"], False))
        .remote(mark)
        for n, mark in zip(others, marks, strict=True)
    ]
    try:
        for node, mark, answer in zip(others, marks, answers, strict=True):
            _check_answer(node["NodeManagerAddress"], mark, answer)
    finally:
        for mark in marks:
            mark.delete()


def _leave_mark(mark: Location) -> str:
    """Returns what went wrong, if anything. It makes no folder where the run's is missing."""
    try:
        if not mark.parent.exists():
            return "the run folder is not there"
        mark.write_bytes(b"")
    except KtrayError as error:
        return str(error)
    return ""


def _check_answer(node: str, mark: Location, answer: "ray.ObjectRef[str]") -> None:
    try:
        problem = ray.get(answer, timeout=_PROBE_SECONDS)
    except (ray.exceptions.RayTaskError, ray.exceptions.RaySystemError) as error:
        raise InputError(
            f"Node {node} cannot run ktray: {str(error).strip().splitlines()[-1]}. "
            "Install it on every node, or submit the job with --working-dir."
        ) from error
    except ray.exceptions.RayError:
        return  # The node has gone or is slow. Its workers check again before they train.
    if not problem and not mark.exists():
        problem = "what it writes there is not seen here"
    if problem:
        raise InputError(
            f"Node {node} does not share {mark.parent.parent}: {problem}. Give --results (or "
            "KTRAY_RESULTS) a folder that every node mounts, or an s3:// URI."
        )
