"""Measure what a search spends on other things than training. It needs Linux and two cores.

python -m benchmarks.search_cost
"""

import argparse
import os
import statistics
import tempfile
from pathlib import Path

from benchmarks.searches import LogLine, run_search_command
from benchmarks.slow_s3 import slow_bucket
from ktray.data.simulator import simulate

LAUNCHERS = ("actor", "train")
PARTS = [*LAUNCHERS, "s3", "cores", "tiny", "reports"]
S3_DELAY_SECONDS = 0.03
TINY_TRIALS = 500
TINY_TRIALS_PER_STRETCH = 100
TINY_STRETCH_STARTS = (10, 200, 399)  # early, in the middle and at the end of the search
REPORTED_EPOCHS = 300


def measure_utilisation(run_path: Path | str, cores: list[int], flags: list[object]) -> float:
    """Run a search, print how much of its workers' time went to epochs, and return its seconds."""
    run, lines = run_search_command(run_path, flags, cores=cores)
    workers_requested = _time_of_first(lines, starting_with="Searching")
    first_worker_ready = _time_of_first(lines, starting_with="Node")
    last_trial_ended = max(line.seconds for line in lines if line.ends_a_trial)
    searching_seconds = last_trial_ended - workers_requested
    total_seconds = lines[-1].seconds

    epoch_seconds = run.read_table("curves")["seconds"]
    utilisation = epoch_seconds.sum() / (searching_seconds * len(cores))
    print(
        f"{run.read_record().launcher}, {len(cores)} cores: {total_seconds:.0f} s in all. "
        f"From the request for workers to the last trial: {searching_seconds:.0f} s, "
        f"of which start-up took {first_worker_ready - workers_requested:.0f} s. "
        f"{len(epoch_seconds)} epochs took {epoch_seconds.sum():.0f} s, "
        f"which is {utilisation:.1%} of the workers' time."
    )
    return total_seconds


def _time_of_first(lines: list[LogLine], starting_with: str) -> float:
    return min(line.seconds for line in lines if line.text.startswith(starting_with))


def compare_one_and_two_cores(scratch: Path, two_cores: list[int], flags: list[object]) -> None:
    """Print how much faster the same search is on two cores than on one."""
    # In this space all trials are alike. Otherwise the two searches would sample unequal work.
    space = scratch / "alike.yaml"
    space.write_text("{model: dkvmn, settings: {weight_decay: {low: 0.05, high: 0.050001}}}")
    flags = [*flags, "--space", space]
    seconds_on_two = measure_utilisation(scratch / "two", two_cores, flags)
    seconds_on_one = measure_utilisation(scratch / "one", two_cores[:1], flags)
    print(f"Two cores are {seconds_on_one / seconds_on_two:.2f} times as fast as one.")


def measure_tiny_trials(scratch: Path, tiny_log: Path) -> None:
    """Print how the time for a trial and the memory grow over a long search of tiny trials."""
    flags = ["--data", tiny_log, "--model", "logistic", "--trials", TINY_TRIALS, "--max-epochs", 2]
    run, lines = run_search_command(scratch / "tiny", flags, sample_memory_every=50)
    trial_ends = [line for line in lines if line.ends_a_trial]
    for first in TINY_STRETCH_STARTS:
        last = first + TINY_TRIALS_PER_STRETCH
        stretch = trial_ends[first : last + 1]
        seconds_per_trial = (stretch[-1].seconds - stretch[0].seconds) / TINY_TRIALS_PER_STRETCH
        memory = statistics.fmean(line.memory_bytes for line in stretch if line.memory_bytes)
        print(
            f"Trials {first} to {last}: {seconds_per_trial * 1e3:.0f} ms each, "
            f"{memory / 1e6:.0f} MB"
        )
    files = [path for path in Path(run.root.path).rglob("*") if path.is_file()]
    print(f"The run folder holds {sum(file.stat().st_size for file in files) / 1e6:.1f} MB.")


def measure_report_wait(scratch: Path, tiny_log: Path, launcher: str) -> None:
    """Print how long a worker waits for the driver's answer after each epoch.

    That is the time of one long trial outside its epochs, divided by their number.
    """
    flags = ["--data", tiny_log, "--model", "logistic", "--trials", 1, "--launcher", launcher]
    flags += ["--max-epochs", REPORTED_EPOCHS, "--set", f"patience={REPORTED_EPOCHS}"]
    run, _ = run_search_command(scratch / f"reports-{launcher}", flags)
    trial_seconds = run.read_table("trials")["seconds"].sum()
    epoch_seconds = run.read_table("curves")["seconds"]
    wait = (trial_seconds - epoch_seconds.sum()) / len(epoch_seconds)
    print(f"{launcher}: a wait of {wait * 1e3:.1f} ms for each report")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--data", default="assist2009")
    parser.add_argument("--trials", type=int, default=40)
    options = parser.parse_args()

    two_cores = sorted(os.sched_getaffinity(0))[:2]
    flags = ["--data", options.data, "--model=dkvmn", "--trials", options.trials, "--no-final-fit"]
    with tempfile.TemporaryDirectory() as scratch_folder:
        scratch = Path(scratch_folder)
        tiny_log = scratch / "tiny.csv"
        tiny_table = simulate(students=60, responses=10).interactions.table
        tiny_table[["student", "skill", "correct"]].to_csv(tiny_log, index=False)

        for launcher in LAUNCHERS:
            if launcher in options.parts:
                measure_utilisation(scratch / launcher, two_cores, [*flags, "--launcher", launcher])
        if "s3" in options.parts:
            print(f"With the results on S3, and {S3_DELAY_SECONDS * 1e3:.0f} ms for each request:")
            with slow_bucket(S3_DELAY_SECONDS) as uri_of:
                measure_utilisation(uri_of("results/run"), two_cores, [*flags, "--launcher=actor"])
        if "cores" in options.parts:
            compare_one_and_two_cores(scratch, two_cores, flags)
        if "tiny" in options.parts:
            measure_tiny_trials(scratch, tiny_log)
        if "reports" in options.parts:
            for launcher in LAUNCHERS:
                measure_report_wait(scratch, tiny_log, launcher)


if __name__ == "__main__":
    main()
