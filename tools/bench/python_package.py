"""The Python package beside ThreadPoolExecutor and Dask's threaded scheduler, in alternating rounds.

    python tools/bench/python_package.py
    python tools/bench/python_package.py dask --tasks 10000 --json

Run it with an interpreter that has rwflow and dask[array]. Both sides get as many workers as the engine takes.
"""

import argparse
import gc
import operator
import platform
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from functools import partial
from importlib.metadata import version
from typing import Any

import dask.array
import dask.threaded
import numpy as np
import rwflow
import rwflow.dask
from script_harness import Row, ask, elapsed_seconds, figure, finish, interleave, judged, make_parser, status_mib

Graph = tuple[dict[Any, Any], Any]
SCHEDULERS: dict[str, Callable[..., Any]] = {"rwflow": rwflow.dask.get, "peer": dask.threaded.get}
THREADS = "Dask's threads"


def compare(case: str, beside: str, unit: str, rounds: int, *sides: Callable[[], float]) -> Row:
    """`sides` measure rwflow and the peer, which `beside` names."""

    def sample(measure: Callable[[], float]) -> float:
        gc.collect()
        return measure()

    ours, peer = interleave(rounds, {"rwflow": partial(sample, sides[0]), "peer": partial(sample, sides[1])}).values()
    figures = {"rwflow": figure(ours), "peer": figure(peer), **judged(ours, peer)}
    return {"case": case, "beside": beside, "unit": unit, **figures}


def nothing() -> None:
    pass


def pushes(options: argparse.Namespace) -> Iterator[Row]:
    """The time runs until the last function has ended."""
    count: int = options.tasks // 5
    with rwflow.Engine(options.workers) as engine, ThreadPoolExecutor(options.workers) as pool:

        def microseconds_each(work: Callable[[], None]) -> float:
            return elapsed_seconds(work) / count * 1e6

        def submit() -> None:
            for _ in range(count):
                last = pool.submit(nothing)
            last.result()

        def push(pairs: list[tuple[Any, Any]]) -> None:
            for source, target in pairs:
                engine.push(nothing, reads=[source], writes=[target])
            engine.wait_all()

        matrix = np.zeros((512, 512))
        tiles = [matrix[i : i + 64, j : j + 64] for i in range(0, 512, 64) for j in range(0, 512, 64)]
        cases: dict[str, list[Any]] = {"variables": [engine.var() for _ in tiles], "tiles of a NumPy array": tiles}
        for case, targets in cases.items():
            pairs = [(targets[index % len(targets)], targets[(index + 1) % len(targets)]) for index in range(count)]
            ours, peer = partial(microseconds_each, partial(push, pairs)), partial(microseconds_each, submit)
            yield compare(f"A push on two {case}", "ThreadPoolExecutor", "µs", options.rounds, ours, peer)

        def all_then_results(executor: Executor) -> None:
            for future in [executor.submit(nothing) for _ in range(count)]:
                future.result()

        def one_by_one(executor: Executor) -> None:
            for _ in range(count):
                executor.submit(nothing).result()

        for case, use in {"all submits first": all_then_results, "one by one": one_by_one}.items():
            ours, peer = (partial(microseconds_each, partial(use, executor)) for executor in (engine, pool))
            yield compare(f"Submit and result, {case}", "ThreadPoolExecutor", "µs", options.rounds, ours, peer)


def count_primes(below: int) -> int:
    return sum(all(number % divisor for divisor in range(2, int(number**0.5) + 1)) for number in range(2, below))


