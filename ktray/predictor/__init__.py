"""An export and its vocabulary, for use in a program."""

from ktray.predictor.live import Predictor, Session

__all__ = ["Predictor", "Session"]
