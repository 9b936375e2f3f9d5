#!/usr/bin/env python3
"""Measures what tracing costs an empty operation when it is on, and when it is off.

"Off" is compared with a build whose operations pass no probe and take no stamp. The script makes that build beside
the usual one, which takes a minute the first time. Exit status: 0 all within the targets, 1 not, 2 bad usage.

    tools/bench/tracing.py --patterns chain,wide
"""

import argparse
import contextlib
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from script_harness import DEFAULT_BUILD, ROOT, Dialogue, Row, figure, finish, make_parser, ratios

DRIVER = Path("tools/bench/bench-tracing")
ON_TARGET_NS = 50
OFF_TARGET = 0.02


def build(folder: Path, *options: str) -> Path:
    if not (folder / "build.ninja").exists():
        subprocess.run(["meson", "setup", str(folder), str(ROOT), *options], stdout=sys.stderr, check=True)
    subprocess.run(["ninja", "-C", str(folder), str(DRIVER)], stdout=sys.stderr, check=True)
    return folder / DRIVER


def start(driver: Path) -> Dialogue:
    return Dialogue([driver], {name: value for name, value in os.environ.items() if not name.startswith("RWFLOW_")})


def measure(bare: Path, usual: Path, pattern: str, options: argparse.Namespace) -> Row:
    request = f"{pattern} {options.ops} {options.workers}"
    answers: dict[str, list[str]] = {"bare": [], "off": [], "on": []}
    size_bytes = 0
    with tempfile.TemporaryDirectory(dir=options.folder) as folder, start(bare) as without, start(usual) as with_probes:
        trace = Path(folder) / "bench.pftrace"
        turns = [("bare", without, request), ("off", with_probes, request), ("on", with_probes, f"{request} {trace}")]
        for _ in range(options.rounds):
            # With `interleave`, one untraced run would follow the traced run more often than the other.
            turns[:2] = turns[1], turns[0]
            for name, driver, line in turns:
                answers[name].append(driver.ask(line))
            size_bytes = trace.stat().st_size
            trace.unlink()
    times, cpu_times = (
        {name: [float(line.split()[column]) for line in lines] for name, lines in answers.items()} for column in (0, 1)
    )
    off_costs = [ratio - 1 for ratio in ratios(times["off"], times["bare"])]
    off_cost = statistics.median(off_costs)
    off_error = 1.25 * statistics.stdev(off_costs) / len(off_costs) ** 0.5
    on_ns, cpu_ns = (
        statistics.median(on - off for on, off in zip(each["on"], each["off"], strict=True))
        for each in (times, cpu_times)
    )
    return {
        "pattern": pattern,
        **{f"{name}_ns": figure(each) for name, each in times.items()},
        "off_cost": off_cost,
        "off_error": off_error,
        "on_cost_ns": on_ns,
        "on_cpu_ns": cpu_ns,
        "trace_bytes": size_bytes / options.ops,
        "meets_target": off_cost < OFF_TARGET and on_ns < ON_TARGET_NS,
    }


def main() -> int:
    parser = make_parser(__doc__)
    parser.add_argument("--patterns", default="chain,wide,fanout,stencil,random,cholesky", help="default: %(default)s")
    parser.add_argument("--ops", type=int, default=400_000, help="in each sample (default: %(default)s)")
    parser.add_argument("--rounds", type=int, default=20, help="default: %(default)s")
    parser.add_argument("--workers", type=int, default=0, help="default: as many as the machine grants")
    parser.add_argument("--folder", type=Path, help="where the traces go (default: the temporary folder)")
    parser.add_argument("--build", type=Path, default=DEFAULT_BUILD, help="default: %(default)s")
    options = parser.parse_args()
    if options.rounds < 2 or options.ops < 1:
        parser.error("--rounds must be 2 or more, and --ops 1 or more")
    with contextlib.suppress(KeyboardInterrupt):
        try:
            usual = build(options.build)
            bare = build(options.build / "without-probes", "-Dtests=false", "-Dcpp_args=-DRWFLOW_WITHOUT_PROBES")
            rows = [measure(bare, usual, pattern, options) for pattern in options.patterns.split(",")]
            targets = {"off_target": OFF_TARGET, "on_target_ns": ON_TARGET_NS}
            return finish({"rounds": options.rounds, "ops": options.ops, **targets}, rows, as_json=options.json)
        except (OSError, subprocess.CalledProcessError) as error:
            print(f"cannot measure: {error}", file=sys.stderr)
    return 2


if __name__ == "__main__":
    sys.exit(main())
