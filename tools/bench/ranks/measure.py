#!/usr/bin/env python3
"""Times the Cholesky on two ranks of one worker, beside one process of two workers and beside StarPU-MPI.

The contenders take turns, and must all give the same factor. StarPU runs in several settings, of which the best
counts. Exit status: 0 both targets are met, 1 one is not, 2 bad usage or a failed run.

    tools/bench/ranks/measure.py --rounds 5
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

DEFAULT_BUILD = Path(__file__).resolve().parents[3] / "build"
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


def ask(command: list[str], variables: dict[str, str]) -> dict[str, Any]:
    process = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True, check=False)
    if process.returncode != 0:
        raise RuntimeError(f"{' '.join(command)} has failed:\n{process.stderr}")
    result: dict[str, Any] = json.loads(process.stdout)
    return result


def contenders(tools: Path, size: int, home: str) -> dict[str, tuple[list[str], dict[str, str]]]:
    run = [str(tools / "rwflow"), "run", "--json", f"--size={size}"]
    found: dict[str, tuple[list[str], dict[str, str]]] = {
        ONE_PROCESS: ([*run, "--workers=2"], {}),
        TWO_RANKS: ([*MPIRUN, *run, "--workers=1"], {}),
    }
    starpu = tools / "bench" / "ranks" / "bench-ranks-starpu"
    common = {"STARPU_HOME": home, "STARPU_SILENT": "1", "STARPU_WORKERS_GETBIND": "1"}
    for name, settings in STARPU_SETTINGS.items() if starpu.exists() else ():
        found[f"StarPU-MPI ({name})"] = ([*MPIRUN, str(starpu), str(size)], common | settings)
    return found


def compare(tools: Path, size: int, rounds: int) -> bool:
    seconds: dict[str, list[float]] = {}
    digests = set()
    with tempfile.TemporaryDirectory() as home:
        for _ in range(rounds):
            for name, (command, variables) in contenders(tools, size, home).items():
                result = ask(command, variables)
                seconds.setdefault(name, []).append(result["makespan_seconds"])
                digests.add(result["factor_digest"])
    if len(digests) != 1:
        raise RuntimeError(f"the factors differ: their digests are {sorted(digests)}")

    print(f"{'':40} median s    least     most  speed of two ranks against it")
    ratios = {}
    for name, times in seconds.items():
        ratios[name] = statistics.median(theirs / own for theirs, own in zip(times, seconds[TWO_RANKS], strict=True))
        print(f"{name:40} {statistics.median(times):8.3f} {min(times):8.3f} {max(times):8.3f}  {ratios[name]:.3f}")
    peers = [ratio for name, ratio in ratios.items() if name.startswith("StarPU")]
    if not peers:
        print("StarPU-MPI is not built: install libstarpu-dev, and configure again.")
    return ratios[ONE_PROCESS] >= LEAST_SHARE_OF_ONE_PROCESS and min(peers, default=1) >= 1


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--build", type=Path, default=DEFAULT_BUILD, help="the build folder (default: build)")
    parser.add_argument("--size", type=int, default=6144, help="rows of the matrix (default: 6144)")
    parser.add_argument("--rounds", type=int, default=5, help="runs of each contender (default: 5)")
    parser.add_argument("--costs", action="store_true", help="time pushes and messages instead")
    arguments = parser.parse_args()
    if min(arguments.size, arguments.rounds) < 1:
        parser.error("--size and --rounds must be at least 1")
    tools = arguments.build / "tools"
    try:
        if not arguments.costs:
            return 0 if compare(tools, arguments.size, arguments.rounds) else 1
        for name, time_ns in ask([*MPIRUN, str(tools / "bench" / "ranks" / "bench-ranks-costs")], {}).items():
            print(f"{name:45} {time_ns / 1000:9.2f} us")
    except (OSError, RuntimeError) as error:
        print(f"measure.py: {error}", file=sys.stderr)
        return 2
    return 0


if __name__ == "__main__":
    sys.exit(main())
