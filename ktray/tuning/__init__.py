"""The hyperparameter search. This is the only package that imports Ray or Optuna."""
