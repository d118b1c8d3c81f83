"""report.html: a run as one page that works offline and names no student."""

import math
import time
from collections.abc import Callable
from functools import partial

from joblib import Parallel, delayed

from ktray.runs.folder import RunFolder


def finish_run(folder: RunFolder, deadline: float = math.inf) -> list[str]:
    """Write the concepts of the models that have them, and then the report.

    Whatever fails is returned as a warning, since a search that has finished must not fail here.
    No model's concepts are begun after `deadline`, in seconds since 1970.
    """
    warnings = _attempt("The concepts", partial(_all_concepts, folder, deadline))
    warnings += _attempt("The report", partial(write_report, folder))
    return list(dict.fromkeys(warnings))


def _attempt(what: str, write: Callable[[], list[str]]) -> list[str]:
    try:
        return write()
    except Exception as error:
        return [f"{what} could not be written: {type(error).__name__}: {error}"]


def _all_concepts(folder: RunFolder, deadline: float) -> list[str]:
    from ktray.explain.run import searched_models

    jobs = [delayed(_concepts)(folder, model, deadline) for model in searched_models(folder)]
    return [warning for warnings in Parallel(require="sharedmem")(jobs) for warning in warnings]


def _concepts(folder: RunFolder, model: str, deadline: float) -> list[str]:
    from ktray.explain.run import write_concepts

    if time.time() > deadline:
        return ["There was no time to look for all concepts. `ktray explain` draws them."]
    return _attempt(f"The concepts of {model}", partial(write_concepts, folder, model))


def write_report(folder: RunFolder) -> list[str]:
    """The page and its charts, from stored tables, predictions and pictures. Returns warnings."""
    from ktray.report.page import build_page  # matplotlib is slow to import

    html, files, warnings = build_page(folder)
    for stale in (file for file in folder.charts.children() if file.name not in files):
        if stale.suffix in (".csv", ".png", ".svg"):
            stale.delete()
    for name, content in files.items():
        (folder.charts / name).write_bytes(content)
    folder.report.write_bytes(html.encode())
    return warnings
