import json
import time
from dataclasses import asdict

import pytest

from ktray.runs import heartbeat
from ktray.runs.heartbeat import Beat
from ktray.tuning.scheduler import SearchScheduler
from tests.served_models import ktray


@pytest.fixture
def status(capsys, tmp_path):
    def ask(*flags):
        capsys.readouterr()
        ktray("status", tmp_path / "results" / "run", *flags)
        return json.loads(capsys.readouterr().out) if flags else capsys.readouterr().out

    return ask


def test_a_search_is_seen_at_work_and_then_complete(search, status, monkeypatch):
    seen = []
    suggest = SearchScheduler.suggest

    def look(scheduler, has_room):
        if len(scheduler.trials) == 2 and not seen:
            scheduler.writer.flush()
            scheduler.progress.show(scheduler.status())
            while (current := status("--json"))["seconds_left"] is None:
                time.sleep(0.01)
            seen.append(current)
        return suggest(scheduler, has_room)

    monkeypatch.setattr(heartbeat, "_BEAT_SECONDS", 0.05)
    monkeypatch.setattr(SearchScheduler, "suggest", look)
    trials = search(max_concurrent=1).read_table("trials")
    assert [seen[0][key] for key in ("state", "driver_alive", "trials_done")] == [
        "running", True, 2,
    ]  # fmt: skip
    assert seen[0]["models"][0]["best"] == pytest.approx(trials["valid_auc"][:2].max())
    assert status().splitlines() == [
        "run: complete. No driver is running.",
        f"logistic: 3/3 trials, best validation AUC {trials['valid_auc'].max():.4f}",
    ]


def test_a_finished_grid_has_had_all_its_trials(search, status, tmp_path):
    space = tmp_path / "grid.yaml"
    space.write_text("{model: logistic, settings: {batch_size: [8, 16]}}")
    search(space=space, trials=40)
    assert "logistic: 2/2 trials" in status()

    as_json = status("--json")
    assert " ".join(as_json) == (
        "run state error driver_alive driver_host seconds_left trials_done metric models inflated"
    )
    assert list(as_json["models"][0]) == ["model", "trials_done", "trials", "best"]


@pytest.mark.parametrize(("age", "state"), [(1, "running"), (60, "killed")])
def test_a_driver_on_another_machine_is_alive_while_its_heartbeat_is_fresh(
    age, state, search, status
):
    run = search(trials=1)
    run.write_record(run.read_record().changed(state="running"))
    beat = Beat("elsewhere", 1, 0, "token", time.time() - age)
    run.heartbeat.write_bytes(json.dumps(asdict(beat)).encode())
    assert status("--json")["state"] == state
    assert ("--resume" in status()) == (state == "killed")
