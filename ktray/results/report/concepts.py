"""What the report takes from a run's explain/ folder. Nothing about a student is among it."""

import io
from collections.abc import Iterable
from dataclasses import dataclass

import pandas as pd
import pyarrow as pa

from ktray.data.tables import unescape_formulas
from ktray.runs.folder import RunFolder

_PICTURES = {
    "concepts": "Influence between skills, sorted by concept",
    "relevance": "The relevance graph",
    "attention": "Mean attention between skills",
}
_NAMED_SKILLS, _LISTED_CONCEPTS = 12, 50


@dataclass(frozen=True)
class Concept:
    number: int
    skills: list[str]  # the most typical
    others: int


@dataclass(frozen=True)
class ConceptView:
    model: str
    count: int
    concepts: list[Concept]
    pictures: dict[str, bytes]  # description → SVG


def concept_views(folder: RunFolder, models: Iterable[str]) -> list[ConceptView]:
    return [
        _view(folder, model)
        for model in models
        if (folder.explain / f"{model}-concepts.csv").exists()
    ]


def _view(folder: RunFolder, model: str) -> ConceptView:
    content = io.BytesIO((folder.explain / f"{model}-concepts.csv").read_bytes())
    table = pd.read_csv(content, dtype="str", keep_default_na=False)
    labels = table["skill_name"].mask(table["skill_name"] == "", table["skill"])
    table["label"] = unescape_formulas(pa.array(labels.tolist())).to_pylist()
    concepts = [
        Concept(number, own.tolist()[:_NAMED_SKILLS], max(len(own) - _NAMED_SKILLS, 0))
        for number, own in table["label"].groupby(table["concept"].astype(int))
    ]
    files = {text: folder.explain / f"{model}-{kind}.svg" for kind, text in _PICTURES.items()}
    pictures = {text: file.read_bytes() for text, file in files.items() if file.exists()}
    return ConceptView(model, len(concepts), concepts[:_LISTED_CONCEPTS], pictures)
