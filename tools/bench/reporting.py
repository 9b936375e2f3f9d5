#!/usr/bin/env python3
"""Measures the time and the memory that `rwflow report` takes on a long trace, with and without --html.

Exit status: 0 measured, 2 bad usage or a failed run.

    tools/bench/reporting.py --ops 100000
"""

import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from script_harness import DEFAULT_BUILD, Command, Row, figure, finish, interleave, make_parser


def seconds_and_peak_mb(command: Command) -> tuple[float, float]:
    start = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode != 0:
        raise subprocess.CalledProcessError(process.returncode, command)
    return time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e6


def measure(tools: Path, ops: int, rounds: int, folder: Path) -> tuple[Row, list[Row]]:
    trace, page = folder / "run.pftrace", folder / "run.html"
    traced = os.environ | {"RWFLOW_TRACE": str(trace)}
    subprocess.run([tools / "bench/report/limited", "tiny", str(ops)], env=traced, check=True)
    report = [str(tools / "rwflow"), "report", str(trace)]
    commands = {"rwflow report": report, "rwflow report --html": [*report, f"--html={page}"]}
    runs = interleave(rounds, {name: partial(seconds_and_peak_mb, command) for name, command in commands.items()})
    rows: list[Row] = [
        {"command": name, "seconds": figure([run[0] for run in each]), "peak_mb": max(run[1] for run in each)}
        for name, each in runs.items()
    ]
    return {"ops": ops, "trace_bytes": trace.stat().st_size, "html_bytes": page.stat().st_size}, rows


def main() -> int:
    parser = make_parser(__doc__)
    parser.add_argument("--ops", type=int, default=1_000_000, help="in the trace (default: %(default)s)")
    parser.add_argument("--rounds", type=int, default=3, help="default: %(default)s")
    parser.add_argument("--build", type=Path, default=DEFAULT_BUILD, help="the build folder (default: build)")
    options = parser.parse_args()
    if min(options.ops, options.rounds) < 1:
        parser.error("--ops and --rounds must be at least 1")
    try:
        with tempfile.TemporaryDirectory() as folder:
            conditions, rows = measure(options.build / "tools", options.ops, options.rounds, Path(folder))
    except (OSError, subprocess.CalledProcessError) as error:
        print(f"cannot measure: {error}", file=sys.stderr)
        return 2
    return finish(conditions, rows, as_json=options.json)


if __name__ == "__main__":
    sys.exit(main())
