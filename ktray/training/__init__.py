"""The fit loop. It knows nothing of Ray."""
