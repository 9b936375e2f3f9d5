"""The blocks that draw on all sections: the conditions of the run, the summary, and the README's headline."""

import textwrap
from collections.abc import Callable, Iterable
from typing import NamedTuple

from cells import nanoseconds, ratio_cell, rounds_text, size_text, table
from figures import BUFFERS, CAPTURED, DYNAMIC, PROGRAMS, RUNTIMES, Json, peers, reached

PAGE = "docs/reference/performance.md"
README_ROWS = {
    "chain": "One chain",
    "stencil": "A stencil",
    "random": "Random dependencies",
    "captured-stencil": "A stencil, captured once and launched again",
    "metg": "The smallest operation that keeps the cores half busy",
    "wakeup": "A push and its wait, after the workers were idle",
}

# Each case's name, and the JSON whose "ratio" is rwflow's time over the best peer's. That is None without a peer.
Cases = Iterable[tuple[str, Json | None]]


class Work(NamedTuple):
    heading: str
    beside: str
    section: str
    cases: Callable[[Json], Cases]


def on_buffers(run: Json, patterns: list[str]) -> Cases:
    return [(f"`{name.removeprefix('captured-')}`", run["patterns"][name]["buffers"]["best_peer"]) for name in patterns]


def tiles(run: Json) -> Cases:
    return [(name.replace("tile-", "tiles of "), row["best_peer"]) for name, row in run["factor"]["tiles"].items()]


def programs(run: Json) -> Cases:
    return [
        (f"`{name}` {key}", {"ratio": case["median"]})
        for name in PROGRAMS
        for key, case in run["scaling"][name]["cases"].items()
        if "base_ns" in case
    ]


def sizes(run: Json) -> Cases:
    return [(size_text(row["size_bytes"]), row["time_ns"]["best_peer"]) for row in run["allocators"]["sizes"]]


def lifetimes(run: Json) -> Cases:
    return [(f"`{row['name']}`", row["time_ns"]["best_peer"]) for row in run["allocators"]["replays"]]


def rows(key: str, wanted: Callable[[Json], bool] = lambda row: "ratio" in row) -> Callable[[Json], Cases]:
    """The rows of a script, named by `key`."""
    return lambda run: [(row[key], row) for row in run["results"] if wanted(row)]


def timed_beside(peer: str) -> Callable[[Json], Cases]:
    return rows("case", lambda row: row["beside"] == peer and row["unit"] != "MiB")


WORKS = {
    "Tiny operations on buffers": Work(
        "Pushes", "The best task runtime", "pushes", lambda run: on_buffers(run, DYNAMIC)
    ),
    "Captured operations": Work("Replay", "oneTBB and Taskflow", "pushes", lambda run: on_buffers(run, CAPTURED)),
    "A tiled Cholesky": Work("Cholesky", "The best task runtime", "cholesky", tiles),
    "Recursion and solvers": Work("Programs", "oneTBB or OpenMP", "programs", programs),
    "Dask beyond memory": Work("Data larger than memory", "`distributed`", "dask", rows("job")),
    "Allocating one size": Work("Allocation", "The best allocator", "sizes", sizes),
    "Allocating as models do": Work("Allocation", "The best allocator", "lifetimes", lifetimes),
    "Calls from Python": Work("Python", "`ThreadPoolExecutor`", "python", timed_beside("ThreadPoolExecutor")),
    "Dask's small tasks": Work("Python", "Dask's threads", "python", timed_beside("Dask's threads")),
    "Loading images": Work("Loading", "torchvision and MXNet", "loading", rows("recipe")),
    "Training a perceptron": Work("Training", "PyTorch and MXNet", "training", rows("trainer")),
    "A Cholesky on two ranks": Work(
        "MPI", "StarPU-MPI", "mpi", rows("contender", lambda row: "StarPU" in row["contender"])
    ),
}


def measured(run: Json) -> dict[str, Json]:
    return {name: result for name, result in run["sections"].items() if "missing" not in result}


