#!/usr/bin/env python3
"""Times the Cholesky on two ranks of one worker, beside one process of two workers and beside StarPU-MPI.

The contenders take turns, and must all give the same factor. StarPU runs in several settings, of which the best
counts. Exit status: 0 both targets are met, 1 one is not, 2 bad usage or a failed run.

    tools/bench/ranks.py --rounds 5
"""

import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from script_harness import DEFAULT_BUILD, Row, ask, figure, finish, interleave, judged, make_parser

LEAST_SHARE_OF_ONE_PROCESS = 0.85
ONE_PROCESS = "rwflow, one process of two workers"
TWO_RANKS = "rwflow, two ranks"
MPIRUN = ["mpirun", "--allow-run-as-root", "-n", "2", "--bind-to", "core", "--timeout", "600"]
MPIRUN += ["--mca", "pml", "ob1", "--mca", "btl", "self,vader", "--mca", "oob_tcp_if_include", "lo"]
# With no core to spare, StarPU's manual has its MPI thread run the tasks too.
ONE_THREAD = {"STARPU_MPI_DRIVER_CALL_FREQUENCY": "10", "STARPU_MPI_DRIVER_TASK_FREQUENCY": "1"}
STARPU_SETTINGS = {
    "lws, a polling thread": {"STARPU_SCHED": "lws"},
    "lws, one thread": {"STARPU_SCHED": "lws", **ONE_THREAD},
    "prio, one thread": {"STARPU_SCHED": "prio", **ONE_THREAD},
}


def contenders(tools: Path, size: int, home: str) -> dict[str, Callable[[], Any]]:
    run = [str(tools / "rwflow"), "run", "--json", f"--size={size}"]
    found: dict[str, Callable[[], Any]] = {
        ONE_PROCESS: partial(ask, [*run, "--workers=2"]),
        TWO_RANKS: partial(ask, [*MPIRUN, *run, "--workers=1"]),
    }
    starpu = tools / "bench" / "ranks" / "bench-ranks-starpu"
    common = {"STARPU_HOME": home, "STARPU_SILENT": "1", "STARPU_WORKERS_GETBIND": "1"}
    for name, settings in STARPU_SETTINGS.items() if starpu.exists() else ():
        found[f"StarPU-MPI ({name})"] = partial(ask, [*MPIRUN, str(starpu), str(size)], common | settings)
    return found


def compare(tools: Path, size: int, rounds: int) -> list[Row]:
    with tempfile.TemporaryDirectory() as home:
        results = interleave(rounds, contenders(tools, size, home))
    seconds = {name: [result["makespan_seconds"] for result in each] for name, each in results.items()}
    digests = {result["factor_digest"] for each in results.values() for result in each}
    if len(digests) != 1:
        raise RuntimeError(f"the factors differ: their digests are {sorted(digests)}")

    if not any(name.startswith("StarPU") for name in seconds):
        print("StarPU-MPI is not built: install libstarpu-dev, and configure again.", file=sys.stderr)
    ours = seconds.pop(TWO_RANKS)
    targets = dict.fromkeys(seconds, 1.0) | {ONE_PROCESS: 1 / LEAST_SHARE_OF_ONE_PROCESS}
    return [
        {"contender": TWO_RANKS, "seconds": figure(ours)},
        *(
            {"contender": name, "seconds": figure(times), **judged(ours, times, targets[name])}
            for name, times in seconds.items()
        ),
    ]


def costs(tools: Path) -> list[Row]:
    times_ns = ask([*MPIRUN, str(tools / "bench" / "ranks" / "bench-ranks-costs")])
    return [{"case": name, "microseconds": time_ns / 1000} for name, time_ns in times_ns.items()]


def main() -> int:
    parser = make_parser(__doc__)
    parser.add_argument("--build", type=Path, default=DEFAULT_BUILD, help="the build folder (default: build)")
    parser.add_argument("--size", type=int, default=6144, help="rows of the matrix (default: 6144)")
    parser.add_argument("--rounds", type=int, default=5, help="runs of each contender (default: 5)")
    parser.add_argument("--costs", action="store_true", help="time pushes and messages instead")
    arguments = parser.parse_args()
    if min(arguments.size, arguments.rounds) < 1:
        parser.error("--size and --rounds must be at least 1")
    tools = arguments.build / "tools"
    try:
        version = subprocess.check_output([MPIRUN[0], "--version"], text=True).splitlines()[0]
        conditions: Row = {"versions": [version.replace("mpirun (Open MPI)", "Open MPI")]}
        if arguments.costs:
            return finish(conditions, costs(tools), as_json=arguments.json)
        conditions |= {"size": arguments.size, "rounds": arguments.rounds}
        return finish(conditions, compare(tools, arguments.size, arguments.rounds), as_json=arguments.json)
    except (OSError, RuntimeError, subprocess.CalledProcessError) as error:
        print(f"cannot measure: {error}", file=sys.stderr)
        return 2


if __name__ == "__main__":
    sys.exit(main())