def scaling(options: argparse.Namespace) -> Iterator[Row]:
    """The peer is an engine with one worker. Only free-threaded Python can be faster than that."""

    def seconds(workers: int) -> float:
        with rwflow.Engine(workers) as engine:
            return elapsed_seconds(lambda: sum(engine.map(count_primes, [2000] * (options.tasks // 250 + 1))))

    sides = (partial(seconds, workers) for workers in (options.workers, 1))
    yield compare("Functions of pure Python", "One worker", "s", options.rounds, *sides)


def flat(tasks: int) -> Graph:
    graph: dict[Any, Any] = {("x", index): (operator.add, index, 1) for index in range(tasks)}
    return graph | {"total": (sum, list(graph))}, "total"


def tree(tasks: int) -> Graph:
    inner = tasks // 2
    graph: dict[Any, Any] = {("x", i): (operator.add, ("x", 2 * i + 1), ("x", 2 * i + 2)) for i in range(inner)}
    return graph | {("x", i): (abs, -i) for i in range(inner, 2 * inner + 1)}, ("x", 0)


def stencil(tasks: int) -> Graph:
    width = round(tasks**0.5)
    graph: dict[Any, Any] = {("x", 0, i): (abs, -i) for i in range(width)}
    for step in range(1, width):
        for i in range(width):
            graph["x", step, i] = (operator.xor, ("x", step - 1, i), ("x", step - 1, (i + 1) % width))
    return graph, [("x", width - 1, i) for i in range(width)]


def small_tasks(options: argparse.Namespace) -> Iterator[Row]:
    for shape in (flat, tree, stencil):
        graph, keys = shape(options.tasks)
        results: set[Any] = set()

        def seconds(side: str, graph: Any = graph, keys: Any = keys, results: set[Any] = results) -> float:  # noqa: ANN401
            return elapsed_seconds(lambda: results.add(SCHEDULERS[side](graph, keys, num_workers=options.workers)))

        case = f"A graph of {len(graph):,} tasks, {shape.__name__}"
        row = compare(case, THREADS, "s", options.rounds, partial(seconds, "rwflow"), partial(seconds, "peer"))
        if len(results) != 1:
            sys.exit(f"the schedulers disagree on the {shape.__name__} graph")
        yield row


REDUCTIONS: dict[str, Callable[[Any], Any]] = {
    "sum": lambda x: x.sum(),
    "mean and maximum": lambda x: x.mean() + x.max(),
}


def reduce_here(side: str, reduction: str, workers: int) -> None:
    """Prints the peak resident MiB of this process, which has started both schedulers."""
    for scheduler in SCHEDULERS.values():
        dask.array.ones(1000, chunks=10).sum().compute(scheduler=scheduler, num_workers=workers)
    x = dask.array.ones((16384, 16384), chunks=2048) + dask.array.arange(16384, chunks=2048)
    REDUCTIONS[reduction](x).compute(scheduler=SCHEDULERS[side], num_workers=workers)
    print(status_mib("VmHWM"))


def memory(options: argparse.Namespace) -> Iterator[Row]:
    def peak(side: str, reduction: str) -> float:
        command = [sys.executable, __file__, "--workers", str(options.workers), "--reduce", side, reduction]
        return float(ask(command))

    for reduction in REDUCTIONS:
        sides = (partial(peak, side, reduction) for side in SCHEDULERS)
        yield compare(f"Peak memory for the {reduction} of 2 GiB", THREADS, "MiB", options.rounds, *sides)


def main() -> None:
    parts = {"push": pushes, "scaling": scaling, "dask": small_tasks, "memory": memory}
    parser = make_parser(__doc__)
    parser.add_argument("part", nargs="?", choices=parts, help="all of them by default")
    parser.add_argument("--tasks", type=int, default=100_000, help="in each graph; a fifth as many are pushed")
    parser.add_argument("--rounds", type=int, default=3, help="the median is reported")
    parser.add_argument("--workers", type=int, default=0)
    parser.add_argument("--reduce", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.tasks < 10 or options.rounds < 1 or options.workers < 0:
        parser.error("give 10 tasks or more, 1 round or more, and no negative number of workers")
    if options.reduce:
        reduce_here(options.reduce[0], options.reduce[1], options.workers)
        return
    options.workers = options.workers or rwflow.Engine().workers

    rows = [row for part in ([options.part] if options.part else parts) for row in parts[part](options)]
    has_gil = getattr(sys, "_is_gil_enabled", lambda: True)()
    python = f"Python {platform.python_version()} {'with' if has_gil else 'without'} the GIL"
    versions = [python, f"NumPy {np.__version__}", f"Dask {version('dask')}"]
    finish({"versions": versions, "workers": options.workers}, rows, as_json=options.json)


if __name__ == "__main__":
    main()
