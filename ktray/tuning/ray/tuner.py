"""Ray Tune at work: it places the fits, reuses actors, and retries when a worker dies.

| Tune's part | what it does here |
|---|---|
| `Searcher` | suggests the next fit that the cluster has room for |
| `TrialScheduler` | takes each epoch's result, and stops a fit that is complete or pruned |
| `Callback` | is the clock of the monitor, and notes workers that have died |
| `Stopper` | ends the experiment after an error or a signal |
"""

import gc
import logging
import re
import tempfile
import warnings
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import ray
from ray import tune
from ray.tune.experiment import Trial
from ray.tune.schedulers import FIFOScheduler, TrialScheduler
from ray.tune.search import Searcher

from ktray.tuning.launch.worker import GpuLost
from ktray.tuning.ray.loopback import environment
from ktray.tuning.ray.monitor import ClusterMonitor
from ktray.tuning.ray.trainable import FitTrainable
from ktray.tuning.ray.worker_group import WorkerContext

RETRIES = 3  # of a fit whose worker died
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


def run_tuner(
    monitor: ClusterMonitor, tick: Callable[[], None], on_stop: Callable[[Exception], None]
) -> None:
    """Run the search to its end. Before an early end raises, `on_stop` is called at once."""
    bridge, search = _Bridge(monitor, tick, on_stop), monitor.search
    context = WorkerContext(search.folder, ray.put(search.data.training))
    trainable = tune.with_parameters(FitTrainable, context=context)
    trainable.__qualname__ = FitTrainable.__name__  # as Ray's dashboard lists its actors
    with tempfile.TemporaryDirectory(prefix="ktray-") as unused, _quietly(), closing(monitor):
        bridge.tick()
        tune.Tuner(
            trainable,
            tune_config=tune.TuneConfig(
                search_alg=_Searcher(bridge),
                scheduler=_TrialScheduler(bridge),
                num_samples=-1,
                reuse_actors=True,
            ),
            run_config=tune.RunConfig(
                storage_path=unused,
                stop=_Stopper(bridge),
                callbacks=[_Callback(bridge)],
                failure_config=tune.FailureConfig(max_failures=RETRIES),
                checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
                verbose=0,
            ),
        ).fit()
    gc.collect()  # Tune's objects call Ray when they are freed, which is fatal during its shutdown.
    if bridge.error is not None:
        raise bridge.error


class _Bridge:
    """What Tune's parts share. It holds an error back, as Tune would blame it on a trial."""

    def __init__(
        self,
        monitor: ClusterMonitor,
        tick: Callable[[], None],
        on_stop: Callable[[Exception], None],
    ) -> None:
        self.monitor, self.scheduler = monitor, monitor.scheduler
        self._tick, self._on_stop = tick, on_stop
        self.error: Exception | None = None

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return object, ()  # Tune pickles its parts for `Tuner.restore`, which is not used.

    def tick(self) -> None:
        self.call(self._tick)
        self.call(self.monitor.tick)

    def call(self, action: Callable[..., Any], *arguments: Any) -> Any:
        if self.error is None:
            try:
                return action(*arguments)
            except Exception as error:
                self.error = error
                self._on_stop(error)
        return None


class _Searcher(Searcher):
    def __init__(self, bridge: _Bridge) -> None:
        super().__init__()
        self.bridge = bridge

    def suggest(self, trial_id: str) -> Any:
        bridge, scheduler = self.bridge, self.bridge.scheduler
        if not scheduler.running:
            bridge.tick()  # While Tune has no trial, it calls nothing but this.
        if granted := bridge.call(bridge.monitor.suggest):
            return {"plan": granted[0], "resources": granted[1]}
        goes_on = bridge.error is None and (scheduler.running or scheduler.has_work())
        return None if goes_on else Searcher.FINISHED

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        """The study has been told already, when the last result came."""

    def save(self, checkpoint_path: str) -> None:
        """The journal is the record."""


class _TrialScheduler(FIFOScheduler):
    def __init__(self, bridge: _Bridge) -> None:
        super().__init__()
        self.bridge = bridge

    def choose_trial_to_run(self, tune_controller: Any) -> Trial | None:
        """The newest, which then gets the actor that has just become free.

        Given to an older trial, that actor would replace the one that is starting for it. While
        trials are shorter than an actor's start, no further worker would ever come up.
        """
        trials = reversed(tune_controller.get_trials())
        return next((trial for trial in trials if trial.status == Trial.PENDING), None)

    def on_trial_result(self, tune_controller: Any, trial: Trial, result: dict[str, Any]) -> str:
        over = self.bridge.call(
            self.bridge.scheduler.on_result, trial.config["plan"], result["result"]
        )
        return TrialScheduler.STOP if over else TrialScheduler.CONTINUE


class _Callback(tune.Callback):
    def __init__(self, bridge: _Bridge) -> None:
        self.bridge = bridge

    def on_step_begin(self, iteration: int, trials: list[Trial], **_: Any) -> None:
        self.bridge.tick()

    def on_trial_result(
        self, iteration: int, trials: Any, trial: Any, result: Any, **_: Any
    ) -> None:
        del result["result"]  # Tune would keep a copy of every curve.

    def on_trial_recover(self, iteration: int, trials: list[Trial], trial: Trial, **_: Any) -> None:
        self._lose(trial, again=True)

    def on_trial_error(self, iteration: int, trials: list[Trial], trial: Trial, **_: Any) -> None:
        self._lose(trial, again=False)

    def _lose(self, trial: Trial, again: bool) -> None:
        # `get_error` looks in Tune's storage, to which this file has not been copied yet.
        failures = Path(trial.error_file).read_text() if trial.error_file else ""
        said = failures.rpartition("Failure # ")[2].partition("\n")[2]
        # Ray Train passes a worker's error on as text.
        if lost := re.findall(rf"{GpuLost.__name__}: (.*)", said):
            reason = f"It left its worker's GPU unusable each time. {lost[-1][:300]}"
        else:
            last_words = " ".join(said.split())[-300:]
            reason = f"Its worker died each time, as happens when memory runs out. {last_words}"
        self.bridge.call(self.bridge.scheduler.on_worker_lost, trial.config["plan"], reason, again)


class _Stopper(tune.Stopper):
    def __init__(self, bridge: _Bridge) -> None:
        self.bridge = bridge

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        return False

    def stop_all(self) -> bool:
        return self.bridge.error is not None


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
