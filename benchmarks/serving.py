"""Measure the speed and the memory of predicting with an exported model, on one core.

python -m benchmarks.serving
"""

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

from benchmarks.markdown import print_header, print_row
from ktray import Predictor
from ktray.cli.app import app
from ktray.data.dataset import Dataset, examine
from ktray.data.interactions import Interactions
from ktray.data.simulator import simulate
from ktray.data.split import split_students
from ktray.export.module import Exported
from ktray.export.onnx_check import OnnxStep, made_up_history
from ktray.export.onnx_graphs import convert
from ktray.models.registry import BASELINE, NAMED_SPACES
from ktray.results.publish import Publisher, fit_baseline
from ktray.runs.folder import RunFolder
from ktray.runs.record import RunRecord
from ktray.runs.settings import SearchSettings
from ktray.runs.weights import SavedModel, load_model
from ktray.sequences.encoded import EncodedDataset
from ktray.sequences.responses import slice_responses
from ktray.serving.loading import LoadedExport, load_export
from ktray.serving.predict import predict_next, predict_responses
from ktray.serving.state import predict_from, state_after
from ktray.storage import Location
from ktray.training.fitting import train
from ktray.training.learner import FitPlan
from ktray.training.settings import ModelConfig

MODELS = ["dkvmn", "dkt", "sakt", "bkt", "dkvmn-history", "trees"]
PARTS = ["batch", "memory", "live", "onnx"]
TIMED_STEPS = 500
SHORT_HISTORY = 5
LONG_HISTORY = 5000
ONNX_HISTORY = 1000
ONNX_CANDIDATES = 50

PredictLog = Callable[[LoadedExport, Interactions], Iterator[pd.DataFrame]]


def simulated_data(**sizes: Any) -> EncodedDataset:
    interactions = simulate(**sizes).interactions
    return EncodedDataset.of(Dataset("simulated", interactions, split_students(interactions)))


def train_and_export(model: str, data: EncodedDataset, run: RunFolder) -> str:
    """Train a model of the default size, publish it in `run`, and return its export's path."""
    if model in NAMED_SPACES:
        config = ModelConfig.of(NAMED_SPACES[model], {"history": True})
    else:
        config = ModelConfig.of(model, {})
    max_epochs = 100 if model == "trees" else 1  # Only trees get slower as they learn.
    learner = train(FitPlan(config=config, max_epochs=max_epochs), data.training)
    record = RunRecord.of(SearchSettings.check({}), data.dataset)
    saved = {
        model: SavedModel([learner.fitted()], [1.0], data.vocabulary),
        BASELINE: fit_baseline(data, record.settings),  # Every leaderboard needs it.
    }
    run.root.delete()  # It may hold the previous model, and a run never gives up an export.
    Publisher(run, record, data).publish(saved)
    return str(run.export(model))


def cpu_seconds(predict: PredictLog, export: LoadedExport, log: Interactions) -> float:
    """Time the prediction of a whole log in CPU time, which other processes disturb less."""
    started = time.process_time()
    list(predict(export, log))
    return time.process_time() - started


def measure_batch_rates(models: list[str], run: RunFolder) -> None:
    print_header(
        "A whole log, without reading and writing the files.", ["model", "responses a second"]
    )
    data = simulated_data(students=4000)
    log = data.dataset.interactions
    for model in models:
        export = load_export(train_and_export(model, data, run))
        seconds = np.median([cpu_seconds(predict_responses, export, log) for _ in range(3)])
        print_row(model, f"{len(log.table) / seconds:,.0f}")


def measure_memory(student_counts: list[int], run: RunFolder, scratch: Path) -> None:
    """Print how much more memory `ktray predict` needs than reading its log does."""
    print_header(
        "Peak resident memory in MB, each in a fresh process that has PyTorch loaded.",
        ["responses", "reading", "ktray predict", "difference"],
    )
    export_path = train_and_export("dkvmn", simulated_data(), run)
    log_path = str(scratch / "log.csv")
    arguments = ["predict", export_path, "--data", log_path, "--out", str(scratch / "out.csv")]
    for students in student_counts:
        table = simulate(students).interactions.table
        table[["student", "skill", "item", "correct", "time"]].to_csv(log_path, index=False)
        reading = _peak_megabytes_in_fresh_process(partial(examine, log_path))
        predicting = _peak_megabytes_in_fresh_process(partial(_run_ktray_quietly, arguments))
        print_row(
            f"{len(table):,}",
            f"{reading:,.0f}",
            f"{predicting:,.0f}",
            f"{predicting - reading:,.0f}",
        )


