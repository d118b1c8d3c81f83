"""This module runs a search's fits (training runs) through Ray Tune. All of it runs in the driver.

Tune places each attempt at a fit on a node, and reuses actors. It decides nothing about the search:
its four hooks pass every question on to ktray's own objects.

| Tune's hook | what it does here |
|---|---|
| `Searcher` | asks the `ClusterMonitor` for the next fit that has room |
| `TrialScheduler` | gives each epoch's result to the `Placement`, which may end or move the fit |
| `Callback` | calls the periodic checks, and reports workers that have died |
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

from ktray.errors import without_secrets
from ktray.tuning.launch.worker import GpuLost
from ktray.tuning.ray.loopback import environment
from ktray.tuning.ray.monitor import ClusterMonitor
from ktray.tuning.ray.trainable import FitTrainable
from ktray.tuning.ray.worker_group import WorkerContext

RETRIES = 3  # of a fit whose worker has died
_MAX_ERROR_CHARACTERS = 300
_TUNE_VARIABLES = {
    # The study and the run folder are the record, so Tune's own files and output are turned off.
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000000",
    "RAY_AIR_NEW_OUTPUT": "0",
    "RAY_CHDIR_TO_TRIAL_DIR": "0",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",  # The driver handles signals.
    "TUNE_MAX_PENDING_TRIALS_PG": "100000",  # The monitor limits how many fits start.
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.5",
}


def run_tuner(
    monitor: ClusterMonitor, tick: Callable[[], None], on_stop: Callable[[Exception], None]
) -> None:
    """Run the monitor's search until no fit is left.

    `tick` is called many times a second, and may raise to end the search. After any error in the
    driver, `on_stop` is called at once, and the error is raised when Tune has stopped its actors.
    """
    bridge = _Bridge(monitor, tick, on_stop)
    context = WorkerContext(monitor.search.folder, ray.put(monitor.search.data.training))
    trainable = tune.with_parameters(FitTrainable, context=context)
    trainable.__qualname__ = FitTrainable.__name__  # Ray's dashboard lists actors by this name.
    with (
        tempfile.TemporaryDirectory(prefix="ktray-", ignore_cleanup_errors=True) as tune_storage,
        environment(_TUNE_VARIABLES),
        _without_ray_output(),
        closing(monitor),
    ):
        bridge.tick()
        _make_tuner(trainable, bridge, tune_storage).fit()
    gc.collect()  # Tune's objects call Ray when they are freed, which is fatal during its shutdown.
    if bridge.error is not None:
        raise bridge.error


class _Bridge:
    """Connects Tune's hooks to the monitor and the scheduler, and keeps their errors from Tune.

    Tune would blame an error in a hook on a trial. So the first error is stored, after which the
    hooks do nothing and the `Stopper` ends the experiment.
    """

    def __init__(
        self,
        monitor: ClusterMonitor,
        tick: Callable[[], None],
        on_stop: Callable[[Exception], None],
    ) -> None:
        self.monitor = monitor
        self.scheduler = monitor.scheduler
        self.error: Exception | None = None
        self._driver_tick = tick
        self._on_stop = on_stop

    def __reduce__(self) -> tuple[type, tuple[()]]:
        """Pickle as an empty object. Tune pickles its hooks only for the unused `Tuner.restore`."""
        return object, ()

    def tick(self) -> None:
        """Run the periodic checks of the driver and of the monitor."""
        self.call_guarded(self._driver_tick)
        self.call_guarded(self.monitor.tick)

    def call_guarded(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Return `function(*arguments)`, or None if this call or an earlier one has raised."""
        if self.error is not None:
            return None
        try:
            return function(*arguments)
        except Exception as error:
            self.error = error
            self._on_stop(error)
            return None


def _make_tuner(trainable: Any, bridge: _Bridge, storage_path: str) -> tune.Tuner:
    """Make a Tuner that leaves every decision to ktray's scheduler, through `bridge`."""
    return tune.Tuner(
        trainable,
        tune_config=tune.TuneConfig(
            search_alg=_Searcher(bridge),
            scheduler=_TrialScheduler(bridge),
            num_samples=-1,  # The searcher says when the search is over.
            reuse_actors=True,
            # By default a trial's folder is named after its config, which is too long for Windows.
            trial_dirname_creator=lambda trial: trial.trial_id,
        ),
        run_config=tune.RunConfig(
            storage_path=storage_path,
            stop=_Stopper(bridge),
            callbacks=[_Callback(bridge)],
            checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
            verbose=0,
        ),
    )


