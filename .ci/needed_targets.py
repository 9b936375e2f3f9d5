"""Prints the Ninja targets that the tests of a build folder need, one to a line.

Usage: needed_targets.py BUILD_FOLDER [SUITE_TO_LEAVE_OUT...]
"""

import json
import sys
from pathlib import Path


def main() -> None:
    build, left_out = Path(sys.argv[1]).resolve(), set(sys.argv[2:])
    tests, targets = (
        json.loads((build / f"meson-info/intro-{name}.json").read_text(encoding="utf-8"))
        for name in ("tests", "targets")
    )
    run = [test for test in tests if left_out.isdisjoint(suite.partition(":")[2] for suite in test["suite"])]
    needed = {target for test in run for target in test["depends"]}
    for target in targets:
        if target["id"] in needed:
            print(Path(target["filename"][0]).resolve().relative_to(build))


if __name__ == "__main__":
    main()
