"""The shipped recipes against Ray's real autoscaler, whose nodes here are local processes."""

import json
import secrets
import shlex
import statistics
import sys
import tempfile
from contextlib import contextmanager

import pandas as pd
import pytest
import yaml

from ktray.runs.folder import RunFolder
from ktray.training.devices import LOGICAL_GPUS
from ktray.tuning.ray.loopback import quiet_home
from tests.cluster.oldest_ray import OLDEST_RAY, path_with_oldest_ray
from tests.cluster.recipes import read_recipe
from tests.tuning.processes import environment, free_port, run, started, wait_for

NODES = 2
HEAD_ID = "f" * 51 + "0" * 5  # the id that the provider expects
PROVIDER = "ray.autoscaler._private.fake_multi_node.node_provider.FakeMultiNodeProvider"
OBJECT_STORE_BYTES = 200_000_000


@pytest.fixture
def log(small_log, tmp_path):
    """So few responses that the default budget takes little longer than the nodes' start."""
    table = pd.read_csv(small_log).groupby("student").head(8)
    path = tmp_path / "log.csv"
    table.to_csv(path, index=False)
    return path


def autoscaler_config(recipe, cpus, gpus):
    """The recipe's groups, with nodes small enough that a few fit on this machine."""
    groups = {
        group.name: {
            "resources": {
                "CPU": cpus,
                "GPU": group.gpus * gpus,
                "object_store_memory": OBJECT_STORE_BYTES,
            },
            "node_config": {},
            "min_workers": group.min_nodes,
            "max_workers": min(group.max_nodes, NODES),
        }
        for group in recipe.workers
    }
    head = {"resources": {"CPU": recipe.head.cpus}, "node_config": {}, "max_workers": 0}
    stages = "initialization setup head_setup worker_setup head_start_ray worker_start_ray"
    lists = [f"{stage}_commands" for stage in stages.split()]
    lists += ["cluster_synced_files", "rsync_exclude", "rsync_filter"]
    switches = "use_node_id_as_ip disable_node_updaters disable_launch_config_check launch_multiple"
    return {
        "cluster_name": "test",
        "max_workers": NODES,
        "upscaling_speed": 1.0,
        "idle_timeout_minutes": 30,
        "provider": {"type": "external", "module": PROVIDER, "head_node_id": HEAD_ID}
        | dict.fromkeys(switches.split(), True),
        "head_node_type": "ray.head.default",
        "available_node_types": {"ray.head.default": head, **groups},
        **{name: {} for name in ("auth", "docker", "file_mounts")},
        **{name: [] for name in lists},
    }


@contextmanager
def autoscaling(recipe, home, data, cpus, gpus, **variables):
    """The environment of a cluster that has only its head. Its paths are moved into `home`."""
    shipped = {n: v for n, v in recipe.environment.items() if not v.startswith(("/", "s3://"))}
    assert recipe.head.cpus == 0 and "KTRAY_RESULTS" in recipe.environment
    config = home / "cluster.yaml"
    port = free_port()
    config.write_text(yaml.safe_dump(autoscaler_config(recipe, cpus, gpus)))
    with tempfile.TemporaryDirectory(dir="/tmp") as short:
        for_this_test = quiet_home(home) | {
            "KTRAY_RESULTS": home / "results",
            "KTRAY_DATASET": data,
            LOGICAL_GPUS: 80,
            "RAY_TMPDIR": short,
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
            "RAY_API_SERVER_ADDRESS": f"http://127.0.0.1:{port}",
        }
        env = environment(**shipped | for_this_test | variables)
        local = {
            "RAY_FAKE_CLUSTER": "1",
            "RAY_enable_autoscaler_v2": "1",
            "AUTOSCALER_UPDATE_INTERVAL_S": "1",
        } | dict.fromkeys(["RAY_CLOUD_INSTANCE_ID", "RAY_OVERRIDE_NODE_ID_FOR_TESTING"], HEAD_ID)
        start = f"""ray start --head --block --num-cpus {recipe.head.cpus} --dashboard-port {port}
            --object-store-memory {OBJECT_STORE_BYTES} --min-worker-port 0 --max-worker-port 0
            --autoscaling-config""".split()
        with started([*start, config], home / "head.log", env | local, cwd=home) as head:
            wait_for(lambda: "Ray runtime started" in head.output(), head)
            run([sys.executable, "-c", WAIT_FOR_JOBS], env)
            yield env


