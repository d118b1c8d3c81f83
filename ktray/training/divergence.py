"""This module defines the error that a fit raises when its training has gone wrong."""

from ktray.errors import KtrayError


class Diverged(KtrayError):
    """A fit's predictions are NaN or infinite, or a final fit scores far worse than its trial."""
