"""The recipes in `cluster/` as Ray would meet them, read from the shipped files."""

import re
import shlex
from dataclasses import dataclass
from pathlib import Path

import yaml

CLUSTER = Path(__file__).parents[2] / "cluster"
KUBERAY = ("ray-cluster.yaml", "ray-job.yaml")
RECIPES = (*KUBERAY, "vm-cluster.yaml")
BARE_COMMAND = "python -m ktray.search --model sakt"


@dataclass(frozen=True)
class Group:
    """Nodes of one kind, with what each offers to Ray."""

    name: str
    cpus: int
    gpus: int
    min_nodes: int
    max_nodes: int
    environment: dict[str, str]  # the image's, then the manifest's


@dataclass(frozen=True)
class Recipe:
    # Each as the head's /bin/sh gets it: `ray job submit -- *shlex.split(entrypoint)` sends it so.
    entrypoints: tuple[str, ...]
    head: Group
    workers: tuple[Group, ...]

    @property
    def environment(self) -> dict[str, str]:
        """The driver's. Its paths (HOME, KTRAY_RESULTS and the caches) are the cluster's own."""
        return self.head.environment


def read_recipe(name: str) -> Recipe:
    """A standing cluster's entrypoint is the command that the manual submits to it."""
    if name in KUBERAY:
        spec = cluster_spec(name)
        workers = tuple(map(_pod_group, spec["workerGroupSpecs"]))
        entrypoint = load(name)["spec"].get("entrypoint", BARE_COMMAND)
        return Recipe((entrypoint,), _pod_group(spec["headGroupSpec"]), workers)
    config = load(name)
    groups = {kind: _vm_group(config, kind) for kind in config["available_node_types"]}
    head = groups.pop(config["head_node_type"])
    return Recipe((BARE_COMMAND,), head, tuple(groups.values()))


def load(name: str) -> dict:
    return yaml.safe_load((CLUSTER / name).read_text(encoding="utf-8"))


def cluster_spec(name: str) -> dict:
    spec = load(name)["spec"]
    return spec.get("rayClusterSpec", spec)


def image_environment() -> dict[str, str]:
    dockerfile = (CLUSTER / "Dockerfile").read_text(encoding="utf-8").replace("\\\n", " ")
    lines = re.findall(r"^ENV (.*)", dockerfile, re.MULTILINE)
    return dict(pair.split("=", 1) for line in lines for pair in shlex.split(line))


def _pod_group(group: dict) -> Group:
    (container,) = group["template"]["spec"]["containers"]
    limits = container["resources"]["limits"]
    start = group["rayStartParams"]
    return Group(
        name=group.get("groupName", "head"),
        cpus=int(start.get("num-cpus", limits["cpu"])),
        gpus=int(start.get("num-gpus", limits.get("nvidia.com/gpu", 0))),
        min_nodes=group.get("minReplicas", 1),
        max_nodes=group.get("maxReplicas", 1),
        environment=image_environment() | {e["name"]: e["value"] for e in container["env"]},
    )


def _vm_group(config: dict, name: str) -> Group:
    node = config["available_node_types"][name]
    docker = config["docker"]
    is_head = name == config["head_node_type"]
    node_options = docker.get("head_run_options" if is_head else "worker_run_options", [])
    variables = re.findall(r"--env (\w+)=(\S+)", " ".join([*docker["run_options"], *node_options]))
    return Group(
        name=name,
        cpus=node["resources"]["CPU"],
        gpus=node["resources"].get("GPU", 0),
        min_nodes=1 if is_head else node["min_workers"],
        max_nodes=1 if is_head else node["max_workers"],
        environment=image_environment() | dict(variables),
    )
