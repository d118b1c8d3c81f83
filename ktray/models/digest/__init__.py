"""This package hashes a user's model code, so that a run notices when the code was edited."""
