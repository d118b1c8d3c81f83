"""Fixtures for every test. Nothing here imports Ray or Optuna, and torch only when it is used."""

import os

import pytest

from ktray.tuning.loopback import LOOPBACK_ONLY, WITHOUT_OBJECT_STORE

# Before Ray is imported, and for every process that a test starts.
os.environ.update(LOOPBACK_ONLY | WITHOUT_OBJECT_STORE)
for name in ("RAY_ADDRESS", "KTRAY_DATASET", "KTRAY_RESULTS"):
    os.environ.pop(name, None)


@pytest.fixture(scope="session")
def small_log(tmp_path_factory):
    """A clean student,skill,correct file, on which an epoch takes a few milliseconds."""
    from tests.runs_without_ray import small_simulation

    path = tmp_path_factory.mktemp("data") / "small.csv"
    table = small_simulation(students=120, responses=25).interactions.table
    table[["student", "skill", "correct"]].to_csv(path, index=False)
    return path


@pytest.fixture(scope="session")
def simulation():
    """The students of `finished_run`, with the truth behind their answers."""
    from tests.runs_without_ray import small_simulation

    return small_simulation()


@pytest.fixture(scope="session")
def prepared(simulation):
    """The same students, split and in a model's indices."""
    from ktray.results.predictions import Prepared
    from tests.runs_without_ray import dataset_of

    return Prepared.of(dataset_of(simulation.interactions))


@pytest.fixture(scope="session")
def finished_run(tmp_path_factory, prepared):
    """A `RunFolder` with every model and the ensemble. It is shared: copy it to change it."""
    from tests.runs_without_ray import make_run

    return make_run(tmp_path_factory.mktemp("results") / "finished", prepared.dataset)
