"""Build the several-steps-ahead table for a paper, with models as rows and horizons as columns.

Its cells follow the rules of `ktray leaderboard --table`, so its first column repeats that table's.
A *fit* is one training of a model, on one fold with one seed.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain

import pandas as pd

from ktray.results.paper_table import Cell, PaperTable, format_cells
from ktray.results.scores import FitScores, TestSet
from ktray.results.statistics import ALPHA
from ktray.runs.folder import RunFolder
from ktray.runs.leaderboard import is_inflation_warning
from ktray.serving.chosen_models import ChosenModel
from ktray.serving.horizon.predict import Predicted, has_usable_members
from ktray.serving.scored_responses import ScoredResponses
from ktray.training.metrics import Metric


def describe_hiding(changing_columns: Iterable[Sequence[str]]) -> str:
    """Say what a horizon hides. `changing_columns` lists the withheld columns of each model."""
    withheld = " or ".join(["time", *dict.fromkeys(chain.from_iterable(changing_columns))])
    return (
        "Each response is predicted with the K - 1 responses before it hidden: their questions, "
        f"answers and times. For K > 1, a model is told the question, but not its {withheld}. "
        "Which question was asked may still hint at the hidden answers."
    )


def horizon_table(
    models: Sequence[ChosenModel],
    reference: ChosenModel,
    scored: ScoredResponses,
    responses: pd.DataFrame,
    predictions: Mapping[str, Mapping[int, Predicted]],
    metric: Metric,
    hiding: str,
    after: str | None,
) -> PaperTable:
    """Score each model's `predictions` of the `responses`, which are by its name and by horizon.

    A cell that differs significantly from the reference's gets a mark.
    """
    horizons = list(predictions[reference.name])
    best = _best_on_validation(models)
    rows: dict[str, list[Cell]] = {model.label: [] for model in models}
    for horizon in horizons:
        scores = {
            name: FitScores(metric, [TestSet(responses, by_horizon[horizon].single_fits)])
            for name, by_horizon in predictions.items()
        }
        cells = format_cells(scores, best, reference.name)
        for model in models:
            rows[model.label].append(cells[model.name])

    better = "higher" if metric.direction > 0 else "lower"
    sentences = [
        f"Test {metric.name} on {scored.data_name}, K steps ahead; {better} is better.",
        hiding,
        "All cells score the same responses.",
    ]
    if after is not None:
        sentences.append(f"They are those after {after}.")
    if any(len(by_horizon[1].single_fits) > 1 for by_horizon in predictions.values()):
        sentences.append("A cell is the mean ± standard deviation over a model's folds and seeds.")
    if best is not None:
        sentences.append("Bold is the best on validation at K = 1.")
    if len(models) > 1:
        sentences.append(
            f"* is significantly better and † significantly worse than {reference.label} (p < "
            f"{ALPHA}, by a paired bootstrap over students, with Holm's correction within each "
            "column)."
        )
    sentences += _about_models(models)
    sentences += [warning for warning in scored.warnings if is_inflation_warning(warning)]
    caption = " ".join(sentence for sentence in sentences if sentence)
    return PaperTable([f"K = {horizon}" for horizon in horizons], rows, caption)


def _best_on_validation(models: Sequence[ChosenModel]) -> str | None:
    """Name the model with the best rank, if there are several and one leaderboard ranks all."""
    ranks = [model.row["rank"] for model in models if model.row is not None]
    are_of_one_run = all(model.source == models[0].source for model in models)
    if len(ranks) < 2 or not are_of_one_run:
        return None
    return models[ranks.index(min(ranks))].name


def _about_models(models: Sequence[ChosenModel]) -> Iterator[str]:
    """Name the models whose fits could not be scored apart, and how each was trained."""
    averaged = [
        model.label
        for model in models
        if not has_usable_members(model.export)
        and len(list(model.export.module.members.children())) > 1
    ]
    if averaged:
        yield (
            "These are scored by their averaged predictions, which do better than a single fit's: "
            f"{', '.join(averaged)}."
        )

    for model in models:
        if model.row is not None:
            share = RunFolder(model.source).read_record().settings.train_share
            if share < 1:
                yield f"{model.label} was trained on {100 * share:g}% of the training students."

    labels_by_option = defaultdict(list)
    for model in models:
        if model.row is not None and pd.notna(model.row["options"]):
            for option in model.row["options"].split(", "):
                labels_by_option[option].append(model.label)
    uses = [f"{option} in {', '.join(labels)}" for option, labels in labels_by_option.items()]
    if uses:
        yield f"Options switched on: {'; '.join(sorted(uses))}."
