"""A cluster whose nodes come and go."""

import time

import pytest
import ray
import torch
from ray.cluster_utils import Cluster

from ktray.errors import DeviceError, KtrayError
from ktray.runs.folder import RunFolder
from ktray.storage import Location
from ktray.training.devices import LOGICAL_GPUS
from ktray.tuning.driver import drive
from ktray.tuning.launch import placement
from ktray.tuning.progress import Progress
from ktray.tuning.ray import monitor, nodes, probe
from ktray.tuning.ray.loopback import environment, quiet_home
from ktray.tuning.ray.private import reading_environment_anew
from tests.tuning.fragile import ONE_STEP_AN_EPOCH, REFERENCE, read_notes
from tests.tuning.processes import ROOT, wait_for

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("no_report")]


@pytest.fixture(scope="module")
def shared_cluster(tmp_path_factory):
    variables = quiet_home(tmp_path_factory.mktemp("home")) | {"PYTHONPATH": str(ROOT)}
    with environment(variables), reading_environment_anew():
        head = {"num_cpus": 0, "include_dashboard": False}
        cluster = Cluster(initialize_head=True, connect=True, head_node_args=head)
        try:
            yield cluster
        finally:
            ray.shutdown()
            cluster.shutdown()


@pytest.fixture
def cluster(shared_cluster):
    """A cluster that has only a head without CPUs. The nodes that a test adds are removed."""
    yield shared_cluster
    for node in list(shared_cluster.worker_nodes):
        shared_cluster.remove_node(node)
    wait_for(lambda: sum(node["Alive"] for node in ray.nodes()) == 1)


def test_a_search_waits_for_its_nodes_and_outlives_one_of_them(cluster, small_log, tmp_path):
    workers = []
    messages = []

    class Operator(Progress):
        """Adds two nodes when the search asks, and takes one away when both are in mid-trial."""

        def say(self, text):
            messages.append(text)
            if text.startswith("Waiting"):
                workers.extend(cluster.add_node(num_cpus=1) for _ in range(2))

        def show(self, status):
            busy = {note["node"] for note in read_notes(tmp_path) if note["step"] >= 3}
            if len(workers) == len(busy) == 2:
                cluster.remove_node(workers.pop(), allow_graceful=False)

    pins = ONE_STEP_AN_EPOCH | {"notes": str(tmp_path), "pause": 0.3}
    flags = {"model": REFERENCE, "set": pins, "trials": 2, "max_epochs": 40, "max_wait": "5m"}
    flags["final_fit"] = False
    result = drive(flags | {"data": small_log, "results": tmp_path / "results"}, Operator())

    trials = RunFolder.open(result.path).read_table("trials")
    assert len(workers) == 1
    assert sum("lost its worker" in text for text in messages) == 1
    assert trials["state"].isin(["complete", "pruned"]).tolist() == [True, True]
    assert 0 <= len(read_notes(tmp_path)) - trials["epochs"].sum() <= 1


def test_a_late_node_trains_though_a_trial_is_shorter_than_a_workers_start(
    cluster, small_log, tmp_path
):
    workers = [cluster.add_node(num_cpus=1)]

    class Operator(Progress):
        def show(self, status):
            busy = {note["node"] for note in read_notes(tmp_path)}
            if len(busy) == 2:
                raise KtrayError("Both nodes train.")
            if len(busy) == len(workers):
                workers.append(cluster.add_node(num_cpus=1))

    pins = ONE_STEP_AN_EPOCH | {"notes": str(tmp_path), "pause": 0.3}
    flags = {"model": REFERENCE, "set": pins, "trials": 300, "max_epochs": 1}
    with pytest.raises(KtrayError, match="Both nodes train"):
        drive(flags | {"data": small_log, "results": tmp_path / "results"}, Operator())


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine whose GPU does not work")
def test_a_node_whose_gpu_does_not_work_ends_the_search_with_the_cause(
    cluster, small_log, tmp_path
):
    cluster.add_node(num_cpus=1, num_gpus=1)
    with pytest.raises(
        DeviceError, match=r"On node .*GPU cannot be used.*(no CUDA|NVIDIA driver|CUDA_VISIBLE)"
    ):
        drive({"model": "sakt", "data": small_log, "results": tmp_path, "name": "run"}, Progress())
    assert RunFolder.open(tmp_path / "run").read_table("trials").empty


