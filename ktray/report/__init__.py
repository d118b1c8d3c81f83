"""This package writes report.html, which shows a run on one page.

The page works offline and names no student, so it can be sent to anyone. `page.build_page` puts
it together, `decision` writes the recommendation at its top, and `report.html` is its template.
"""

import math
import time
from collections.abc import Callable
from functools import partial

from joblib import Parallel, delayed

from ktray.runs.folder import RunFolder

_CHART_SUFFIXES = (".csv", ".pdf", ".png", ".svg")


def finish_run(folder: RunFolder, deadline: float = math.inf) -> list[str]:
    """Find each model's concepts (its clusters of related skills), then write the report.

    Every error is returned as a warning, since a search that has finished must not fail here.
    After `deadline`, a Unix time, the concepts of the remaining models are skipped.
    """
    warnings = _errors_as_warnings("The concepts", partial(_write_all_concepts, folder, deadline))
    warnings += _errors_as_warnings("The report", partial(write_report, folder))
    return list(dict.fromkeys(warnings))  # without duplicates


def write_report(folder: RunFolder) -> list[str]:
    """Write report.html and charts/ from the run's stored tables, predictions and pictures.

    Return a warning for each part of the page that had to be left out.
    """
    from ktray.report.page import build_page  # matplotlib is slow to import

    warnings = _errors_as_warnings("BKT's table of skills", partial(_add_bkt_skills, folder))
    page = build_page(folder)
    for file in folder.charts.children():
        is_stale_chart = file.suffix in _CHART_SUFFIXES and file.name not in page.chart_files
        if is_stale_chart:
            file.delete()
    for name, content in page.chart_files.items():
        (folder.charts / name).write_bytes(content)
    folder.report.write_bytes(page.html.encode())
    return [*warnings, *page.warnings]


def _add_bkt_skills(folder: RunFolder) -> list[str]:
    """Write bkt-skills.csv if the run has the model without it, as older runs do."""
    if not folder.weights("bkt").exists() or folder.model_table("bkt", "skills").exists():
        return []
    # These import PyTorch, which the report otherwise does without.
    from ktray.explain.parameters.bkt_skills import write_bkt_skills
    from ktray.runs.weights import load_model

    write_bkt_skills(folder, "bkt", load_model(folder, "bkt"))
    return []


def _write_all_concepts(folder: RunFolder, deadline: float) -> list[str]:
    """Write each tuned model's clusters of related skills, in threads. Return all the warnings."""
    from ktray.explain.run import searched_models

    jobs = [delayed(_write_concepts)(folder, model, deadline) for model in searched_models(folder)]
    warnings = []
    for model_warnings in Parallel(require="sharedmem")(jobs):
        warnings += model_warnings
    return warnings


def _write_concepts(folder: RunFolder, model: str, deadline: float) -> list[str]:
    """Write one model's concepts to explain/ unless the deadline has passed. Return warnings."""
    from ktray.explain.run import write_concepts

    if time.time() > deadline:
        return [
            "Time ran out before all models' concepts were found. Run `ktray explain` for them."
        ]
    return _errors_as_warnings(f"The concepts of {model}", partial(write_concepts, folder, model))


def _errors_as_warnings(subject: str, write: Callable[[], list[str]]) -> list[str]:
    """Call `write` and return its warnings, or a warning about `subject` if it raises an error."""
    try:
        return write()
    except Exception as error:
        return [f"{subject} could not be written: {type(error).__name__}: {error}"]
