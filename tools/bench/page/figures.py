"""What the tables and the plot share: the names in a run of `rwflow bench --json`."""

from typing import Any

Json = dict[str, Any]

RUNTIMES = {
    "rwflow": "rwflow",
    "libgomp": "libgomp",
    "libomp": "libomp",
    "starpu": "StarPU",
    "tbb": "oneTBB",
    "taskflow": "Taskflow",
}
GRAPHS = ["chain", "wide", "fanout", "stencil", "random", "cholesky"]
DYNAMIC = [*GRAPHS, "roundtrip", "wakeup", "metg"]
CAPTURED = [f"captured-{name}" for name in GRAPHS]
SCALING = ["crowding", "growth", "idle", "lifetime", "latency", "pushers", "sharing"]
PARTS = [*DYNAMIC, "captured", "factor", *SCALING, "memory"]


def gflops(size: int, time_ns: float) -> float:
    return size**3 / 3 / time_ns


def reached(row: Json) -> dict[str, Json]:
    """The times of the runtimes that have a figure: a METG that was never reached has none."""
    return {name: time for name, time in row["times"].items() if time["median_ns"] is not None}