def add_gpu_node(cluster, cpus, cards, gigabytes):
    with environment({LOGICAL_GPUS: str(gigabytes)}):
        return cluster.add_node(num_cpus=cpus, num_gpus=cards).node_id


@pytest.fixture
def first_notes(small_log, tmp_path, monkeypatch):
    """Search until so many workers are training at once, and return the first note of each."""
    monkeypatch.setattr(placement, "estimate_gpu_bytes", lambda plan, data: 3e9)
    monkeypatch.setattr(monitor, "_FIRST_NODES_SECONDS", 300)  # The machine may be busy.

    def run(workers, **flags):
        notes = {}

        class Watcher(Progress):
            def show(self, status):
                for note in read_notes(tmp_path):
                    notes.setdefault(note["pid"], note)
                if len(notes) == workers:
                    raise KtrayError("All workers train.")

        pins = ONE_STEP_AN_EPOCH | {"notes": str(tmp_path), "pause": 0.5}
        flags = {"model": REFERENCE, "set": pins, "max_epochs": 400, "final_fit": False} | flags
        with pytest.raises(KtrayError, match="All workers train"):
            drive(flags | {"data": small_log, "results": tmp_path / "results"}, Watcher())
        return list(notes.values())

    return run


@pytest.mark.parametrize(
    ("node_count", "cards", "trials"),
    [
        (2, 2, 4),
        pytest.param(2, 1, 3, marks=pytest.mark.exhaustive),
        pytest.param(1, 8, 8, marks=pytest.mark.exhaustive),
    ],
)
def test_trials_spread_over_the_cards_before_they_share_one(
    node_count, cards, trials, cluster, first_notes
):
    for _ in range(node_count):
        add_gpu_node(cluster, cpus=12 * cards, cards=cards, gigabytes=80)
    notes = first_notes(trials, trials=40, max_concurrent=trials, launcher="actor")
    assert len({(note["node"], *note["gpus"]) for note in notes}) == node_count * cards


@pytest.mark.parametrize("launcher", ["train", pytest.param("actor", marks=pytest.mark.exhaustive)])
def test_each_node_gives_a_trial_the_share_that_suits_its_own_cards(launcher, cluster, first_notes):
    large = add_gpu_node(cluster, cpus=2, cards=1, gigabytes=80)
    small = add_gpu_node(cluster, cpus=2, cards=1, gigabytes=4)
    notes = first_notes(3, trials=40, launcher=launcher)
    shares = sorted((note["share"], note["node"]) for note in notes)
    assert shares == [(0.5, large), (0.5, large), (1, small)]


def test_a_node_whose_check_hangs_holds_up_no_other(cluster, first_notes, monkeypatch):
    quick = add_gpu_node(cluster, cpus=2, cards=1, gigabytes=80)
    slow = add_gpu_node(cluster, cpus=1, cards=1, gigabytes=80)

    def hang_on_the_slow_node(marker, with_gpu):
        if ray.get_runtime_context().get_node_id() == slow:
            time.sleep(3600)
        return probe.probe(marker, with_gpu)

    monkeypatch.setattr(nodes, "probe", hang_on_the_slow_node)
    monkeypatch.setattr(monitor, "_FIRST_NODES_SECONDS", 1)
    notes = first_notes(2, trials=40, launcher="actor")
    assert [note["share"] for note in notes] == [0.5, 0.5]
    assert quick in [note["node"] for note in notes]


def test_a_slow_node_lends_its_cpus_at_first_and_its_card_once_it_has_answered(
    cluster, tmp_path, monkeypatch
):
    add_gpu_node(cluster, cpus=2, cards=1, gigabytes=80)
    go_on = tmp_path / "go-on"

    def answer_late(marker, with_gpu):
        while not go_on.exists():
            time.sleep(0.1)
        return probe.probe(marker, with_gpu)

    monkeypatch.setattr(nodes, "probe", answer_late)
    monkeypatch.setattr(nodes, "_PROBE_PATIENCE_SECONDS", 0)
    messages = []
    watched = nodes.ClusterNodes(
        Location.parse(tmp_path), True, lambda _: False, Location.delete, messages.append
    )

    def ready_nodes():
        watched.refresh()
        return [(node.cpus, node.gpus, node.gpu_memory) for node in watched.ready]

    wait_for(lambda: ready_nodes() == [(2, 0, 0)])
    assert "slow to answer" in messages[0]
    go_on.touch()
    wait_for(lambda: ready_nodes() == [(2, 1, 80e9)])
