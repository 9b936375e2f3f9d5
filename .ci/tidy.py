"""Runs clang-tidy on source files, several in one translation unit.

Usage, from the project's root: tidy.py BUILD_FOLDER JOBS FILE...

Most of clang-tidy's time goes into the standard headers and Catch2's, which a batch reads once. A batch is the text of
its files, one after the other, so that checks which look only at the main file still see all. Files that do not compile
together are split up.
"""

import json
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

MOST_IN_BATCH = 12
# With clang-diagnostic-*, this also holds the code to clang's own warnings.
TIDY = ["clang-tidy-14", "--quiet", "--checks=clang-diagnostic-*"]
FLAGS = ["-Wno-unknown-warning-option", "-fno-caret-diagnostics", "-fno-color-diagnostics"]
# The analyzer spends its whole allowance on any function that uses a container. This is a fifth of the default.
FLAGS += ["-Xclang", "-analyzer-config", "-Xclang", "max-nodes=45000"]


def flags_by_file(build: Path) -> dict[Path, tuple[str, ...]]:
    """The flags that decide what a file means, without those that name its target."""
    found: dict[Path, tuple[str, ...]] = {}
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
        found |= {file.resolve(): flags for file in files}
    return found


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
        if run(["clang++-14", "-fsyntax-only", *flags, *FLAGS, str(batch)]):
            half = len(files) // 2
            return check(build, files[:half], flags) + check(build, files[half:], flags)
        findings = run([*TIDY, str(batch), "--", *flags, *FLAGS])
    return re.sub(rf"{re.escape(str(batch))}:(\d+)", lambda match: places[int(match[1]) - 1], findings)


def main() -> int:
    build, jobs = Path(sys.argv[1]).resolve(), int(sys.argv[2])
    known = flags_by_file(build)
    groups: dict[tuple[Path, tuple[str, ...]], list[Path]] = {}
    for file in (Path(name).resolve() for name in sys.argv[3:]):
        if file not in known:  # Another configuration compiles it.
            known[file] = known[Path("engine/api/handles.cpp").resolve()]
            headers = subprocess.run(
                ["clang++-14", "-M", *known[file], file], cwd=build, capture_output=True, check=False
            )
            if b"file not found" in headers.stderr:
                print(f"Leaving out {file.relative_to(Path.cwd())}: it needs a header that this build lacks.")
                continue
        # Macros would reach the files after it, and Highway includes a file by its name.
        alone = re.search(r"^#define|^int main", file.read_text(encoding="utf-8"), re.MULTILINE)
        groups.setdefault((file if alone else file.parent, known[file]), []).append(file)
    batches = [
        (files[start : start + MOST_IN_BATCH], flags)
        for (_, flags), files in groups.items()
        for start in range(0, len(files), MOST_IN_BATCH)
    ]
    batches.sort(key=lambda batch: -len(batch[0]))
    failed = False
    with ThreadPoolExecutor(jobs) as pool:
        for findings in pool.map(lambda batch: check(build, *batch), batches):
            print(findings, end="", flush=True)
            failed |= bool(findings)
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