class _Searcher(Searcher):
    """Supplies Tune with fits, and each attempt at one becomes a Tune trial."""

    def __init__(self, bridge: _Bridge) -> None:
        super().__init__()
        self.bridge = bridge

    def suggest(self, trial_id: str) -> Any:
        """Return the next fit's config, None if there is none for now, or FINISHED at the end."""
        scheduler = self.bridge.scheduler
        if not self.bridge.monitor.placement.fits_started:
            self.bridge.tick()  # While Tune has no trial, it calls no other hook.
        next_fit = self.bridge.call_guarded(self.bridge.monitor.suggest)
        if next_fit is not None:
            plan, resources = next_fit
            return {"plan": plan, "resources": resources}
        if self.bridge.error is not None:
            return Searcher.FINISHED
        if scheduler.running or scheduler.has_work():
            return None
        return Searcher.FINISHED

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        """Do nothing. The Optuna study was told when the fit's last result arrived."""

    def save(self, checkpoint_path: str) -> None:
        """Do nothing. A search resumes from the study's journal, and not from Tune's files."""


class _TrialScheduler(FIFOScheduler):
    """Passes each result on, and stops the trial if its fit is over or is to go on elsewhere."""

    def __init__(self, bridge: _Bridge) -> None:
        super().__init__()
        self.bridge = bridge

    def choose_trial_to_run(self, tune_controller: Any) -> Trial | None:
        """Return the newest pending trial, which then gets the actor that has just become free.

        An older pending trial already has an actor starting for it, which the free one would
        replace. If trials are shorter than an actor's start, no further actor would ever come up.
        """
        for trial in reversed(tune_controller.get_trials()):
            if trial.status == Trial.PENDING:
                return trial
        return None

    def on_trial_result(self, tune_controller: Any, trial: Trial, result: dict[str, Any]) -> str:
        """Pass on the worker's `FitReport`, which `FitTrainable.step` has put under "result"."""
        on_result = self.bridge.monitor.placement.on_result
        is_over = self.bridge.call_guarded(on_result, trial.config["plan"], result["result"])
        return TrialScheduler.STOP if is_over else TrialScheduler.CONTINUE


class _Callback(tune.Callback):
    """Runs the periodic checks in each turn of Tune's loop, and reports workers that have died."""

    def __init__(self, bridge: _Bridge) -> None:
        self.bridge = bridge
        self._error_logs: dict[str, list[str]] = {}  # by the fit's key: one for each dead worker

    def on_step_begin(self, iteration: int, trials: list[Trial], **_: Any) -> None:
        self.bridge.tick()

    def on_trial_result(
        self, iteration: int, trials: Any, trial: Any, result: Any, **_: Any
    ) -> None:
        """Drop the `FitReport`, which the scheduler has seen, or Tune would keep every curve."""
        del result["result"]

    def on_trial_error(self, iteration: int, trials: list[Trial], trial: Trial, **_: Any) -> None:
        self.bridge.call_guarded(self._on_worker_died, trial)

    def _on_worker_died(self, trial: Trial) -> None:
        """Have the fit tried again, or report it as failed if that has happened too often."""
        plan = trial.config["plan"]
        placement = self.bridge.monitor.placement
        error_logs = self._error_logs.setdefault(plan.key, [])
        error_logs.append(_read_error_log(trial))
        if len(error_logs) <= RETRIES:
            placement.on_worker_lost(plan)
            return
        del self._error_logs[plan.key]
        reason = _explain_lost_worker(error_logs[-1])
        report = self.bridge.scheduler.report_of_lost_worker(plan, reason, "\n".join(error_logs))
        placement.on_result(plan, report)


def _read_error_log(trial: Trial) -> str:
    """Return Tune's traceback of a trial whose worker has died, without the secrets of any URI."""
    # `Trial.get_error` looks in Tune's storage, to which this file has not been copied yet.
    if not trial.error_file:
        return ""
    return without_secrets(Path(trial.error_file).read_text(encoding="utf-8", errors="replace"))


def _explain_lost_worker(error_log: str) -> str:
    """Return the error to record for a fit that has lost its worker on every attempt."""
    _heading, _, traceback = error_log.partition("\n")

    # Ray Train passes a worker's exception on as text, so it is recognised by its name.
    gpu_errors = re.findall(rf"{GpuLost.__name__}: (.*)", traceback)
    if gpu_errors:
        detail = gpu_errors[-1][:_MAX_ERROR_CHARACTERS]
        return f"It left its worker's GPU unusable each time. {detail}"
    detail = " ".join(traceback.split())[-_MAX_ERROR_CHARACTERS:]
    return f"Its worker died each time, as happens when memory runs out. {detail}"


class _Stopper(tune.Stopper):
    """Ends the whole experiment once the driver has raised an error. It stops no single trial."""

    def __init__(self, bridge: _Bridge) -> None:
        self.bridge = bridge

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        return False

    def stop_all(self) -> bool:
        return self.bridge.error is not None


@contextmanager
def _without_ray_output() -> Iterator[None]:
    """Silence Ray's loggers and all Python warnings within the block."""
    loggers = [logging.getLogger(name) for name in ("ray", "ray.tune", "ray.train", "ray.air")]
    levels = [logger.level for logger in loggers]
    for logger in loggers:
        logger.setLevel(logging.CRITICAL)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)
