"""The plots of a run, as SVG. They have no background, and only colours that show on both white and black."""

import math

from figures import BUFFERS, CAPTURED, DYNAMIC, RUNTIMES, Json, gflops, reached

WIDTH, HEIGHT = 880, 470
TOP, BOTTOM = 72, 426
INK = "#767f8a"
# A colour and a shape each, so that neither must be told apart alone. The shapes lie around the origin.
STYLES = {
    BUFFERS: ("#bf8700", "M0-8l2.4 5.6 5.6 2.4-5.6 2.4-2.4 5.6-2.4-5.6-5.6-2.4 5.6-2.4z"),
    "rwflow": ("#e8590c", "M-5.5 0a5.5 5.5 0 1 0 11 0a5.5 5.5 0 1 0-11 0"),
    "libgomp": ("#2f81f7", "M-3.5-3.5h7v7h-7z"),
    "libomp": ("#12a3b4", "M0-5l5 5-5 5-5-5z"),
    "starpu": ("#a371f7", "M0-5l5 8.5h-10z"),
    "tbb": ("#2ea043", "M0 5l5-8.5h-10z"),
    "taskflow": ("#db61a2", "M-1.5-5h3v3.5h3.5v3h-3.5v3.5h-3v-3.5h-3.5v-3h3.5z"),
}


def text(x: float, y: float, words: str, anchor: str = "middle", *, bold: bool = False) -> str:
    weight = ' font-weight="bold"' if bold else ""
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}"{weight}>{words}</text>'


def line(points: list[tuple[float, float]], colour: str, style: str = "") -> str:
    path = " ".join(f"{x:.1f},{y:.1f}" for x, y in points)
    return f'<polyline points="{path}" fill="none" stroke="{colour}" {style}/>'


def grid(start: tuple[float, float], end: tuple[float, float]) -> str:
    return line([start, end], INK, 'opacity=".25"')


def marker(runtime: str, x: float, y: float) -> str:
    return f'<use href="#{runtime}" x="{x:.1f}" y="{y:.1f}"/>'


def finite_samples(time: Json) -> list[float]:
    return [sample for sample in time["samples_ns"] if sample is not None]


def costs(patterns: Json, left: float, right: float) -> list[str]:
    """A row for each pattern, on a logarithmic axis."""
    samples = [each for row in patterns.values() for time in reached(row).values() for each in finite_samples(time)]
    low, high = math.log10(min(samples)) - 0.1, math.log10(max(samples)) + 0.1

    def x_of(time_ns: float) -> float:
        return left + (right - left) * (math.log10(time_ns) - low) / (high - low)

    shapes = [text((left + right) / 2, TOP - 16, "Time for an operation (left is better)", bold=True)]
    for power in range(math.ceil(low), math.floor(high) + 1):
        x = x_of(10**power)
        label = f"{10**power:g} ns" if power < 3 else f"{10 ** (power - 3):,} µs"
        shapes += [grid((x, TOP), (x, BOTTOM)), text(x, BOTTOM + 17, label)]
    rows = ["Pushed", *DYNAMIC, "Captured", *CAPTURED]
    for index, name in enumerate(rows):
        y = TOP + (BOTTOM - TOP) * (index + 0.5) / len(rows)
        shapes.append(text(left - 8, y + 4, name.removeprefix("captured-"), "end", bold=name not in patterns))
        if name in patterns:
            shapes.append(grid((left, y), (right, y)))
            # rwflow comes first, so that its large markers hide no peer.
            for runtime, time in reached(patterns[name]).items():
                ends = [(x_of(pick(finite_samples(time))), y) for pick in (min, max)]
                shapes += [
                    line(ends, STYLES[runtime][0], 'stroke-width="2"'),
                    marker(runtime, x_of(time["median_ns"]), y),
                ]
    return shapes


def speeds(factor: Json, left: float, right: float) -> list[str]:
    """A line for each runtime, over the tile sizes."""
    tiles, dpotrf = factor["tiles"], factor["dpotrf"]
    reference = gflops(dpotrf["size"], dpotrf["median_ns"]) if dpotrf else 0
    fastest = max(
        gflops(row["size"], min(time["samples_ns"])) for row in tiles.values() for time in row["times"].values()
    )
    most = 1.05 * max(fastest, reference)
    columns = {name: left + (right - left) * (index + 0.5) / len(tiles) for index, name in enumerate(tiles)}

    def y_of(speed: float) -> float:
        return BOTTOM - (BOTTOM - TOP) * speed / most

    shapes = [
        text((left + right) / 2, TOP - 16, "Tiled Cholesky, GFLOP/s (up is better)", bold=True),
        text((left + right) / 2, BOTTOM + 35, "Tile size"),
        *(text(x, BOTTOM + 17, name.removeprefix("tile-")) for name, x in columns.items()),
    ]
    unit = 10.0 ** math.floor(math.log10(most / 6))
    step = next(unit * multiple for multiple in (1, 2, 5, 10) if unit * multiple >= most / 6)
    for tick in range(math.floor(most / step) + 1):
        y = y_of(tick * step)
        shapes += [grid((left, y), (right, y)), text(left - 6, y + 4, f"{tick * step:g}", "end")]
    if dpotrf:
        y = y_of(reference)
        shapes += [
            line([(left, y), (right, y)], INK, 'stroke-dasharray="5 4"'),
            text(left + 2, y - 5, "dpotrf", "start"),
        ]
    for runtime in reversed(factor["runtimes"]):
        colour, points = STYLES[runtime][0], []
        for name, row in tiles.items():
            if time := row["times"].get(runtime):
                x = columns[name]
                points.append((x, y_of(gflops(row["size"], time["median_ns"]))))
                shapes.append(
                    line([(x, y_of(gflops(row["size"], pick(time["samples_ns"])))) for pick in (min, max)], colour)
                )
        shapes.append(line(points, colour, 'stroke-width="2.5"' if runtime == "rwflow" else ""))
        shapes += [marker(runtime, x, y) for x, y in points]
    return shapes


def drawing(title: str, runtimes: Json, shapes: list[str]) -> str:
    legend = []
    widths = {name: 48 + 7 * len(label) for name, label in RUNTIMES.items() if name in runtimes}
    x = (WIDTH - sum(widths.values())) / 2 + 20
    for runtime, width in widths.items():
        legend += [marker(runtime, x, 18), text(x + 12, 22, RUNTIMES[runtime], "start")]
        x += width
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {HEIGHT}" width="{WIDTH}"'
            f' font-family="sans-serif" font-size="13" fill="{INK}" role="img">',
            f"<title>rwflow and its peers: {title}</title>",
            "<defs>",
            *(f'<path id="{name}" fill="{colour}" d="{shape}"/>' for name, (colour, shape) in STYLES.items()),
            "</defs>",
            *legend,
            *shapes,
            "</svg>\n",
        ]
    )


def pushes_plot(run: Json) -> str:
    return drawing("the time for an operation", run["runtimes"], costs(run["patterns"], 124, WIDTH - 40))


def factor_plot(run: Json) -> str:
    return drawing("the speed of a tiled Cholesky", run["factor"]["runtimes"], speeds(run["factor"], 160, WIDTH - 160))


# By section: its file, and what draws it.
PLOTS = {
    "pushes": ("docs/reference/performance.svg", pushes_plot),
    "cholesky": ("docs/reference/performance-cholesky.svg", factor_plot),
}
