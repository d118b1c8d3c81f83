"""Write a run's new results to its folder, in place of the old ones (step 3 of `publish.py`).

The files first go to a *stage*, a subfolder that is laid out like the run. One write of run.json
then makes them the run's results. A *fit* is one training of a model, on one fold with one seed.
"""

import pandas as pd

from ktray.data.split import FINAL_FOLD
from ktray.data.tables import csv_for_excel, write_table
from ktray.results.evaluation import Evaluations, ModelEvaluation
from ktray.results.leaderboard import Leaderboard
from ktray.runs.folder import RunFolder
from ktray.runs.record import RunRecord
from ktray.runs.staging import commit_stage, new_stage
from ktray.sequences.encoded import EncodedDataset


def commit_results(
    folder: RunFolder,
    record: RunRecord,
    data: EncodedDataset,
    evaluations: Evaluations,
    leaderboard: Leaderboard,
) -> None:
    """Write the models, predictions and tables to a stage, and then make them the run's results.

    Until `commit_stage`, anyone who reads the run still sees all of its previous results.
    """
    stage = new_stage(folder)
    for name, evaluation in evaluations.items():
        _write_model(stage, name, evaluation)
        if not record.unscored:  # A model that trained on all students has nobody to predict.
            predictions = evaluation.predictions_table(data, record.settings.seed)
            write_table(predictions, stage.predictions(name))
        if evaluation.single_fits:
            write_table(_single_fits_table(evaluation), stage.single_fits(name))
    if leaderboard.comparisons is not None:
        stage.write_table("comparisons", leaderboard.comparisons)
    if leaderboard.slices is not None:
        stage.write_table("slices", leaderboard.slices)
    stage.write_table("leaderboard", leaderboard.table)
    commit_stage(folder, record.changed(feature_worth=leaderboard.feature_worth))


def _write_model(stage: RunFolder, name: str, evaluation: ModelEvaluation) -> None:
    """Write the weights, and the TorchScript export and the tables if the model has any."""
    evaluation.model.write(stage.weights(name), evaluation.notes_for_weights)
    if evaluation.export is not None:
        stage.export(name).write_bytes(evaluation.export)
    for subject, table in evaluation.tables.items():
        stage.model_table(name, subject).write_bytes(csv_for_excel(table))


def _single_fits_table(evaluation: ModelEvaluation) -> pd.DataFrame:
    """Build predictions/MODEL.fits.parquet: a column of test predictions for each fit."""
    columns = {}
    for (fold, seed), predictions in evaluation.single_fits.items():
        # A final fit has held out no fold: it trained on everything but the test set.
        trained_for = "final" if fold == FINAL_FOLD else f"fold{fold}"
        columns[f"{trained_for}-seed{seed}"] = predictions
    return pd.DataFrame(columns)
