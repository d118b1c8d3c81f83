"""Fixtures for every test. Nothing here imports Ray or Optuna, and torch only when it is used."""

import gc
import os
import shutil
import sys

import pytest

from ktray.tuning.ray.loopback import LOOPBACK_ONLY, NO_DNS_OR_CLOUD_METADATA

# Before Ray is imported, and for every process that a test starts.
os.environ.update(LOOPBACK_ONLY | NO_DNS_OR_CLOUD_METADATA)
for name in ("RAY_ADDRESS", "KTRAY_DATASET", "KTRAY_RESULTS"):
    os.environ.pop(name, None)
# As the command sets them. Threads that wait for a busy core make small fits many times slower.
os.environ.setdefault("OMP_NUM_THREADS", "1")
gc.set_threshold(50_000)


@pytest.fixture(autouse=True)
def no_terminal_width(monkeypatch):
    monkeypatch.delenv("COLUMNS", raising=False)  # xdist gives its workers one.


@pytest.fixture
def no_report(monkeypatch):
    from tests.small_runs import skip_report

    skip_report(monkeypatch)


@pytest.fixture
def lightgbm_without_openmp(tmp_path, monkeypatch):
    """Put a copy of LightGBM first on the path. Its library needs one that no system has."""
    from ktray.training.openmp import _lightgbm_libraries

    (library,) = _lightgbm_libraries()
    copy = tmp_path / "site" / "lightgbm"
    shutil.copytree(library.parents[1], copy)
    content = library.read_bytes().replace(b"libgomp.so", b"missing.so")
    content = content.replace(b"VCOMP140.DLL", b"MISSING0.DLL")
    if sys.platform == "darwin":  # macOS may kill a process that loads an edited library.
        content = b"no library"
    (copy / library.parent.name / library.name).write_bytes(content)

    monkeypatch.syspath_prepend(copy.parent)
    for module in list(sys.modules):
        if module.startswith(("lightgbm", "ktray.training.boosting_learner")):
            monkeypatch.delitem(sys.modules, module)


@pytest.fixture(scope="session")
def small_log(tmp_path_factory):
    """A clean student,skill,correct file, on which an epoch takes a few milliseconds."""
    from tests.small_runs import small_simulation

    path = tmp_path_factory.mktemp("data") / "small.csv"
    table = small_simulation(students=120, responses=25).interactions.table
    table[["student", "skill", "correct"]].to_csv(path, index=False)
    return path


@pytest.fixture(scope="session")
def simulation():
    """The students of `finished_run`, with the truth behind their answers."""
    from tests.small_runs import small_simulation

    return small_simulation()


@pytest.fixture(scope="session")
def prepared():
    """The same students as a search reads them, split and in a model's indices."""
    from ktray.data.dataset import load_dataset
    from ktray.sequences.encoded import EncodedDataset
    from tests.small_runs import simulated_log

    return EncodedDataset.of(load_dataset(simulated_log()))


@pytest.fixture(scope="session")
def finished_run(tmp_path_factory):
    """A `RunFolder` with every model and the ensemble. It is shared: copy it to change it."""
    from tests.small_runs import make_run

    return make_run(tmp_path_factory.mktemp("results") / "finished")
