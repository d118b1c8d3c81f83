"""Ray Tune at work: it places the agenda's jobs, reuses actors, and retries when a worker dies."""

import logging
import pkgutil
import tempfile
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from ray import tune
from ray.tune.experiment import Trial
from ray.tune.search import Searcher

from ktray.tuning.assignment import Assignment
from ktray.tuning.jobs import Job
from ktray.tuning.loopback import environment
from ktray.tuning.watch import Watch

RETRIES = 3  # of a job whose worker died
_LAUNCHERS = {
    "actor": "ktray.tuning.actor_launcher:ActorLauncher",
    "train": "ktray.tuning.train_launcher:TrainLauncher",
}
# The study and the run folder are the record, so Tune's own files and output are turned off.
_TUNE_SETTINGS = {
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000000",
    "TUNE_MAX_PENDING_TRIALS_PG": "100000",
    "RAY_CHDIR_TO_TRIAL_DIR": "0",
    "RAY_AIR_NEW_OUTPUT": "0",
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.5",
}


def run_jobs(watch: Watch, assignment: Assignment, on_stop: Callable[[], None]) -> None:
    """Run the agenda to its end. Before an early end raises, `on_stop` is called at once."""
    bridge = _Bridge(watch, on_stop)
    launcher = pkgutil.resolve_name(_LAUNCHERS[assignment.plan.launcher])
    trainable = tune.with_resources(
        tune.with_parameters(launcher, assignment=assignment),
        tune.PlacementGroupFactory([launcher.bundle(assignment.plan)]),
    )
    with tempfile.TemporaryDirectory(prefix="ktray-") as unused_storage, _quietly():
        tune.Tuner(
            trainable,
            tune_config=tune.TuneConfig(
                search_alg=_Suggestions(bridge), num_samples=-1, reuse_actors=True
            ),
            run_config=tune.RunConfig(
                storage_path=unused_storage,
                stop=_Reports(bridge),
                callbacks=[_Deaths(bridge)],
                failure_config=tune.FailureConfig(max_failures=RETRIES),
                checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
                verbose=0,
            ),
        ).fit()
    if bridge.error is not None:
        raise bridge.error


class _Bridge:
    """What Tune's three hooks share. It holds an error back, as Tune would blame it on a trial."""

    def __init__(self, watch: Watch, on_stop: Callable[[], None]) -> None:
        self.watch, self.agenda, self.on_stop = watch, watch.agenda, on_stop
        self.jobs: dict[str, Job] = {}  # by Tune's id
        self.error: Exception | None = None

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return object, ()  # Tune pickles its hooks for `Tuner.restore`, which is not used.

    def call(self, action: Callable[..., Any], *arguments: Any) -> Any:
        if self.error is None:
            try:
                return action(*arguments)
            except Exception as error:
                self.error = error
                self.on_stop()
        return None


class _Suggestions(Searcher):
    def __init__(self, bridge: _Bridge) -> None:
        super().__init__()
        self.bridge = bridge

    def suggest(self, trial_id: str) -> Any:
        bridge, agenda = self.bridge, self.bridge.agenda
        job = bridge.call(agenda.next_job) if agenda.running < bridge.watch.limit else None
        if job is not None:
            bridge.jobs[trial_id] = job
            return {"job": job}
        return None if agenda.running and bridge.error is None else Searcher.FINISHED

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        pass

    def save(self, checkpoint_path: str) -> None:
        pass


class _Reports(tune.Stopper):
    def __init__(self, bridge: _Bridge) -> None:
        self.bridge = bridge

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        bridge = self.bridge
        return bool(bridge.call(bridge.agenda.hear, bridge.jobs[trial_id], result.pop("report")))

    def stop_all(self) -> bool:
        self.bridge.call(self.bridge.watch.tick)
        return self.bridge.error is not None


class _Deaths(tune.Callback):
    def __init__(self, bridge: _Bridge) -> None:
        self.bridge = bridge

    def on_trial_recover(self, iteration: int, trials: list[Trial], trial: Trial, **_: Any) -> None:
        self._lose(trial, again=True)

    def on_trial_error(self, iteration: int, trials: list[Trial], trial: Trial, **_: Any) -> None:
        self._lose(trial, again=False)

    def _lose(self, trial: Trial, again: bool) -> None:
        reason = " ".join((trial.get_error() or "").__str__().split())[-300:]
        self.bridge.call(self.bridge.agenda.lose_worker, trial.config["job"], reason, again)


@contextmanager
def _quietly() -> Iterator[None]:
    loggers = [logging.getLogger(name) for name in ("ray", "ray.tune", "ray.train", "ray.air")]
    levels = [logger.level for logger in loggers]
    for logger in loggers:
        logger.setLevel(logging.CRITICAL)
    try:
        with environment(_TUNE_SETTINGS), warnings.catch_warnings(action="ignore"):
            yield
    finally:
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)
