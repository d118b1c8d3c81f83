"""Read and write a run folder, which holds all that one search or refit has produced."""
