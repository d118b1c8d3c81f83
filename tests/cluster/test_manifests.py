"""The files in `cluster/`, as far as they can be checked without a cluster."""

import importlib.util
import json
import os
import re
import shlex
import subprocess
import sys
import tomllib
from pathlib import Path

import jsonschema
import pytest
import yaml
from packaging.version import Version

from tests.cluster.recipes import (
    CLUSTER,
    KUBERAY,
    RECIPES,
    cluster_spec,
    image_environment,
    load,
    read_recipe,
)

needs_bash = pytest.mark.skipif(sys.platform == "win32", reason="the script is for a Unix shell")


def pods(spec):
    return [g["template"]["spec"] for g in [spec["headGroupSpec"], *spec["workerGroupSpecs"]]]


def refuse_unknown_fields(schema):
    """As `kubectl apply` does; plain JSON Schema would let a misspelt field through."""
    if "properties" in schema and not schema.get("x-kubernetes-preserve-unknown-fields"):
        schema.setdefault("additionalProperties", False)
    for child in [*schema.get("properties", {}).values(), schema.get("items")]:
        if child:
            refuse_unknown_fields(child)


@pytest.mark.parametrize("name", KUBERAY)
def test_manifest_fits_kuberays_schema(name):
    if not (folder := os.environ.get("KUBERAY_CRDS")):
        pytest.skip("set KUBERAY_CRDS to ray-operator/config/crd/bases in a KubeRay checkout")
    manifest = load(name)
    crd = yaml.safe_load(
        Path(folder, f"ray.io_{manifest['kind'].lower()}s.yaml").read_text(encoding="utf-8")
    )
    versions = {f"ray.io/{version['name']}": version for version in crd["spec"]["versions"]}
    schema = versions[manifest["apiVersion"]]["schema"]["openAPIV3Schema"]
    refuse_unknown_fields(schema)
    validator = jsonschema.Draft4Validator(schema)
    validator.validate(manifest)
    manifest["spec"]["misspelt"] = True
    assert not validator.is_valid(manifest)


@pytest.mark.parametrize("name", KUBERAY)
def test_cluster_asks_for_a_token_and_exposes_nothing(name):
    spec = cluster_spec(name)
    assert spec["authOptions"] == {"mode": "token"}
    assert Version(spec["rayVersion"]) >= Version("2.52")  # or KubeRay refuses tokens
    assert spec["headGroupSpec"]["serviceType"] == "ClusterIP"
    assert not spec["headGroupSpec"]["enableIngress"]
    for pod in pods(spec):
        assert not pod.get("hostNetwork")
        assert not any("hostPort" in port for c in pod["containers"] for port in c.get("ports", []))


@pytest.mark.parametrize("name", KUBERAY)
def test_cluster_asks_for_autoscaler_v2_in_a_way_that_kuberay_accepts(name):
    spec = cluster_spec(name)
    assert spec["autoscalerOptions"]["version"] == "v2"
    # Beside that field, KubeRay refuses this variable and any other restart policy.
    assert "RAY_enable_autoscaler_v2" not in read_recipe(name).environment
    assert {pod.get("restartPolicy", "Never") for pod in pods(spec)} == {"Never"}


