"""The Ray that a search starts for itself, on machines that are set up in different ways."""

import json
import ntpath
import os
import runpy
import shutil
import signal
import sys
import tempfile
from contextlib import closing
from importlib.metadata import version
from pathlib import Path

import psutil
import pytest

from ktray.errors import InputError
from ktray.tuning.ray import loopback
from ktray.tuning.ray.session import RaySession
from tests.cluster.oldest_ray import OLDEST_RAY, path_with_oldest_ray
from tests.tuning.processes import ROOT, environment, run

# A program that has imported Ray already, and then has ktray start one. It prints what it finds.
DESCRIBE_LOCAL_RAY = """
import json, os, subprocess, sys
import psutil, ray
from ktray.tuning.ray.connection import connected

before = dict(os.environ)
with connected(uses_object_store=False):
    context = ray.get_runtime_context()
    worker = ray.get(ray.remote(lambda: (sys.prefix, os.getcwd(), os.environ["HOME"])).remote())
    stranger = subprocess.run(
        [sys.executable, "-c", f"import ray; ray.init('{context.gcs_address}')"],
        env=os.environ | {"RAY_AUTH_TOKEN": "wrong", "RAY_NUM_REDIS_GET_RETRIES": "1"},
        capture_output=True,
        text=True,
    )
    sockets = [s for child in psutil.Process().children(True) for s in child.net_connections()]
    facts = {
        "version": ray.__version__,
        "runtime_env": sorted(context.runtime_env),
        "worker": worker,
        "needs_token": stranger.returncode != 0 and "InvalidAuthToken" in stranger.stderr,
        "hosts": sorted({s.laddr.ip for s in sockets if s.status == psutil.CONN_LISTEN}),
    }
print(json.dumps(facts | {"restores_environment": before == dict(os.environ)}))
"""


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("uv", path=environment()["PATH"]), reason="needs uv")
@pytest.mark.parametrize("is_oldest", [False, True], ids=["installed", "oldest"])
def test_a_private_ray_starts_under_uv_in_a_long_temporary_folder(is_oldest, tmp_path):
    long_folder = tmp_path / ("Zoë's scratch " * 8).strip() / ("x" * 200)
    long_folder.mkdir(parents=True)
    env = environment(
        HOME=tmp_path,
        TMPDIR=long_folder,
        RAY_TMPDIR=None,
        RAY_AUTH_MODE="disabled",
        PYTHONPATH=path_with_oldest_ray() if is_oldest else ROOT,
    )
    uv_run = ["uv", "run", "--offline", "--no-project", "--python", sys.executable]
    output = run([*uv_run, "python", "-c", DESCRIBE_LOCAL_RAY], env, cwd=tmp_path)

    facts = json.loads(output.splitlines()[-1])
    assert facts["version"] == (OLDEST_RAY if is_oldest else version("ray"))
    assert "Warning" not in output
    assert facts["runtime_env"] == ["env_vars"]
    assert facts["worker"] == [sys.prefix, str(tmp_path), str(tmp_path)]
    assert facts["needs_token"]
    assert {host.removeprefix("::ffff:") for host in facts["hosts"]} == {"127.0.0.1"}
    assert facts["restores_environment"]
    assert list(long_folder.glob("ray/session_2*/logs/raylet.out"))


@pytest.fixture
def open_session(monkeypatch):
    """Return a function that opens and closes a session, with a stand-in for `ray.init`."""

    def open_and_close(init):
        monkeypatch.setattr("ray.init", init)
        with closing(RaySession()) as session:
            session.open()

    return open_and_close


@pytest.mark.skipif(sys.platform == "win32", reason="Ray has no socket files on Windows")
@pytest.mark.parametrize("name", ["x" * 20, "é" * 10, "x" * 255])
def test_any_ray_tmpdir_leaves_room_for_sockets_on_macos(name, open_session, monkeypatch):
    seen = []

    def init(*_, **__):
        folder = Path(os.environ["RAY_TMPDIR"])
        (folder / "log").touch()
        seen.append(folder)

    with tempfile.TemporaryDirectory(dir="/tmp") as parent:
        monkeypatch.setenv("RAY_TMPDIR", f"{parent}/{name}")
        open_session(init)
        assert Path(parent, name, "log").exists()
    (folder,) = seen
    socket = folder / "ray/session_2026-01-01_00-00-00_000000_1234567/sockets/plasma_store"
    assert len(os.fsencode(socket)) < 104
    assert not folder.is_symlink()  # The link has been removed.


def test_on_windows_ray_gets_the_quiet_home_and_workers_the_real_one(open_session, monkeypatch):
    monkeypatch.setenv("USERPROFILE", r"C:\Users\Zoë")
    seen = {}

    def init(*_, runtime_env, **__):
        seen["is_quiet"] = Path(ntpath.expanduser("~/ray_bootstrap_config.yaml")).exists()
        with loopback.environment(runtime_env["env_vars"]):
            seen["worker_home"] = ntpath.expanduser("~")

    open_session(init)
    assert seen == {"is_quiet": True, "worker_home": r"C:\Users\Zoë"}


@pytest.mark.parametrize("name", ["lo", "lo0", "Loopback Pseudo-Interface 1"])
def test_gloo_is_given_the_systems_own_name_for_loopback(name, monkeypatch):
    entry = next(entry for entries in psutil.net_if_addrs().values() for entry in entries)
    interfaces = {
        "Ethernet": [entry._replace(address="192.0.2.1")],
        name: [entry._replace(address="::1"), entry._replace(address="127.0.0.1")],
    }
    monkeypatch.setattr(psutil, "net_if_addrs", lambda: interfaces)
    assert runpy.run_path(loopback.__file__)["LOOPBACK_ONLY"]["GLOO_SOCKET_IFNAME"] == name


def test_a_scratch_file_that_cannot_be_deleted_ends_nothing(open_session, monkeypatch, tmp_path):
    unlink = os.unlink

    def unlink_unless_open(path, **options):
        if Path(path).name == "open.log":
            raise PermissionError("The file is being used by another process")
        unlink(path, **options)

    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(os, "unlink", unlink_unless_open)
    open_session(lambda *_, **__: (Path.home() / "open.log").touch())
    assert [path.name for path in tmp_path.glob("ktray-*/*")] == ["open.log"]


def test_a_failed_start_suggests_the_local_launcher_and_leaves_the_process_as_it_was(open_session):
    def init(*_, **__):
        signal.signal(signal.SIGTERM, lambda *_: None)
        raise Exception("The current node timed out during startup.\nTraceback of the raylet")

    variables = dict(os.environ)
    handler = signal.getsignal(signal.SIGTERM)
    with pytest.raises(InputError, match=r"timed out during startup\.\n.*--launcher local"):
        open_session(init)
    assert dict(os.environ) == variables
    assert signal.getsignal(signal.SIGTERM) == handler
