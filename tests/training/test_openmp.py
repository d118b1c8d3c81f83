"""A missing OpenMP library, and two copies of it in one process, as on macOS."""

import ctypes
import sys
from types import SimpleNamespace

import pytest
import torch

from ktray.errors import InstallationError
from ktray.training import openmp
from ktray.training.fitting import train
from ktray.training.learner import FitPlan
from ktray.training.settings import ModelConfig

TREES = FitPlan(config=ModelConfig.of("trees", {}), max_epochs=1)


@pytest.fixture
def pretend_system(monkeypatch):
    """A function that makes `openmp` take this for another system, with these modules loaded."""

    def pretend(platform, modules=("torch", "lightgbm")):
        system = SimpleNamespace(platform=platform, modules=dict.fromkeys(modules))
        monkeypatch.setattr(openmp, "sys", system)
        monkeypatch.setattr(openmp, "os", SimpleNamespace(environ={}))

    return pretend


@pytest.mark.usefixtures("lightgbm_without_openmp")
@pytest.mark.parametrize(
    ("platform", "remedy"),
    [("darwin", "brew install libomp"), ("linux", "libgomp1"), ("win32", "VCRedist")],
)
def test_a_missing_openmp_is_refused_with_the_remedy_if_a_model_needs_it(
    platform, remedy, pretend_system
):
    pretend_system(platform)
    openmp.prepare_openmp(["dkt", "bkt"])
    with pytest.raises(InstallationError, match=remedy):
        openmp.prepare_openmp(["dkt", "trees"])


@pytest.mark.usefixtures("lightgbm_without_openmp")
def test_a_fit_on_a_machine_without_openmp_gives_the_same_message(prepared):
    with pytest.raises(InstallationError) as early:
        openmp.prepare_openmp(["trees"])
    with pytest.raises(InstallationError) as in_fit:
        train(TREES, prepared.training)
    assert str(in_fit.value) == str(early.value)


@pytest.mark.parametrize(("platform", "threads"), [("darwin", "1"), ("linux", "3")])
def test_lightgbm_gets_one_thread_on_macos(
    platform, threads, prepared, pretend_system, monkeypatch
):
    if sys.platform == "darwin" and platform != "darwin":
        pytest.skip("LightGBM would crash on several threads")
    import lightgbm

    passed = []
    to_text = lightgbm.basic._param_dict_to_str  # All parameters for the library go through this.

    def recording(parameters):
        passed.append(str(parameters.get("num_threads")))
        return to_text(parameters)

    monkeypatch.setattr(lightgbm.basic, "_param_dict_to_str", recording)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    pretend_system(platform)
    train(TREES, prepared.training)
    assert set(passed) == {threads}


def test_a_second_copy_of_openmp_is_allowed_on_macos_before_it_loads(pretend_system, monkeypatch):
    pretend_system("darwin")
    at_load = []
    monkeypatch.setattr(ctypes, "CDLL", lambda _: at_load.append(dict(openmp.os.environ)))
    openmp.prepare_openmp(["trees"])
    assert at_load == [{"KMP_DUPLICATE_LIB_OK": "TRUE"}]


@pytest.mark.parametrize(
    ("platform", "modules", "threads_set"),
    [
        ("darwin", ["lightgbm", "torch"], [1]),
        ("darwin", ["torch", "lightgbm"], []),
        ("linux", ["lightgbm", "torch"], []),
    ],
)
def test_pytorch_gets_one_thread_on_macos_if_the_caller_imported_lightgbm_first(
    platform, modules, threads_set, pretend_system, monkeypatch
):
    pretend_system(platform, modules)
    calls = []
    monkeypatch.setattr(torch, "set_num_threads", calls.append)
    openmp.prepare_openmp(["dkt"])
    assert calls == threads_set


def test_the_check_does_not_wait_for_the_import_of_lightgbm(monkeypatch):
    monkeypatch.delitem(sys.modules, "lightgbm", raising=False)
    openmp.prepare_openmp(["trees"])
    assert "lightgbm" not in sys.modules
