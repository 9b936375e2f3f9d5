"""Who may include whom. Run by `meson test`, or directly."""

import os
import re
import shlex
import subprocess
import unittest
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
LIBRARY = ["engine", "storage", "mpi", "ops"]
# A layer may include itself and those before it.
LAYERS = [*LIBRARY, "examples", "tools", "tests"]
PUBLIC_FOLDERS = [ROOT / layer / "include" for layer in LIBRARY]
# Each part of the engine may include the parts before it.
ENGINE_PARTS = ["include", "base", "topology", "cuda", "graph", "run", "extension.hpp"]
ENGINE_PARTS += ["capture", "determinism", "observe", "api"]
# These, and all that lies outside the engine, get at cuda, graph and run only through extension.hpp.
EXTENSIONS = ["capture", "determinism", "observe"]
OPEN_TO_EXTENSIONS = ["include", "base", "topology", "extension.hpp"]
# Each part of the storage may include the parts before it.
STORAGE_PARTS = ["include", "pool", "disk", "regions", "residency", "devices", "blocks", "checked", "staging"]
STORAGE_PARTS += ["core", "capture", "api"]
# A folder or file, and a header that it may include besides.
EXCEPTIONS = [
    # The storage's part of a replay implements the interfaces in these two.
    ("storage/capture", "engine/capture/sequence.hpp"),
    ("storage/capture", "engine/capture/cuda_graph.hpp"),
    # The serial executor ranks operations with the threaded executor's queue.
    ("engine/determinism/serial_picker.cpp", "engine/run/work_queue.hpp"),
]
THIRD_PARTY = {"hwloc": r"hwloc[./]", "oneTBB": r"(oneapi/)?tbb[./]", "spdlog": r"spdlog/", "MPI": r"mpi\.h"}


def sources(*folders: Path) -> list[Path]:
    suffixes = {".cpp", ".hpp", ".h", ".cu", ".cuh"}
    return sorted(path for folder in folders for path in folder.rglob("*") if path.suffix in suffixes)


def includes(source: Path) -> list[str]:
    return re.findall(r'^\s*#\s*include\s*[<"]([^>"]+)[>"]', source.read_text(encoding="utf-8"), re.MULTILINE)


def locate(source: Path, name: str) -> Path | None:
    """The file of this project that `source` gets by including `name`, if any."""
    candidates = ((folder / name).resolve() for folder in [source.parent, ROOT, *PUBLIC_FOLDERS])
    return next((path for path in candidates if path.is_file() and path.is_relative_to(ROOT)), None)


def layer_of(path: Path) -> int:
    return LAYERS.index(path.relative_to(ROOT).parts[0])


def engine_part(path: Path) -> str | None:
    top, part, *_ = path.relative_to(ROOT).parts
    return part if top == "engine" else None


def links_into_engine(*folders: str) -> list[tuple[Path, Path]]:
    """Each source in the folders, with each header of the engine that it includes."""
    return [
        (source, target)
        for source in sources(*(ROOT / folder for folder in folders))
        for name in includes(source)
        if (target := locate(source, name)) and engine_part(target)
    ]


def is_public(path: Path | None) -> bool:
    return path is not None and any(path.is_relative_to(folder) for folder in PUBLIC_FOLDERS)


def is_standard(name: str) -> bool:
    return re.fullmatch("[a-z_]+", name) is not None