def test_the_image_has_every_extra_that_a_command_asks_for():
    root = CLUSTER.parent
    sources = [path.read_text(encoding="utf-8") for path in (root / "ktray").rglob("*.py")]
    needed = set(re.findall(r'requires_extra\("(\w+)"\)', "".join(sources)))
    (extras,) = re.findall(
        r"/opt/ktray\[(.*)\]", (CLUSTER / "Dockerfile").read_text(encoding="utf-8")
    )
    project = tomllib.loads((root / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    assert {"onnx", "serve"} <= needed <= set(extras.split(","))
    assert set(extras.split(",")) <= set(project["optional-dependencies"])


@pytest.mark.parametrize("name", RECIPES)
def test_gpu_workers_scale_from_zero_and_the_head_runs_no_trial(name):
    recipe = read_recipe(name)
    (group,) = recipe.workers
    if name in KUBERAY:
        assert cluster_spec(name)["enableInTreeAutoscaling"]
    assert 0 == group.min_nodes < group.max_nodes
    assert recipe.head.cpus == recipe.head.gpus == 0
    assert group.cpus >= 4 * group.gpus > 0  # so that several trials share a card
    assert recipe.environment["KTRAY_DATASET"]


@pytest.mark.parametrize("name", RECIPES)
def test_the_head_has_a_gibibyte_for_each_trial_that_the_workers_can_hold(name):
    if name in KUBERAY:
        limits = pods(cluster_spec(name))[0]["containers"][0]["resources"]["limits"]
        memory = int(limits["memory"].removesuffix("Gi"))
    else:
        instance = load(name)["available_node_types"]["head"]["node_config"]["InstanceType"]
        memory = {"m6i.xlarge": 16, "r6i.xlarge": 32, "r6i.2xlarge": 64}[instance]
    assert memory >= 4 + sum(group.cpus * group.max_nodes for group in read_recipe(name).workers)


@pytest.mark.parametrize("name", RECIPES)
def test_a_worker_finds_the_driver_and_sees_its_own_gpus_only(name):
    recipe = read_recipe(name)
    (environment,) = (group.environment for group in recipe.workers)
    assert "/usr/local/nvidia/lib64" in environment["LD_LIBRARY_PATH"].split(":")
    assert "compute" in environment["NVIDIA_DRIVER_CAPABILITIES"].split(",")
    # On Kubernetes the device plugin sets it.
    assert environment.get("NVIDIA_VISIBLE_DEVICES") == (None if name in KUBERAY else "all")
    assert "NVIDIA_VISIBLE_DEVICES" not in recipe.environment


def test_ray_up_finds_the_home_of_the_images_user():
    instructions = (CLUSTER / "Dockerfile").read_text(encoding="utf-8").splitlines()
    as_user = instructions[instructions.index("USER 1000") :]
    assert f"WORKDIR {image_environment()['HOME']}" in as_user
    assert "RUN mkdir .ray" in as_user


@pytest.mark.parametrize("name", KUBERAY)
def test_a_volume_that_ignores_fsgroup_is_given_to_the_pods_user(name):
    head, *workers = pods(cluster_spec(name))
    (step,) = head["initContainers"]
    (container,) = head["containers"]
    (user,) = {pod["securityContext"]["runAsUser"] for pod in [head, *workers]}
    assert step["volumeMounts"] == container["volumeMounts"]
    assert f"chown {user}:{user} {step['volumeMounts'][0]['mountPath']} " in step["command"][-1]
    assert step["securityContext"]["runAsUser"] == 0
    assert step["securityContext"]["runAsNonRoot"] is False  # or the pod's own setting forbids it
    assert "CHOWN" in step["securityContext"]["capabilities"]["add"]


@pytest.mark.parametrize("name", KUBERAY)
def test_every_pod_knows_the_data_and_keeps_results_on_the_shared_volume(name):
    claim = load("storage.yaml")
    assert claim["spec"]["accessModes"] == ["ReadWriteMany"]
    for pod in pods(cluster_spec(name)):
        (container,) = pod["containers"]
        (volume,) = pod["volumes"]
        mounts = {mount["name"]: mount["mountPath"] for mount in container["volumeMounts"]}
        environment = {entry["name"]: entry["value"] for entry in container["env"]}
        assert volume["persistentVolumeClaim"]["claimName"] == claim["metadata"]["name"]
        assert environment["KTRAY_DATASET"]
        assert Path(environment["KTRAY_RESULTS"]).is_relative_to(mounts[volume["name"]])


def test_the_job_is_retried_on_the_same_cluster_as_the_standing_one():
    assert cluster_spec("ray-job.yaml") == cluster_spec("ray-cluster.yaml")
    assert load("ray-job.yaml")["spec"]["backoffLimit"] > 0


def as_submitted(entrypoint):
    """KubeRay pastes it after `ray job submit --` in a bash script, and Ray quotes what it gets."""
    script = f"if true ; then printf '%s\\0' {entrypoint.strip()} ; fi"
    words = subprocess.check_output(["/bin/bash", "-ce", "--", script], env={}, text=True)
    return shlex.join(words.split("\0")[:-1])


@needs_bash
@pytest.mark.parametrize("route", [as_submitted, str], ids=["K8sJobMode", "HTTPMode"])
@pytest.mark.parametrize(
    "place", ["/on the head{}", "s3://b/runs{}?endpoint_override=h:1&scheme=http"]
)
def test_the_jobs_entrypoint_starts_its_run_and_on_a_retry_resumes_it(route, place, tmp_path):
    (entrypoint,) = read_recipe("ray-job.yaml").entrypoints
    assert "$(" not in entrypoint and "$$" not in entrypoint  # Kubernetes would rewrite these
    programs = {"ktray": '[ "$1" = status ] && [ "$2" = "$STARTED" ]', "python": 'echo "$@"'}
    for program, body in programs.items():
        (tmp_path / program).write_text(f"#!/bin/sh\n{body}\n")
        (tmp_path / program).chmod(0o755)

    def arguments(started):
        head = {"PATH": f"{tmp_path}:/bin", "KTRAY_RESULTS": place.format(""), "STARTED": started}
        return subprocess.check_output(route(entrypoint), shell=True, env=head, text=True).split()

    first = arguments(place.format("/another"))
    assert first[:2] == ["-m", "ktray.search"]
    assert not {"--resume", "--gpus-per-worker", "--max-concurrent"} & set(first)
    assert arguments(place.format(f"/{first[first.index('--name') + 1]}")) == [*first, "--resume"]


def test_vm_file_fits_rays_schema():
    ray = Path(importlib.util.find_spec("ray").origin).parent
    schema = json.loads((ray / "autoscaler" / "ray-schema.json").read_text(encoding="utf-8"))
    jsonschema.validate(load("vm-cluster.yaml"), schema)


def test_vms_ask_for_a_token_and_share_their_results():
    config = load("vm-cluster.yaml")
    assert config["auth_mode"] == "token"
    assert "--dashboard-host=127.0.0.1" in config["head_start_ray_commands"][-1]
    assert read_recipe("vm-cluster.yaml").environment["KTRAY_RESULTS"].startswith("s3://")


@needs_bash
def test_local_job_says_so_when_ray_is_not_installed(tmp_path):
    command = ["/bin/bash", CLUSTER / "local-job.sh"]
    ended = subprocess.run(command, env={"PATH": str(tmp_path)}, capture_output=True, text=True)
    assert ended.returncode == 2
    assert "ray is not on the PATH" in ended.stderr
