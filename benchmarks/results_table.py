"""Every model on the named sets: `python -m benchmarks.results_table`.

Run it again to carry on, with a larger budget to add to it, or with --data for some of the sets.
With --logs, it also takes the two logs that benchmarks/logs.py writes, as NAME.csv in that folder.
"""

import argparse
from pathlib import Path

import numpy as np

import ktray
from benchmarks.logs import LOGS
from ktray.data.named_sets import NAMED_SETS
from ktray.models.registry import BASELINE, ENSEMBLE, MODELS, NAMED_SPACES
from ktray.results.ensemble import choose_members, mean_logit
from ktray.runs.folder import RunFolder
from ktray.runs.naming import named_run, results_folder
from ktray.training.metrics import auc

# Test AUC in the README of github.com/theophilee/learner-performance-prediction. The splits of
# assist2009-clean and statics2011-items are the same as here. The others are their own.
PUBLISHED = {
    "Gervet et al., Best-LR": {
        "assist2015": "0.70",
        "statics2011": "0.82",
        "assist2009-clean": "0.77",
        "statics2011-items": "0.82",
    },
    "Gervet et al., DKT": {
        "assist2015": "0.73",
        "statics2011": "0.83",
        "assist2009-clean": "0.75",
        "statics2011-items": "0.83",
    },
    "Gervet et al., SAKT": {
        "assist2015": "0.73",
        "statics2011": "0.81",
        "assist2009-clean": "0.75",
        "statics2011-items": "0.81",
    },
}
CLASSIC = ("dkvmn", "sakt", "dkt", "akt", "bkt", "logistic")
READING = {"lkt-cloze": {"known_after": "duration"}}


def is_done(run: RunFolder, trials: int = 0) -> bool:
    if not run.exists() or (record := run.read_record()).state != "complete":
        return False
    return (record.settings.trials or 0) >= trials


def classic_ensemble(run: RunFolder) -> float:
    """The test AUC of an ensemble of the classic models alone, chosen on validation."""
    models = set(run.read_table("leaderboard")["model"]) & {*CLASSIC}

    def stored(split: str) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        rows = {model: run.read_predictions(model, split) for model in sorted(models)}
        correct = next(iter(rows.values()))["correct"].to_numpy()
        return correct, {model: own["probability"].to_numpy() for model, own in rows.items()}

    shares, (correct, test) = choose_members(*stored("valid")), stored("test")
    return auc(correct, mean_logit([test[model] for model in shares], [*shares.values()]))


def table(runs: dict[str, RunFolder]) -> str:
    boards = {name: run.read_table("leaderboard").set_index("model") for name, run in runs.items()}
    rows = [["test AUC", *boards], ["---"] * (len(boards) + 1)]
    for model in dict.fromkeys([BASELINE, *CLASSIC, *MODELS, *NAMED_SPACES, ENSEMBLE]):
        if not any(model in board.index for board in boards.values()):
            continue
        own = (board.reindex([model]).iloc[0] for board in boards.values())
        cells = ("" if np.isnan(row["test_auc"]) else f"{row['test_auc']:.4f}" for row in own)
        rows.append([f"`{model}`", *cells])
    singles = (board.index.drop(ENSEMBLE, errors="ignore")[0] for board in boards.values())
    halves = ((b["test_auc_high"] - b["test_auc_low"]).iloc[0] / 2 for b in boards.values())
    rows += [
        [
            "ensemble of `dkvmn` to `logistic`",
            *(f"{classic_ensemble(run):.4f}" for run in runs.values()),
        ],
        ["best single model on validation", *(f"`{model}`" for model in singles)],
        ["95% interval of the top row", *(f"± {half:.3f}" for half in halves)],
    ]
    for source, scores_by_set in PUBLISHED.items():
        if scores_by_set.keys() & runs.keys():
            rows.append([source, *(scores_by_set.get(name, "") for name in runs)])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", nargs="+", choices=[*NAMED_SETS, *LOGS], default=NAMED_SETS)
    parser.add_argument("--logs", type=Path, default=Path(), help="the folder of the two logs")
    parser.add_argument("--model", default="all")
    parser.add_argument("--launcher", default="local", help="local is repeatable, on one core")
    parser.add_argument("--trials", type=int, default=10, help="a model and set")
    parser.add_argument("--results", default="results/table")
    parser.add_argument("--max-concurrent", type=int)
    options = parser.parse_args()
    runs = {name: named_run(results_folder(options.results), name) for name in [*NAMED_SETS, *LOGS]}
    for name in options.data:
        if not is_done(runs[name], options.trials):
            data = options.logs / f"{name}.csv" if name in LOGS else name
            flags = vars(options) | {"data": data, "name": name, "resume": runs[name].exists()}
            del flags["logs"]
            ktray.run_search(**flags, final_fit=False, **READING.get(name, {}))
    print(table({name: run for name, run in runs.items() if is_done(run)}))


if __name__ == "__main__":
    main()
