"""Search spaces: which values of each hyperparameter a search may try."""
