"""Time and memory from a CSV file to trainable histories, beside a bare `pandas.read_csv`.

    python benchmarks/reading.py [--rows 10000000] [--shapes …] [--repeats 3] [--no-pandas]

Each measurement is a fresh process, timed after its imports. Peak memory includes them.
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
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from ktray.data.dataset import load_dataset
from ktray.data.split import TEST
from ktray.sequences.vocabulary import Vocabulary

SHAPES = {
    "by-student": "numbers only; each student's rows together",
    "by-time": "text ids and ISO times; students interleaved, in order of time",
    "shuffled": "numbers only; rows in no order",
}
RESPONSES_A_STUDENT, ITEMS, SKILLS, BLOCK = 250, 13_000, 1_500, 1_000_000


def write_log(path: Path, rows: int, shape: str) -> None:
    rng = np.random.default_rng(0)
    options = pyarrow.csv.WriteOptions(include_header=False, quoting_style="none")
    with path.open("wb") as file:
        file.write(b"student,item,skill,correct,time\n")
        for start in range(0, rows, BLOCK):
            row = np.arange(start, min(start + BLOCK, rows))
            pyarrow.csv.write_csv(_block(row, rows, shape, rng), file, options)


def _block(row: np.ndarray, rows: int, shape: str, rng: np.random.Generator) -> pa.Table:
    anyone = rng.integers(rows // RESPONSES_A_STUDENT, size=len(row))
    item = rng.integers(ITEMS, size=len(row))
    moment = rng.integers(rows, size=len(row)) if shape == "shuffled" else row
    columns = {
        "student": row // RESPONSES_A_STUDENT if shape == "by-student" else anyone,
        "item": item,
        "skill": item % SKILLS,
        "correct": (rng.random(len(row)) < 0.65).astype(np.int8),
        "time": 1_600_000_000 + moment,
    }
    if shape == "by-time":
        columns["time"] = columns["time"].astype("datetime64[s]")
        for name in ("student", "item", "skill"):
            numbers = pa.array(columns[name]).cast(pa.string())
            columns[name] = pc.binary_join_element_wise(name[:2], numbers, "-")
    return pa.table(columns)


def with_pandas(path: Path) -> int:
    return len(pd.read_csv(path))


def with_ktray(path: Path) -> int:
    """Read, clean, sort, split, audit, build the vocabulary and encode."""
    dataset = load_dataset(path)
    vocabulary = Vocabulary.of(dataset.interactions, np.flatnonzero(dataset.folds != TEST))
    return vocabulary.encode(dataset.interactions).responses


def measure(read: Callable[[Path], int], path: Path, rows: int) -> tuple[float, float, float]:
    """Seconds on the clock, seconds of CPU, and peak GB."""
    start, cpu_start = time.perf_counter(), time.process_time()
    found = read(path)
    seconds, cpu = time.perf_counter() - start, time.process_time() - cpu_start
    if found != rows:
        raise RuntimeError(f"{read.__name__} found {found} of {rows} rows")
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return seconds, cpu, peak * (1 if sys.platform == "darwin" else 1024) / 1e9


def in_fresh_process(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=list(SHAPES))
    parser.add_argument("--repeats", type=int, default=3, help="the quickest counts")
    parser.add_argument("--no-pandas", action="store_true", help="where it would not fit in memory")
    flags = parser.parse_args()
    readers = [with_ktray] if flags.no_pandas else [with_ktray, with_pandas]
    print(f"pandas {pd.__version__}, pyarrow {pa.__version__}")
    for shape in flags.shapes:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / "log.csv"
            in_fresh_process(write_log, path, flags.rows, shape)
            print(
                f"{shape}: {flags.rows:,} rows, {path.stat().st_size / 1e9:.2f} GB; {SHAPES[shape]}"
            )
            runs = np.array(
                [
                    [in_fresh_process(measure, read, path, flags.rows) for read in readers]
                    for _ in range(flags.repeats)
                ]
            )
        best, peak = runs.min(axis=0), runs.max(axis=0)[:, 2]
        for read, (seconds, cpu, _), gigabytes in zip(readers, best, peak, strict=True):
            print(f"  {read.__name__:<12}{seconds:6.1f} s {cpu:6.1f} s of CPU {gigabytes:6.2f} GB")
        if not flags.no_pandas:
            print("  ratio       {:6.2f}   {:6.2f}".format(*(best[0] / best[1])[:2]))


if __name__ == "__main__":
    main()
