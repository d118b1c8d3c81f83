"""Measure the time and memory from a CSV file to trainable histories, beside `pandas.read_csv`.

    python benchmarks/reading.py

Each measurement has a fresh process. Its time leaves out the imports, and its memory includes them.
"""

import argparse
import multiprocessing
import resource
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from ktray.data.dataset import load_dataset
from ktray.data.split import TEST
from ktray.sequences.vocabulary import Vocabulary

SHAPES = {
    "by-student": "numbers, grouped by student",
    "by-time": "text ids and ISO times, in order of time",
    "shuffled": "numbers, shuffled",
}
RESPONSES_PER_STUDENT = 250
ITEMS = 13_000
SKILLS = 1_500
SHARE_CORRECT = 0.65
FIRST_UNIX_TIME = 1_600_000_000
ROWS_PER_BLOCK = 1_000_000

Reader = Callable[[Path], int]  # It returns the number of rows that it read.


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    peak_gigabytes: float


def write_log(path: Path, row_count: int, shape: str) -> None:
    """Write a random log of one of the `SHAPES`, a block of rows at a time."""
    rng = np.random.default_rng(0)
    options = pyarrow.csv.WriteOptions(include_header=False, quoting_style="none")
    with path.open("wb") as file:
        file.write(b"student,item,skill,correct,time\n")
        for start in range(0, row_count, ROWS_PER_BLOCK):
            rows = np.arange(start, min(start + ROWS_PER_BLOCK, row_count))
            pyarrow.csv.write_csv(_random_block(rows, row_count, shape, rng), file, options)


def _random_block(
    rows: np.ndarray, row_count: int, shape: str, rng: np.random.Generator
) -> pa.Table:
    """Make up the responses with the given row numbers, in a log of `row_count` rows."""
    random_students = rng.integers(row_count // RESPONSES_PER_STUDENT, size=len(rows))
    items = rng.integers(ITEMS, size=len(rows))
    seconds = rng.integers(row_count, size=len(rows)) if shape == "shuffled" else rows
    columns = {
        "student": rows // RESPONSES_PER_STUDENT if shape == "by-student" else random_students,
        "item": items,
        "skill": items % SKILLS,
        "correct": (rng.random(len(rows)) < SHARE_CORRECT).astype(np.int8),
        "time": FIRST_UNIX_TIME + seconds,
    }
    if shape == "by-time":
        columns["time"] = columns["time"].astype("datetime64[s]")
        for column, prefix in (("student", "st"), ("item", "it"), ("skill", "sk")):
            numbers = pa.array(columns[column]).cast(pa.string())
            columns[column] = pc.binary_join_element_wise(prefix, numbers, "-")  # as in "st-17"
    return pa.table(columns)


def read_with_pandas(path: Path) -> int:
    return len(pd.read_csv(path))


def read_with_ktray(path: Path) -> int:
    """Read, clean, sort, audit and split the log, then build its vocabulary and encode it."""
    dataset = load_dataset(path)
    vocabulary = Vocabulary.of(dataset.interactions, np.flatnonzero(dataset.folds != TEST))
    return vocabulary.encode(dataset.interactions).responses


def measure(read: Reader, path: Path, row_count: int) -> Cost:
    """Read the log in this process, and check that no row was lost."""
    started = time.perf_counter()
    cpu_started = time.process_time()
    rows_read = read(path)
    seconds = time.perf_counter() - started
    cpu_seconds = time.process_time() - cpu_started
    if rows_read != row_count:
        raise RuntimeError(f"{read.__name__} found {rows_read} of {row_count} rows")
    bytes_per_unit = 1 if sys.platform == "darwin" else 1024
    peak_bytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * bytes_per_unit
    return Cost(seconds, cpu_seconds, peak_bytes / 1e9)


def in_fresh_process(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def compare_readers(
    readers: dict[str, Reader], path: Path, row_count: int, repeats: int
) -> dict[str, Cost]:
    """Run the readers in turns, and return each one's shortest times and largest memory."""
    costs_by_reader: dict[str, list[Cost]] = {name: [] for name in readers}
    for _ in range(repeats):
        for name, read in readers.items():
            costs_by_reader[name].append(in_fresh_process(measure, read, path, row_count))
    return {
        name: Cost(
            seconds=min(cost.seconds for cost in costs),
            cpu_seconds=min(cost.cpu_seconds for cost in costs),
            peak_gigabytes=max(cost.peak_gigabytes for cost in costs),
        )
        for name, costs in costs_by_reader.items()
    }


def print_costs(costs: dict[str, Cost]) -> None:
    for name, cost in costs.items():
        print(
            f"  {name:<8}{cost.seconds:6.1f} s {cost.cpu_seconds:6.1f} s of CPU "
            f"{cost.peak_gigabytes:6.2f} GB"
        )
    if "pandas" in costs:
        ratio = costs["ktray"].seconds / costs["pandas"].seconds
        cpu_ratio = costs["ktray"].cpu_seconds / costs["pandas"].cpu_seconds
        print(f"  {'ratio':<8}{ratio:6.2f}   {cpu_ratio:6.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=list(SHAPES))
    parser.add_argument("--repeats", type=int, default=3, help="the quickest one counts")
    parser.add_argument("--no-pandas", action="store_true", help="if it would not fit in memory")
    options = parser.parse_args()

    readers: dict[str, Reader] = {"ktray": read_with_ktray}
    if not options.no_pandas:
        readers["pandas"] = read_with_pandas
    print(f"pandas {pd.__version__}, pyarrow {pa.__version__}")
    for shape in options.shapes:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "log.csv")
            # On Linux a child's peak memory includes its parent's, so this process must stay small.
            in_fresh_process(write_log, path, options.rows, shape)
            print(f"{SHAPES[shape]}: {options.rows:,} rows, {path.stat().st_size / 1e9:.2f} GB")
            print_costs(compare_readers(readers, path, options.rows, options.repeats))


if __name__ == "__main__":
    main()
