"""`python -m ktray`, which is `ktray`."""

from ktray.cli.app import main

main()
