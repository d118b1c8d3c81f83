"""report.html: a run as one page that works offline and names no student."""

from collections.abc import Callable
from functools import partial

from ktray.runs.folder import RunFolder


def finish_run(folder: RunFolder) -> list[str]:
    """Write the concepts of the models that have them, and then the report.

    Whatever fails is returned as a warning, since a search that has finished must not fail here.
    """
    warnings: list[str] = []

    def attempt(what: str, write: Callable[[], list[str]]) -> None:
        try:
            warnings.extend(write())
        except Exception as error:
            warnings.append(f"{what} could not be written: {type(error).__name__}: {error}")

    def concepts() -> list[str]:
        from ktray.explain.run import searched_models, write_concepts

        for model in searched_models(folder):
            attempt(f"The concepts of {model}", partial(write_concepts, folder, model))
        return []

    attempt("The concepts", concepts)
    attempt("The report", partial(write_report, folder))
    return list(dict.fromkeys(warnings))


def write_report(folder: RunFolder) -> list[str]:
    """From stored tables, predictions and pictures alone. Returns warnings."""
    from ktray.results.report.page import build_page  # matplotlib is slow to import

    html, warnings = build_page(folder)
    folder.report.write_bytes(html.encode())
    return warnings
