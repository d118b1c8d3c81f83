"""Hyperparameter search and model comparison for knowledge tracing."""

import importlib
from typing import TYPE_CHECKING, Any

from ktray.errors import KtrayError
from ktray.versions import check_library_versions as _check_library_versions

if TYPE_CHECKING:
    from ktray.features.shape import DataShape
    from ktray.kernels import Kernels
    from ktray.models.base import Model
    from ktray.sequences.batches import Batch
    from ktray.sequences.histories import Histories
    from ktray.sequences.packing import Packing
    from ktray.sequences.responses import Responses
    from ktray.serving.predictor import Predictor, Session
    from ktray.tuning.api import run_search
    from ktray.tuning.driver import SearchResult

__version__ = "0.1.0"
__all__ = [
    "Batch",
    "DataShape",
    "Histories",
    "Kernels",
    "KtrayError",
    "Model",
    "Packing",
    "Predictor",
    "Responses",
    "SearchResult",
    "Session",
    "run_search",
]

# Each name is imported at its first use, because torch and Ray take seconds to load.
_MODULE_BY_NAME = {
    "Batch": "ktray.sequences.batches",
    "DataShape": "ktray.features.shape",
    "Histories": "ktray.sequences.histories",
    "Kernels": "ktray.kernels",
    "Model": "ktray.models.base",
    "Packing": "ktray.sequences.packing",
    "Predictor": "ktray.serving.predictor",
    "Responses": "ktray.sequences.responses",
    "SearchResult": "ktray.tuning.driver",
    "Session": "ktray.serving.predictor",
    "run_search": "ktray.tuning.api",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module 'ktray' has no attribute {name!r}")
    _check_library_versions()
    return getattr(importlib.import_module(_MODULE_BY_NAME[name]), name)
