"""Counts the results in a log of `meson test`. Prints three numbers: passed, failed, skipped.

Usage: tally.py TESTLOG_JSON DATA_FOLDER

A test of the suite `data` skips itself when it cannot find the data folder. If the folder is there,
such a skip counts as a failure.
"""

import json
import re
import sys
from pathlib import Path


def suites(test_name: str) -> list[str]:
    """Meson writes `project:a+b / test` or `a+b - project:test`, depending on its version."""
    match = re.match(r"(\S+) [/-] ", test_name)
    return re.split("[:+]", match[1]) if match else []


def main() -> None:
    log, data_folder = map(Path, sys.argv[1:])
    passed = failed = skipped = 0
    for line in log.read_text(encoding="utf-8").splitlines():
        test = json.loads(line)
        if test["result"] in ("OK", "EXPECTEDFAIL"):
            passed += 1
        elif test["result"] != "SKIP":
            failed += 1
        elif "data" in suites(test["name"]) and data_folder.is_dir():
            print(f"{test['name']} was skipped although {data_folder} exists", file=sys.stderr)
            failed += 1
        else:
            skipped += 1
    print(passed, failed, skipped)


if __name__ == "__main__":
    main()
