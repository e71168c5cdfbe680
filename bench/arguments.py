"""The command line that the scripts built on the scoreboard share."""

import argparse
import json
import os
import pathlib

from scoreboard import keep_freed_memory, names_of


def parse(description, suite, *flags):
    """Reads the command line, and sets the process up. `chosen` lists the workloads asked for."""
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("only", nargs="*", help="groups or workloads")
    parser.add_argument("--json", type=pathlib.Path, help="also write the rows to this file")
    for flag in ("--tuned-malloc", *flags):
        parser.add_argument(flag, action="store_true")
    args = parser.parse_args()
    if unknown := set(args.only).difference(*map(names_of, suite)):
        parser.error(f"no such group or workload: {', '.join(sorted(unknown))}")
    args.chosen = [w for w in suite if not args.only or names_of(w) & set(args.only)]

    os.environ["SPOTWELD_CACHE_MB"] = "0"
    if args.tuned_malloc:
        keep_freed_memory()
    return args


def save(args, rows):
    if args.json:
        args.json.write_text(json.dumps(rows, indent=1))
