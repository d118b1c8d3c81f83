"""Joining the cluster at RAY_ADDRESS, and each mistake that can keep a search from it."""

import json
import secrets
import shutil
import subprocess
import sys
import tempfile
from contextlib import closing

import pytest

from ktray.errors import InputError
from ktray.tuning.ray.loopback import JOB_CONFIG_VARIABLE, quiet_home
from ktray.tuning.ray.session import RaySession
from tests.cluster.oldest_ray import OLDEST_RAY, path_with_oldest_ray
from tests.tuning.processes import SEARCH, environment, free_port, run, started, wait_for


def refusal(monkeypatch, **variables):
    """Return the message with which a session refuses to open, given these variables."""
    for name, value in variables.items():
        monkeypatch.setenv(name, str(value))
    with closing(RaySession()) as session, pytest.raises(InputError) as caught:
        session.open()
    message = str(caught.value)
    assert variables["RAY_ADDRESS"] in message
    assert "unset RAY_ADDRESS" in message
    assert "Traceback" not in message
    return message


@pytest.mark.parametrize(
    ("address", "advice"),
    [
        ("http://127.0.0.1:8265", "ray job submit --address http://127.0.0.1:8265 -- "),
        ("https://127.0.0.1", "ray job submit --address https://127.0.0.1 -- "),
        ("ray://127.0.0.1:10001", "ray job submit --address http://HEAD:8265 -- "),
    ],
)
def test_a_url_is_refused_with_the_command_that_submits_a_job(address, advice, monkeypatch):
    assert advice in refusal(monkeypatch, RAY_ADDRESS=address)


@pytest.mark.slow
@pytest.mark.parametrize("address", ["127.0.0.1", "127.0.0.1:port", "127.0.0.1:{closed}"])
def test_an_address_without_a_cluster_is_refused(address, monkeypatch, capfd):
    address = address.format(closed=free_port())
    assert "HOST:PORT" in refusal(monkeypatch, RAY_ADDRESS=address, RAY_AUTH_TOKEN="any")
    assert capfd.readouterr().err == ""  # Ray's own complaints


@pytest.mark.slow
def test_auto_without_a_cluster_is_refused(monkeypatch, tmp_path):
    from ray._private.services import find_gcs_addresses

    if find_gcs_addresses():
        pytest.skip("`auto` would join a Ray that is running on this machine")
    message = refusal(monkeypatch, RAY_ADDRESS="auto", RAY_TMPDIR=tmp_path, **quiet_home(tmp_path))
    assert "Could not find any running Ray" in message


def test_a_job_with_another_python_than_its_cluster_is_told_both_versions(monkeypatch):
    import ray
    from ray._private.utils import check_version_info

    def init(**_):
        try:
            check_version_info({"ray_version": ray.__version__, "python_version": "3.9.1"}, "here")
        except RuntimeError as error:
            raise ConnectionError from error  # as Ray does

    monkeypatch.setattr(ray, "init", init)
    message = refusal(monkeypatch, RAY_ADDRESS="127.0.0.1:1", **{JOB_CONFIG_VARIABLE: "{}"})
    assert f"cluster runs Ray {ray.__version__} on Python 3.9.1" in message
    assert f"this is Ray {ray.__version__} on Python 3.{sys.version_info.minor}." in message


@pytest.fixture(scope="module")
def head(tmp_path_factory):
    """Yield the variables with which a process joins a real head that asks for a token."""
    home = tmp_path_factory.mktemp("home")
    port = free_port()
    with tempfile.TemporaryDirectory(dir="/tmp") as short:
        variables = quiet_home(home) | {
            "RAY_TMPDIR": short,
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
        }
        start = f"ray start --head --block --num-cpus 0 --include-dashboard false --port {port}"
        with started(start.split(), home / "head.log", environment(**variables)) as node:
            wait_for(lambda: "Ray runtime started" in node.output(), node)
            yield variables | {"RAY_ADDRESS": f"127.0.0.1:{port}"}


@pytest.mark.slow
@pytest.mark.parametrize(
    "mistake", [{"RAY_AUTH_TOKEN": "wrong"}, {"RAY_AUTH_TOKEN": ""}, {"RAY_AUTH_MODE": "disabled"}]
)
def test_a_missing_or_wrong_token_is_named(head, mistake, monkeypatch):
    assert "set RAY_AUTH_TOKEN" in refusal(monkeypatch, **head | mistake)


@pytest.mark.slow
def test_another_ray_than_the_clusters_is_refused_and_leaves_no_run(head, small_log, tmp_path):
    command = [*SEARCH, "--model", "logistic", "--data", small_log, "--results", tmp_path]
    env = environment(**head, PYTHONPATH=path_with_oldest_ray())
    ended = subprocess.run(command, env=env, capture_output=True, text=True)
    assert ended.returncode == 2
    assert f"this is Ray {OLDEST_RAY}" in ended.stderr
    assert "must be the same" in ended.stderr
    assert "Traceback" not in ended.stderr
    assert not list(tmp_path.glob("*/run.json"))


DESCRIBE_DRIVER = """
import json, sys
from ktray.tuning.ray.session import RaySession

session = RaySession()
session.open()
import ray

runtime_env = sorted(ray.get_runtime_context().runtime_env)
print(json.dumps([runtime_env, "ktray.tuning.ray.private" in sys.modules]))
"""


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("uv", path=environment()["PATH"]), reason="needs uv")
@pytest.mark.parametrize("has_working_dir", [False, True])
def test_uv_builds_the_workers_environment_only_for_a_job_with_a_working_dir(
    head, has_working_dir, tmp_path
):
    env = environment(**head)
    if has_working_dir:
        env[JOB_CONFIG_VARIABLE] = json.dumps({"runtime_env": {"working_dir": str(tmp_path)}})
    uv_run = ["uv", "run", "--offline", "--no-project", "--python", sys.executable]
    output = run([*uv_run, "python", "-c", DESCRIBE_DRIVER], env, cwd=tmp_path)
    runtime_env, uses_private_names = json.loads(output.splitlines()[-1])
    assert runtime_env == (["py_executable", "working_dir"] if has_working_dir else [])
    assert not uses_private_names
