#!/usr/bin/env python3
"""Counts how often `rwflow report` names the one limit that each program of limited.cpp has.

Run it on an idle machine with at least two cores: a run that the machine holds up really has another limit.
Exit status: 0 most runs of every program got the right report, 1 they did not, 2 bad usage or a failed run.

    tools/bench/report/verdicts.py --rounds 9
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

DEFAULT_BUILD = Path(__file__).resolve().parents[3] / "build"
RIGHT = "right"

Report = dict[str, Any]


@dataclass(frozen=True)
class Case:
    program: str
    ops: int
    verdict: str
    details_hold: Callable[[Report], bool] = lambda _: True
    on_one_cpu: bool = False


CASES = [
    Case(
        "chain", 10, "critical_path", lambda report: (report["subject"], report["critical_path_ops"]) == ("total", 10)
    ),
    Case("slow_pusher", 10, "pushing_thread", lambda report: '"consume" (limited.cpp:' in report["evidence"]),
    Case("tiny", 50_000, "small_operations"),
    Case(
        "one_disk",
        10,
        "resource",
        lambda report: report["subject"] == "disk" and report["speedups"][-1]["speedup"] < 1.1,
    ),
    Case("tight_budget", 10, "byte_budget"),
    Case(
        "independent",
        12,
        "cores",
        lambda report: "affinity mask allowed 1 of" in report["evidence"] and report["speedups"][1]["speedup"] > 1.4,
        on_one_cpu=True,
    ),
    Case("chain_for_each_worker", 4, "nothing"),
]


def outcome(case: Case, build: Path, trace: Path) -> str:
    """RIGHT, or what the report said instead."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("RWFLOW_")}
    prefix = ["taskset", "-c", str(min(os.sched_getaffinity(0)))] if case.on_one_cpu else []
    command = [*prefix, str(build / "tools/bench/report/limited"), case.program, str(case.ops)]
    subprocess.run(command, env=environment | {"RWFLOW_TRACE": str(trace)}, check=True)
    report = json.loads(subprocess.check_output([build / "tools/rwflow", "report", trace, "--json"], env=environment))
    if report["verdict"] != case.verdict:
        return str(report["verdict"])
    return RIGHT if case.details_hold(report) else "wrong details"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rounds", type=int, default=5, help="runs of each program (default: 5)")
    parser.add_argument("--build", type=Path, default=DEFAULT_BUILD, help="the build folder (default: build)")
    arguments = parser.parse_args()
    if arguments.rounds < 1:
        parser.error("--rounds must be at least 1")
    if len(os.sched_getaffinity(0)) < 2:
        parser.error("with one CPU, no other limit shows. Allow two or more")
    met = True
    print(f"{'program':<24}{'limit':<19}right")
    with tempfile.TemporaryDirectory() as folder:
        trace = Path(folder, "run.pftrace")
        for case in CASES:
            try:
                counts = Counter(outcome(case, arguments.build, trace) for _ in range(arguments.rounds))
            except (OSError, subprocess.CalledProcessError) as error:
                print(f"cannot run {case.program}: {error}\n  Build everything, or give --build.", file=sys.stderr)
                return 2
            right = counts.pop(RIGHT, 0)
            others = "".join(f"; {name}: {count}" for name, count in counts.items())
            print(f"{case.program:<24}{case.verdict:<19}{right} of {arguments.rounds}{others}", flush=True)
            met &= 2 * right > arguments.rounds
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
