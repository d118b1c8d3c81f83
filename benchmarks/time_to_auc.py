"""Time to an AUC, against pyKT in a plain Optuna loop: `python -m benchmarks.time_to_auc`."""

import argparse
import multiprocessing
import os
import re
import tempfile
import time
from multiprocessing.queues import Queue
from pathlib import Path
from queue import Empty

import numpy as np
import optuna
import torch

from benchmarks.peers import Padded, Peer
from benchmarks.searches import search
from ktray.data.dataset import load_dataset
from ktray.sequences.encoded import EncodedDataset
from ktray.training.metrics import auc
from ktray.tuning.space.spaces import standard_space

PATIENCE = 10  # pyKT's


def time_ktray(data: str, model: str, target: float) -> float:
    """From the command's start to the end of the first epoch that reaches the target.

    The log has a line only when a trial ends, so that trial's later epochs are taken off.
    """

    def reached(text: str) -> bool:
        found = re.search(r" complete: AUC ([\d.]+)", text)
        return found is not None and float(found[1]) >= target

    with tempfile.TemporaryDirectory() as scratch:
        run, lines = search(Path(scratch, "run"), "--data", data, "--model", model, until=reached)
        curves = run.read_table("curves")
    line = next((line for line in lines if reached(line.text)), None)
    if line is None:
        raise SystemExit(f"ktray's search ended below {target}.")
    curve = curves[curves["trial"] == int(line.text.split()[2])]
    first = curve["epoch"][curve["valid_auc"] >= target].min()
    print(f"ktray's trial reached {target} in epoch {first}, and ended after {line.seconds:.1f} s.")
    return line.seconds - curve["seconds"][curve["epoch"] > first].sum()


def peer_loop(data: str, model: str, seed: int, scores: "Queue[float]") -> None:
    """TPE with median pruning on ktray's space, on one core. Loop 0 starts from its defaults."""
    torch.set_num_threads(1)
    torch.manual_seed(seed)
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    prepared, space = EncodedDataset.of(load_dataset(data)), standard_space(model).for_data(False)
    train = Padded.of(prepared.histories.take(np.flatnonzero(prepared.dataset.folds > 0)))
    valid = Padded.of(prepared.fold(0))

    def objective(trial: optuna.Trial) -> float:
        config = {
            name: trial.suggest_categorical(name, r.choices)
            if r.choices
            else trial.suggest_float(name, r.low, r.high, log=r.log)
            for name, r in space.ranges.items()
        }
        peer, curve = Peer(model, config, prepared.histories, torch.device("cpu")), list[float]()
        while len(curve) <= PATIENCE or max(curve[-PATIENCE:]) > max(curve[:-PATIENCE]):
            for rows in torch.randperm(len(train)).split(config["batch_size"]):
                peer.step(train[rows])
            curve.append(_score(peer, valid))
            scores.put(curve[-1])
            trial.report(curve[-1], len(curve))
            if trial.should_prune():
                raise optuna.TrialPruned
        return max(curve)

    study = optuna.create_study(direction="maximize", sampler=optuna.samplers.TPESampler(seed=seed))
    if seed == 0:
        study.enqueue_trial(space.defaults)
    study.optimize(objective)


@torch.no_grad()
def _score(peer: Peer, valid: Padded) -> float:
    peer.model.eval()
    parts = [peer.predict(valid[rows])[0] for rows in torch.arange(len(valid)).split(64)]
    peer.model.train()
    real = valid.real[:, 1:]
    return auc(valid.correct[:, 1:][real].numpy(), torch.cat(parts)[real].numpy())


def time_peer(data: str, model: str, target: float, limit: float) -> tuple[float, float]:
    """A loop on each core. Returns the time to the target or the limit, and the best AUC."""
    context, started, best = multiprocessing.get_context("spawn"), time.monotonic(), 0.0
    scores: Queue[float] = context.Queue()
    cores = range(len(os.sched_getaffinity(0)))
    loops = [context.Process(target=peer_loop, args=(data, model, n, scores)) for n in cores]
    for loop in loops:
        loop.start()
    try:
        while best < target and (left := limit - (time.monotonic() - started)) > 0:
            best = max(best, scores.get(timeout=left))
    except Empty:
        if not all(loop.is_alive() for loop in loops):
            raise SystemExit("A peer loop has died.") from None
    finally:
        for loop in loops:
            loop.kill()
    return time.monotonic() - started, best


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", default="assist2009")
    parser.add_argument("--model", default="dkvmn", choices=["dkvmn", "sakt", "dkt"])
    parser.add_argument("--auc", type=float, default=0.82)
    parser.add_argument("--limit", type=float, default=20, help="times ktray's, for the peer")
    options = parser.parse_args()
    ours = time_ktray(options.data, options.model, options.auc)
    print(f"ktray reached it after {ours:.1f} s.", flush=True)
    theirs, best = time_peer(options.data, options.model, options.auc, options.limit * ours)
    outcome = "reached it" if best >= options.auc else f"was stopped at {best:.4f}"
    bound = "" if best >= options.auc else "more than "
    print(f"pyKT {outcome} after {theirs:.0f} s: {bound}{theirs / ours:.1f} times as long.")


if __name__ == "__main__":
    main()
