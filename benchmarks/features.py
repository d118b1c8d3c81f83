"""Measure what the history features cost in training speed, in set-up time and in memory.

python -m benchmarks.features
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch

from benchmarks import contenders, workloads
from benchmarks.markdown import print_header, print_row
from benchmarks.searches import process_tree_bytes
from ktray.data.dataset import load_dataset
from ktray.data.options import ReadOptions
from ktray.data.overview import canonical_table
from ktray.data.simulator import simulate
from ktray.features.featurizer import Featurizer
from ktray.features.shape import DataShape
from ktray.models.registry import NAMED_SPACES
from ktray.sequences.encoded import EncodedDataset, TrainingData
from ktray.training.features import tabulate_features
from ktray.tuning.space.spaces import standard_space

PARTS = ["rate", "tabulate", "memory"]
RESPONSES_PER_STUDENT = 100


def compare_training_rates(data_names: list[str], passes: int) -> None:
    """Print how fast each `-history` model trains, as a share of its plain model's rate."""
    print_header(
        "Responses trained a second, with the default hyperparameters.",
        ["data", "model", "plain", "with history features", "share"],
    )
    for data_name in data_names:
        data, data_label = workloads.load_data(data_name)
        for history_model, plain_model in NAMED_SPACES.items():
            train_plain = warmed_up_pass(plain_model, data)
            train_history = warmed_up_pass(history_model, data)
            plain_rates = []
            history_rates = []
            for _ in range(passes):  # in turns, so that a change in the machine's load hits both
                plain_rates.append(contenders.time_pass(train_plain, "cpu"))
                history_rates.append(contenders.time_pass(train_history, "cpu"))
            print_row(
                data_label,
                plain_model,
                f"{np.median(plain_rates):,.0f}",
                f"{np.median(history_rates):,.0f}",
                f"{np.median(np.divide(history_rates, plain_rates)):.0%}",
            )


def warmed_up_pass(model: str, data: TrainingData) -> contenders.TrainingPass:
    """Set up a model with its default hyperparameters, and train once to compile its kernels."""
    has_items = data.histories.item_count > 1
    space = standard_space(model).for_data(has_items)
    train_one_pass = contenders.with_ktray(space.config(space.defaults), data, "cpu")
    train_one_pass()
    return train_one_pass


def write_simulated_log(path: Path, responses: int) -> None:
    """Write a log with items, times and a duration for each response."""
    simulation = simulate(
        students=responses // RESPONSES_PER_STUDENT,
        skills=200,
        items=20_000,
        responses=RESPONSES_PER_STUDENT,
    )
    table = canonical_table(simulation.interactions).drop(columns="skill_name")
    table.assign(duration=simulation.user_column_table["duration"]).to_parquet(path)


def time_feature_table(log: Path) -> None:
    """Print the time and the memory that the features of a whole log take, as a fit makes them."""
    dataset = load_dataset(str(log), reading=ReadOptions(known_after=("duration",)))
    data = EncodedDataset.of(dataset)
    histories = data.histories
    shape = DataShape.of(data.training, histories.responses, with_ids=False)
    known_skills = torch.ones(shape.skills, dtype=torch.bool)
    known_items = torch.ones(shape.items, dtype=torch.bool)
    featurizer = Featurizer(shape)

    started = time.process_time()
    featurizer.observe(histories)
    table = tabulate_features(
        featurizer, shape, histories, (known_skills, known_items), is_training_data=True
    )
    seconds = time.process_time() - started

    print_header(
        "The table of features for a simulated log with items, times and durations.",
        ["responses", "features", "CPU seconds", "MB"],
    )
    print_row(
        f"{histories.responses:,}",
        len(shape.features),
        f"{seconds:.1f}",
        f"{table.steps.nbytes / 1e6:,.0f}",
    )


def measure_search_memory(log: Path, models: str, results_folder: Path) -> None:
    """Print the peak memory of a short search of the log, over all of its processes."""
    command = [sys.executable, "-m", "ktray", "search", "--data", str(log), "--model", models]
    command += ["--known-after=duration", "--trials=1", "--max-epochs=1", "--max-concurrent=2"]
    command += ["--results", str(results_folder)]
    search = subprocess.Popen(command, stdout=sys.stderr)
    peak_bytes = 0
    while search.poll() is None:
        peak_bytes = max(peak_bytes, process_tree_bytes(search.pid))
        time.sleep(0.5)
    if search.returncode != 0:
        raise SystemExit(f"The search failed with exit code {search.returncode}.")

    print_header(
        "A search of the simulated log with two workers: one trial of one epoch for each model.",
        ["models", "peak GB, with shared pages counted once"],
    )
    print_row(models, f"{peak_bytes / 1e9:.1f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--parts", nargs="+", choices=PARTS, default=PARTS, help="memory needs Linux")
    default_data = ["assist2009", "assist2009-clean"]
    add("--data", nargs="+", choices=workloads.PUBLIC_SETS, default=default_data, help="for rate")
    add("--passes", type=int, default=5, help="for rate")
    add("--responses", type=int, default=10_000_000, help="for tabulate and memory")
    add("--models", default="dkvmn-history,sakt-history,trees", help="for memory")
    options = parser.parse_args()

    torch.set_num_threads(1)
    print(f"torch {torch.__version__}, {torch.backends.cpu.get_cpu_capability()}, one thread")
    if "rate" in options.parts:
        compare_training_rates(options.data, options.passes)
    if "tabulate" not in options.parts and "memory" not in options.parts:
        return
    with tempfile.TemporaryDirectory() as scratch:
        log = Path(scratch, "large.parquet")
        write_simulated_log(log, options.responses)
        if "tabulate" in options.parts:
            time_feature_table(log)
        if "memory" in options.parts:
            measure_search_memory(log, options.models, Path(scratch))


if __name__ == "__main__":
    main()
