"""Replacing a run's results in one step, on storage that can only replace one file at a time.

New results are written whole into staging/. Writing run.json with `staged` set is the step: from
then on readers take the results from there, while they are copied to their usual places.
"""

from ktray.errors import KtrayError
from ktray.runs.folder import RESULT_FOLDERS, RESULT_TABLES, SEARCH_TABLES, RunFolder
from ktray.runs.record import RunRecord


def new_stage(folder: RunFolder) -> RunFolder:
    """An empty place for the next results."""
    settle(folder)
    folder.staging.delete()
    return RunFolder(folder.staging)


def commit(folder: RunFolder, record: RunRecord) -> None:
    """Put the staged results in service."""
    _check_exports_are_replaced(folder)
    tables = {name: folder.table(name) for name in SEARCH_TABLES}
    tables |= {name: RunFolder(folder.staging).table(name) for name in RESULT_TABLES}
    lines = {name: (table.read_if_there() or b"").count(b"\n") for name, table in tables.items()}
    folder.write_record(record.changed(staged=True, table_lines=lines))
    settle(folder)


def settle(folder: RunFolder) -> None:
    """Copy committed results into place, if that is still to do. The stage stays for readers."""
    if not (folder.exists() and (record := folder.read_record()).staged):
        return
    folder.report.delete()
    for name in RESULT_FOLDERS:
        new = (folder.staging / name).children()
        for file in new:
            (folder.root / name / file.name).write_bytes(file.read_bytes())
        for file in (folder.root / name).children():
            if file.suffix in RESULT_FOLDERS[name] and folder.staging / name / file.name not in new:
                file.delete()
    for name in RESULT_TABLES:
        if (table := folder.staging / f"{name}.csv").exists():
            (folder.root / table.name).write_bytes(table.read_bytes())
    folder.write_record(record.changed(staged=False))


def _check_exports_are_replaced(folder: RunFolder) -> None:
    """Refuse results that lack an export which the run has. A service may be loading it."""
    stage = RunFolder(folder.staging)
    lost = [
        model
        for model in folder.saved_models()
        if folder.export(model).exists() and not stage.export(model).exists()
    ]
    if not lost:
        return
    warnings = stage.read_table("leaderboard").set_index("model")["warnings"].dropna()
    reasons = [f"{model}: {warnings[model]}" for model in lost if model in warnings]
    folder.staging.delete()
    refusal = (
        f"The new results have no export of {', '.join(lost)}, so the earlier results stay in "
        "service. If resuming ends here again, start a new run under another --name."
    )
    raise KtrayError("\n".join([refusal, *reasons]))
