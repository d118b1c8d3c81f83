"""This package holds the building blocks that several models share."""
