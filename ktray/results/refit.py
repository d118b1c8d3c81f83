"""Training a run's winning settings on new data, into a run folder of its own."""

import json
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pandas as pd
from safetensors import SafetensorError

from ktray.data.dataset import Dataset, load_dataset
from ktray.data.options import ReadOptions
from ktray.data.split import TEST
from ktray.errors import InputError
from ktray.models.registry import BASELINE
from ktray.predictor.loading import choose_model
from ktray.results.entries import baseline_entry
from ktray.results.export import build_export
from ktray.results.gather import refresh_overview
from ktray.results.leaderboard import COLUMNS, join_warnings
from ktray.results.predictions import Prepared
from ktray.results.publish import publish
from ktray.results.rereading import Reread, describe_reading, lacks_skills, remembered, reread
from ktray.results.retraining import Retraining, Winner
from ktray.runs.folder import RunFolder
from ktray.runs.heartbeat import driving
from ktray.runs.naming import check_unused, named_run, new_run, results_folder
from ktray.runs.notes import ExportNotes
from ktray.runs.record import RunRecord
from ktray.runs.trials import curves_table, trials_table
from ktray.runs.weights import SavedModel

UNSCORED = "Unscored: it was trained on all students, so none was left to validate or test it on."


def refit_run(
    run: str,
    data: str,
    reading: ReadOptions,
    *,
    model: str | None = None,
    all_students: bool = False,
    results: str | None = None,
    name: str | None = None,
    say: Callable[[str], None] = print,
) -> RunFolder:
    """The new run holds this one model, and the baseline too where there is a test."""
    source, root = RunFolder.open(run), results_folder(results)
    winner = _winner(source, model)
    if name is not None and named_run(root, name).exists():
        raise InputError(f"The name {name!r} is taken by a run in {root}. Choose another --name.")
    log = _read(source, data, reading)
    record = _record(source, winner, data, log, all_students)
    say(describe_reading(log.loaded.interactions, log.reading))
    say("\n".join(filter(None, [record.data_summary, record.data_credit])))
    folder = new_run(root, name, record.data_name)
    with driving(folder):
        check_unused(folder)
        train = _on_all_students if all_students else _on_the_split
        train(folder, record, log.loaded, Retraining(winner, record.settings, say))
        # Last, so that a refit which was cut short does not pass for a run.
        folder.write_table("trials", trials_table([]))
        folder.write_table("curves", curves_table([]))
        folder.write_record(record.changed(state="complete"))
    refresh_overview(root)
    return folder


def _winner(source: RunFolder, model: str | None) -> Winner:
    name = choose_model(source, model)["model"]
    location = source.weights(name)
    if not location.exists():
        raise InputError(f"{location} is missing. Let the run finish, or copy it again.")
    try:
        return Winner.of(name, SavedModel.read(location))
    except (SafetensorError, ValueError, KeyError, TypeError) as error:
        raise InputError(
            f"{location} is damaged, or its model has other settings now ({error}). "
            "Copy the run again, or search anew."
        ) from error


def _read(source: RunFolder, data: str, given: ReadOptions) -> Reread[Dataset]:
    record = source.read_record()
    memory, seed = remembered(record.settings.reading, record.columns), record.settings.split_seed
    log = reread(lambda flags: load_dataset(data, reading=flags, split_seed=seed), memory, given)
    had_both = "item" in record.columns and given.skill_column != "none"
    if had_both and lacks_skills(log.loaded.interactions, record.columns):
        raise InputError(
            f"{data} has items but no skills, and the run {source.name} was trained on skills. "
            "Give them with --items or --skill-column."
        )
    return log


def _record(
    source: RunFolder, winner: Winner, data: str, log: Reread[Dataset], unscored: bool
) -> RunRecord:
    models = tuple(recipe.model for recipe in winner.recipes)
    changes = {"model": models, "data": data, "valid": None, "test": None, "reading": log.reading}
    record = RunRecord.of(source.read_record().settings.model_copy(update=changes), log.loaded)
    if unscored:  # The summary's second line is the split.
        record = record.changed(data_summary=record.data_summary.partition("\n")[0])
    return record.changed(refit_of=source.name, unscored=unscored)


def _on_the_split(
    folder: RunFolder, record: RunRecord, dataset: Dataset, retraining: Retraining
) -> None:
    data = Prepared.of(dataset)
    entries = [retraining.validated(data)]
    if retraining.winner.name != BASELINE:
        entries.append(baseline_entry(data, record.settings.folds, record.settings.seed))
    publish(folder, record, data, entries)


def _on_all_students(
    folder: RunFolder, record: RunRecord, dataset: Dataset, retraining: Retraining
) -> None:
    everyone = Prepared.of(
        replace(dataset, folds=np.where(dataset.folds == TEST, 1, dataset.folds))
    )
    saved, evidence = retraining.on_everyone(everyone)
    model = retraining.winner.name
    export = build_export(
        saved, evidence, ExportNotes.of(model, record, everyone.dataset).model_dump()
    )
    saved.write(folder.weights(model))
    if export.content is not None:
        folder.export(model).write_bytes(export.content)
    row = {
        "rank": 1,
        "model": model,
        "fits": len(saved.fits),
        "trials": 0,
        "config": json.dumps(retraining.winner.config),
        "export": f"models/{model}.pt" if export.content else "",
        "scored": f"unscored-{record.data_hash}",
        "warnings": join_warnings([UNSCORED, *record.warnings, *export.warnings]),
    }
    folder.write_table("leaderboard", pd.DataFrame([row]).reindex(columns=COLUMNS))
