"""Runs clang-tidy on source files, several in one translation unit.

Usage, from the project's root: tidy.py BUILD_FOLDER JOBS FILE...

Much of clang-tidy's time goes into parsing headers, which a batch does once. A batch has files of one target of the
unity build, so they are known to compile together. It is their text, one after the other, so that checks which look
only at the main file still see all.
"""

import json
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

# Older versions also match every check against the system headers, which takes two to three times as long.
# With clang-diagnostic-*, this also holds the code to clang's own warnings.
TIDY = ["clang-tidy-22", "--quiet", "--checks=clang-diagnostic-*"]
FLAGS = ["-Wno-unknown-warning-option", "-fno-caret-diagnostics", "-fno-color-diagnostics"]
# False alarms: __COUNTER__ in Catch2's macros, and what std::stable_sort calls in libstdc++ 12. g++ still warns about
# our own uses of what is deprecated.
FLAGS += ["-Wno-c2y-extensions", "-Wno-deprecated-declarations"]
# This clang has no omp.h of its own.
FLAGS += ["-idirafter", subprocess.check_output(["g++", "-print-file-name=include"], text=True).strip()]
# The analyzer spends its whole allowance on any function that uses a container. This is a fifth of the default.
FLAGS += ["-Xclang", "-analyzer-config", "-Xclang", "max-nodes=45000"]

BATCH_FILES = 32
Batch = tuple[list[Path], tuple[str, ...]]


def units(build: Path) -> Iterator[Batch]:
    """The build's translation units, with those of one unity build joined. Their flags decide what a file means."""
    joined: dict[str, Batch] = {}
    for entry in json.loads((build / "compile_commands.json").read_text(encoding="utf-8")):
        words = shlex.split(entry["command"])
        flags = tuple(
            word
            for before, word in zip(["", *words], words, strict=False)
            if before == "-isystem" or (re.match(r"-[DIW]|-std=|-isystem|-fopenmp", word) and not word.endswith(".p"))
        )
        files = [build / entry["file"]]
        if re.search(r"-unity\d+\.cpp$", entry["file"]):
            files = [Path(name) for name in re.findall("#include<(.*)>", files[0].read_text(encoding="utf-8"))]
        key = re.sub(r"-unity\d+\.cpp", "", entry["output"])
        joined.setdefault(key, ([], flags))[0].extend(file.resolve() for file in files)
    yield from joined.values()


def join(files: list[Path]) -> tuple[str, list[str]]:
    """Their text, and where each of its lines is from. An include that an earlier file has is left out."""
    lines, places = [], []
    included: set[str] = set()
    for file in files:
        own = file.read_text(encoding="utf-8").splitlines()
        lines += ["" if line in included else line for line in own]
        places += [f"{file}:{number + 1}" for number in range(len(own))]
        included |= {line for line in own if line.startswith("#include")}
    return "\n".join(lines) + "\n", places


def check(build: Path, files: list[Path], flags: tuple[str, ...]) -> str:
    """The findings; empty if there are none."""

    def run(command: list[str]) -> str:
        done = subprocess.run(command, cwd=build, capture_output=True, text=True, check=False)
        return done.stdout + done.stderr or f"{command[0]} failed\n" if done.returncode != 0 else ""

    if len(files) == 1:
        return run([*TIDY, str(files[0]), "--", *flags, *FLAGS])
    text, places = join(files)
    with tempfile.TemporaryDirectory() as folder:
        # In a copy of their folder, with the settings that apply there.
        relative = files[0].parent.relative_to(Path.cwd())
        batch = folder / relative / "batch.cpp"
        batch.parent.mkdir(parents=True)
        for settings in (each / ".clang-tidy" for each in [relative, *relative.parents]):
            if settings.exists():
                shutil.copy(settings, folder / settings)
        batch.write_text(text, encoding="utf-8")
        findings = run([*TIDY, str(batch), "--", *flags, *FLAGS])
    return re.sub(rf"{re.escape(str(batch))}:(\d+)", lambda match: places[int(match[1]) - 1], findings)


def batches_of(build: Path, files: list[Path]) -> list[Batch]:
    """Each of the files is in one batch. The longest batch comes first."""
    left, batches = set(files), []
    for members, flags in units(build):
        wanted = [file for file in members if file in left]
        batches += [(wanted[first : first + BATCH_FILES], flags) for first in range(0, len(wanted), BATCH_FILES)]
        left -= set(wanted)
    # Another configuration compiles the rest.
    engine_flags = next(flags for members, flags in units(build) if members[0].is_relative_to(Path.cwd() / "engine"))
    for file in sorted(left):
        headers = subprocess.run(["clang++-22", "-M", *engine_flags, file], cwd=build, capture_output=True, check=False)
        if b"file not found" in headers.stderr:
            print(f"Leaving out {file.relative_to(Path.cwd())}: it needs a header that this build lacks.")
        else:
            batches.append(([file], engine_flags))
    return sorted(batches, key=lambda batch: -sum(file.stat().st_size for file in batch[0]))


def main() -> int:
    build, jobs = Path(sys.argv[1]).resolve(), int(sys.argv[2])
    batches = batches_of(build, [Path(name).resolve() for name in sys.argv[3:]])
    failed = False
    with ThreadPoolExecutor(jobs) as pool:
        for findings in pool.map(lambda batch: check(build, *batch), batches):
            print(findings, end="", flush=True)
            failed |= bool(findings)
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
