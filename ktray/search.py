"""Make `python -m ktray.search` the same command as `ktray search`."""

import sys

from ktray.cli.app import main

if __name__ == "__main__":
    main(["search", *sys.argv[1:]])
