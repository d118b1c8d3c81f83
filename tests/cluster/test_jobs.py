"""`ray job submit` against real heads."""

import os
import re
import shutil
import sys
import tempfile
import uuid
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

from ktray.runs.folder import RunFolder
from ktray.tuning.ray.loopback import quiet_home
from tests.tuning.fragile import REFERENCE
from tests.tuning.processes import ROOT, environment, finished_trials, run, started, wait_for

pytestmark = pytest.mark.slow

SUBMIT = ["ray", "job", "submit", "--address", "http://127.0.0.1:8265"]
SEARCH = ["--", "python", "-m", "ktray.search"]
HEAD = "10.231.0.1"
WORKER = "10.231.0.2"
needs_namespaces = pytest.mark.skipif(
    sys.platform != "linux" or os.geteuid() != 0 or not shutil.which("ip"),
    reason="needs root and iproute2",
)


def test_the_local_job_script_runs_a_search_with_the_package_installed(small_log, tmp_path):
    env = environment(KTRAY_DATASET=small_log, PYTHONPATH=None)
    command = [
        ROOT / "cluster" / "local-job.sh",
        "--model",
        "sakt",
        "--trials",
        2,
        "--max-epochs",
        2,
    ]
    with started(command, tmp_path / "log", env, cwd=tmp_path) as script:
        assert script.wait(900) == 0, script.output()
        wait_for(lambda: not script.family(), seconds=30)
    (place,) = (tmp_path / "results").glob("*-small")
    assert f"Results go to {place}" in script.output()
    assert "\x1b[?25l" not in script.output()  # plain lines, not a live display
    assert len(RunFolder.open(place).read_table("trials")) == 2


@contextmanager
def two_hosts():
    """Two network namespaces with one cable between them, and no route to anywhere else."""
    names = [f"kt{uuid.uuid4().hex[:8]}" for _ in range(2)]
    with ExitStack() as stack:
        for name in names:
            run(["ip", "netns", "add", name])
            stack.callback(run, ["ip", "netns", "delete", name])
        ends = [["cable", "netns", name] for name in names]
        run(["ip", "link", "add", *ends[0], "type", "veth", "peer", "name", *ends[1]])
        for name, address in zip(names, (HEAD, WORKER), strict=True):
            run(["ip", "-n", name, "addr", "add", f"{address}/24", "dev", "cable"])
            for device in ("lo", "cable"):
                run(["ip", "-n", name, "link", "set", device, "up"])
        yield [["ip", "netns", "exec", name] for name in names]


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """A head and a worker with a CPU each. The two do not share the folder `private`."""
    home = tmp_path_factory.mktemp("home")
    private = tmp_path_factory.mktemp("private")
    with ExitStack() as stack:
        on_head, on_worker = stack.enter_context(two_hosts())
        env = environment(
            **quiet_home(home),
            RAY_TMPDIR=stack.enter_context(tempfile.TemporaryDirectory(dir="/tmp")),  # short
            RAY_AUTH_MODE="token",
            RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=1,
            GLOO_SOCKET_IFNAME="cable",
            PYTHONPATH=None,
            **{name: None for name in os.environ if name.lower().endswith("_proxy")},
        )
        run([*on_head, "ray", "get-auth-token", "--generate"], env)
        start = ["ray", "start", "--block", "--num-cpus=1", "--node-ip-address"]
        # Nodes that shared Ray's folder would unpack a working dir over each other's.
        mounts = 'for own in "$0" "$RAY_TMPDIR"; do mount -t tmpfs none "$own"; done; exec "$@"'
        hide = ["sh", "-ec", mounts, private]
        for name, command in {
            "head": [*on_head, *start, HEAD, "--head", "--dashboard-host=127.0.0.1"],
            "worker": [*on_worker, *hide, *start, WORKER, f"--address={HEAD}:6379"],
        }.items():
            node = stack.enter_context(started(command, home / f"{name}.log", env, cwd=home))
            wait_for(lambda node=node: "Ray runtime started" in node.output(), node)
        yield on_head, env, home, private


@needs_namespaces
def test_a_job_from_a_working_dir_trains_on_both_hosts_stops_and_resumes(
    cluster, small_log, tmp_path
):
    on_head, env, home, _ = cluster
    submit = [*on_head, *SUBMIT, "--working-dir", "."]
    flags = ["--model", REFERENCE, "--data", small_log, "--trials", 30, "--max-epochs", 2]
    flags += ["--set", "pause=0.4", "--set", "batch_size=999", "--name", "job"]
    place = home / "ktray" / "results" / "job"
    command = [*submit, "--submission-id", "first", *SEARCH, *flags]
    with started(command, tmp_path / "log", env, cwd=ROOT) as client:
        wait_for(lambda: f"Node {HEAD} trains" in client.output(), client)
        wait_for(lambda: f"Node {WORKER} trains" in client.output(), client)
        wait_for(lambda: len(finished_trials(place)) >= 3, client)
        run([*on_head, "ray", "job", "stop", *SUBMIT[3:], "first"], env)
        client.wait(120)
    folder = RunFolder.open(place)
    kept = finished_trials(place)
    assert f"Results go to {place}" in client.output()
    assert folder.read_record().state == "interrupted"
    assert "fragile" in set(folder.read_table("leaderboard")["model"])

    output = run([*submit, *SEARCH, "--resume", "--name", "job"], env, cwd=ROOT)
    assert "succeeded" in output
    assert finished_trials(place)[: len(kept)] == kept
    assert folder.read_table("trials")["trial"].tolist() == list(range(30))
    assert folder.export("fragile").exists()


@needs_namespaces
def test_storage_that_a_node_lacks_is_found_before_the_first_trial(cluster, small_log, tmp_path):
    on_head, env, _, private = cluster
    flags = ["--model", "logistic", "--data", small_log, "--results", private]
    with started([*on_head, *SUBMIT, *SEARCH, *flags], tmp_path / "log", env) as client:
        assert client.wait(300) != 0
    assert re.search(f"Node {WORKER} does not share {private}", client.output()), client.output()
    assert "exit code 2" in client.output()
    assert not list(Path(private).glob("[!.]*"))
