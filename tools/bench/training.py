#!/usr/bin/env python3
"""Times an epoch of `rwflow train` against PyTorch and MXNet: 784 -> 256 -> 10 on Fashion-MNIST, at batch 128.

A short trial finds each peer's fastest style and thread count. Then all take turns at whole epochs.
Exit status: 0 rwflow takes at most half the time of each, 1 it does not, 2 bad usage or input.

    tools/bench/training.py --pytorch torch-venv/bin/python --mxnet mxnet-venv/bin/python
"""

import argparse
import contextlib
import json
import os
import subprocess
import sys
import time
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from script_harness import DEFAULT_PROGRAM, Dialogue, Row, ask, figure, finish, interleave, judged, make_parser

TARGET_RATIO = 0.5
EPOCH_SAMPLES = 60_000
TRIAL_SAMPLES = 40 * 128
# Longer than the threads of the last contender spin before they sleep.
SETTLE_SECONDS = 0.05
DEFAULT_DATA = Path("/usr/share/datasets/fashion-mnist")


class Peer:
    """A process of training_peer.py."""

    def __init__(self, name: str, python: Path, data: Path, threads: int, engine: str = "") -> None:
        self.name = name
        self.settings = f"{threads} thread{'s' * (threads > 1)}" + (f", {engine}" if engine else "")
        variables = {f"{library}_NUM_THREADS": str(threads) for library in ("OMP", "MKL", "OPENBLAS")}
        if engine:
            variables["MXNET_ENGINE_TYPE"] = engine
        command = [str(python), str(Path(__file__).with_name("training_peer.py")), name, str(data)]
        self.process = Dialogue(command, os.environ | variables)

    def train(self, style: str, samples: int) -> dict[str, Any]:
        time.sleep(SETTLE_SECONDS)
        answer: dict[str, Any] = json.loads(self.process.ask(f"{style} {samples}"))
        return answer


@dataclass
class Contender:
    peer: Peer
    style: str
    has_target: bool


def fastest(peers: list[Peer], styles: list[str], has_target: bool = True) -> Contender:
    choices = [(peer, style) for peer in peers for style in styles]
    trials = [[peer.train(style, TRIAL_SAMPLES)["seconds"] for peer, style in choices] for _ in range(2)]
    seconds = [min(times) for times in zip(*trials, strict=True)]
    for (peer, style), best in zip(choices, seconds, strict=True):
        epoch_seconds = best * EPOCH_SAMPLES / TRIAL_SAMPLES
        print(f"trial {epoch_seconds:6.2f} s  {peer.name}, {style}, {peer.settings}", file=sys.stderr)
    return Contender(*choices[seconds.index(min(seconds))], has_target)


def rwflow_epoch(program: Path, data: Path) -> dict[str, Any]:
    """The second epoch, as the peers are warm too."""
    time.sleep(SETTLE_SECONDS)
    command = [str(program), "train", "--json", f"--data={data}", "--epochs=2", "--hidden=256", "--batch=128"]
    result = ask(command)
    return {"seconds": result["epoch_seconds"][-1], "accuracy": result["test_accuracy"]}


def seconds_of(epochs: list[dict[str, Any]]) -> list[float]:
    return [epoch["seconds"] for epoch in epochs]


def row(trainer: str, epochs: list[dict[str, Any]]) -> Row:
    return {"trainer": trainer, "seconds": figure(seconds_of(epochs)), "accuracy": epochs[-1]["accuracy"]}


def compare(arguments: argparse.Namespace, stack: contextlib.ExitStack) -> int:
    cores = len(os.sched_getaffinity(0))

    def start(name: str, python: Path, engines: list[str]) -> list[Peer]:
        counts = sorted({1, max(cores // 2, 1), cores})
        peers = [Peer(name, python, arguments.data, threads, engine) for threads in counts for engine in engines]
        for peer in peers:
            stack.enter_context(peer.process)
        return peers

    contenders = []
    if arguments.pytorch:
        peers = start("PyTorch", arguments.pytorch, [""])
        contenders.append(fastest(peers, ["fused", "foreach"] + ["compiled"] * arguments.compile))
        contenders.append(fastest(peers, ["by-hand"], has_target=False))
    if arguments.mxnet:
        peers = start("MXNet", arguments.mxnet, ["ThreadedEnginePerDevice", "NaiveEngine"])
        contenders.append(fastest(peers, ["hybridised", "symbolic"]))

    turns = {"rwflow": partial(rwflow_epoch, arguments.program.resolve(), arguments.data)}
    turns |= {
        f"{each.peer.name}, {each.style}": partial(each.peer.train, each.style, EPOCH_SAMPLES) for each in contenders
    }
    ours, *theirs = interleave(arguments.rounds, turns).values()

    rows, versions = [row("rwflow", ours)], set()
    for each, epochs in zip(contenders, theirs, strict=True):
        verdict = judged(seconds_of(ours), seconds_of(epochs), TARGET_RATIO if each.has_target else None)
        rows.append(row(f"{each.peer.name}, {each.style}, {each.peer.settings}", epochs) | verdict)
        versions.add(f"{each.peer.name} {epochs[0]['version']}")
    conditions = {"versions": sorted(versions), "cores": cores, "rounds": arguments.rounds}
    return finish(conditions, rows, as_json=arguments.json)


def main() -> int:
    parser = make_parser(__doc__)
    parser.add_argument("--pytorch", type=Path, metavar="PYTHON", help="a Python that has torch")
    parser.add_argument("--mxnet", type=Path, metavar="PYTHON", help="a Python that has mxnet")
    parser.add_argument("--compile", action="store_true", help="also try torch.compile, which takes a minute to start")
    parser.add_argument("--program", type=Path, default=DEFAULT_PROGRAM, help="default: build/tools/rwflow")
    parser.add_argument("--data", type=Path, default=DEFAULT_DATA, help=f"default: {DEFAULT_DATA}")
    parser.add_argument("--rounds", type=int, default=7, help="epochs of each (default: 7)")
    arguments = parser.parse_args()
    if not arguments.pytorch and not arguments.mxnet:
        parser.error("give --pytorch, --mxnet or both")
    for path in arguments.program, arguments.data, arguments.pytorch, arguments.mxnet:
        if path is not None and not path.exists():
            parser.error(f"there is no {path}")
    if arguments.rounds < 1:
        parser.error("--rounds must be above 0")
    try:
        with contextlib.ExitStack() as stack:
            return compare(arguments, stack)
    except (subprocess.CalledProcessError, BrokenPipeError):  # That process has said why.
        return 2


if __name__ == "__main__":
    sys.exit(main())
