#!/usr/bin/env python3
"""Measures how close `rwflow run` comes to a critical-path-first schedule that has no overhead.

Runs every workflow in a folder several times, and compares the median ratio of makespan to simulated
makespan with the target. Exit status: 0 all within it, 1 one is not, 2 bad usage or input.

    tools/bench/workflows.py path/to/workflows
"""

import subprocess
import sys
from pathlib import Path
from typing import Any

from script_harness import DEFAULT_PROGRAM, Row, ask, figure, finish, judged, make_parser

WORKERS = 2
TARGET_RATIO = 1.05


def run(program: Path, workflow: Path, time_scale: float) -> dict[str, Any]:
    command = [str(program), "run", "--json", f"--workers={WORKERS}", f"--time-scale={time_scale}", "--", str(workflow)]
    result: dict[str, Any] = ask(command)
    return result


def measure(program: Path, workflow: Path, task_ms: float, runs: int) -> Row | None:
    figures = run(program, workflow, 0)
    if figures["work_seconds"] == 0:
        print(f"{workflow.name}: left out, because it records no time", file=sys.stderr)
        return None
    time_scale = task_ms * 1e-3 * figures["ops"] / figures["work_seconds"]
    results = [run(program, workflow, time_scale) for _ in range(runs)]
    makespans_ms = [result["makespan_seconds"] * 1e3 for result in results]
    simulated_ms = results[0]["simulated_makespan_seconds"] * 1e3
    return {
        "workflow": workflow.name,
        "tasks": figures["ops"],
        "makespan_ms": figure(makespans_ms),
        "simulated_ms": simulated_ms,
        "worst_ratio": max(makespans_ms) / simulated_ms,
        **judged(makespans_ms, [simulated_ms] * runs, TARGET_RATIO),
    }


def main() -> int:
    parser = make_parser(__doc__)
    parser.add_argument("folder", type=Path, help="holds WfFormat 1.5 files, *.json or *.json.gz")
    parser.add_argument("--program", type=Path, default=DEFAULT_PROGRAM, help="default: build/tools/rwflow")
    parser.add_argument("--task-ms", type=float, default=1.0, help="mean time of a task (default: 1)")
    parser.add_argument("--runs", type=int, default=9, help="runs of each workflow (default: 9)")
    arguments = parser.parse_args()
    workflows = sorted([*arguments.folder.glob("*.json"), *arguments.folder.glob("*.json.gz")])
    if not workflows:
        parser.error(f"there is no workflow in {arguments.folder}")
    if not arguments.program.is_file():
        parser.error(f"there is no program {arguments.program}: build it with tools/run --help, or give --program")
    if arguments.runs < 1 or not arguments.task_ms > 0:
        parser.error("--runs and --task-ms must be above 0")

    program = arguments.program.resolve()
    try:
        rows = [measure(program, workflow, arguments.task_ms, arguments.runs) for workflow in workflows]
    except subprocess.CalledProcessError as error:  # rwflow has said why.
        return 2 if error.returncode == 2 else 1
    conditions = {"workers": WORKERS, "task_ms": arguments.task_ms, "runs": arguments.runs}
    return finish(conditions, [row for row in rows if row], as_json=arguments.json)


if __name__ == "__main__":
    sys.exit(main())
