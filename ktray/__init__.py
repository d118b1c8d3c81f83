"""Hyperparameter search and model comparison for knowledge tracing."""

__version__ = "0.1.0"
