"""Measure the time and memory of `ktray mastery` on a large CSV file, on one core. It needs Linux.

    python -m benchmarks.mastery_speed

Each command is timed whole, with its imports. The peer is `pandas.read_csv` of the same file. The
students answer at random, so they meet many skills and the table is long.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from benchmarks.markdown import print_header, print_row
from benchmarks.reading import FIRST_UNIX_TIME, SHARE_CORRECT, Cost, in_fresh_process

ITEMS_PER_SKILL = 10
TRAINING_STUDENTS = 300
STUDENTS_PER_BLOCK = 10_000
MEAN_GAP_SECONDS = 3600


def write_log(path: Path, students: int, responses: int, skills: int) -> None:
    """Write a random log with text ids and ISO times, a block of students at a time."""
    rng = np.random.default_rng(0)
    options = pyarrow.csv.WriteOptions(include_header=False, quoting_style="none")
    with path.open("wb") as file:
        file.write(b"student,skill,item,correct,time\n")
        for first in range(0, students, STUDENTS_PER_BLOCK):
            count = min(STUDENTS_PER_BLOCK, students - first)
            items = rng.integers(skills * ITEMS_PER_SKILL, size=count * responses)
            gaps = rng.integers(1, 2 * MEAN_GAP_SECONDS, size=(count, responses))
            columns = {
                "student": _ids("student-", np.arange(first, first + count).repeat(responses)),
                "skill": _ids("skill-", items % skills),
                "item": _ids("item-", items),
                "correct": (rng.random(len(items)) < SHARE_CORRECT).astype(np.int8),
                "time": (FIRST_UNIX_TIME + gaps.cumsum(1).ravel()).astype("datetime64[s]"),
            }
            pyarrow.csv.write_csv(pa.table(columns), file, options)


def _ids(prefix: str, numbers: np.ndarray) -> pa.Array:
    return pa.array(prefix + pd.Series(numbers).astype("str"))


def measure(*arguments: object) -> Cost:
    """Run Python with these arguments, and return what the process has used."""
    command = [sys.executable, *map(str, arguments)]
    started = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError(f"{command} failed")
    seconds = time.perf_counter() - started
    return Cost(seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e9)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--students", type=int, default=100_000)
    parser.add_argument("--responses", type=int, default=100, help="of each student")
    parser.add_argument("--skills", type=int, default=100)
    options = parser.parse_args()

    os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])  # The children inherit it.
    with tempfile.TemporaryDirectory() as scratch:
        training = Path(scratch, "training.csv")
        log = Path(scratch, "log.csv")
        out = Path(scratch, "mastery.csv")
        # A child's peak memory includes its parent's, so this process must stay small.
        in_fresh_process(write_log, training, TRAINING_STUDENTS, options.responses, options.skills)
        in_fresh_process(write_log, log, options.students, options.responses, options.skills)
        search = "-m ktray search --model irt --trials 1 --max-epochs 1 --launcher local --name run"
        measure(*search.split(), "--data", training, "--results", scratch)

        peer = measure("-c", "import sys, pandas; pandas.read_csv(sys.argv[1])", log)
        ours = measure("-m", "ktray", "mastery", Path(scratch, "run"), "--data", log, "--out", out)
        with out.open("rb") as table:
            row_count = sum(1 for _ in table) - 1

    print_header(
        f"{options.students:,} students of {options.responses} responses on {options.skills} "
        f"skills, which give {row_count:,} rows of mastery.",
        ["command", "seconds", "CPU seconds", "CPU ratio", "peak GB"],
    )
    for name, cost in {"pandas.read_csv": peer, "ktray mastery": ours}.items():
        print_row(
            name,
            f"{cost.seconds:.1f}",
            f"{cost.cpu_seconds:.1f}",
            f"{cost.cpu_seconds / peer.cpu_seconds:.1f}×",
            f"{cost.peak_gigabytes:.2f}",
        )


if __name__ == "__main__":
    main()
