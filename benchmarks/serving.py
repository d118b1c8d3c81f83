"""What predicting with an export costs on one core: `python -m benchmarks.serving`."""

import argparse
import io
import multiprocessing
import resource
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from benchmarks.training import heading, row
from ktray.cli.app import app
from ktray.data.dataset import Dataset, examine
from ktray.data.interactions import Interactions
from ktray.data.simulator import simulate
from ktray.data.split import split_students
from ktray.export.module import Exported
from ktray.export.onnx_check import OnnxStep, made_up_history
from ktray.export.onnx_graphs import convert
from ktray.models.registry import NAMED_SPACES
from ktray.results.publish import Publisher
from ktray.runs.folder import RunFolder
from ktray.runs.record import RunRecord
from ktray.runs.settings import SearchSettings
from ktray.runs.weights import SavedModel, load_model
from ktray.sequences.encoded import EncodedDataset
from ktray.sequences.responses import stretch
from ktray.serving.loading import LoadedExport, load_export
from ktray.serving.predict import predict_next, predict_responses
from ktray.serving.predictor import Predictor
from ktray.serving.state import predict_from, state_after
from ktray.storage import Location
from ktray.training.fitting import train
from ktray.training.learner import FitPlan
from ktray.training.settings import ModelConfig

MODELS = ["dkvmn", "dkt", "sakt", "bkt", "dkvmn-history", "trees"]
PARTS = ["batch", "memory", "live", "onnx"]


def simulated(**sizes: Any) -> Dataset:
    interactions = simulate(**sizes).interactions
    return Dataset("simulated", interactions, split_students(interactions))


def export(model: str, data: EncodedDataset, place: Path) -> str:
    """A model of the default size after one epoch. Only trees cost more as they learn."""
    config = ModelConfig.of(
        NAMED_SPACES.get(model, model), {"history": True} if model in NAMED_SPACES else {}
    )
    fit = train(FitPlan(config=config, max_epochs=100 if model == "trees" else 1), data.training)
    saved = SavedModel([fit.fitted()], [1.0], data.vocabulary)
    folder = RunFolder(Location.parse(place))
    Publisher(folder, RunRecord.of(SearchSettings.check({}), data.dataset), data).publish(
        {model: saved}
    )
    return str(folder.export(model))


def seconds(
    predict: Callable[..., Iterator[pd.DataFrame]], loaded: LoadedExport, log: Interactions
) -> float:
    """CPU time, so that other processes matter less."""
    started = time.process_time()
    list(predict(loaded, log))
    return time.process_time() - started


def batch(options: argparse.Namespace, scratch: Path) -> None:
    heading("A whole log, without reading and writing the files.", "model", "responses a second")
    dataset = simulated(students=4000)
    data, log = EncodedDataset.of(dataset), dataset.interactions
    for model in options.models:
        loaded = load_export(export(model, data, scratch))
        took = np.median([seconds(predict_responses, loaded, log) for _ in range(3)])
        row(model, f"{len(log.table) / took:,.0f}")


def memory(options: argparse.Namespace, scratch: Path) -> None:
    heading(
        "Peak resident memory in MB, each in a fresh process that has PyTorch loaded.",
        "responses", "reading", "ktray predict", "difference",
    )  # fmt: skip
    place = export("dkvmn", EncodedDataset.of(simulated()), scratch)
    log, out = str(scratch / "log.csv"), str(scratch / "out.csv")
    for students in options.students:
        table = simulate(students).interactions.table
        table[["student", "skill", "item", "correct", "time"]].to_csv(log, index=False)
        command = ["predict", place, "--data", log, "--out", out]
        peaks = []
        for work in (partial(examine, log), partial(_run, command)):
            with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as pool:
                peaks.append(pool.submit(_peak_megabytes, work).result())
        row(f"{len(table):,}", *(f"{size:,.0f}" for size in (*peaks, peaks[1] - peaks[0])))


def _run(command: list[str]) -> None:
    with redirect_stdout(io.StringIO()):
        app(command, standalone_mode=False)


def _peak_megabytes(work: Callable[[], object]) -> float:
    work()
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def onnx(options: argparse.Namespace, scratch: Path) -> None:
    heading(
        "One update, then 50 candidates, after 1,000 answers. Medians, in µs.",
        "model", "TorchScript", "ONNX Runtime", "ratio",
    )  # fmt: skip
    data = EncodedDataset.of(simulated())
    for model in options.models:
        loaded = load_export(export(model, data, scratch))
        saved = load_model(RunFolder(Location.parse(scratch)), model)
        history = made_up_history(saved.vocabulary, 1000)
        graphs = OnnxStep(convert(Exported(saved.fits, saved.shares).eval(), history))
        state, times = state_after(loaded, history), []
        arrays = [part.numpy() for part in state]
        for t in range(500):
            response, candidates = stretch(history, 0, t, t + 1), stretch(history, 0, t, t + 50)
            started = time.perf_counter()
            predict_from(loaded, state_after(loaded, response, state), candidates)
            halfway = time.perf_counter()
            graphs.predict(graphs.update(arrays, response), candidates)
            times.append([halfway - started, time.perf_counter() - halfway])
        script, runtime = 1e6 * np.median(times, axis=0)
        row(model, f"{script:,.0f}", f"{runtime:,.0f}", f"{script / runtime:.1f}×")


def live(options: argparse.Namespace, scratch: Path) -> None:
    heading(
        "A live step: one update, then a prediction for one candidate. Medians, in µs.",
        "model", "after 5 answers", "after 5,000", "ratio", "saved state, bytes",
        "--next, ms a student",
    )  # fmt: skip
    data, few = EncodedDataset.of(simulated()), simulate(100).interactions
    for model in options.models:
        place = export(model, data, scratch)
        predictor = Predictor.load(place)
        rng, skills = np.random.default_rng(0), predictor.skills
        history = list(zip(rng.choice(skills, 5000), rng.integers(2, size=5000), strict=True))
        states = [predictor.session(history[:length]).save() for length in (5, 5000)]
        # In turns, so that a change in the machine's load meets both alike.
        steps = [[_step(predictor, state) for state in states] for _ in range(500)]
        early, late = 1e6 * np.median(steps, axis=0)
        everyone = seconds(predict_next, load_export(place), few)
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
    add("--students", nargs="+", type=int, default=[15_000, 150_000], help="for memory")
    add("--models", nargs="+", default=MODELS)
    options = parser.parse_args()
    torch.set_num_threads(1)
    print(f"torch {torch.__version__}, {torch.backends.cpu.get_cpu_capability()}, one thread")
    with tempfile.TemporaryDirectory() as scratch:
        for part in (batch, memory, live, onnx):
            if part.__name__ in options.parts:
                part(options, Path(scratch))


if __name__ == "__main__":
    main()
