import pytest

import ktray
from ktray.runs.folder import RunFolder
from ktray.tuning.scheduler import SearchScheduler


@pytest.fixture
def heard(monkeypatch):
    """Each plan and result that the scheduler has been given."""
    calls = []
    on_result = SearchScheduler.on_result

    def recording(scheduler, plan, result):
        calls.append((plan, result))
        return on_result(scheduler, plan, result)

    monkeypatch.setattr(SearchScheduler, "on_result", recording)
    return calls


@pytest.fixture
def search(heard, small_log, tmp_path, no_report):
    """Run a small search with the local launcher, and return its folder."""

    def run(name="run", data=small_log, **flags):
        usual = {} if flags.get("resume") else {"model": "logistic", "trials": 3, "max_epochs": 3}
        usual |= {"launcher": "local", "max_concurrent": 2}
        ktray.run_search(data, results=tmp_path / "results", name=name, **usual | flags)
        return RunFolder.open(tmp_path / "results" / name)

    return run