def _run_ktray_quietly(arguments: list[str]) -> None:
    with redirect_stdout(io.StringIO()):
        app(arguments, standalone_mode=False)


def _peak_megabytes_in_fresh_process(work: Callable[[], object]) -> float:
    with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as pool:
        return pool.submit(_peak_megabytes_after, work).result()


def _peak_megabytes_after(work: Callable[[], object]) -> float:
    work()
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024  # Linux counts in kB.


def measure_live_steps(models: list[str], run: RunFolder) -> None:
    """Print the time of a live step after a short and a long history, and the cost of --next."""
    print_header(
        "A step is one update and a prediction for one candidate. Its times are medians, in µs.",
        [
            "model",
            f"step after {SHORT_HISTORY} answers",
            f"after {LONG_HISTORY:,}",
            "ratio",
            f"session saved after {LONG_HISTORY:,}, bytes",
            "--next, ms a student",
        ],
    )
    data = simulated_data()
    small_log = simulate(students=100).interactions
    for model in models:
        export_path = train_and_export(model, data, run)
        predictor = Predictor.load(export_path)
        rng = np.random.default_rng(0)
        skills = rng.choice(predictor.skills, LONG_HISTORY)
        correct = rng.integers(2, size=LONG_HISTORY)
        history = list(zip(skills, correct, strict=True))
        short_session = predictor.session(history[:SHORT_HISTORY]).save()
        long_session = predictor.session(history).save()

        short_seconds = []
        long_seconds = []
        for _ in range(TIMED_STEPS):  # in turns, so that a change in the machine's load hits both
            short_seconds.append(_time_step(predictor, short_session))
            long_seconds.append(_time_step(predictor, long_session))
        short_step = np.median(short_seconds)
        long_step = np.median(long_seconds)
        next_seconds = cpu_seconds(predict_next, load_export(export_path), small_log)
        print_row(
            model,
            f"{1e6 * short_step:,.0f}",
            f"{1e6 * long_step:,.0f}",
            f"{long_step / short_step:.2f}×",
            f"{len(long_session):,}",
            f"{1e3 * next_seconds / len(small_log.students):.1f}",
        )


def _time_step(predictor: Predictor, saved_session: bytes) -> float:
    """Return the seconds for one update and one prediction, from a freshly restored session."""
    session = predictor.restore(saved_session)
    skill = predictor.skills[0]
    started = time.perf_counter()
    session.update(skill, True)
    session.predict([skill])
    return time.perf_counter() - started


def compare_onnx_with_torchscript(models: list[str], run: RunFolder) -> None:
    """Print the time of the same live step in both runtimes, which take turns."""
    print_header(
        f"One update and {ONNX_CANDIDATES} candidates, after {ONNX_HISTORY:,} answers. "
        "Medians, in µs.",
        ["model", "TorchScript", "ONNX Runtime", "ratio"],
    )
    data = simulated_data()
    for model in models:
        export = load_export(train_and_export(model, data, run))
        saved = load_model(run, model)
        history = made_up_history(saved.vocabulary, ONNX_HISTORY)
        onnx_model = OnnxStep(convert(Exported(saved.fits, saved.shares).eval(), history))
        torch_state = state_after(export, history)
        onnx_state = [tensor.numpy() for tensor in torch_state]

        torch_seconds = []
        onnx_seconds = []
        for step in range(TIMED_STEPS):
            response = slice_responses(history, 0, step, step + 1)
            candidates = slice_responses(history, 0, step, step + ONNX_CANDIDATES)

            started = time.perf_counter()
            predict_from(export, state_after(export, response, torch_state), candidates)
            torch_seconds.append(time.perf_counter() - started)

            started = time.perf_counter()
            onnx_model.predict(onnx_model.update(onnx_state, response), candidates)
            onnx_seconds.append(time.perf_counter() - started)
        torch_step = np.median(torch_seconds)
        onnx_step = np.median(onnx_seconds)
        print_row(
            model,
            f"{1e6 * torch_step:,.0f}",
            f"{1e6 * onnx_step:,.0f}",
            f"{torch_step / onnx_step:.1f}×",
        )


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
        run = RunFolder(Location.parse(scratch) / "run")
        if "batch" in options.parts:
            measure_batch_rates(options.models, run)
        if "memory" in options.parts:
            measure_memory(options.students, run, Path(scratch))
        if "live" in options.parts:
            measure_live_steps(options.models, run)
        if "onnx" in options.parts:
            compare_onnx_with_torchscript(options.models, run)


if __name__ == "__main__":
    main()
