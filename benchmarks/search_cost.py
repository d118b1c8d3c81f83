"""What a search costs beside its training: `python -m benchmarks.search_cost`, on Linux."""

import argparse
import os
import statistics
import tempfile
from pathlib import Path

from benchmarks.searches import search, trial_lines
from benchmarks.slow_s3 import slow_bucket
from ktray.data.simulator import simulate

PARTS = ["actor", "train", "s3", "cores", "tiny", "reports"]


def busy_share(place: Path | str, cores: list[int], *flags: object) -> float:
    """Print one search's figures, and return its whole time."""
    run, lines = search(place, *flags, cores=cores)
    began = next(line.seconds for line in lines if line.text.startswith("Searching"))
    span, whole = trial_lines(lines)[-1].seconds - began, lines[-1].seconds
    first_set_up = next(line.seconds for line in lines if line.text.startswith("Node")) - began
    epochs = run.read_table("curves")["seconds"]
    print(
        f"{run.read_record().launcher}, {len(cores)} cores: {whole:.0f} s in all; from the request "
        f"for workers to the last trial {span:.0f} s, of which start-up {first_set_up:.0f} s; "
        f"{len(epochs)} epochs took {epochs.sum():.0f} s, which is "
        f"{epochs.sum() / span / len(cores):.1%} of the workers' time"
    )
    return whole


def compare_cores(folder: Path, cores: list[int], *flags: object) -> None:
    """Every trial is as good as the defaults, or the two searches would sample unequal work."""
    space = folder / "alike.yaml"
    space.write_text("{model: dkvmn, settings: {weight_decay: {low: 0.05, high: 0.050001}}}")
    flags += ("--space", space)
    two = busy_share(folder / "two", cores, *flags)
    one = busy_share(folder / "one", cores[:1], *flags)
    print(f"From start to end, two cores are {one / two:.2f} times as fast as one.")


def tiny_trials(folder: Path, log: Path) -> None:
    flags = ["--data", log, "--model", "logistic", "--trials", 500, "--max-epochs", 2]
    run, lines = search(folder / "tiny", *flags, memory_every=50)
    ends = trial_lines(lines)
    for first in (10, 200, 399):
        stretch = ends[first : first + 101]
        each = (stretch[-1].seconds - stretch[0].seconds) / 100
        memory = statistics.fmean(line.memory for line in stretch if line.memory)
        print(f"Trials {first} to {first + 100}: {each * 1e3:.0f} ms each, {memory / 1e6:.0f} MB")
    size = sum(file.stat().st_size for file in Path(run.root.path).rglob("*") if file.is_file())
    print(f"The run folder holds {size / 1e6:.1f} MB.")


def reports(folder: Path, log: Path) -> None:
    """One worker waits for the driver after each epoch, so the gaps bound the driver's cost."""
    flags = ["--data", log, "--model", "logistic", "--trials", 1, "--max-epochs", 300]
    for launcher in ("actor", "train"):
        run, _ = search(folder / launcher, *flags, "--set", "patience=300", "--launcher", launcher)
        epochs = run.read_table("curves")["seconds"]
        gap = (run.read_table("trials")["seconds"].sum() - epochs.sum()) / len(epochs)
        print(f"{launcher}: {gap * 1e3:.1f} ms a report, there and back")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--data", default="assist2009")
    parser.add_argument("--trials", type=int, default=40)
    options = parser.parse_args()
    cores = sorted(os.sched_getaffinity(0))[:2]
    flags = [
        "--data",
        options.data,
        "--model",
        "dkvmn",
        "--trials",
        options.trials,
        "--no-final-fit",
    ]
    with tempfile.TemporaryDirectory() as scratch:
        folder, log = Path(scratch), Path(scratch, "tiny.csv")
        table = simulate(students=60, responses=10).interactions.table
        table[["student", "skill", "correct"]].to_csv(log, index=False)
        for launcher in ("actor", "train"):
            if launcher in options.parts:
                busy_share(folder / f"busy-{launcher}", cores, *flags, "--launcher", launcher)
        if "s3" in options.parts:
            with slow_bucket(0.03) as uri_of:
                print("With the results on S3, and 30 ms added to each request:")
                busy_share(uri_of("results/run"), cores, *flags, "--launcher", "actor")
        if "cores" in options.parts:
            compare_cores(folder, cores, *flags)
        if "tiny" in options.parts:
            tiny_trials(folder, log)
        if "reports" in options.parts:
            reports(folder, log)


if __name__ == "__main__":
    main()
