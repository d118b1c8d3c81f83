"""Hyperparameter search and model comparison for knowledge tracing."""

import importlib
from typing import TYPE_CHECKING, Any

from ktray.errors import KtrayError

if TYPE_CHECKING:
    from ktray.models.base import DataShape, Model
    from ktray.serving.predictor import Predictor, Session
    from ktray.tuning.driver import run_search

__version__ = "0.1.0"
__all__ = ["DataShape", "KtrayError", "Model", "Predictor", "Session", "run_search"]

# Imported at first use, because torch and Ray take seconds to load.
_HOMES = {
    "DataShape": "ktray.models.base",
    "Model": "ktray.models.base",
    "Predictor": "ktray.serving.predictor",
    "Session": "ktray.serving.predictor",
    "run_search": "ktray.tuning.driver",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'ktray' has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)
