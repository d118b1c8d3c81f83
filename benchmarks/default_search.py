"""The command without flags, by the clock: `python -m benchmarks.default_search --logs FOLDER`.

The folder holds the two logs that benchmarks/logs.py writes. The demo starts with no kernel
compiled, and the other searches then find them on disk.
"""

import argparse
import os
import tempfile
import time
from pathlib import Path

from benchmarks.searches import search
from benchmarks.training import heading, row

SEARCHES = [
    "demo",
    "lkt-cloze.csv",
    "lkt-cloze.csv --known-after duration",
    "assist17-first.csv",
    "statics2011-items",
    "assist2009-clean",
    "assist2009-clean --time-limit 2m",
    "assist2009-clean --time-limit 1m",
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--logs", type=Path, default=Path())
    parser.add_argument("--results", type=Path, default=Path("results/default-search"))
    options = parser.parse_args()
    columns = "--data", "seconds", "trials", "top row", "its step, ms", "best single model"
    heading("Test AUC.", *columns)
    with tempfile.TemporaryDirectory() as kernels:
        os.environ["NUMBA_CACHE_DIR"] = kernels
        for number, words in enumerate(SEARCHES):
            data, *flags = words.split()
            source = options.logs / data if data.endswith(".csv") else data
            started = time.monotonic()
            run, _ = search(options.results / str(number), "--data", source, *flags)
            seconds = time.monotonic() - started
            board = run.read_table("leaderboard")
            single = board[board["verdict"] == "best"].iloc[0]
            row(
                f"`{words}`",
                f"{seconds:.0f}",
                str(len(run.read_table("trials"))),
                f"{board['test_auc'][0]:.4f}",
                f"{board['step_milliseconds'][0]:.0f}",
                f"{single['test_auc']:.4f} (`{single['model']}`)",
            )


if __name__ == "__main__":
    main()
