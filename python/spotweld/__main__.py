"""`python -m spotweld` is the `spotweld` command."""

import sys

from spotweld._cli import main

if __name__ == "__main__":
    sys.exit(main())
