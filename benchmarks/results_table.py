"""Search every model on public data sets, and print a table of their test AUC.

    python -m benchmarks.results_table --logs FOLDER --data SET --trials 6

FOLDER holds the two logs that benchmarks/logs.py writes. The runs are kept, so a second call goes
on where the first one stopped. The table has a column for every finished run.
"""

import argparse
from pathlib import Path

import pandas as pd

import ktray
from benchmarks.logs import KNOWN_AFTER, LOGS, data_source
from benchmarks.markdown import print_header, print_row
from ktray.data.named_sets import NAMED_SETS
from ktray.models.registry import BASELINE, ENSEMBLE, MODELS, NAMED_SPACES
from ktray.runs.folder import RunFolder
from ktray.runs.naming import named_run, results_folder

DATA_SETS = [*NAMED_SETS, *LOGS]

# Test AUC in the README of github.com/theophilee/learner-performance-prediction. Their splits of
# assist2009-clean and statics2011-items are the same as ktray's, and the other two are not.
PUBLISHED_LABEL = "Gervet et al., Best-LR / DKT / SAKT"
PUBLISHED_AUCS = {
    "assist2015": ".70 / .73 / .73",
    "statics2011": ".82 / .83 / .81",
    "assist2009-clean": ".77 / .75 / .75",
    "statics2011-items": ".82 / .83 / .81",
}


def is_complete(run: RunFolder) -> bool:
    return run.exists() and run.read_record().state == "complete"


def trials_per_model(run: RunFolder) -> int:
    return run.read_record().settings.trials or 0


def search(data_name: str, run: RunFolder, options: argparse.Namespace) -> None:
    """Start or resume the search of one data set, unless it has finished enough trials."""
    if is_complete(run) and trials_per_model(run) >= options.trials:
        return
    ktray.run_search(
        data_source(data_name, options.logs),
        known_after=KNOWN_AFTER.get(data_name, ()),
        model=options.model,
        trials=options.trials,
        final_fit=False,  # Published scores have none.
        launcher=options.launcher,
        max_concurrent=options.max_concurrent,
        results=options.results,
        name=data_name,
        resume=run.exists(),
    )


def print_table(runs: dict[str, RunFolder]) -> None:
    """Print a row for each model and a column for each data set's run."""
    leaderboards = [run.read_table("leaderboard").set_index("model") for run in runs.values()]
    print_header("Test AUC.", ["", *runs])
    print_row("trials a model", *(trials_per_model(run) for run in runs.values()))

    trained_models = [model for model in [*MODELS, *NAMED_SPACES] if model != BASELINE]
    for model in [BASELINE, *trained_models, ENSEMBLE]:
        aucs = [leaderboard["test_auc"].get(model) for leaderboard in leaderboards]
        if any(pd.notna(auc) for auc in aucs):
            print_row(f"`{model}`", *(f"{auc:.4f}" if pd.notna(auc) else "" for auc in aucs))

    top_rows = [leaderboard.iloc[0] for leaderboard in leaderboards]
    half_widths = [(row["test_auc_high"] - row["test_auc_low"]) / 2 for row in top_rows]
    print_row("95% interval of the top row", *(f"± {width:.3f}" for width in half_widths))
    print_row(PUBLISHED_LABEL, *(PUBLISHED_AUCS.get(data_name, "") for data_name in runs))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", nargs="+", choices=DATA_SETS, default=NAMED_SETS)
    parser.add_argument("--logs", type=Path, default=Path(), help="the folder of the two logs")
    parser.add_argument("--model", default="all")
    parser.add_argument("--launcher", default="local", help="local is repeatable, on one core")
    parser.add_argument("--trials", type=int, default=10, help="for each model and data set")
    parser.add_argument("--results", default="results/table")
    parser.add_argument("--max-concurrent", type=int)
    options = parser.parse_args()

    runs = {name: named_run(results_folder(options.results), name) for name in DATA_SETS}
    for data_name in options.data:
        search(data_name, runs[data_name], options)
    print_table({data_name: run for data_name, run in runs.items() if is_complete(run)})


if __name__ == "__main__":
    main()
