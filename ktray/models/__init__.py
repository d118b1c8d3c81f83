"""This package has one module for each model, their base class, and the registry of their names."""
