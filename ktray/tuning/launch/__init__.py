"""Running fits: the worker, its resources, and the launcher that needs no Ray."""
