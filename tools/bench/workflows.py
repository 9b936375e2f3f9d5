#!/usr/bin/env python3
"""Measures how close `rwflow run` comes to a critical-path-first schedule that has no overhead.

Runs every workflow in a folder several times, and compares the median ratio of makespan to simulated
makespan with the target. Exit status: 0 all within it, 1 one is not, 2 bad usage or input.

    tools/bench/workflows.py path/to/workflows
"""

import statistics
import subprocess
import sys
from pathlib import Path
from typing import Any

from script_harness import DEFAULT_PROGRAM, ask, make_parser, summary

WORKERS = 2
TARGET_RATIO = 1.05


def run(program: Path, workflow: Path, time_scale: float) -> dict[str, Any]:
    command = [str(program), "run", "--json", f"--workers={WORKERS}", f"--time-scale={time_scale}", "--", str(workflow)]
    result: dict[str, Any] = ask(command)
    return result


def measure(program: Path, workflow: Path, task_ms: float, runs: int) -> bool:
    """Prints the workflow's row, and returns whether it meets the target."""
    figures = run(program, workflow, 0)
    if figures["work_seconds"] == 0:
        print(f"{workflow.name}: left out, because it records no time")
        return True
    time_scale = task_ms * 1e-3 * figures["ops"] / figures["work_seconds"]
    results = [run(program, workflow, time_scale) for _ in range(runs)]
    simulated_seconds = results[0]["simulated_makespan_seconds"]
    ratios: list[float] = [result["makespan_seconds"] / simulated_seconds for result in results]
    median = statistics.median(ratios)
    verdict = "yes" if median <= TARGET_RATIO else "NO"
    print(
        f"{figures['ops']:7} {simulated_seconds * 1e3:12.2f} {summary(ratios, 7)} {verdict:>9}  {workflow.name}",
        flush=True,
    )
    return median <= TARGET_RATIO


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
        parser.error(f"there is no program {arguments.program}: build it with tools/run, or give --program")
    if arguments.runs < 1 or not arguments.task_ms > 0:
        parser.error("--runs and --task-ms must be above 0")

    print(f"Makespan / simulated makespan: {WORKERS} workers, {arguments.task_ms:g} ms a task, {arguments.runs} runs")
    print(f"  tasks simulated ms  median    best   worst within {TARGET_RATIO - 1:.0%}  workflow", flush=True)
    program = arguments.program.resolve()
    try:
        verdicts = [measure(program, workflow, arguments.task_ms, arguments.runs) for workflow in workflows]
    except subprocess.CalledProcessError as error:  # rwflow has said why.
        return 2 if error.returncode == 2 else 1
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
