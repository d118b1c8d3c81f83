"""This package is the command line. Each command parses its flags, calls ktray and prints.

A command imports what it needs inside its function, so that `ktray --help` does not wait for
pandas, PyTorch or Ray to load.
"""
