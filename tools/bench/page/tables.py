"""The block of Markdown that each section's result becomes."""

from collections.abc import Callable

from cells import (
    against_target,
    nanoseconds,
    ratio_cell,
    rounds_text,
    shown,
    size_text,
    spread,
    table,
    time_cells,
    verdict,
)
from figures import ALLOCATORS, BUFFERS, CAPTURED, DYNAMIC, LAUNCHES, PROGRAMS, RUNTIMES, SCALING, Json, gflops, peers

# The cells of the ratios in a pattern's row, from its name and the JSON that holds them.
RatioCells = Callable[[str, Json], list[str]]


def absences(part: Json) -> str:
    """A paragraph on the peers that have no figure, or nothing."""
    lines = [
        f"**Failed:** {each.get('runtime') or each['allocator']} on `{each.get('pattern') or each['case']}`."
        for each in part["failures"]
    ]
    if part["left_out"]:
        lines.append(f"**Not installed:** {', '.join(RUNTIMES.get(name, name) for name in part['left_out'])}.")
    return "\n\n" + "\n".join(lines) if lines else ""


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
    rows = pattern_rows(run, DYNAMIC, others, ratio_cells)
    return f"{table(header, rows)}\n\nEach pattern has {run['ops']:,} operations.{absences(run)}"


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
    return text + absences(part)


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
            title = f"`{name}`: {part['title']}" if index == 0 else ""
            rows.append([title, case["description"], shown(case, part["decimals"]) + verdict(case), target])
    memory = run["memory"]
    for title, description, key in [
        ("`memory`: Peak resident MB for a chain of ten million", "Every operation runs", "peak_bytes"),
        ("", "The first one fails", "failing_peak_bytes"),
    ]:
        rows.append([title, description, f"{memory[key] / 1e6:.1f}", f"≤ {memory['target_bytes'] / 1e6:g}"])
    return table(["Part", "Case", "Figure", "Target"], rows)


def programs(run: Json) -> str:
    rows = []
    for name in PROGRAMS:
        part = run["scaling"][name]
        for index, case in enumerate(part["cases"].values()):
            figure = shown(case, part["decimals"]) + verdict(case)
            times = [f"{case[key]:,.2f}" if key in case else "" for key in ("base_ns", "varied_ns")]
            title = f"`{name}`: {part['title']}" if index == 0 else ""
            rows.append([title, case["description"], figure, f"≤ {case['at_most']:,g}", *times])
    return table(["Part", "Case", "Figure", "Target", "The peer, ns", "rwflow, ns"], rows)


def launches(run: Json) -> str:
    parts = {name: run["scaling"][name] for name in LAUNCHES}
    rows = [[case["description"]] for case in parts["launch-time"]["cases"].values()]
    for part in parts.values():
        for row, case in zip(rows, part["cases"].values(), strict=True):
            row.append(
                shown(case, part["decimals"]) + ("" if case["meets_target"] else f" (misses {case['at_most']:g})")
            )
    return table(["Pattern", *(f"`{name}`: {part['title']}" for name, part in parts.items())], rows)


def gpu(run: Json) -> str:
    part = run["gpu"]
    rows = [
        [
            f"`{name}`",
            ", ".join(f"{who} {nanoseconds(time['median_ns'])}{spread(time)}" for who, time in case["times"].items()),
            {True: "met", False: "missed", None: ""}[case.get("meets_target")],
        ]
        for name, case in part.items()
        if isinstance(case, dict)
    ]
    return table([f"Case, on {part['name']}", "Nanoseconds", "Target"], rows)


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
    return f"{table(header, rows)}\n\n{gpu}"


