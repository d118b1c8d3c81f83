"""Every model on the five named sets: `python -m benchmarks.results_table`.

Run it again to carry on, with a larger budget to add to it, or with --data for some of the sets.
"""

import argparse

import joblib

import ktray
from ktray.data.named import NAMED_SETS
from ktray.models.registry import BASELINE, ENSEMBLE, MODELS
from ktray.runs.folder import RunFolder
from ktray.runs.naming import named_run, results_folder

# Test AUC in the README of github.com/theophilee/learner-performance-prediction. The split of
# assist2009-clean is the same as here. The others are those authors' own preparations.
PUBLISHED = {
    "Gervet et al., Best-LR": {
        "assist2015": "0.70",
        "statics2011": "0.82",
        "assist2009-clean": "0.77",
    },
    "Gervet et al., DKT": {"assist2015": "0.73", "statics2011": "0.83", "assist2009-clean": "0.75"},
    "Gervet et al., SAKT": {
        "assist2015": "0.73",
        "statics2011": "0.81",
        "assist2009-clean": "0.75",
    },
}


def is_done(run: RunFolder, trials: int = 0, seconds: float = 0) -> bool:
    if not run.exists() or (record := run.read_record()).state != "complete":
        return False
    return record.settings.trials >= trials and (record.settings.time_budget or 0) >= seconds


def table(runs: dict[str, RunFolder]) -> str:
    boards = {name: run.read_table("leaderboard").set_index("model") for name, run in runs.items()}
    rows = [["test AUC (trials)", *boards], ["---"] * (len(boards) + 1)]
    for model in (*MODELS, ENSEMBLE):
        own = (board.reindex([model]).iloc[0] for board in boards.values())
        form = "{test_auc:.4f}" + " ({trials:.0f})" * (model not in (BASELINE, ENSEMBLE))
        rows.append([f"`{model}`", *(form.format_map(row) for row in own)])
    singles = (board.index.drop(ENSEMBLE, errors="ignore")[0] for board in boards.values())
    halves = ((b["test_auc_high"] - b["test_auc_low"]).iloc[0] / 2 for b in boards.values())
    minutes = (run.read_table("trials")["seconds"].sum() / 60 for run in runs.values())
    rows += [
        ["best single model on validation", *(f"`{model}`" for model in singles)],
        ["95% interval of the top row", *(f"± {half:.3f}" for half in halves)],
        ["minutes of trials", *(f"{spent:.0f}" for spent in minutes)],
    ]
    for source, scores_by_set in PUBLISHED.items():
        rows.append([source, *(scores_by_set.get(name, "") for name in runs)])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", nargs="+", choices=NAMED_SETS, default=NAMED_SETS)
    parser.add_argument("--trials", type=int, default=20, help="at most, a model and set")
    parser.add_argument("--time-budget", type=float, default=150, help="seconds, a model and set")
    parser.add_argument("--results", default="results/table")
    parser.add_argument("--max-concurrent", type=int)
    options = parser.parse_args()
    runs = {name: named_run(results_folder(options.results), name) for name in NAMED_SETS}
    for name in options.data:
        if not is_done(runs[name], options.trials, options.time_budget):
            flags = vars(options) | {"data": name, "name": name, "resume": runs[name].exists()}
            ktray.run_search(model="all", **flags)
    print(f"\nOn {joblib.cpu_count()} cores:\n")
    print(table({name: run for name, run in runs.items() if is_done(run)}))


if __name__ == "__main__":
    main()
