"""A hash of a user's model code, by which a run notices that the code was edited."""
