"""This module reads the report's section on concepts from a run's explain/ folder.

A concept is a cluster of skills that a model treats as related. The folder can also hold files
about single students, which are never read here.
"""

import io
from collections.abc import Iterable
from dataclasses import dataclass

import pandas as pd
import pyarrow as pa

from ktray.data.tables import unescape_formulas
from ktray.runs.folder import RunFolder
from ktray.storage import Location

# What the picture MODEL-KIND.svg shows, by its kind
_PICTURE_DESCRIPTIONS = {
    "concepts": "Influence between skills, sorted by concept",
    "relevance": "The relevance graph",
    "attention": "Mean attention between skills",
}
# A file with any other ending was cut short.
_COMPLETE_ENDINGS = {".csv": (b"\n",), ".svg": (b"</svg>", b"</svg>\n")}
_MAX_SKILLS_LISTED = 12  # for each concept
_MAX_CONCEPTS_LISTED = 50


@dataclass(frozen=True)
class Concept:
    """A cluster of related skills, of which the page lists the most typical."""

    number: int
    listed_skills: list[str]
    unlisted_skill_count: int


@dataclass(frozen=True)
class ModelConcepts:
    """What the page shows of one model's concepts."""

    model: str
    concept_count: int
    listed_concepts: list[Concept]
    svg_by_description: dict[str, bytes]


def read_concepts(
    folder: RunFolder, models: Iterable[str], warnings: list[str]
) -> list[ModelConcepts]:
    """Read the concepts and their pictures, for each of the models that has them.

    A file that is missing or cut short is left out, and a warning is appended to `warnings`.
    """
    all_concepts = []
    for model in models:
        kinds = _written_picture_kinds(folder, model)
        if not kinds:
            continue
        concepts_csv = _read_if_complete(folder.explain / f"{model}-concepts.csv", warnings)
        if concepts_csv is None:
            continue

        svg_by_description = {}
        for kind in kinds:
            if svg := _read_if_complete(folder.explain / f"{model}-{kind}.svg", warnings):
                svg_by_description[_PICTURE_DESCRIPTIONS[kind]] = svg

        concepts = _parse_concepts(concepts_csv)
        listed_concepts = concepts[:_MAX_CONCEPTS_LISTED]
        all_concepts.append(
            ModelConcepts(model, len(concepts), listed_concepts, svg_by_description)
        )
    return all_concepts


def _written_picture_kinds(folder: RunFolder, model: str) -> list[str]:
    """Return the kinds of picture for which explain/ holds this model's SVG or CSV file."""
    return [
        kind
        for kind in _PICTURE_DESCRIPTIONS
        if (folder.explain / f"{model}-{kind}.csv").exists()
        or (folder.explain / f"{model}-{kind}.svg").exists()
    ]


def _read_if_complete(file: Location, warnings: list[str]) -> bytes | None:
    """Return a CSV or SVG file's content. If it is missing or cut short, warn and return None."""
    content = file.read_if_exists()
    if content and content.endswith(_COMPLETE_ENDINGS[file.suffix]):
        return content
    warnings.append(
        f"The report leaves out {file.name}, which is missing or cut short. "
        "Run `ktray explain` to write it again."
    )
    return None


def _parse_concepts(concepts_csv: bytes) -> list[Concept]:
    """Group the rows of MODEL-concepts.csv by concept. The file has typical skills first."""
    skills = pd.read_csv(io.BytesIO(concepts_csv), dtype="str", keep_default_na=False)
    names_or_ids = skills["skill_name"].mask(skills["skill_name"] == "", skills["skill"])
    # ktray's CSV files put an apostrophe before text that a spreadsheet would run as a formula.
    skills["label"] = unescape_formulas(pa.array(names_or_ids.tolist())).to_pylist()

    concepts = []
    for number, labels in skills["label"].groupby(skills["concept"].astype(int)):
        listed_skills = labels.tolist()[:_MAX_SKILLS_LISTED]
        concepts.append(Concept(number, listed_skills, len(labels) - len(listed_skills)))
    return concepts
