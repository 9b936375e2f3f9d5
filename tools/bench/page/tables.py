"""The Markdown that is made from a run."""

from collections.abc import Callable, Iterable

from figures import BUFFERS, CAPTURED, DYNAMIC, PROGRAMS, RUNTIMES, SCALING, SECTIONS, Json, gflops, peers, reached

# The cells of the ratios in a pattern's row, from its name and the JSON that holds them.
RatioCells = Callable[[str, Json], list[str]]

# Each row's pattern, which of rwflow's drivers it shows, and its title.
README_ROWS = [
    ("chain", BUFFERS, "One chain"),
    ("wide", BUFFERS, "1,024 chains"),
    ("stencil", BUFFERS, "Stencil"),
    ("eager", BUFFERS, "One chain, each operation making its result"),
    ("captured-stencil", BUFFERS, "Stencil, captured once and launched again"),
    ("metg", BUFFERS, "Smallest operation at 50% efficiency"),
    ("chain", "rwflow", "One chain"),
    ("stencil", "rwflow", "Stencil"),
]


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
    """The fastest of them is bold."""
    times = {name: time for name, time in reached(row).items() if name in runtimes}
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


def conditions(run: Json, rounds: int) -> str:
    machine = run["machine"]
    return (
        f"Measured in {rounds} rounds with {run['workers']} workers, on {machine['hardware_threads']} hardware threads"
        f" of this processor: {machine['processor']}.\nBuilt by {machine['build']}."
    )


def contenders(part: Json) -> str:
    lines = [f"Runtimes: {', '.join(version for name, version in part['runtimes'].items() if name != BUFFERS)}."]
    if part["left_out"]:
        lines.append(f"**Not installed:** {', '.join(RUNTIMES[name] for name in part['left_out'])}.")
    lines += [f"**Failed:** {failure['runtime']} on `{failure['pattern']}`." for failure in part["failures"]]
    return "\n".join(lines)


def api(pattern: str, own: str) -> str:
    return "Bare variables" if own != BUFFERS else "New buffers" if pattern == "eager" else "Buffers"


def pattern_rows(run: Json, patterns: list[str], others: list[str], ratio_cells: RatioCells) -> list[list[str]]:
    """The rows of buffers, and then those of bare variables, on which `eager` is only `chain` again."""
    return [
        [
            f"`{name.removeprefix('captured-')}`",
            api(name, own),
            *time_cells(row, [own, *others]),
            *ratio_cells(name, row["buffers"] if own == BUFFERS else row),
        ]
        for own in (BUFFERS, "rwflow")
        for name in patterns
        if own == BUFFERS or name != "eager"
        for row in [run["patterns"][name]]
    ]


def dynamic(run: Json) -> str:
    def ratio_cells(name: str, ratios: Json) -> list[str]:
        targets = {"wakeup": (None, None, None), "metg": (0.5, 0.5, 1.25), "eager": (None, None, 4.0)}
        keys = ["best_tracking_peer", "best_peer", "bare"]
        return list(map(ratio_cell, map(ratios.get, keys), targets.get(name, (0.25, 1.0, 1.25))))

    others = peers(run["runtimes"])
    header = ["Pattern", "API", "rwflow", *(RUNTIMES[name] for name in others), "÷ tracking", "÷ any", "÷ bare"]
    return (
        f"{table(header, pattern_rows(run, DYNAMIC, others, ratio_cells))}\n\n{conditions(run, run['rounds'])}"
        f" Each pattern has {run['ops']:,} operations.\n{contenders(run)}"
    )


def captured(run: Json) -> str:
    others = [name for name in run["runtimes"] if name in ("tbb", "taskflow")]
    rows = pattern_rows(run, CAPTURED, others, lambda _, ratios: [ratio_cell(ratios["best_peer"], 0.5)])
    return table(["Pattern", "API", "rwflow", *(RUNTIMES[name] for name in others), "÷ any"], rows)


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
    return f"{text}\n\n{conditions(run, part['rounds'])}\n{contenders(part)}"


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
    rounds = len(run["scaling"]["idle"]["cases"]["drained"]["samples"])
    return table(["Part", "Case", "Figure", "Target"], rows) + "\n\n" + conditions(run, rounds)


