"""The Markdown that is made from a run."""

from collections.abc import Callable, Iterable

from figures import CAPTURED, DYNAMIC, RUNTIMES, SCALING, Json, gflops, reached

README_ROWS = {
    "chain": "One chain",
    "wide": "1,024 chains",
    "stencil": "Stencil",
    "captured-stencil": "Stencil, captured once and launched again",
    "metg": "Smallest operation at 50% efficiency",
}


def table(header: list[str], rows: Iterable[list[str]]) -> str:
    lines = ["| " + " | ".join(cells) + " |" for cells in [header, *rows]]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]])


def nanoseconds(time_ns: float) -> str:
    return f"{time_ns:,.0f}" if time_ns >= 20 else f"{time_ns:.1f}"


def spread(figure: Json) -> str:
    """One sample has no range, nor has a METG that some round did not reach."""
    samples = figure["samples_ns" if "samples_ns" in figure else "samples"]
    return f" ±{figure['spread']:.0%}" if len(samples) > 1 and figure["spread"] is not None else ""


def time_cells(row: Json, runtimes: list[str], show: Callable[[float], str] = nanoseconds) -> list[str]:
    """The fastest is bold."""
    times = reached(row)
    fastest = min(times, key=lambda name: times[name]["median_ns"], default=None)

    def cell(name: str) -> str:
        if name not in times:
            return "never" if name in row["times"] else "-"
        median = show(times[name]["median_ns"])
        return (f"**{median}**" if name == fastest else median) + spread(times[name])

    return [cell(name) for name in runtimes]


def ratio_cell(best: Json | None, target: float | None) -> str:
    if best is None:
        return "-"
    missed = target is not None and best["ratio"] > target
    # A miss must not be rounded to the target.
    decimals = 3 if missed and round(best["ratio"], 2) == target else 2
    return f"{best['ratio']:.{decimals}f}" + (" (missed)" if missed else "")


def conditions(run: Json) -> str:
    machine = run["machine"]
    lines = [
        f"- **Machine:** {machine['processor']}, {machine['hardware_threads']} hardware threads,"
        f" {run['workers']} workers. Built by {machine['build']}.",
        f"- **Runtimes:** {', '.join(run['runtimes'].values())}.",
        f"- **Rounds:** {run['rounds']}, with {run['ops']:,} operations in each pattern.",
    ]
    if run["left_out"]:
        lines.append(f"- **Not installed:** {', '.join(RUNTIMES[name] for name in run['left_out'])}.")
    failures = run["failures"] + run["factor"]["failures"]
    lines += [f"- **Failed:** {failure['runtime']} on `{failure['pattern']}`." for failure in failures]
    return "\n".join(lines)


def dynamic(run: Json) -> str:
    runtimes = list(run["runtimes"])

    def line(name: str) -> list[str]:
        row = run["patterns"][name]
        tracking, overall = {"wakeup": (None, None), "metg": (0.5, 0.5)}.get(name, (0.25, 1.0))
        ratios = [ratio_cell(row["best_tracking_peer"], tracking), ratio_cell(row["best_peer"], overall)]
        return [f"`{name}`", *time_cells(row, runtimes), *ratios]

    return table(["Pattern", *(RUNTIMES[name] for name in runtimes), "÷ tracking", "÷ any"], map(line, DYNAMIC))


def captured(run: Json) -> str:
    runtimes = [name for name in run["runtimes"] if name in ("rwflow", "tbb", "taskflow")]
    rows = [
        [f"`{name.removeprefix('captured-')}`", *time_cells(row, runtimes), ratio_cell(row["best_peer"], 0.5)]
        for name in CAPTURED
        for row in [run["patterns"][name]]
    ]
    return table(["Pattern", *(RUNTIMES[name] for name in runtimes), "÷ any"], rows)


def factor(run: Json) -> str:
    part = run["factor"]
    runtimes = list(part["runtimes"])

    def line(name: str, row: Json) -> list[str]:
        speeds = time_cells(row, runtimes, lambda time_ns: f"{gflops(row['size'], time_ns):.1f}")
        return [name.removeprefix("tile-"), f"{row['size']:,}", *speeds, ratio_cell(row["best_peer"], 1.0)]

    header = ["Tile", "Matrix", *(RUNTIMES[name] for name in runtimes), "Time ÷ any"]
    text = table(header, (line(name, row) for name, row in part["tiles"].items()))
    if own := part["dpotrf"]:
        text += (
            f"\n\nThe threaded `dpotrf` of {part['library']} reaches {gflops(own['size'], own['median_ns']):.1f}"
            f"{spread(own)} GFLOP/s.\nrwflow's time with tiles of {own['best_tile'].removeprefix('tile-')},"
            f" divided by that of `dpotrf`, is {ratio_cell(own, 1.0)}."
        )
    return text


def scaling(run: Json) -> str:
    rows = []
    for name in SCALING:
        part = run["scaling"][name]
        target = ""
        if part["at_least"] is not None:
            target = f"≥ {part['at_least']:,g}"
        elif part["at_most"] is not None:
            target = f"≤ {part['at_most']:,g}"
        for index, case in enumerate(part["cases"].values()):
            figure = f"{case['median']:,.{part['decimals']}f}"
            figure += spread(case) if float(figure.replace(",", "")) > 0 else ""
            figure += " (missed)" if case["meets_target"] is False else ""
            first = index == 0
            rows.append([f"`{name}`: {part['title']}" if first else "", case["description"], figure, target])
    memory = run["memory"]
    for title, description, key in [
        ("`memory`: Peak resident MB for a chain of ten million", "Every operation runs", "peak_bytes"),
        ("", "The first one fails", "failing_peak_bytes"),
    ]:
        rows.append([title, description, f"{memory[key] / 1e6:.1f}", f"≤ {memory['target_bytes'] / 1e6:g}"])
    return table(["Part", "Case", "Figure", "Target"], rows)


def headline(run: Json) -> str:
    def line(name: str, title: str) -> list[str]:
        times = reached(run["patterns"][name])
        groups = [["rwflow"], ["libgomp", "libomp", "starpu"], ["tbb", "taskflow"]]
        best = [min((times[each]["median_ns"] for each in group if each in times), default=None) for group in groups]
        return [title, *("-" if time_ns is None else nanoseconds(time_ns) for time_ns in best)]

    header = ["Pattern", "rwflow", "Best of OpenMP tasks and StarPU", "Best of Taskflow and oneTBB, handed their edges"]
    return (
        f"Nanoseconds for an almost empty operation, with {run['workers']} workers on this processor:"
        f" {run['machine']['processor']}.\n\n"
        + table(header, (line(name, title) for name, title in README_ROWS.items()))
    )


# By file: the blocks that it holds.
BLOCKS = {
    "docs/performance.md": [conditions, dynamic, captured, factor, scaling],
    "README.md": [headline],
}