def ratios(run: Json, work: Work) -> list[tuple[str, float]]:
    result = measured(run).get(work.section)
    return [(name, best["ratio"]) for name, best in work.cases(result) if best] if result else []


def span(found: list[tuple[str, float]]) -> str:
    ends = (f"{pick(ratio for _, ratio in found):.2f}" for pick in (min, max))
    return " to ".join(dict.fromkeys(ends))


def losses(found: list[tuple[str, float]]) -> str:
    return "; ".join(f"{name} ({ratio:.2f})" for name, ratio in found if round(ratio, 2) > 1)


def link(title: str, heading: str, page: str = "") -> str:
    return f"[{title}]({page}#{heading.lower().replace(' ', '-')})"


def paragraph(text: str) -> str:
    return textwrap.fill(text, 120, break_long_words=False, break_on_hyphens=False)


def warning(run: Json) -> str:
    return "**These figures are from a trial with tiny jobs, and mean nothing.** " if run["trial"] else ""


def conditions(run: Json) -> str:
    machine = run["machine"]
    versions: list[str] = []
    for result in measured(run).values():
        for part in result, result.get("factor", {}), result.get("allocators", {}):
            found = part.get("runtimes") or part.get("versions", [])
            versions += [found[name] for name in peers(found)] if isinstance(found, dict) else found
    return paragraph(
        f"{warning(run)}The figures are from one run of {machine['version']} on {run['date']}."
        f" It had {machine['workers']} workers on {machine['hardware_threads']} hardware threads"
        f" of this processor: {machine['processor']}."
        f" The kernel is {machine['kernel']}, and the compiler {machine['build']}."
        f" A table has {rounds_text(run['rounds'])} unless it gives another number."
        f" The other software is {', '.join(dict.fromkeys(versions)) or 'absent'}."
    )


def summary(run: Json) -> str:
    lines = [
        [link(title, work.heading), work.beside, *([span(found), losses(found)] if found else ["not measured", ""])]
        for title, work in WORKS.items()
        for found in [ratios(run, work)]
    ]
    return table(["Work", "Beside", "rwflow's time ÷ the peer's", "Where a peer is faster"], lines)


def headline(run: Json) -> str:
    pushes, machine = measured(run).get("pushes"), run["machine"]
    if pushes is None:
        return "**Not measured.**"

    def line(name: str, title: str) -> list[str]:
        times, best = reached(pushes["patterns"][name]), pushes["patterns"][name]["buffers"]["best_peer"]
        own = nanoseconds(times[BUFFERS]["median_ns"]) if BUFFERS in times else "never"
        peer = f"{nanoseconds(times[best['peer']]['median_ns'])} ({RUNTIMES[best['peer']]})" if best else "-"
        return [title, own, peer, ratio_cell(best, None)]

    found = {title: ratios(run, work) for title, work in WORKS.items()}
    shares = [
        f"{link(title, WORKS[title].heading, PAGE)}:\n  {span(found[title])} times as long as {WORKS[title].beside}."
        for title in ("Calls from Python", "Dask's small tasks", "Dask beyond memory", "Training a perceptron")
        if found[title]
    ]
    lost = {
        work.heading: link(work.heading, work.heading, PAGE) for title, work in WORKS.items() if losses(found[title])
    }
    parts = [
        paragraph(
            f"{warning(run)}Nanoseconds for an almost empty operation on buffers, with {machine['workers']} workers on"
            f" this processor: {machine['processor']}. The peers are"
            f" {', '.join(RUNTIMES[name] for name in peers(pushes['runtimes'])) or 'absent'}. Above 1, the peer wins."
        ),
        table(["Pattern", "rwflow", "The best peer", "rwflow ÷ peer"], map(line, README_ROWS, README_ROWS.values())),
        "\n".join(f"- {share}" for share in shares),
        "A peer is faster in some cases, which these sections show:\n" + ",\n".join(lost.values()) + "."
        if lost
        else "",
    ]
    return "\n\n".join(filter(None, parts))


# Each with the file that holds it.
OVERVIEWS = [(PAGE, conditions), (PAGE, summary), ("README.md", headline)]
