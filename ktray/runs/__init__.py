"""The run folder: what is in it, and reading and writing it."""
