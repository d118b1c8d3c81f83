"""What the features cost in time and in memory: `python -m benchmarks.features`."""

import argparse
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import torch

from benchmarks import contenders, workloads
from benchmarks.training import heading, row
from ktray.data.dataset import load_dataset
from ktray.data.options import ReadOptions
from ktray.data.overview import canonical_table
from ktray.data.simulator import simulate
from ktray.features.featurizer import Featurizer
from ktray.features.shape import DataShape
from ktray.kernels import Kernels
from ktray.models.registry import NAMED_SPACES
from ktray.sequences.encoded import EncodedDataset
from ktray.training.features import tabulate_features
from ktray.tuning.space.spaces import standard_space

PARTS = ["rate", "tabulate", "memory"]


def rate(options: argparse.Namespace, scratch: Path) -> None:
    heading(
        "Responses trained a second at each space's defaults. The two take passes in turn.",
        "data", "model", "plain", "history form", "ratio",
    )  # fmt: skip
    for name in options.data:
        data, label = workloads.load(name)
        for form, plain in NAMED_SPACES.items():
            spaces = (
                standard_space(m).for_data(data.histories.item_count > 1) for m in (plain, form)
            )
            passes = [contenders.ktray(s.config(s.defaults), data, "cpu") for s in spaces]
            # The first round may compile.
            rates = np.array([[*map(_rate_of, passes)] for _ in range(1 + options.passes)])[1:]
            ratio = np.median(rates[:, 1] / rates[:, 0])
            row(label, plain, *(f"{own:,.0f}" for own in np.median(rates, 0)), f"{ratio:.0%}")


def _rate_of(train: contenders.Pass) -> float:
    started = time.process_time()
    return train() / (time.process_time() - started)


def large_log(responses: int, scratch: Path) -> Path:
    if not (path := scratch / "large.parquet").exists():
        simulation = simulate(students=responses // 100, skills=200, items=20_000, responses=100)
        table = canonical_table(simulation.interactions).drop(columns="skill_name")
        table.assign(duration=simulation.others["duration"]).to_parquet(path)
    return path


def tabulate(options: argparse.Namespace, scratch: Path) -> None:
    heading(
        "Features of simulated students with items, times and a duration, as for training.",
        "responses", "features", "fused, CPU seconds", "reference, CPU seconds", "ratio", "MB",
    )  # fmt: skip
    log = str(large_log(options.responses, scratch))
    data = EncodedDataset.of(load_dataset(log, reading=ReadOptions(known_after=("duration",))))
    histories = data.histories
    shape = DataShape.of(data.training, histories.responses, with_ids=False)
    known = torch.ones(shape.skills, dtype=torch.bool), torch.ones(shape.items, dtype=torch.bool)
    seconds = []
    for ops in map(Kernels, ("cpu", "reference")):
        featurizer = Featurizer(shape)
        tabulate_features(featurizer, shape, histories.take(np.arange(2)), known, ops)  # compiles
        started = time.process_time()
        featurizer.observe(histories)
        size = tabulate_features(
            featurizer, shape, histories, known, ops, observed=True
        ).steps.nbytes
        seconds.append(time.process_time() - started)
    times = (*(f"{own:.1f}" for own in seconds), f"{seconds[1] / seconds[0]:.1f}×")
    row(f"{histories.responses:,}", str(len(shape.features)), *times, f"{size / 1e6:,.0f}")


def memory(options: argparse.Namespace, scratch: Path) -> None:
    heading(
        "A search of that log with two workers, for one epoch of one trial a model.",
        "models", "peak GB of all its processes, with shared pages counted once",
    )  # fmt: skip
    command = [sys.executable, "-m", "ktray", "search", "--known-after", "duration"]
    command += ["--data", str(large_log(options.responses, scratch)), "--model", options.models]
    command += ["--trials=1", "--max-epochs=1", "--max-concurrent=2", f"--results={scratch}"]
    search, peak = subprocess.Popen(command, stdout=sys.stderr), 0
    while search.poll() is None:
        with suppress(psutil.Error):
            driver = psutil.Process(search.pid)
            processes = [driver, *driver.children(recursive=True)]
            peak = max(peak, sum(process.memory_full_info().pss for process in processes))
        time.sleep(0.5)
    if search.returncode:
        raise SystemExit("The search failed.")
    row(options.models, f"{peak / 1e9:.1f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--parts", nargs="+", choices=PARTS, default=PARTS, help="memory needs Linux")
    add("--data", nargs="+", choices=workloads.NAMED, default=["assist2009", "assist2009-clean"])
    add("--passes", type=int, default=5)
    add("--responses", type=int, default=10_000_000)
    add("--models", default="dkvmn-history,sakt-history,trees", help="for memory")
    options = parser.parse_args()
    torch.set_num_threads(1)
    print(f"torch {torch.__version__}, {torch.backends.cpu.get_cpu_capability()}, one thread")
    with tempfile.TemporaryDirectory() as scratch:
        for part in (rate, tabulate, memory):
            if part.__name__ in options.parts:
                part(options, Path(scratch))


if __name__ == "__main__":
    main()
