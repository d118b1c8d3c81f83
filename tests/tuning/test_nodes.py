"""A cluster whose nodes come and go."""

import pytest
import ray
from ray.cluster_utils import Cluster

from ktray.runs.folder import RunFolder
from ktray.tuning.driver import drive
from ktray.tuning.loopback import environment, quiet_home
from ktray.tuning.progress import Progress
from tests.tuning.fragile import ONE_STEP_AN_EPOCH, REFERENCE, read_notes
from tests.tuning.processes import ROOT

pytestmark = pytest.mark.slow


@pytest.fixture
def cluster(tmp_path):
    with environment(quiet_home(tmp_path) | {"PYTHONPATH": str(ROOT)}):
        nodes = Cluster(True, True, head_node_args={"num_cpus": 0, "include_dashboard": False})
        try:
            yield nodes
        finally:
            ray.shutdown()
            nodes.shutdown()
            ray._raylet.AuthenticationTokenLoader.instance().reset_cache()


def test_a_search_waits_for_its_nodes_and_outlives_one_of_them(cluster, small_log, tmp_path):
    workers, said = [], []

    class Operator(Progress):
        """Adds two nodes when the search asks, and takes one away when both are in mid-trial."""

        def say(self, text):
            said.append(text)
            if text.startswith("Waiting"):
                workers.extend(cluster.add_node(num_cpus=1) for _ in range(2))

        def show(self, status):
            busy = {note["node"] for note in read_notes(tmp_path) if note["step"] >= 3}
            if len(workers) == len(busy) == 2:
                cluster.remove_node(workers.pop(), allow_graceful=False)

    pins = ONE_STEP_AN_EPOCH | {"notes": str(tmp_path), "pause": 0.3}
    flags = {"model": REFERENCE, "set": pins, "trials": 2, "max_epochs": 40, "max_wait": "5m"}
    result = drive(flags | {"data": small_log, "results": tmp_path / "results"}, Operator())

    trials = RunFolder.open(result.path).read_table("trials")
    assert len(workers) == 1
    assert sum("lost its worker" in text for text in said) == 1
    assert trials["state"].isin(["complete", "pruned"]).tolist() == [True, True]
    assert 0 <= len(read_notes(tmp_path)) - trials["epochs"].sum() <= 1
