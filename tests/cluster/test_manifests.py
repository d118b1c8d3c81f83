"""The files in `cluster/`, as far as they can be checked without a cluster."""

import importlib.util
import json
import os
import subprocess
from pathlib import Path

import jsonschema
import pytest
import yaml
from packaging.version import Version

ROOT = Path(__file__).parents[2]
CLUSTER = ROOT / "cluster"
KUBERAY = ["ray-cluster.yaml", "ray-job.yaml"]


def load(name):
    return yaml.safe_load((CLUSTER / name).read_text())


def cluster_spec(name):
    spec = load(name)["spec"]
    return spec.get("rayClusterSpec", spec)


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
    crd = yaml.safe_load(Path(folder, f"ray.io_{manifest['kind'].lower()}s.yaml").read_text())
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
def test_gpu_workers_scale_from_zero_and_the_head_needs_no_gpu(name):
    spec = cluster_spec(name)
    (group,) = spec["workerGroupSpecs"]
    head, worker = (pod["containers"][0]["resources"]["limits"] for pod in pods(spec))
    assert spec["enableInTreeAutoscaling"]
    assert 0 == group["minReplicas"] < group["maxReplicas"]
    assert "nvidia.com/gpu" not in head
    assert int(worker["nvidia.com/gpu"]) > 0


@pytest.mark.parametrize("name", KUBERAY)
def test_every_pod_knows_the_data_and_keeps_results_on_the_shared_volume(name):
    claim = load("storage.yaml")
    assert claim["spec"]["accessModes"] == ["ReadWriteMany"]
    for pod in pods(cluster_spec(name)):
        (container,), (volume,) = pod["containers"], pod["volumes"]
        mounts = {mount["name"]: mount["mountPath"] for mount in container["volumeMounts"]}
        environment = {entry["name"]: entry["value"] for entry in container["env"]}
        assert volume["persistentVolumeClaim"]["claimName"] == claim["metadata"]["name"]
        assert environment["KTRAY_DATASET"]
        assert Path(environment["KTRAY_RESULTS"]).is_relative_to(mounts[volume["name"]])


def test_the_job_runs_a_search_on_the_same_cluster_as_the_standing_one():
    assert cluster_spec("ray-job.yaml") == cluster_spec("ray-cluster.yaml")
    assert load("ray-job.yaml")["spec"]["entrypoint"].startswith("python -m ktray.search ")


def test_vm_file_fits_rays_schema():
    ray = Path(importlib.util.find_spec("ray").origin).parent
    schema = json.loads((ray / "autoscaler" / "ray-schema.json").read_text())
    jsonschema.validate(load("vm-cluster.yaml"), schema)


def test_vms_ask_for_a_token_scale_from_zero_and_share_their_results():
    config = load("vm-cluster.yaml")
    nodes, options = config["available_node_types"], " ".join(config["docker"]["run_options"])
    assert config["auth_mode"] == "token"
    assert "--dashboard-host=127.0.0.1" in config["head_start_ray_commands"][-1]
    assert "GPU" not in nodes[config["head_node_type"]]["resources"]
    assert 0 == nodes["gpu"]["min_workers"] < nodes["gpu"]["max_workers"]
    assert "KTRAY_DATASET=" in options
    assert "KTRAY_RESULTS=s3://" in options


def test_local_job_says_so_when_ray_is_not_installed(tmp_path):
    command = ["/bin/bash", CLUSTER / "local-job.sh"]
    ended = subprocess.run(command, env={"PATH": str(tmp_path)}, capture_output=True, text=True)
    assert ended.returncode == 2
    assert "ray is not on the PATH" in ended.stderr