# The head's job agent starts some seconds after its server.
WAIT_FOR_JOBS = """
import time
from ray.job_submission import JobSubmissionClient
for _ in range(120):
    try:
        JobSubmissionClient().submit_job(entrypoint="true")
        break
    except (ConnectionError, RuntimeError):
        time.sleep(1)
"""


def submit(env, entrypoint):
    return run(["ray", "job", "submit", "--", *shlex.split(entrypoint)], env)


def listed(env, kind, *flags):
    output = run(
        ["ray", "list", kind, "--detail", "--format", "json", "--limit", 1000, *flags], env
    )
    return json.JSONDecoder().raw_decode(output[output.index("[{") :])[0]


def nodes_that_trained(env):
    """Return the ids of the nodes that have run `train`, which is Tune's call for one epoch."""
    done = listed(env, "tasks", "--filter", "state=FINISHED")
    return {task["node_id"] for task in done if task["name"].endswith(".train")}


def train_workers(env):
    """List the Ray Train workers that have started. Each has trained, as it starts with a fit."""
    actors = listed(env, "actors")
    return [
        actor for actor in actors if "RayTrainWorker" in actor["class_name"] and actor["node_id"]
    ]


def finished_run(home, models):
    (place,) = (path.parent for path in (home / "results").glob("*/run.json"))
    folder = RunFolder.open(place)
    trials = folder.read_table("trials")
    board = folder.read_table("leaderboard")
    assert trials["model"].value_counts().to_dict() == dict.fromkeys(models, 40)
    assert "failed" not in set(trials["state"])
    assert {*models, "mean"} <= set(board["model"])
    assert all(folder.export(model).exists() for model in board["model"])
    assert board["final_fit"].all()
    return folder


@pytest.mark.slow
def test_the_bare_command_grows_a_cluster_of_cpus_from_nothing(log, tmp_path):
    recipe = read_recipe("vm-cluster.yaml")
    with autoscaling(recipe, tmp_path, log, cpus=1, gpus=0) as env:
        output = submit(env, *recipe.entrypoints)
        assert len(nodes_that_trained(env)) == NODES, output
        assert "lost its worker" not in output
        assert finished_run(tmp_path, ["sakt"]).read_record().launcher == "actor"


@pytest.mark.parametrize(
    ("name", "cpus", "models"),
    [
        pytest.param("ray-cluster.yaml", 2, ["sakt"], marks=pytest.mark.slow),
        pytest.param("ray-job.yaml", 1, ["dkvmn", "sakt"], marks=pytest.mark.exhaustive),
    ],
)
def test_a_recipe_rents_gpus_and_shares_each_among_its_nodes_cpus(
    name, cpus, models, log, tmp_path
):
    recipe = read_recipe(name)
    with autoscaling(recipe, tmp_path, log, cpus, gpus=1) as env:
        output = submit(env, *recipe.entrypoints)
        workers = train_workers(env)
        assert len({worker["node_id"] for worker in workers}) == NODES, output
        shares = [
            amount
            for worker in workers
            for resource, amount in worker["required_resources"].items()
            if resource.startswith("GPU")
        ]
        # The last fits have the cards to themselves, and so may take more.
        assert min(shares) == statistics.mode(sorted(shares)) == 1 / cpus
        assert "lost its worker" not in output
        assert "Launcher: actor" not in output
        folder = finished_run(tmp_path, models)
        assert folder.read_record().launcher == "train"

        if name == "ray-job.yaml":  # KubeRay retries a job with the same entrypoint.
            assert "Resuming after 80 finished trials" in submit(env, *recipe.entrypoints)


@pytest.mark.slow
def test_a_job_on_the_oldest_ray_grows_its_cluster_and_trains_with_both_launchers(log, tmp_path):
    recipe = read_recipe("ray-cluster.yaml")
    path = path_with_oldest_ray()
    with autoscaling(recipe, tmp_path, log, cpus=1, gpus=1, PYTHONPATH=path) as env:
        assert OLDEST_RAY in run(["ray", "--version"], env)
        # `ray job submit` takes the dashboard's address from here too. The job must not inherit it.
        env["RAY_ADDRESS"] = env.pop("RAY_API_SERVER_ADDRESS")
        flags = "--model sakt,logistic --trials 1 --max-epochs 2 --max-concurrent 1 --name old"
        output = submit(env, f"python -m ktray.search {flags}")
    assert "Launcher: train" in output  # for sakt, on a GPU
    assert "Launcher: actor" in output
    assert "lost its worker" not in output
    folder = RunFolder.open(tmp_path / "results" / "old")
    assert folder.read_table("trials")["state"].tolist() == ["complete"] * 2
    assert folder.read_record().state == "complete"