def programs(run: Json) -> str:
    rows = []
    for name in PROGRAMS:
        part = run["scaling"][name]
        for index, case in enumerate(part["cases"].values()):
            figure = f"{case['median']:,.{part['decimals']}f}{spread(case) if case['median'] > 0 else ''}"
            figure += "" if case["meets_target"] else " (missed)"
            times = [f"{case[key]:,.2f}" if key in case else "" for key in ("base_ns", "varied_ns")]
            title = f"`{name}`: {part['title']}" if index == 0 else ""
            rows.append([title, case["description"], figure, f"≤ {case['at_most']:,g}", *times])
    rounds = len(run["scaling"]["recursion"]["cases"]["tasks"]["samples"])
    header = ["Part", "Case", "Figure", "Target", "The peer, ns", "rwflow, ns"]
    return table(header, rows) + "\n\n" + conditions(run, rounds)


def launches(run: Json) -> str:
    if "launch-time" not in run["scaling"]:
        return "This build has no CUDA, so they were not measured."
    parts = [run["scaling"][name] for name in SECTIONS["launches"]]
    rows = [[case["description"]] for case in parts[0]["cases"].values()]
    for part in parts:
        for row, case in zip(rows, part["cases"].values(), strict=True):
            figure = f"{case['median']:,.{part['decimals']}f}{spread(case)}"
            row.append(figure if case["meets_target"] else f"{figure} (misses {case['at_most']:g})")
    header = [
        "Pattern",
        *(f"`{name}`: {part['title']}" for name, part in zip(SECTIONS["launches"], parts, strict=True)),
    ]
    return table(header, rows) + "\n\n" + conditions(run, len(parts[0]["cases"]["chain"]["samples"]))


def traffic(run: Json) -> str:
    part = run["traffic"]
    titles = {"device": "An added device", "gpu": "The GPU", "disk": "The disk"}
    rows = [
        [
            row["description"] if row["room_percent"] == part["rows"][0]["room_percent"] else "",
            f"{row['room_percent']}%",
            f"{row['belady_loaded_bytes'] / 2**20:,.1f}",
            *(
                ratio_cell(cell, part["at_most"]) if cell["ratio"] is not None else "∞"
                for cell in row["places"].values()
            ),
        ]
        for row in part["rows"]
    ]
    header = ["Program", "Room", "Belady's rule, MiB", *(titles[place] for place in part["rows"][0]["places"])]
    gpu = f'The GPU is "{part["gpu"]}".' if part["gpu"] else "There was no GPU."
    return f"{table(header, rows)}\n\n{conditions(run, part['rounds'])} {gpu}"


def out_of_core(run: Json) -> str:
    part = run["out_of_core"]
    rows = [
        [
            figure["description"],
            f"{figure['median']:.2f}{spread(figure)}{'' if figure['meets_target'] else ' (missed)'}",
            f"{bound} {figure['target']:g}",
        ]
        for figure, bound in [(part["speed"], "≥"), (part["resident"], "≤")]
    ]
    header = [f"A Cholesky of {part['size']:,} rows", "Figure", "Target"]
    cached = part["page_cache_share"]
    return (
        f"{table(header, rows)}\n\n"
        f"In memory it reaches {part['memory_gflops']:.1f} GFLOP/s."
        f" The budget is {part['budget_bytes'] / 2**20:.0f} MiB,"
        f" and the program's own memory {part['own_bytes'] / 2**20:.0f} MiB.\n"
        f"It loads {part['loaded_bytes'] / 2**20:,.0f} MiB"
        + ("." if cached is None else f", of which **the page cache served {cached:.0%}**.")
    )


def headline(run: Json) -> str:
    def line(name: str, own: str, title: str) -> list[str]:
        times = reached(run["patterns"][name])
        groups = [[own], ["libgomp", "libomp", "starpu"], ["tbb", "taskflow"]]
        best = [min((times[each]["median_ns"] for each in group if each in times), default=None) for group in groups]
        return [title, api(name, own), *("-" if time_ns is None else nanoseconds(time_ns) for time_ns in best)]

    header = [
        "Pattern",
        "API",
        "rwflow",
        "Best of OpenMP tasks and StarPU",
        "Best of Taskflow and oneTBB, handed their edges",
    ]
    return (
        f"Nanoseconds for an almost empty operation, with {run['workers']} workers on this processor:"
        f" {run['machine']['processor']}.\nBuffers go through `Storage::push`, as above, and bare variables through"
        " `Engine::push`.\n\n" + table(header, (line(*row) for row in README_ROWS))
    )


PAGE = "docs/reference/performance.md"
# By section: its blocks, each with the file that holds it.
BLOCKS = {
    "pushes": [(PAGE, dynamic), (PAGE, captured), ("README.md", headline)],
    "factor": [(PAGE, factor)],
    "scaling": [(PAGE, scaling)],
    "programs": [(PAGE, programs)],
    "launches": [(PAGE, launches)],
    "traffic": [(PAGE, traffic), (PAGE, out_of_core)],
}
