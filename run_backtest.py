"""`morrow backtest`, from a checkout."""

import sys

from morrow.__main__ import main

if __name__ == "__main__":
    main(["backtest", *sys.argv[1:]])
