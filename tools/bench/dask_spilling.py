#!/usr/bin/env python3
"""Times Dask jobs on four times as much data as their memory limit: on rwflow, on distributed and on Dask's threads.

Run it with a Python that has rwflow, dask[array] and distributed. Each sample is a fresh process.
Exit status: 0 rwflow takes at most a third of distributed's time on each job, 1 it does not, 2 a run failed.

    tools/bench/dask_spilling.py --rows 8192
"""

import argparse
import contextlib
import json
import math
import os
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from importlib import import_module
from importlib.metadata import version
from typing import Any

from script_harness import Row, ask, figure, finish, interleave, judged, make_parser, status_mib

TARGET_RATIO = 1 / 3
CHUNK_ROWS = 128
# The limit of distributed covers its whole process, and rwflow's only what the job adds.
DISTRIBUTED_OWN_BYTES = 200 << 20
TIMEOUT_SECONDS = 180
SCHEDULERS = ["rwflow", "distributed", "threads"]


def times_transpose(x: Any) -> Any:  # noqa: ANN401
    squares = x.rechunk(len(x) // 8)
    return (squares * squares.T).sum()


JOBS: dict[str, Callable[[Any], Any]] = {
    "Rechunk to columns, and reduce": lambda x: x.rechunk((-1, CHUNK_ROWS)).sum(0).max(),
    "Subtract the mean of each column, and reduce": lambda x: abs(x - x.mean(0)).max(),
    "Rechunk to squares, and sum the product with the transpose": times_transpose,
}


def limit_bytes(rows: int) -> int:
    return rows * rows * 8 // 4


def run_here(scheduler: str, job: str, rows: int, workers: int) -> Row:
    with contextlib.ExitStack() as stack:
        settings: Row = {"scheduler": "threads", "num_workers": workers}
        if scheduler == "rwflow":
            settings |= {"scheduler": import_module("rwflow.dask").get, "memory_limit": limit_bytes(rows)}
        elif scheduler == "distributed":
            # Under this limit its worker would pause for lack of memory, and never go on. It still spills.
            import_module("dask").config.set({"distributed.worker.memory.pause": False})
            client = import_module("distributed").Client(
                processes=False,
                n_workers=1,
                threads_per_worker=workers,
                memory_limit=limit_bytes(rows) + DISTRIBUTED_OWN_BYTES,
                protocol="tcp://",
                host="127.0.0.1",
                dashboard_address=None,
                silence_logs="ERROR",
            )
            settings = {"scheduler": stack.enter_context(client)}
        x = import_module("dask.array").random.default_rng(1).random((rows, rows), chunks=(CHUNK_ROWS, -1))
        work = JOBS[job](x)
        start_mib, start = status_mib("VmRSS"), time.perf_counter()
        value = float(work.compute(**settings))
        return {"value": value, "seconds": time.perf_counter() - start, "mib": status_mib("VmHWM") - start_mib}


def compare(job: str, options: argparse.Namespace) -> Row:
    command = ["timeout", "--verbose", str(TIMEOUT_SECONDS), sys.executable, __file__]
    command += [f"--rows={options.rows}", f"--workers={options.workers}", "--here"]
    runs = interleave(options.rounds, {name: partial(ask, [*command, name, job]) for name in SCHEDULERS})
    values = [run["value"] for each in runs.values() for run in each]
    if not math.isclose(min(values), max(values)):
        raise RuntimeError(f'the schedulers disagree on "{job}": {values}')
    samples = {f"{name}_{key}": [run[key] for run in each] for name, each in runs.items() for key in ("seconds", "mib")}
    verdict = judged(samples["rwflow_seconds"], samples["distributed_seconds"], TARGET_RATIO)
    return {"job": job, **{name: figure(each) for name, each in samples.items()}, **verdict}


def main() -> int:
    parser = make_parser(__doc__)
    parser.add_argument("--rows", type=int, default=16_384, help="of the square array (default: %(default)s, 2 GiB)")
    parser.add_argument("--rounds", type=int, default=1, help="a minute each (default: %(default)s)")
    parser.add_argument("--workers", type=int, default=len(os.sched_getaffinity(0)), help="default: %(default)s")
    parser.add_argument("--here", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.rows < 8 * CHUNK_ROWS or min(options.rounds, options.workers) < 1:
        parser.error(f"--rows must be at least {8 * CHUNK_ROWS}, and --rounds and --workers at least 1")
    if options.here:
        print(json.dumps(run_here(options.here[0], options.here[1], options.rows, options.workers)))
        return 0
    try:
        versions = [f"Dask {version('dask')}", f"distributed {version('distributed')}"]
        rows = [compare(job, options) for job in JOBS]
    except (ImportError, RuntimeError, subprocess.CalledProcessError) as error:
        print(f"cannot compare: {error}", file=sys.stderr)
        return 2
    sizes = {"rows": options.rows, "limit_bytes": limit_bytes(options.rows)}
    return finish({"versions": versions, "rounds": options.rounds, **sizes}, rows, as_json=options.json)


if __name__ == "__main__":
    sys.exit(main())
