"""How figures are written in the tables."""

from collections.abc import Callable, Iterable

from figures import Json, reached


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


def shown(figure: Json, decimals: int) -> str:
    """The median and its spread, which means nothing beside a zero."""
    return f"{figure['median']:,.{decimals}f}" + (spread(figure) if round(figure["median"], decimals) else "")


def verdict(judged: Json) -> str:
    return " (missed)" if judged["meets_target"] is False else ""


def against_target(row: Json) -> list[str]:
    """The ratio of a script's row, and its target. A row of rwflow itself has neither."""
    if "ratio" not in row:
        return ["", ""]
    return [ratio_cell(row, row["at_most"]), f"≤ {row['at_most']:.3g}" if row["at_most"] else ""]


def size_text(size_bytes: float) -> str:
    power = min(max(int(size_bytes).bit_length() - 1, 0) // 10, 3)
    return f"{size_bytes / 1024**power:,.4g} {['B', 'KiB', 'MiB', 'GiB'][power]}"


def rounds_text(rounds: int) -> str:
    return f"{rounds} round{'s' * (rounds != 1)}"
