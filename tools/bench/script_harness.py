"""What the benchmark scripts in this folder share: their options, rounds, timing and ways to ask a program."""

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


def make_parser(description: str | None) -> argparse.ArgumentParser:
    return argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)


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


def summary(samples: Sequence[float], columns: int) -> str:
    """The median, the least and the most."""
    return " ".join(f"{figure:{columns}.3f}" for figure in (statistics.median(samples), min(samples), max(samples)))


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
