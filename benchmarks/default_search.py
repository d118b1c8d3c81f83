"""Time `ktray search` without flags on several data sets, and print its scores.

    python -m benchmarks.default_search --logs FOLDER

FOLDER holds the two logs that benchmarks/logs.py writes. The first search starts with no kernel
compiled, and the others find the compiled kernels on disk.
"""

import argparse
import os
import tempfile
import time
from pathlib import Path

from benchmarks.markdown import print_header, print_row
from benchmarks.searches import run_search_command

# What follows `ktray search --data`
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


def time_search(arguments: str, logs_folder: Path, run_path: Path) -> None:
    """Run one of `SEARCHES`, and print its row of the table."""
    data, *flags = arguments.split()
    source = logs_folder / data if data.endswith(".csv") else data
    started = time.monotonic()
    run, _ = run_search_command(run_path, ["--data", source, *flags])
    seconds = time.monotonic() - started

    leaderboard = run.read_table("leaderboard")
    top_row = leaderboard.iloc[0]
    best_single_model = leaderboard[leaderboard["verdict"] == "best"].iloc[0]
    print_row(
        f"`{arguments}`",
        f"{seconds:.0f}",
        len(run.read_table("trials")),
        f"{top_row['test_auc']:.4f}",
        f"{top_row['step_milliseconds']:.0f}",
        f"{best_single_model['test_auc']:.4f} (`{best_single_model['model']}`)",
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--logs", type=Path, default=Path(), help="the folder of the two logs")
    parser.add_argument("--results", type=Path, default=Path("results/default-search"))
    parser.add_argument("--searches", nargs="+", default=SEARCHES, help="each follows --data")
    options = parser.parse_args()

    print_header(
        "Scores are test AUC.",
        ["--data", "seconds", "trials", "top row", "its live step, ms", "best single model"],
    )
    with tempfile.TemporaryDirectory() as empty_cache:
        os.environ["NUMBA_CACHE_DIR"] = empty_cache
        for number, arguments in enumerate(options.searches):
            time_search(arguments, options.logs, options.results / str(number))


if __name__ == "__main__":
    main()
