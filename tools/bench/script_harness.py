"""What the benchmark scripts in this folder share: their options, rounds, timing, output and ways to ask a program."""

import argparse
import json
import os
import statistics
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

ROOT = Path(__file__).resolve().parents[2]
DEFAULT_BUILD = ROOT / "build"
DEFAULT_PROGRAM = DEFAULT_BUILD / "tools" / "rwflow"

Command = Sequence[str | Path]
Sample = TypeVar("Sample")
Row = dict[str, Any]


def make_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--json", action="store_true", help="print one JSON object instead of a table")
    return parser


def interleave(rounds: int, contenders: Mapping[str, Callable[[], Sample]]) -> dict[str, list[Sample]]:
    """One sample of each contender in every round. Each round starts one place further on, as in `rwflow bench`."""
    names = list(contenders)
    samples: dict[str, list[Sample]] = {name: [] for name in names}
    for index in range(rounds):
        for turn in range(len(names)):
            name = names[(index + turn) % len(names)]
            samples[name].append(contenders[name]())
    return samples


def elapsed_seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def ratios(above: Sequence[float], below: Sequence[float]) -> list[float]:
    """Round by round, so that a slow spell of the machine cancels out."""
    return [a / b for a, b in zip(above, below, strict=True)]


def figure(samples: Sequence[float]) -> Row:
    """As in `rwflow bench --json`: the spread is half of the range, as a fraction of the median."""
    median = statistics.median(samples)
    spread = (max(samples) - min(samples)) / 2 / median if median else 0
    return {"median": median, "spread": spread, "samples": list(samples)}


def judged(ours: Sequence[float], theirs: Sequence[float], at_most: float | None = None) -> Row:
    """The ratio of rwflow's cost to the other side's, and its target. Above 1, the other side wins."""
    ratio = statistics.median(ratios(ours, theirs))
    return {"ratio": ratio, "at_most": at_most, "meets_target": None if at_most is None else ratio <= at_most}


def cell_text(value: object) -> str:
    if isinstance(value, dict):
        return f"{value['median']:,.3f} ±{value['spread']:.0%}"
    return f"{value:,.3f}" if isinstance(value, float) else "-" if value is None else str(value)


def finish(conditions: Row, rows: Sequence[Row], *, as_json: bool) -> int:
    """Prints a script's result. Returns its exit status, which is 1 if a row misses its target."""
    if as_json:
        print(json.dumps({**conditions, "results": rows}))
    else:
        print("; ".join(f"{name}: {value}" for name, value in conditions.items()))
        names = list(dict.fromkeys(name for row in rows for name in row))
        lines = [names, *([cell_text(row.get(name)) for name in names] for row in rows)]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        for line in lines:
            print("  ".join(map(str.ljust, line, widths)).rstrip())
    return int(any(row.get("meets_target") is False for row in rows))


def status_mib(field: str) -> float:
    """A size of this process, such as VmRSS, or its peak VmHWM."""
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text(encoding="utf-8").splitlines())
    return int(status[field].split()[0]) / 1024


def ask(command: Command, variables: Mapping[str, str] | None = None) -> Any:  # noqa: ANN401
    """Runs a program that prints JSON. One that fails says why on stderr, and raises CalledProcessError."""
    environment = {**os.environ, **(variables or {})}
    return json.loads(subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True).stdout)


class Dialogue(subprocess.Popen[str]):
    """A program that stays warm between samples, and answers each line with a line."""

    def __init__(self, command: Command, environment: Mapping[str, str]) -> None:
        super().__init__(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=environment)

    def ask(self, request: str) -> str:
        assert self.stdin is not None and self.stdout is not None
        print(request, file=self.stdin, flush=True)
        answer: str = self.stdout.readline()
        if not answer:
            raise subprocess.CalledProcessError(self.wait(), self.args)
        return answer
