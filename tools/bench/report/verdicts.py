#!/usr/bin/env python3
"""Checks each verdict of `rwflow report` on a program that has that one limit, and then follows its advice.

A case passes if most reports are right and the advice makes the run at least 1.25 times as fast. Where a budget or
back-pressure only seems to be the limit, 16 times the room must gain less than that. Where data moves, the forecast for
a larger budget must be right within that factor.
Run it on an idle machine with at least two cores: a run that the machine holds up really has another limit.
Exit status: 0 every case passed, 1 one did not, 2 bad usage or a failed run.

    tools/bench/report/verdicts.py --python .venv/bin/python
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections import Counter
from dataclasses import dataclass
from math import log
from pathlib import Path
from statistics import median
from typing import Any

HERE = Path(__file__).resolve().parent
DEFAULT_BUILD = HERE.parents[2] / "build"
LEAST_GAIN = 1.25
RIGHT = "right"
PYTHON_BODIES = "python_bodies"

Report = dict[str, Any]


@dataclass(frozen=True)
class Case:
    program: str
    ops: int
    verdict: str
    advice: str
    on_one_cpu: bool = False

    def judge(self, report: Report) -> str:
        """RIGHT, or what the report said instead."""
        if report["verdict"] != self.verdict:
            return str(report["verdict"])
        advice = " ".join(report["advice"])
        if "_behind_" in self.program and "budget_bytes" in advice:
            return "a larger budget"
        return RIGHT if self.advice in advice else "other advice"


CASES = [
    Case("chain", 10, "critical_path", 'write "total" in turn'),
    Case("slow_pusher", 10, "pushing_thread", "Move the work between pushes"),
    Case("early_waits", 10, "pushing_thread", "Remove wait_all"),
    Case("back_pressure", 10, "pushing_thread", "Raise Options::max_pending_ops"),
    Case("tiny", 50_000, "small_operations", "Merge operations"),
    Case("one_disk", 10, "resource", 'Give "disk" more units'),
    Case("tight_budget", 10, "byte_budget", "Raise budget_bytes"),
    Case("lane_behind_budget", 24, "resource", "Raise Options::blocking_threads"),
    Case("lane_behind_pressure", 24, "resource", "Raise Options::blocking_threads"),
    Case("resource_behind_budget", 12, "resource", 'Give "disk" more units'),
    Case("lock_behind_budget", 16, "blocked_bodies", "outside the lock"),
    Case("disk_behind_budget", 256, "blocked_bodies", "fewer bytes"),
    Case("cpus_behind_budget", 80, "nothing", 'Speed up "read"'),
    Case("reloads", 40, "moving_data", "budget_bytes from 2.00 MiB to 8.00 MiB"),
    Case("loads_behind_budget", 24, "moving_data", "Move fewer bytes"),
    Case("work_behind_budget", 48, "critical_path", 'Speed up or split "add"'),
    Case("sleepers", 24, "blocked_bodies", "on Lane::blocking"),
    Case("one_mutex", 30, "blocked_bodies", "outside the lock"),
    Case(PYTHON_BODIES, 24, "blocked_bodies", "to another process"),
    Case("independent", 20, "cores", "Widen the mask", on_one_cpu=True),
    Case("chain_for_each_worker", 12, "nothing", "Speed up"),
]


def report_on(case: Case, variant: str, arguments: argparse.Namespace) -> Report:
    environment = {name: value for name, value in os.environ.items() if not name.startswith("RWFLOW_")}
    if case.program == PYTHON_BODIES:
        command = [arguments.python.absolute(), HERE / f"{PYTHON_BODIES}.py"]
    else:
        command = [arguments.build / "tools/bench/report/limited", case.program]
    if case.on_one_cpu and variant != "advised":
        command = ["taskset", "-c", str(min(os.sched_getaffinity(0))), *command]
    with tempfile.TemporaryDirectory() as folder:
        trace = Path(folder, "run.pftrace")
        traced = environment | {"RWFLOW_TRACE": str(trace)}
        subprocess.run([*command, str(case.ops), variant], env=traced, cwd=arguments.build, check=True)
        text = subprocess.check_output([arguments.build / "tools/rwflow", "report", trace, "--json"], env=environment)
    report: Report = json.loads(text)
    return report


def foreseen_gain(report: Report) -> float:
    """With a budget that holds all the data."""
    return max((each["speedup"] for place in report["traffic"] for each in place["larger_budgets"]), default=1.0)


def passes(case: Case, arguments: argparse.Namespace) -> bool:
    variants = ["", "advised", *(["roomy"] if "_behind_" in case.program else [])]
    rounds = [{variant: report_on(case, variant, arguments) for variant in variants} for _ in range(arguments.rounds)]
    gains = {
        variant: median(each[""]["makespan_seconds"] / each[variant]["makespan_seconds"] for each in rounds)
        for variant in variants
    }
    counts = Counter(case.judge(each[""]) for each in rounds)
    right = counts.pop(RIGHT, 0)
    passed = 2 * right > len(rounds) and gains["advised"] >= LEAST_GAIN > gains.get("roomy", 1)
    forecast = median(foreseen_gain(each[""]) for each in rounds)
    if rounds[0][""]["traffic"]:
        passed &= abs(log(forecast / gains.get("roomy", gains["advised"]))) < log(LEAST_GAIN)
    roomy = f"{gains['roomy']:.2f}" if "roomy" in gains else ""
    others = "".join(f"; {name}: {count}" for name, count in counts.items())
    others += f"; foreseen for more room: {forecast:.2f}" if rounds[0][""]["traffic"] else ""
    print(
        f"{case.program:<24}{case.verdict:<18}{gains['advised']:>8.2f}{roomy:>11}  "
        f"{right} of {len(rounds)}{others}{'' if passed else '  FAILED'}",
        flush=True,
    )
    return passed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("programs", nargs="*", help="only these (default: all)")
    parser.add_argument("--rounds", type=int, default=5, help="runs of each program (default: 5)")
    parser.add_argument("--build", type=Path, default=DEFAULT_BUILD, help="the build folder (default: build)")
    parser.add_argument("--python", type=Path, help="an interpreter that has rwflow, for the case of the GIL")
    arguments = parser.parse_args()
    arguments.build = arguments.build.resolve()
    if arguments.rounds < 1:
        parser.error("--rounds must be at least 1")
    if unknown := set(arguments.programs) - {case.program for case in CASES}:
        parser.error(f"there is no program {min(unknown)}")
    if len(os.sched_getaffinity(0)) < 2:
        parser.error("with one CPU, no other limit shows. Allow two or more")
    met = True
    print(f"{'program':<24}{'limit':<18}{'advised':>8}{'more room':>11}  right")
    for case in CASES:
        if arguments.programs and case.program not in arguments.programs:
            continue
        if case.program == PYTHON_BODIES and arguments.python is None:
            print(f"{case.program:<24}not run: give --python")
            continue
        try:
            met &= passes(case, arguments)
        except (OSError, subprocess.CalledProcessError) as error:
            print(f"cannot run {case.program}: {error}\n  Build everything, or give --build.", file=sys.stderr)
            return 2
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