def out_of_core(run: Json) -> str:
    part = run["out_of_core"]
    rows = [
        [
            figure["description"],
            shown(figure, 2) + verdict(figure),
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


def checked(run: Json) -> str:
    off, on = (run[key]["patterns"]["chain"]["times"][BUFFERS]["median_ns"] for key in ("off", "on"))
    return f"On buffers, `chain` takes {nanoseconds(on)} ns with the check, and {nanoseconds(off)} ns without."


def dask(run: Json) -> str:
    names = {"rwflow": "rwflow", "distributed": "`distributed`", "threads": "Dask's threads, with no limit"}
    rows = [
        [
            row["job"],
            *(f"{shown(row[f'{name}_seconds'], 1)} s, {row[f'{name}_mib']['median']:,.0f} MiB" for name in names),
            *against_target(row),
        ]
        for row in run["results"]
    ]
    return (
        f"{table(['Job', *names.values(), '÷ `distributed`', 'Target'], rows)}\n\n"
        f"The array has {run['rows']:,}² doubles, which are {size_text(run['rows'] ** 2 * 8)}."
        f" The limit is {size_text(run['limit_bytes'])}. Measured in {rounds_text(run['rounds'])}."
    )


def workflows(run: Json) -> str:
    rows = [
        [
            f"`{row['workflow']}`",
            f"{row['tasks']:,}",
            f"{row['ratio']:.3f}{verdict(row)}",
            f"{row['worst_ratio']:.3f}",
            f"≤ {row['at_most']:g}",
        ]
        for row in run["results"]
    ]
    return (
        f"{table(['Workflow', 'Tasks', 'Median', 'Worst', 'Target of the median'], rows)}\n\n"
        f"Measured in {rounds_text(run['runs'])} on {run['workers']} workers,"
        f" with tasks of {run['task_ms']:g} ms on average."
    )


def allocator_cells(figures: Json, part: Json, unit: float, decimals: int, target: float | None) -> list[str]:
    cells = [
        shown(figures[name] | {"median": figures[name]["median"] / unit}, decimals) if name in figures else "-"
        for name in part["versions"]
    ]
    return [*cells, ratio_cell(figures["best_peer"], target)]


def allocator_header(part: Json) -> list[str]:
    return [*(ALLOCATORS[name] for name in part["versions"]), "÷ best"]


def sizes(run: Json) -> str:
    part = run["allocators"]
    rows = [
        [size_text(row["size_bytes"]), *allocator_cells(row["time_ns"], part, 1, int(small), 1.5 if small else 1)]
        for row in part["sizes"]
        for small in [row["size_bytes"] < 64 << 10]
    ]
    return table(["Size", *allocator_header(part)], rows) + absences(part)


def lifetimes(run: Json) -> str:
    part = run["allocators"]
    rows = []
    for row in part["replays"]:
        packing = ratio_cell({"ratio": row["high_water_bytes"] / row["best_fit_bytes"]}, 1.05)
        title = [f"`{row['name']}`", f"{row['peak_live_bytes'] / 1e6:,.0f}", packing]
        rows.append([*title, "Peak resident MB", *allocator_cells(row["peak_resident_bytes"], part, 1e6, 0, 1)])
        rows.append(["", "", "", "Milliseconds", *allocator_cells(row["time_ns"], part, 1e6, 0, None)])
    header = ["Input", "Peak live MB", "High-water mark ÷ best fit", "Figure", *allocator_header(part)]
    return (
        f"{table(header, rows)}\n\nMeasured in {rounds_text(part['rounds'])}."
        f" The sizes in CSV files are multiplied by {run['size_scale']:,}.{absences(part)}"
    )


def tracing(run: Json) -> str:
    rows = [
        [
            f"`{row['pattern']}`",
            shown(row["off_ns"], 0),
            f"{row['off_cost']:+.1%} ±{row['off_error']:.1%}" + " (missed)" * (row["off_cost"] >= run["off_target"]),
            shown(row["on_ns"], 0),
            f"{row['on_cost_ns']:,.0f}" + " (missed)" * (row["on_cost_ns"] >= run["on_target_ns"]),
            f"{row['on_cpu_ns']:,.0f}",
            f"{row['trace_bytes']:,.0f}",
        ]
        for row in run["results"]
    ]
    header = [
        "Pattern",
        "Off, ns",
        "Off, over no probes",
        "On, ns",
        "Added ns",
        "Added ns of CPU time",
        "Bytes of trace",
    ]
    return (
        f"{table(header, rows)}\n\nMeasured in {rounds_text(run['rounds'])} of {run['ops']:,} operations."
        f" The targets are under {run['off_target']:.0%} while off, and under {run['on_target_ns']} added ns while on."
    )


def report(run: Json) -> str:
    rows = [[f"`{row['command']}`", shown(row["seconds"], 1), f"{row['peak_mb']:,.0f}"] for row in run["results"]]
    return (
        f"{table(['Command', 'Seconds', 'Peak resident MB'], rows)}\n\nThe trace has {run['ops']:,} operations in"
        f" {run['trace_bytes'] / 1e6:,.0f} MB. The HTML page has {run['html_bytes'] / 1e6:,.0f} MB."
    )


def python(run: Json) -> str:
    rows = [
        [
            row["case"],
            row["beside"],
            row["unit"],
            *(shown(row[side], {"s": 2, "µs": 1, "MiB": 0}[row["unit"]]) for side in ("rwflow", "peer")),
            ratio_cell(row, None),
        ]
        for row in run["results"]
    ]
    return table(["Case", "Peer", "Unit", "rwflow", "The peer", "÷ peer"], rows)


def loading(run: Json) -> str:
    rows = [
        [
            f"`{row['recipe']}`",
            f"{row['files']} of {row['file_bytes'] / 1000:.0f} kB",
            row["beside"],
            *(shown(row[side], 0) for side in ("rwflow", "peer")),
            *against_target(row),
        ]
        for row in run["results"]
    ]
    return table(["Recipe", "Files", "Peer", "rwflow", "The peer", "Time ÷ peer", "Target"], rows) + absences(run)


def training(run: Json) -> str:
    rows = [[row["trainer"], shown(row["seconds"], 2), *against_target(row)] for row in run["results"]]
    return table(["Trainer", "Seconds", "rwflow ÷ this", "Target"], rows) + absences(run)


def mpi(run: Json) -> str:
    rows = [[row["contender"], shown(row["seconds"], 2), *against_target(row)] for row in run["results"]]
    return table([f"A Cholesky of {run['size']:,} rows", "Seconds", "Two ranks ÷ this", "Target"], rows) + absences(run)


def messages(run: Json) -> str:
    return table(
        ["The cost of", "µs"],
        ([row["case"][0].upper() + row["case"][1:], f"{row['microseconds']:,.2f}"] for row in run["results"]),
    )


# By section: its blocks. A block stands in the page under the name of its function.
BLOCKS: dict[str, list[Callable[[Json], str]]] = {
    "pushes": [dynamic, captured],
    "checked": [checked],
    "cholesky": [factor],
    "programs": [programs],
    "scaling": [scaling],
    "traffic": [traffic],
    "out-of-core": [out_of_core],
    "dask": [dask],
    "workflows": [workflows],
    "sizes": [sizes],
    "lifetimes": [lifetimes],
    "tracing": [tracing],
    "report": [report],
    "python": [python],
    "loading": [loading],
    "training": [training],
    "mpi": [mpi],
    "messages": [messages],
    "launches": [launches],
    "gpu": [gpu],
}
