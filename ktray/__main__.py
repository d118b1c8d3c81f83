"""This module makes `python -m ktray` run the `ktray` command."""

from ktray.cli.app import main

main()
