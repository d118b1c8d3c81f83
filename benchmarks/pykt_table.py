"""Reproduce pyKT's table for ASSISTments 2015, and print the published figure beside each row.

    python -m benchmarks.pykt_table
    python -m benchmarks.pykt_table --model pykt:dkt pykt:sparsekt --folds 1

As in pyKT, each model is fitted on each of five folds, each fit scores the test students without
their first response, and a cell is the mean and standard deviation of those AUCs. ktray's models
have their options turned off. The runs are kept, so a second call adds rows to the table.
"""

import argparse

import numpy as np

import ktray
from benchmarks.markdown import print_header, print_row
from benchmarks.results_table import is_complete
from ktray.models.registry import PYKT_PREFIX, row_name
from ktray.runs.folder import RunFolder
from ktray.runs.naming import named_run, results_folder
from ktray.training.metrics import auc
from ktray.training.settings import setting_fields

DATA = "assist2015-pykt"
BUILT_IN = ["dkt", "dkvmn", "sakt", "akt", "simplekt"]
# The mean and standard deviation of the test AUC in pyKT's papers, as transcribed in
# github.com/RingoTC/KnowledgeTracingLeaderboard, site/src/data/result.csv at commit 2401e10.
PUBLISHED = {
    "dkt": (0.7271, 0.0005),
    "dkt+": (0.7285, 0.0006),
    "dkvmn": (0.7227, 0.0004),
    "deep_irt": (0.7219, 0.0003),
    "sakt": (0.7114, 0.0003),
    "saint": (0.7026, 0.0011),
    "kqn": (0.7254, 0.0004),
    "gkt": (0.7258, 0.0012),
    "akt": (0.7281, 0.0004),
    "simplekt": (0.7248, 0.0005),
    "sparsekt": (0.7502, 0.0004),
}
MODELS = [*BUILT_IN, *(PYKT_PREFIX + name for name in PUBLISHED)]


def search(model: str, run: RunFolder, options: argparse.Namespace) -> None:
    """Start or resume the search of one model. Without item ids, only one option can be on."""
    has_option = "distance_bias" in setting_fields(model)
    ktray.run_search(
        DATA,
        model=model,
        set={"distance_bias": False} if has_option else None,
        trials=options.trials,
        folds=options.folds,
        launcher=options.launcher,
        results=options.results,
        name=run.name,
        resume=run.exists(),
    )


def aucs_after_first(run: RunFolder, name: str) -> list[float]:
    """Return the test AUC of each of a model's fits, without each student's first response."""
    test = run.read_predictions(name, "test")
    fits = run.read_single_fits(name) if run.single_fits(name).exists() else test[["probability"]]
    is_scored = (test["position"] > 0).to_numpy()
    correct = test["correct"].to_numpy()[is_scored]
    return [auc(correct, fits[fit].to_numpy()[is_scored]) for fit in fits]


def print_table(runs: dict[str, RunFolder]) -> None:
    """Print a row for each model's run. The time is that of its default hyperparameters."""
    columns = ["model", "test AUC", "published", "difference", "fits", "epochs", "seconds a fit"]
    print_header(f"Test AUC after the first response, on {DATA}.", columns)
    for model, run in runs.items():
        name = row_name(model)
        aucs = aucs_after_first(run, name)
        score = f"{np.mean(aucs):.4f}"
        if len(aucs) > 1:
            score += f" ± {np.std(aucs, ddof=1):.4f}"
        if run.read_table("leaderboard").set_index("model").loc[name, "status"] == "leaks":
            score += " (looks ahead)"
        mean, deviation = PUBLISHED[model.removeprefix(PYKT_PREFIX)]
        trials = run.read_table("trials")
        first_trial = trials[trials["model"] == name].iloc[0]
        print_row(
            f"`{model}`",
            score,
            f"{mean:.4f} ± {deviation:.4f}",
            f"{np.mean(aucs) - mean:+.4f}",
            len(aucs),
            first_trial["epochs"],
            f"{first_trial['seconds']:.0f}",
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", nargs="+", choices=MODELS, default=BUILT_IN)
    parser.add_argument("--trials", type=int, default=1, help="1 trains only the defaults")
    parser.add_argument("--folds", type=int, default=5)
    parser.add_argument("--launcher", default="local", help="local is repeatable, on one core")
    parser.add_argument("--results", default="results/pykt-table")
    options = parser.parse_args()

    runs = {model: named_run(results_folder(options.results), row_name(model)) for model in MODELS}
    for model in options.model:
        if not is_complete(runs[model]):
            search(model, runs[model], options)
    print_table({model: run for model, run in runs.items() if is_complete(run)})


if __name__ == "__main__":
    main()
