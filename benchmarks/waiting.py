"""Whole commands beside another version's: `python -m benchmarks.waiting --against CHECKOUT`.

The two take turns, each with its kernels compiled, and the median counts.
"""

import argparse
import shlex
import statistics
import tempfile
from pathlib import Path

from benchmarks.searches import search, trial_lines
from benchmarks.training import heading, row
from ktray.data.simulator import simulate

HERE = Path(__file__).parents[1]
PARTS = {
    "demo": "--model dkvmn,sakt --trials 10",
    "one fit": "--model dkvmn --trials 1",
    "closing": "--model dkvmn,sakt --trials 1 --max-epochs 1 --launcher actor",
}


def seconds(checkout: Path, part: str, scratch: Path) -> float:
    """Of the whole command; for `closing`, from the end of its last trial."""
    flags = shlex.split(PARTS[part])
    if part == "closing":
        flags += ["--data", str(large_log(scratch))]
    if part == "one fit" and (checkout / "ktray/tuning/launch/local.py").exists():
        flags += ["--launcher", "local"]
    lines = search(Path(tempfile.mkdtemp(dir=scratch), "run"), *flags, checkout=checkout)[1]
    return lines[-1].seconds - (trial_lines(lines)[-1].seconds if part == "closing" else 0)


def large_log(scratch: Path) -> Path:
    if not (path := scratch / "large.parquet").exists():
        table = simulate(students=50_000, responses=100, skills=100).interactions.table
        table[["student", "skill", "item", "correct"]].to_parquet(path)
    return path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--against", type=Path, required=True)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    checkouts = options.against, HERE
    heading("Seconds.", "part", "theirs", "ours", "ratio")
    with tempfile.TemporaryDirectory() as scratch:
        for number, checkout in enumerate(checkouts):  # compiles the kernels
            flags = shlex.split(PARTS["closing"])
            search(Path(scratch, f"warm{number}"), *flags, checkout=checkout)
        for part in options.parts:
            rounds = [
                [seconds(checkout, part, Path(scratch)) for checkout in checkouts]
                for _ in range(options.rounds)
            ]
            theirs, ours = map(statistics.median, zip(*rounds, strict=True))
            row(part, f"{theirs:.1f}", f"{ours:.1f}", f"{ours / theirs:.0%}")


if __name__ == "__main__":
    main()
