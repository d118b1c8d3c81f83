"""Read how far a run has got from its folder alone, whether or not its driver is alive.

The driver is the process that runs the search. While it lives, it keeps a heartbeat file fresh.
"""

import math
from collections.abc import Sequence

from ktray.runs.folder import RunFolder
from ktray.runs.heartbeat import live_driver, read_run_state
from ktray.runs.leaderboard import inflation_of
from ktray.runs.record import RunRecord
from ktray.runs.trials import Trial
from ktray.tuning.journal import open_journal, quiet_optuna
from ktray.tuning.space.spaces import Range, Space
from ktray.tuning.status import ModelStatus, RunStatus
from ktray.tuning.study import planned_trials


def read_status(folder: RunFolder) -> RunStatus:
    """Return the run's status, from run.json, the journal and the driver's heartbeat."""
    heartbeat = live_driver(folder)
    record = folder.read_record()
    with quiet_optuna():
        trials = open_journal(folder).finished_trials()
    return RunStatus(
        run=folder.name,
        state=read_run_state(folder),
        error=record.error,
        driver_alive=heartbeat is not None,
        driver_host=heartbeat.host if heartbeat else None,
        seconds_left=heartbeat.seconds_left if heartbeat else None,
        trials_done=len(trials),
        metric=record.settings.metric,
        models=[_model_status(record, model, trials) for model in record.spaces],
        inflated=inflation_of(record),  # a warning, if a leak in the data flatters the scores
    )


def _model_status(record: RunRecord, model: str, all_trials: Sequence[Trial]) -> ModelStatus:
    """Work out one model's progress and best validation score from the stored trials."""
    trials = [trial for trial in all_trials if trial.model == model]
    complete = [trial for trial in trials if trial.state == "complete"]
    epochs = [epoch for trial in complete for epoch in trial.curve]
    best = record.settings.objective.best(epochs)
    return ModelStatus(
        model=model,
        trials_done=len(trials),
        trials=planned_trials(_searched_ranges(record, model), record.settings, len(trials)),
        best=None if math.isnan(best) else best,
    )


def _searched_ranges(record: RunRecord, model: str) -> Space:
    """Rebuild the searched part of a model's space, without importing the model's code."""
    ranges = {
        name: Range.model_validate(entry)
        for name, entry in record.spaces[model].items()
        if isinstance(entry, dict)  # Any other entry is a fixed value.
    }
    reference = record.named.get(model, model)  # such as "sakt" for the space "sakt-history"
    return Space(reference=reference, fixed={}, ranges=ranges, name=model)
