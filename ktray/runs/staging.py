"""Replace a run's results in one step, on storage that can only replace one file at a time.

New results are written whole into staging/. The one step is to write run.json with `staged` set.
From then on readers take the results from staging/, while the files are copied to their usual
places. When the copy is complete, `staged` is cleared.

The *stage* is the content of staging/, and to *commit* it is to take that one step. An *export* is
a model's TorchScript file.
"""

from itertools import product

from ktray.errors import KtrayError
from ktray.runs.folder import (
    MODEL_TABLE_SUBJECTS,
    RESULT_FOLDERS,
    RESULT_TABLES,
    SEARCH_TABLES,
    RunFolder,
)
from ktray.runs.record import RunRecord


def new_stage(folder: RunFolder) -> RunFolder:
    """Empty the run's staging/, and return it as a folder to write the next results to.

    If a crash interrupted the last copy out of staging/, that is finished first, so nothing is
    lost.
    """
    finish_pending_commit(folder)
    folder.staging.delete()
    return RunFolder(folder.staging)


def commit_stage(folder: RunFolder, record: RunRecord) -> None:
    """Make the staged results the run's results, with `record` as its run.json."""
    _check_exports_are_replaced(folder)
    folder.write_record(record.changed(staged=True, table_lines=_count_table_lines(folder)))
    finish_pending_commit(folder)


def finish_pending_commit(folder: RunFolder) -> None:
    """Copy committed results from staging/ to their usual places, if that is still to be done.

    staging/ is left as it is, because a reader may be in the middle of it.
    """
    if not folder.exists():
        return
    record = folder.read_record()
    if not record.staged:
        return
    folder.report.delete()  # It describes the previous results.
    for subfolder in RESULT_FOLDERS:
        _replace_files(folder, subfolder)
    _replace_model_tables(folder)
    for name in RESULT_TABLES:
        table = folder.staging / f"{name}.csv"
        if table.exists():
            (folder.root / table.name).write_bytes(table.read_bytes())
    folder.write_record(record.changed(staged=False))


def _replace_files(folder: RunFolder, subfolder: str) -> None:
    """Copy a staged subfolder into the run, and delete the result files that the stage lacks."""
    staged_files = (folder.staging / subfolder).children()
    for file in staged_files:
        (folder.root / subfolder / file.name).write_bytes(file.read_bytes())
    staged_names = {file.name for file in staged_files}
    for file in (folder.root / subfolder).children():
        is_result = file.suffix in RESULT_FOLDERS[subfolder]  # Any other file is the user's.
        if is_result and file.name not in staged_names:
            file.delete()


def _replace_model_tables(folder: RunFolder) -> None:
    """Copy the staged tables of items and skills, and delete those of earlier results."""
    stage = RunFolder(folder.staging)
    staged_names = {file.name for file in stage.explain.children()}
    earlier_names = {file.name for file in folder.explain.children()}
    for model, subject in product(stage.saved_models(), MODEL_TABLE_SUBJECTS):
        name = stage.model_table(model, subject).name
        if name in staged_names:
            (folder.explain / name).write_bytes((stage.explain / name).read_bytes())
        elif name in earlier_names:
            (folder.explain / name).delete()


def _count_table_lines(folder: RunFolder) -> dict[str, int]:
    """Count the lines of each table, so that a reader can tell when one has been cut short.

    The search's own tables, such as trials.csv, are never staged. The new results' tables are.
    """
    stage = RunFolder(folder.staging)
    tables = {name: folder.table(name) for name in SEARCH_TABLES}
    tables |= {name: stage.table(name) for name in RESULT_TABLES}
    return {name: (table.read_if_exists() or b"").count(b"\n") for name, table in tables.items()}


def _check_exports_are_replaced(folder: RunFolder) -> None:
    """Refuse and delete the stage if a model that has an export now would be left without one.

    A service may be loading that file, so new results must never remove it.
    """
    stage = RunFolder(folder.staging)
    lost = [
        model
        for model in folder.saved_models()
        if folder.export(model).exists() and not stage.export(model).exists()
    ]
    if not lost:
        return
    # The new leaderboard's warnings, indexed by model, say why an export failed.
    warnings = stage.read_table("leaderboard").set_index("model")["warnings"].dropna()
    reasons = [f"{model}: {warnings[model]}" for model in lost if model in warnings]
    folder.staging.delete()
    refusal = (
        f"The new results have no export of {', '.join(lost)}, so the earlier results stay in "
        "service. If resuming ends here again, start a new run under another --name."
    )
    raise KtrayError("\n".join([refusal, *reasons]))
