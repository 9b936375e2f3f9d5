#!/usr/bin/env python3
"""Times an epoch of `rwflow train` against PyTorch and MXNet: 784 -> 256 -> 10 on Fashion-MNIST, at batch 128.

A short trial finds each peer's fastest style and thread count. Then all take turns at whole epochs.
Exit status: 0 rwflow takes at most half the time of each, 1 it does not, 2 bad usage or input.

    tools/bench/training/compare.py --pytorch torch-venv/bin/python --mxnet mxnet-venv/bin/python
"""

import argparse
import contextlib
import json
import os
import statistics
import subprocess
import sys
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

TARGET_RATIO = 0.5
EPOCH_SAMPLES = 60_000
TRIAL_SAMPLES = 40 * 128
# Longer than the threads of the last contender spin before they sleep.
SETTLE_SECONDS = 0.05
DEFAULT_PROGRAM = Path(__file__).resolve().parents[3] / "build" / "tools" / "rwflow"
DEFAULT_DATA = Path("/usr/share/datasets/fashion-mnist")


class Peer:
    """A process of peer.py."""

    def __init__(self, name: str, python: Path, data: Path, threads: int, engine: str = "") -> None:
        self.name = name
        self.settings = f"{threads} thread{'s' * (threads > 1)}" + (f", {engine}" if engine else "")
        variables = {f"{library}_NUM_THREADS": str(threads) for library in ("OMP", "MKL", "OPENBLAS")}
        if engine:
            variables["MXNET_ENGINE_TYPE"] = engine
        command = [str(python), str(Path(__file__).with_name("peer.py")), name, str(data)]
        self.process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=os.environ | variables
        )

    def train(self, style: str, samples: int) -> dict[str, Any]:
        assert self.process.stdin is not None and self.process.stdout is not None
        time.sleep(SETTLE_SECONDS)
        print(style, samples, file=self.process.stdin, flush=True)
        line = self.process.stdout.readline()
        if not line:
            raise subprocess.CalledProcessError(self.process.wait(), self.name)
        answer: dict[str, Any] = json.loads(line)
        return answer


@dataclass
class Contender:
    peer: Peer
    style: str
    has_target: bool
    epochs: list[dict[str, Any]] = field(default_factory=list)


def fastest(peers: list[Peer], styles: list[str], has_target: bool = True) -> Contender:
    choices = [(peer, style) for peer in peers for style in styles]
    trials = [[peer.train(style, TRIAL_SAMPLES)["seconds"] for peer, style in choices] for _ in range(2)]
    seconds = [min(times) for times in zip(*trials, strict=True)]
    for (peer, style), best in zip(choices, seconds, strict=True):
        print(f"trial {best * EPOCH_SAMPLES / TRIAL_SAMPLES:6.2f} s  {peer.name}, {style}, {peer.settings}", flush=True)
    return Contender(*choices[seconds.index(min(seconds))], has_target)


def rwflow_epoch(program: Path, data: Path) -> dict[str, Any]:
    """The second epoch, as the peers are warm too."""
    time.sleep(SETTLE_SECONDS)
    command = [str(program), "train", "--json", f"--data={data}", "--epochs=2", "--hidden=256", "--batch=128"]
    result = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    return {"seconds": result["epoch_seconds"][-1], "accuracy": result["test_accuracy"]}


def row(epochs: list[dict[str, Any]], ratio: str, label: str) -> str:
    seconds = [epoch["seconds"] for epoch in epochs]
    times = f"{statistics.median(seconds):8.3f} {min(seconds):6.3f} {max(seconds):6.3f}"
    return f"{times} {ratio:>13} {epochs[-1]['accuracy']:9.1%}  {label}"


def compare(arguments: argparse.Namespace, stack: contextlib.ExitStack) -> bool:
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

    ours = []
    for _ in range(arguments.rounds):
        ours.append(rwflow_epoch(arguments.program.resolve(), arguments.data))
        for contender in contenders:
            contender.epochs.append(contender.peer.train(contender.style, EPOCH_SAMPLES))

    print(f"\nSeconds an epoch on {cores} cores, {arguments.rounds} rounds; the ratio is the median over rounds")
    print("  median   best  worst rwflow / peer  accuracy")
    print(row(ours, "", "rwflow"))
    met = True
    for each in contenders:
        ratio = statistics.median(a["seconds"] / b["seconds"] for a, b in zip(ours, each.epochs, strict=True))
        missed = each.has_target and ratio > TARGET_RATIO
        label = f"{each.peer.name} {each.epochs[0]['version']}, {each.style}, {each.peer.settings}"
        verdict = " (ABOVE THE TARGET)" if missed else "" if each.has_target else " (for reference)"
        print(row(each.epochs, f"{ratio:.2f}", label + verdict))
        met = met and not missed
    return met


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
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
            return 0 if compare(arguments, stack) else 1
    except (subprocess.CalledProcessError, BrokenPipeError):  # That process has said why.
        return 2


if __name__ == "__main__":
    sys.exit(main())
