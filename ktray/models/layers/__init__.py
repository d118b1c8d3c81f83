"""The building blocks that several models share."""
