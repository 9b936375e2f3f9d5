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

from script_harness import DEFAULT_BUILD, ROOT, Dialogue, make_parser, ratios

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


def measure(bare: Path, usual: Path, pattern: str, options: argparse.Namespace) -> bool:
    """Prints the pattern's row, and returns whether it meets both targets."""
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
        {name: [float(line.split()[figure]) for line in lines] for name, lines in answers.items()} for figure in (0, 1)
    )
    off_costs = [ratio - 1 for ratio in ratios(times["off"], times["bare"])]
    off_cost = statistics.median(off_costs)
    off_error = 1.25 * statistics.stdev(off_costs) / len(off_costs) ** 0.5
    on_ns, cpu_ns = (
        statistics.median(on - off for on, off in zip(each["on"], each["off"], strict=True))
        for each in (times, cpu_times)
    )
    missed = ["off"] * (off_cost >= OFF_TARGET) + ["on"] * (on_ns >= ON_TARGET_NS)
    print(
        f"{pattern:10}" + "".join(f"{statistics.median(each):8.1f}" for each in times.values()),
        f"{off_cost:+9.1%} ±{off_error:5.1%} {on_ns:+9.1f} {cpu_ns:+9.1f} {size_bytes / options.ops:7.0f}",
        f"  above the target: {', '.join(missed)}" if missed else "",
        flush=True,
    )
    return not missed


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
            print(f"Nanoseconds for each operation: the median of {options.rounds} interleaved rounds")
            print("pattern       bare     off      on  off costs (error)  on costs    of CPU   bytes")
            verdicts = [measure(bare, usual, pattern, options) for pattern in options.patterns.split(",")]
            return 0 if all(verdicts) else 1
        except (OSError, subprocess.CalledProcessError) as error:
            print(f"cannot measure: {error}", file=sys.stderr)
    return 2


if __name__ == "__main__":
    sys.exit(main())
