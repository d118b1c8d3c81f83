"""`python -m ktray.search`, which is `ktray search`."""

import sys

from ktray.cli.app import main

if __name__ == "__main__":
    main(["search", *sys.argv[1:]])
