"""Time how long ktray, and pyKT in a plain Optuna loop, search until they reach a validation AUC.

python -m benchmarks.time_to_auc
"""

import argparse
import multiprocessing
import os
import re
import tempfile
import time
from multiprocessing.queues import Queue
from pathlib import Path
from queue import Empty
from typing import Any

import numpy as np
import optuna
import torch

from benchmarks.peers import PaddedSequences, PyktModel
from benchmarks.searches import run_search_command
from ktray.data.dataset import load_dataset
from ktray.data.split import VALID
from ktray.sequences.encoded import EncodedDataset
from ktray.training.metrics import auc
from ktray.tuning.space.spaces import Space, standard_space

PYKT_PATIENCE = 10
VALIDATION_BATCH_SIZE = 64
COMPLETE_TRIAL = re.compile(r"trial (?P<trial>\d+) complete: AUC (?P<auc>[\d.]+)")


def time_ktray(data_name: str, model: str, target_auc: float) -> float:
    """Return the seconds from the command's start until an epoch reaches the target."""

    def trial_that_reached_target(text: str) -> int | None:
        match = COMPLETE_TRIAL.search(text)
        if match and float(match["auc"]) >= target_auc:
            return int(match["trial"])
        return None

    with tempfile.TemporaryDirectory() as scratch:
        run, lines = run_search_command(
            Path(scratch, "run"),
            ["--data", data_name, "--model", model],
            stop_when=lambda text: trial_that_reached_target(text) is not None,
        )
        curves = run.read_table("curves")

    for line in lines:
        trial = trial_that_reached_target(line.text)
        if trial is None:
            continue
        # The log has a line only when a trial ends, so the trial's later epochs are subtracted.
        curve = curves[curves["trial"] == trial]
        epoch = curve.loc[curve["valid_auc"] >= target_auc, "epoch"].min()
        print(f"ktray reached {target_auc} in epoch {epoch} of trial {trial}.")
        return line.seconds - curve.loc[curve["epoch"] > epoch, "seconds"].sum()
    raise SystemExit(f"ktray's search ended below {target_auc}.")


def time_pykt(
    data_name: str, model: str, target_auc: float, max_seconds: float
) -> tuple[float, float]:
    """Run a pyKT search on each core until one reaches the target, or time runs out.

    Return the seconds taken, and the best AUC by then.
    """
    started = time.monotonic()
    context = multiprocessing.get_context("spawn")
    epoch_aucs: Queue[float] = context.Queue()
    processes = [
        context.Process(target=search_with_pykt, args=(data_name, model, seed, epoch_aucs))
        for seed in range(len(os.sched_getaffinity(0)))
    ]
    for process in processes:
        process.start()

    best_auc = 0.0
    try:
        while best_auc < target_auc:
            seconds_left = max_seconds - (time.monotonic() - started)
            if seconds_left <= 0:
                break
            best_auc = max(best_auc, epoch_aucs.get(timeout=seconds_left))
    except Empty:  # Time ran out during an epoch.
        if not all(process.is_alive() for process in processes):
            raise SystemExit("One of the pyKT searches has died.") from None
    finally:
        for process in processes:
            process.kill()
    return time.monotonic() - started, best_auc


def search_with_pykt(data_name: str, model: str, seed: int, epoch_aucs: "Queue[float]") -> None:
    """Search ktray's space for pyKT's model without end, and put each epoch's AUC in the queue.

    It uses TPE with median pruning, on one core. The search with seed 0 starts from the defaults.
    """
    torch.set_num_threads(1)
    torch.manual_seed(seed)
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    data = EncodedDataset.of(load_dataset(data_name))
    space = standard_space(model).for_data(False)  # These models of pyKT ignore items.
    training_students = np.flatnonzero(data.dataset.folds > VALID)
    training = PaddedSequences.of(data.histories.take(training_students))
    validation = PaddedSequences.of(data.fold_histories(VALID))

    def objective(trial: optuna.Trial) -> float:
        config = _suggest_hyperparameters(trial, space)
        pykt_model = PyktModel(model, config, data.histories, torch.device("cpu"))
        aucs: list[float] = []
        while not _should_stop_early(aucs):
            for rows in torch.randperm(len(training)).split(config["batch_size"]):
                pykt_model.train_step(training[rows])
            epoch_auc = _validation_auc(pykt_model, validation)
            aucs.append(epoch_auc)
            epoch_aucs.put(epoch_auc)
            trial.report(epoch_auc, step=len(aucs))
            if trial.should_prune():
                raise optuna.TrialPruned
        return max(aucs)

    study = optuna.create_study(direction="maximize", sampler=optuna.samplers.TPESampler(seed=seed))
    if seed == 0:
        study.enqueue_trial(space.defaults)
    study.optimize(objective)


def _suggest_hyperparameters(trial: optuna.Trial, space: Space) -> dict[str, Any]:
    config: dict[str, Any] = {}
    for name, searched in space.ranges.items():
        if searched.choices:
            config[name] = trial.suggest_categorical(name, searched.choices)
        else:
            config[name] = trial.suggest_float(name, searched.low, searched.high, log=searched.log)
    return config


def _should_stop_early(aucs: list[float]) -> bool:
    """Tell whether the last `PYKT_PATIENCE` epochs have failed to beat the ones before them."""
    if len(aucs) <= PYKT_PATIENCE:
        return False
    return max(aucs[-PYKT_PATIENCE:]) <= max(aucs[:-PYKT_PATIENCE])


@torch.no_grad()
def _validation_auc(model: PyktModel, validation: PaddedSequences) -> float:
    """Return the AUC without each sequence's first response, which pyKT does not predict."""
    model.network.eval()
    batches = []
    for rows in torch.arange(len(validation)).split(VALIDATION_BATCH_SIZE):
        probabilities, _ = model.predict(validation[rows])
        batches.append(probabilities)
    model.network.train()
    is_real = validation.is_real[:, 1:]
    return auc(validation.correct[:, 1:][is_real].numpy(), torch.cat(batches)[is_real].numpy())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", default="assist2009")
    parser.add_argument("--model", default="dkvmn", choices=["dkvmn", "sakt", "dkt"])
    parser.add_argument("--auc", type=float, default=0.82, help="the validation AUC to reach")
    parser.add_argument(
        "--limit", type=float, default=20, help="pyKT's time limit, as a multiple of ktray's time"
    )
    options = parser.parse_args()

    ktray_seconds = time_ktray(options.data, options.model, options.auc)
    print(f"ktray took {ktray_seconds:.1f} s.", flush=True)
    max_seconds = options.limit * ktray_seconds
    pykt_seconds, pykt_auc = time_pykt(options.data, options.model, options.auc, max_seconds)
    duration = f"{pykt_seconds:.0f} s, which is {pykt_seconds / ktray_seconds:.1f} times as long"
    if pykt_auc >= options.auc:
        print(f"pyKT took {duration}.")
    else:
        print(f"pyKT was stopped at an AUC of {pykt_auc:.4f} after {duration}.")


if __name__ == "__main__":
    main()
