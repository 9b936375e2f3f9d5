#!/usr/bin/env python3
"""Rewrites the measured figures in docs/reference/performance.md and README.md, and draws the plots.

Without a file it first measures, which takes some minutes, and keeps that run as build/performance.json.
Exit status: 0 written, 1 the benchmark failed, 2 bad usage or input.

    tools/bench/page/update.py
    tools/bench/page/update.py --sections pushes,scaling
    tools/bench/page/update.py build/performance.json
"""

import argparse
import json
import re
import subprocess
import sys
from pathlib import Path

from figures import SECTIONS, Json
from plot import PLOTS
from tables import BLOCKS

ROOT = Path(__file__).resolve().parents[3]


def measure(program: Path, parts: str, rounds: int, pytorch: Path | None, saved: Path) -> bool:
    options = ["--json", f"--rounds={rounds}", f"--parts={parts}", *([f"--pytorch={pytorch}"] if pytorch else [])]
    done = subprocess.run([program, "bench", *options], stdout=subprocess.PIPE, check=False)
    if done.stdout:
        saved.parent.mkdir(exist_ok=True)
        saved.write_bytes(done.stdout)
    return done.returncode == 0


def new_files(root: Path, sections: list[str], run: Json) -> dict[Path, str]:
    files = {root / name: draw(run) for section, (name, draw) in PLOTS.items() if section in sections}
    for section in sections:
        for name, block in BLOCKS[section]:
            text = files.get(root / name) or (root / name).read_text(encoding="utf-8")
            start = f"<!-- measured: {block.__name__} -->\n"
            found = re.search(f"{start}(.*?)<!-- end -->", text, re.DOTALL)
            if found is None:
                raise ValueError(f"{name} has no lines {start.strip()} and <!-- end -->. Put them back")
            files[root / name] = f"{text[: found.start(1)]}{block(run)}\n\n{text[found.end(1) :]}"
    return files


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("run", type=Path, nargs="?", help="what `rwflow bench --json` has printed")
    parser.add_argument("--program", type=Path, default=ROOT / "tools/run", help="default: tools/run, which builds it")
    parser.add_argument("--rounds", type=int, default=5, help="under a minute each (default: 5)")
    parser.add_argument("--sections", default=",".join(SECTIONS), help="those to rewrite (default: %(default)s)")
    parser.add_argument("--pytorch", type=Path, help="a PyTorch trace for the section traffic")
    parser.add_argument("--root", type=Path, default=ROOT, help="the checkout to change (default: this one)")
    arguments = parser.parse_args()
    sections = arguments.sections.split(",")
    if not set(sections) <= set(SECTIONS):
        parser.error(
            f'--sections is "{arguments.sections}". Choose from {", ".join(SECTIONS)}, with commas between them'
        )
    parts = ",".join(part for section in sections for part in SECTIONS[section])
    source = arguments.run or arguments.root / "build/performance.json"
    try:
        if arguments.run is None and not measure(
            arguments.program.resolve(), parts, arguments.rounds, arguments.pytorch, source
        ):
            return 1  # rwflow has said why.
        run = json.loads(source.read_bytes())
        if "error" in run:
            parser.error(f"{source} is a run that failed: {run['error']}")
        files = new_files(arguments.root, sections, run)
    except json.JSONDecodeError as error:
        parser.error(f"{source} is not JSON: {error}")
    except (KeyError, TypeError) as error:
        parser.error(f"{source} is not a whole run ({error!r}). It needs --json --parts {parts}")
    except (OSError, ValueError) as error:
        parser.error(str(error))
    for path, text in files.items():
        path.write_text(text, encoding="utf-8")
        print(f"Wrote {path}")
    return 0


if __name__ == "__main__":
    sys.exit(main())
