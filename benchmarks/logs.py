"""Write the two real logs that only the benchmarks use, as plain CSV files.

    python benchmarks/logs.py lkt-cloze largerawsample.rda FOLDER/lkt-cloze.csv
    python benchmarks/logs.py assist17-first preprocessed_data_test.csv FOLDER/assist17-first.csv

The first source is data/largerawsample.rda in github.com/Optimal-Learning-Lab/LKT at 7231b4f, and
needs `pip install rdata`. The second is in data/assistments17_first_attempt/ of
github.com/theophilee/learner-performance-prediction at a7ae193. Their owners' terms apply.
"""

import argparse
from pathlib import Path

import pandas as pd


def read_lkt_cloze(source: Path) -> pd.DataFrame:
    """Read the log of practice on statistics facts. A time is the answer's; durations are in ms."""
    import rdata

    rows = rdata.read_rda(source, default_encoding="utf-8")["largerawsample"]
    rows = rows[rows["Outcome"] != "STUDY"]
    latency = rows["CF..End.Latency."]
    return pd.DataFrame(
        {
            "student": rows["Anon.Student.Id"],
            "skill": rows["KC..Cluster."].str.split().str[0],
            "item": rows["Problem.Name"].str.strip(),
            "correct": (rows["Outcome"] == "CORRECT").astype(int),
            "time": rows["Time"],
            "duration": latency.mask(latency < 0),
        }
    )


def read_assist17_first(source: Path) -> pd.DataFrame:
    """Read the first attempts in ASSISTments 2017, whose times are in seconds."""
    names = {
        "user_id": "student",
        "skill_id": "skill",
        "item_id": "item",
        "correct": "correct",
        "timestamp": "time",
    }
    return pd.read_csv(source, sep="\t")[list(names)].rename(columns=names)


LOGS = {"lkt-cloze": read_lkt_cloze, "assist17-first": read_assist17_first}
KNOWN_AFTER = {"lkt-cloze": ("duration",)}  # the columns to give as --known-after


def data_source(name: str, logs_folder: Path) -> str:
    """Return the --data for a data set: the file of one of these two logs, or else the name."""
    return str(logs_folder / f"{name}.csv") if name in LOGS else name


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=LOGS)
    parser.add_argument("source", type=Path)
    parser.add_argument("out", type=Path)
    options = parser.parse_args()
    read_log = LOGS[options.name]
    log = read_log(options.source)
    log.to_csv(options.out, index=False)
    counts = ", ".join(f"{log[name].nunique():,} {name}s" for name in ("student", "skill", "item"))
    print(f"Wrote {len(log):,} responses to {options.out}: {counts}.")


if __name__ == "__main__":
    main()
