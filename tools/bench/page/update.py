#!/usr/bin/env python3
"""Measures all that docs/reference/performance.md and README.md show, and rewrites their figures and plots.

Each section's result goes to build/performance.json at once. --sections repeats some sections of that run. The page
says "Not measured" for a section that has failed, or whose peer or input is absent.
Exit status: 0 written, 1 written but a section has failed, 2 bad usage or input.

    tools/bench/page/update.py --python venv/bin/python --workflows wfinstances/
    tools/bench/page/update.py --sections pushes,scaling
    tools/bench/page/update.py --rewrite-only
"""

import argparse
import datetime
import json
import re
import subprocess
import sys
import time
from pathlib import Path

from figures import Json
from overview import OVERVIEWS, PAGE, measured
from plot import PLOTS, drawing, text
from sections import SECTIONS, AbsentError, FailedError, machine
from tables import BLOCKS

ROOT = Path(__file__).resolve().parents[3]


def start_run(options: argparse.Namespace, saved: Path) -> Json:
    """A new run, or with --sections the saved one."""
    conditions = {"machine": machine(options), "rounds": options.rounds, "trial": options.trial}
    if not options.sections or not saved.exists():
        return conditions | {"date": datetime.date.today().isoformat(), "sections": {}}
    run: Json = json.loads(saved.read_bytes())
    for key, value in conditions.items():
        if run[key] != value:
            raise ValueError(
                f"cannot add sections to {saved}: it has {key} {run[key]}, and this run {value}."
                " The page shows one run, so give the same options, or leave out --sections"
            )
    return run


def measure(options: argparse.Namespace, run: Json, saved: Path) -> list[str]:
    """Returns the sections that have failed."""
    failed = []
    saved.parent.mkdir(exist_ok=True)
    for name in options.sections or SECTIONS:
        start = time.monotonic()
        try:
            result = SECTIONS[name](options)
        except AbsentError as absence:
            result = {"missing": str(absence)}
        except (FailedError, OSError, json.JSONDecodeError, subprocess.CalledProcessError) as error:
            print(f"{name}: {error}", file=sys.stderr)
            result = {"missing": "the benchmark has failed"}
            failed.append(name)
        run["sections"][name] = result
        saved.write_text(json.dumps(run, indent=1), encoding="utf-8")
        print(f"{name}: {result.get('missing', 'measured')} ({time.monotonic() - start:.0f} s)", file=sys.stderr)
    return failed


def new_files(root: Path, run: Json) -> dict[Path, str]:
    results = measured(run)
    blank = drawing("not measured", {}, [text(440, 235, "Not measured")])
    files = {root / name: draw(results[each]) if each in results else blank for each, (name, draw) in PLOTS.items()}
    contents = [(name, block.__name__, block(run)) for name, block in OVERVIEWS]
    for section, blocks in BLOCKS.items():
        result = run["sections"].get(section, {"missing": "the run has left out this section"})
        for block in blocks:
            content = block(result) if section in results else f"**Not measured:** {result['missing']}."
            contents.append((PAGE, block.__name__, content))
    for name, marker, content in contents:
        page = files.get(root / name) or (root / name).read_text(encoding="utf-8")
        start = f"<!-- measured: {marker} -->\n"
        found = re.search(f"{start}(.*?)<!-- end -->", page, re.DOTALL)
        if found is None:
            raise ValueError(f"{name} has no lines {start.strip()} and <!-- end -->. Put them back")
        files[root / name] = f"{page[: found.start(1)]}{content}\n\n{page[found.end(1) :]}"
    return files


def section_names(words: str) -> list[str]:
    if not set(words.split(",")) <= set(SECTIONS):
        raise argparse.ArgumentTypeError(f'it is "{words}". Choose from {", ".join(SECTIONS)}')
    return words.split(",")


def existing(path: str) -> Path:
    if not Path(path).exists():
        raise argparse.ArgumentTypeError(f"there is no {path}")
    return Path(path).absolute()  # To resolve the link to a Python would leave its environment.


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("--rounds", type=int, default=3, help="about five minutes each (default: %(default)s)")
    add("--sections", type=section_names, metavar="A,B", help=f"measure only these: {', '.join(SECTIONS)}")
    add("--rewrite-only", action="store_true", help="measure nothing, and rewrite the pages from the saved run")
    add("--trial", action="store_true", help="tiny jobs, to see that every section works")
    add("--build", type=existing, help="a finished build (default: build, which is brought up to date)")
    add("--root", type=existing, default=ROOT, help="the checkout to change (default: this one)")
    add("--python", type=existing, help="a Python that has rwflow, dask[array] and distributed")
    add("--pytorch", type=existing, metavar="PYTHON", help="a Python that has torch, torchvision and Pillow")
    add("--mxnet", type=existing, metavar="PYTHON", help="a Python that has mxnet")
    add("--workflows", type=existing, metavar="FOLDER", help="workflows of WfCommons")
    add("--lifetimes", metavar="A,B", help="as for rwflow bench")
    add("--pytorch-trace", type=existing, metavar="FILE", help="a PyTorch execution trace, for the section traffic")
    add("--photographs", type=existing, metavar="FOLDER", help="large *.jpg, from which the loader's files are cut")
    return parser


def main() -> int:
    parser = make_parser()
    options = parser.parse_args()
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    saved = options.root / "build/performance.json"
    failed = []
    try:
        if options.rewrite_only:
            run = json.loads(saved.read_bytes())
        else:
            if options.build is None:
                options.build = ROOT / "build"
                subprocess.run([ROOT / "tools/run", "bench", "--help"], stdout=subprocess.DEVNULL, check=True)
                subprocess.run(["ninja", "-C", options.build], stdout=sys.stderr, check=True)
            run = start_run(options, saved)
            failed = measure(options, run, saved)
        files = new_files(options.root, run)
    except json.JSONDecodeError as error:
        parser.error(f"{saved} is not JSON: {error}")
    except (KeyError, TypeError) as error:
        parser.error(f"{saved} is not a whole run of this script ({error!r}). Measure again, without --sections")
    except (FailedError, OSError, ValueError, subprocess.CalledProcessError) as error:
        parser.error(str(error))
    for path, content in files.items():
        path.write_text(content, encoding="utf-8")
        print(f"Wrote {path}")
    if failed:
        print(f"Some sections have failed. Repeat them with --sections {','.join(failed)}", file=sys.stderr)
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())
