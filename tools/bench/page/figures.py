"""What the files of this folder share: the names in a run of `rwflow bench --json`."""

from typing import Any

Json = dict[str, Any]

BUFFERS = "rwflow-buffers"
RUNTIMES = {
    BUFFERS: "rwflow, buffers",
    "rwflow": "rwflow, variables",
    "libgomp": "libgomp",
    "libomp": "libomp",
    "starpu": "StarPU",
    "tbb": "oneTBB",
    "taskflow": "Taskflow",
}
GRAPHS = ["chain", "wide", "fanout", "stencil", "random", "cholesky"]
DYNAMIC = [*GRAPHS, "eager", "roundtrip", "wakeup", "metg"]
CAPTURED = [f"captured-{name}" for name in GRAPHS]
SCALING = ["views", "pushers", "shards", "crowding", "growth", "idle", "lifetime", "latency", "sharing"]
SCALING += ["piles", "footprint", "backlog"]
PROGRAMS = ["recursion", "suspended", "heat", "gradients"]
LAUNCHES = ["launch-time", "tiny-calls", "long-calls"]
ALLOCATORS = {"rwflow": "The pool", "glibc": "glibc", "mimalloc": "mimalloc", "jemalloc": "jemalloc"}


def peers(runtimes: Json) -> list[str]:
    return [name for name in runtimes if not name.startswith("rwflow")]


def gflops(size: int, time_ns: float) -> float:
    return size**3 / 3 / time_ns


def reached(row: Json) -> dict[str, Json]:
    """The times of the runtimes that have a figure: a METG that was never reached has none."""
    return {name: time for name, time in row["times"].items() if time["median_ns"] is not None}
