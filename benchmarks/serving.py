"""What predicting with an export costs on one core: `python -m benchmarks.serving`."""

import argparse
import tempfile
import threading
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import torch

from benchmarks import contenders, peers, workloads
from benchmarks.training import heading, row
from ktray.data.dataset import Dataset, examine
from ktray.data.interactions import Interactions
from ktray.data.simulator import simulate
from ktray.data.split import split_students
from ktray.predictor import Predictor
from ktray.predictor.loading import load_export
from ktray.results.entries import entry_of
from ktray.results.predict import predict_next, predict_responses
from ktray.results.predictions import Prepared
from ktray.results.publish import publish
from ktray.runs.folder import RunFolder
from ktray.runs.record import RunRecord
from ktray.runs.settings import SearchSettings
from ktray.runs.weights import ValidatedFit
from ktray.storage import Location
from ktray.training.fit import Fit, FitPlan
from ktray.training.settings import Recipe

PARTS = ["batch", "memory", "live"]


def simulated(**sizes: Any) -> Dataset:
    interactions = simulate(**sizes).interactions
    return Dataset("simulated", interactions, split_students(interactions))


def export(model: str, data: Prepared, place: Path) -> str:
    """A model of the default size after one epoch. Its weights do not change what it costs."""
    fit = Fit(FitPlan(recipe=Recipe.of(model, {}), max_epochs=1), data.training)
    entry = entry_of(model, [ValidatedFit(fit.run(), fit.best_predictions)])
    folder = RunFolder(Location.parse(place))
    publish(folder, RunRecord.of(SearchSettings.check({}), data.dataset), data, [entry])
    return str(folder.export(model))


def seconds(work: Callable[[], object]) -> float:
    """CPU time, so that other processes matter less."""
    started = time.process_time()
    work()
    return time.process_time() - started


def batch(options: argparse.Namespace, scratch: Path) -> None:
    heading(
        "DKVMN, responses a second, from the table of responses to the table of predictions.",
        "data", "ktray predicts", "pyKT trains", "ratio",
    )  # fmt: skip
    for name in options.data:
        dataset = simulated(**workloads.SIMULATED[name]) if options.simulated else examine(name)
        data, log = Prepared.of(dataset), dataset.interactions
        work = partial(predict_responses, load_export(export("dkvmn", data, scratch)), log)
        ours = len(log.table) / np.median([seconds(work) for _ in range(3)])
        cells = ["–", "–"]
        if peers.installed():
            run = Recipe.of("dkvmn", {}), data.training, contenders.Conditions()
            theirs = contenders.measure(contenders.pykt, *run).rate
            cells = [f"{theirs:,.0f}", f"{ours / theirs:.0f}×"]
        row(f"{name}{' (simulated)' * options.simulated}", f"{ours:,.0f}", *cells)
    if not peers.installed():
        print(f"pyKT is left out. To include it, run: {peers.INSTALL}")


def memory(options: argparse.Namespace, scratch: Path) -> None:
    heading(
        "DKVMN, MB of resident memory, each size in a fresh process.",
        "students", "responses", "table of predictions", "peak growth while predicting",
    )  # fmt: skip
    place = export("dkvmn", Prepared.of(simulated()), scratch)
    for students in options.students:
        log = simulate(students).interactions
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            sizes = pool.submit(_memory_of, place, log).result()
        row(f"{students:,}", f"{len(log.table):,}", *(f"{size / 1e6:,.0f}" for size in sizes))


def _memory_of(place: str, log: Interactions) -> tuple[int, int]:
    torch.set_num_threads(1)
    loaded, process, done = load_export(place), psutil.Process(), threading.Event()
    samples = [process.memory_info().rss]

    def watch() -> None:
        while not done.wait(0.002):
            samples.append(process.memory_info().rss)

    threading.Thread(target=watch, daemon=True).start()
    table = predict_responses(loaded, log)
    done.set()
    return int(table.memory_usage(deep=True).sum()), max(samples) - samples[0]


def live(options: argparse.Namespace, scratch: Path) -> None:
    heading(
        "A live step: one update, then a prediction for one candidate. Medians, in µs.",
        "model", "after 5 answers", "after 5,000", "ratio", "saved state, bytes",
        "--next, ms a student",
    )  # fmt: skip
    data, few = Prepared.of(simulated()), simulate(100).interactions
    for model in options.models:
        place = export(model, data, scratch)
        predictor = Predictor.load(place)
        rng, skills = np.random.default_rng(0), predictor.skills
        history = list(zip(rng.choice(skills, 5000), rng.integers(2, size=5000), strict=True))
        states = [predictor.session(history[:length]).save() for length in (5, 5000)]
        # In turns, so that a change in the machine's load meets both alike.
        steps = [[_step(predictor, state) for state in states] for _ in range(500)]
        early, late = 1e6 * np.median(steps, axis=0)
        everyone = seconds(partial(predict_next, load_export(place), few))
        sizes = " and ".join(f"{len(state):,}" for state in states)
        per_student = f"{1e3 * everyone / len(few.students):.1f}"
        row(model, f"{early:,.0f}", f"{late:,.0f}", f"{late / early:.2f}", sizes, per_student)


def _step(predictor: Predictor, state: bytes) -> float:
    session, skill = predictor.restore(state), predictor.skills[0]
    started = time.perf_counter()
    session.update(skill, True)
    session.predict([skill])
    return time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--parts", nargs="+", choices=PARTS, default=PARTS)
    add("--data", nargs="+", choices=workloads.NAMED, default=workloads.NAMED)
    add("--simulated", action="store_true", help="do not look for the named data sets")
    add("--students", nargs="+", type=int, default=[2000, 8000, 32_000], help="for memory")
    add("--models", nargs="+", default=["dkvmn", "dkt", "sakt", "bkt"], help="for live")
    options = parser.parse_args()
    torch.set_num_threads(1)
    print(f"torch {torch.__version__}, {torch.backends.cpu.get_cpu_capability()}, one thread")
    with tempfile.TemporaryDirectory() as scratch:
        for part in (batch, memory, live):
            if part.__name__ in options.parts:
                part(options, Path(scratch))


if __name__ == "__main__":
    main()