class Layering(unittest.TestCase):
    def test_includes_point_one_way(self) -> None:
        links = [
            (source, target)
            for source in sources(*(ROOT / layer for layer in LAYERS))
            for name in includes(source)
            if (target := locate(source, name))
        ]
        self.assertTrue(links)
        upward = [f"{source} includes {target}" for source, target in links if layer_of(target) > layer_of(source)]
        self.assertEqual(upward, [])

    def test_the_parts_of_the_engine_include_one_way(self) -> None:
        self.assertEqual({engine_part(path) for path in sources(ROOT / "engine")}, set(ENGINE_PARTS))
        upward = [
            f"{source} includes {target}"
            for source, target in links_into_engine("engine")
            if ENGINE_PARTS.index(str(engine_part(target))) > ENGINE_PARTS.index(str(engine_part(source)))
        ]
        self.assertEqual(upward, [])

    def test_the_parts_of_the_storage_include_one_way(self) -> None:
        storage = ROOT / "storage"
        parts = {path: path.relative_to(storage).parts[0] for path in sources(storage)}
        self.assertEqual(set(parts.values()), set(STORAGE_PARTS))
        upward = [
            f"{source} includes {target}"
            for source, part in parts.items()
            for name in includes(source)
            if (target := locate(source, name)) and target in parts
            if STORAGE_PARTS.index(parts[target]) > STORAGE_PARTS.index(part)
        ]
        self.assertEqual(upward, [])

    def test_extensions_reach_the_core_through_the_extension_header(self) -> None:
        folders = [*(f"engine/{part}" for part in EXTENSIONS), "storage", "mpi", "ops", "bindings"]
        beyond = [
            (source, target)
            for source, target in links_into_engine(*folders)
            if engine_part(target) not in [*OPEN_TO_EXTENSIONS, engine_part(source)]
        ]
        direct = [
            f"{source} includes {target}"
            for source, target in beyond
            if not any(source.is_relative_to(ROOT / user) and target == ROOT / header for user, header in EXCEPTIONS)
        ]
        self.assertEqual(direct, [])

    def test_public_headers_include_only_public_and_standard_headers(self) -> None:
        leaks = [
            f"{header} includes {name}"
            for header in sources(*PUBLIC_FOLDERS)
            for name in includes(header)
            if not is_standard(name) and not is_public(locate(header, name))
        ]
        self.assertEqual(leaks, [])

    def test_each_third_party_library_is_included_in_one_file(self) -> None:
        for library, pattern in THIRD_PARTY.items():
            with self.subTest(library):
                users = [
                    str(source)
                    for source in sources(*(ROOT / layer for layer in LIBRARY))
                    if any(re.match(pattern, name) for name in includes(source))
                ]
                self.assertEqual(len(users), 1, users)

    def test_each_public_header_compiles_on_its_own(self) -> None:
        headers = sources(*PUBLIC_FOLDERS)
        self.assertTrue(headers)
        command = [*shlex.split(os.environ.get("CXX", "c++")), "-std=c++20", "-fsyntax-only", "-xc++", "-"]
        command += ["-Wall", "-Wextra", "-Wpedantic", "-Werror", *(f"-I{folder}" for folder in PUBLIC_FOLDERS)]
        for header in headers:
            with self.subTest(header.name):
                # Twice, which also needs its guard.
                text = f'#include "{header}"\n' * 2
                compiled = subprocess.run(command, input=text, capture_output=True, text=True, check=False)
                self.assertEqual(compiled.returncode, 0, compiled.stderr)

    def test_no_two_headers_of_the_library_define_one_name(self) -> None:
        # Apart, both would compile, and the linker would mix up their members.
        headers = [path for path in sources(*(ROOT / layer for layer in LIBRARY)) if path.suffix == ".hpp"]
        headers = [path for path in headers if "cuda.h" not in includes(path)]  # The toolkit may be absent.
        command = [*shlex.split(os.environ.get("CXX", "c++")), "-std=c++20", "-fsyntax-only", "-xc++", "-"]
        command += [f"-I{folder}" for folder in [ROOT, *PUBLIC_FOLDERS]]
        text = "".join(f'#include "{header}"\n' for header in headers)
        compiled = subprocess.run(command, input=text, capture_output=True, text=True, check=False)
        self.assertEqual(compiled.returncode, 0, compiled.stderr)


if __name__ == "__main__":
    unittest.main()
