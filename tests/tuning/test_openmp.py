"""Searches and refits on a machine that lacks the OpenMP library of LightGBM."""

import pytest

import ktray
from ktray.data.options import ReadOptions
from ktray.errors import InstallationError
from ktray.tuning import preparation
from ktray.tuning.refit import refit_run


@pytest.mark.usefixtures("lightgbm_without_openmp")
def test_the_default_search_stops_before_it_reads_the_data(tmp_path):
    with pytest.raises(InstallationError, match="OpenMP"):
        ktray.run_search("nowhere.csv", results=tmp_path / "results")
    assert not (tmp_path / "results").exists()


@pytest.mark.usefixtures("lightgbm_without_openmp")
def test_other_models_are_searched_but_a_resume_cannot_add_trees(search):
    run = search(trials=1, max_epochs=1)
    with pytest.raises(InstallationError, match="OpenMP"):
        search(data="nowhere.csv", resume=True, model="trees")
    assert run.read_record().state == "complete"


def test_trained_trees_predict_but_a_refit_stops_before_it_reads_the_data(search, request):
    run = search(model="trees", trials=1, max_epochs=1)
    request.getfixturevalue("lightgbm_without_openmp")
    (probability,) = ktray.Predictor.load(run.root.path, "trees").predict([], ["k01"])
    assert 0 < probability < 1
    with pytest.raises(InstallationError, match="OpenMP"):
        refit_run(run.root.path, "nowhere.csv", ReadOptions(), model="trees")


@pytest.mark.usefixtures("lightgbm_without_openmp")
def test_a_worker_that_lacks_it_ends_the_search_at_its_first_fit(search, heard, monkeypatch):
    monkeypatch.setattr(preparation, "prepare_openmp", lambda _: None)  # The driver's node has it.
    with pytest.raises(InstallationError, match=r"On node .*OpenMP.*Install"):
        search(model="trees")
    assert len(heard) == 1
