"""From files, folders, URIs and DataFrames to one table."""

import os
from collections.abc import Mapping

import pandas as pd

from ktray.data.interactions import Interactions
from ktray.data.options import ReadOptions

Data = str | os.PathLike[str] | pd.DataFrame


def read_sources(parts: Mapping[str, Data], options: ReadOptions) -> Interactions:
    raise NotImplementedError


def stem(name: str) -> str:
    return name.partition(".")[0]
