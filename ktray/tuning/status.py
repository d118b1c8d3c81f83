"""How a run stands, from its folder alone."""

import math
from dataclasses import dataclass

from ktray.runs.folder import RunFolder
from ktray.runs.heartbeat import live_driver, state_of
from ktray.runs.leaderboard import inflation_of
from ktray.tuning.journal import open_journal, quiet_optuna


@dataclass(frozen=True, kw_only=True)
class ModelStatus:
    model: str
    trials_done: int
    trials: int | None  # None where no number ends the search
    best: float | None  # on validation


@dataclass(frozen=True, kw_only=True)
class RunStatus:
    run: str
    state: str  # running, killed, interrupted, failed or complete
    error: str | None
    driver_alive: bool
    driver_host: str | None
    seconds_left: float | None  # None unless a live driver has an estimate
    trials_done: int
    metric: str
    models: list[ModelStatus]
    inflated: str | None  # why the scores are, if they are


def run_status(folder: RunFolder) -> RunStatus:
    driver, record = live_driver(folder), folder.read_record()
    with quiet_optuna():
        trials = open_journal(folder).finished_trials()
    models = []
    for name in record.spaces:
        own = [trial for trial in trials if trial.model == name]
        epochs = [epoch for trial in own if trial.state == "complete" for epoch in trial.curve]
        best = record.settings.objective.best(epochs)
        models.append(
            ModelStatus(
                model=name,
                trials_done=len(own),
                trials=record.settings.trials,
                best=None if math.isnan(best) else best,
            )
        )
    return RunStatus(
        run=folder.name,
        state=state_of(folder),
        error=record.error,
        driver_alive=driver is not None,
        driver_host=driver.host if driver else None,
        seconds_left=driver.seconds_left if driver else None,
        trials_done=len(trials),
        metric=record.settings.metric,
        models=models,
        inflated=inflation_of(record),
    )
