"""This package trains one model on one fold, an epoch at a time. It needs no Ray or Optuna."""
