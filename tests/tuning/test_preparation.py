"""What is chosen, and what is started, before the first trial."""

import threading

import pytest

from ktray.data.simulator import simulate
from ktray.errors import InputError
from ktray.tuning import preparation
from ktray.tuning.preparation import prepare


@pytest.mark.parametrize(
    ("flags", "trials", "folds"),
    [
        ({}, None, 5),
        ({"time_limit": "2m"}, None, 5),
        ({"folds": 1}, None, 1),
        ({"model": "sakt"}, 40, 1),
        ({"time_budget": "2m"}, 40, 1),
        ({"trials": 3}, 3, 1),
        ({"data": "demo"}, None, 1),
    ],
)
def test_a_small_log_is_cross_validated_if_the_budget_is_left_open(
    small_log, tmp_path, flags, trials, folds
):
    search = prepare({"data": small_log, "results": tmp_path} | flags)
    assert (search.settings.trials, search.settings.folds) == (trials, folds)
    assert search.settings.final_fit
    is_warned = any("too small" in warning for warning in search.record.warnings)
    assert is_warned == (folds == 1 and "data" not in flags)


def test_a_larger_log_adds_akt_unless_models_or_trials_are_given(tmp_path):
    log = simulate(students=1000).interactions.table[["student", "skill", "correct"]]
    for flags, has_akt in [({}, True), ({"trials": 2}, False), ({"model": "dkt"}, False)]:
        search = prepare({"data": log, "results": tmp_path} | flags)
        assert ("akt" in [space.name for space in search.spaces]) == has_akt


def test_ray_starts_during_a_long_reading_of_local_files_only(small_log, tmp_path, monkeypatch):
    flags = {"data": small_log, "results": tmp_path, "model": "logistic"}
    ray_started = threading.Event()
    monkeypatch.setattr(preparation, "_QUICK_READING_SECONDS", 60)
    prepare(flags, ray_started.set)
    with pytest.raises(InputError, match="pupil"):
        prepare(flags | {"student_column": "pupil"}, ray_started.set)
    monkeypatch.setattr(preparation, "_QUICK_READING_SECONDS", 0)
    prepare(flags | {"launcher": "local"}, ray_started.set)
    prepare(flags | {"data": "demo"}, ray_started.set)
    assert not ray_started.is_set()

    load_dataset = preparation.load_dataset

    def load_once_ray_has_started(*args, **kwargs):
        assert ray_started.wait(30)
        return load_dataset(*args, **kwargs)

    monkeypatch.setattr(preparation, "load_dataset", load_once_ray_has_started)
    assert prepare(flags, ray_started.set).data.histories.students == 120
