"""Installs rwflow, and uses it from outside the checkout as its README says. Run by `meson test`."""

import json
import os
import re
import shlex
import subprocess
import tempfile
import unittest
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ["RWFLOW_BUILD_DIR"])
BUILD_OPTIONS = {
    option["name"]: option["value"] for option in json.loads((BUILD / "meson-info/intro-buildoptions.json").read_text())
}


def example_in(page: str) -> tuple[str, str]:
    """The first C++ block of the page, and the first text block after it."""
    text = (ROOT / page).read_text(encoding="utf-8")
    match = re.search(r"^```cpp\n(.*?)^```$.*?^```text\n(.*?)^```$", text, re.MULTILINE | re.DOTALL)
    assert match, f"{page} needs a ```cpp block, and after it a ```text block with its output"
    return match[1], match[2]


class Installation(unittest.TestCase):
    def setUp(self) -> None:
        temporary = tempfile.TemporaryDirectory(prefix="rwflow-install-")
        self.addCleanup(temporary.cleanup)
        self.folder = Path(temporary.name)
        # Meson points LD_LIBRARY_PATH at the build tree, where a user has no library.
        self.environment = {name: value for name, value in os.environ.items() if name != "LD_LIBRARY_PATH"}

        stage = self.folder / "stage"
        self.output_of(os.environ["MESON"], "install", "-C", BUILD, "--no-rebuild", "--destdir", stage)
        self.prefix = stage / Path(BUILD_OPTIONS["prefix"]).relative_to("/")

        # This is the one line in which --prefix would differ from --destdir.
        for description in stage.rglob("rwflow*.pc"):
            description.write_text(re.sub("(?m)^prefix=.*", f"prefix={self.prefix}", description.read_text()))
        search_path = [str(description.parent), *filter(None, [os.environ.get("PKG_CONFIG_PATH")])]
        self.environment["PKG_CONFIG_PATH"] = os.pathsep.join(search_path)

    def output_of(self, *command: str | Path) -> str:
        done = subprocess.run(
            command, cwd=self.folder, env=self.environment, capture_output=True, text=True, check=False
        )
        self.assertEqual(done.returncode, 0, f"{shlex.join(map(str, command))}\n{done.stdout}{done.stderr}")
        return done.stdout

    def build_and_run(self, source: str, *, static: bool, package: str = "rwflow") -> str:
        (self.folder / "main.cpp").write_text(source, encoding="utf-8")
        flags = self.output_of("pkg-config", *(["--static"] if static else []), "--cflags", "--libs", package)
        self.output_of(*shlex.split(os.environ["CXX"]), "-std=c++20", "main.cpp", *shlex.split(flags))
        program = self.folder / "a.out"
        self.assertEqual(f"lib{package}.so".encode() not in program.read_bytes(), static)
        return self.output_of(program)

    def check_examples(self, *, static: bool) -> None:
        self.build_and_run((ROOT / "examples/core_api.cpp").read_text(encoding="utf-8"), static=static)
        source, expected_output = example_in("README.md")
        self.assertEqual(self.build_and_run(source, static=static), expected_output)
        if BUILD_OPTIONS["ops"]:
            source, expected_output = example_in("docs/arrays.md")
            self.assertEqual(self.build_and_run(source, static=static, package="rwflow-ops"), expected_output)

    def test_the_engine_needs_nothing_of_the_operators(self) -> None:
        flags = self.output_of("pkg-config", "--static", "--libs", "rwflow")
        self.assertNotRegex(flags, "-l(rwflow-ops|hwy|openblas)")

    def test_programs_link_the_shared_library(self) -> None:
        self.check_examples(static=False)

    def test_programs_link_the_static_library(self) -> None:
        for library in list(self.prefix.rglob("librwflow*.so*")):  # The linker would prefer it.
            library.unlink()
        self.check_examples(static=True)

    @unittest.skipUnless(BUILD_OPTIONS["tools"], "the program is not built")
    def test_the_installed_program_finds_its_drivers(self) -> None:
        program = self.prefix / BUILD_OPTIONS["bindir"] / "rwflow"
        arguments = ["bench", "--parts", "chain", "--ops", "100", "--rounds", "1", "--json"]
        installed = json.loads(self.output_of(program, *arguments))
        built = json.loads(self.output_of(BUILD / "tools/rwflow", *arguments))
        self.assertIn("rwflow", installed["patterns"]["chain"]["times"])
        self.assertEqual(installed["runtimes"], built["runtimes"])


if __name__ == "__main__":
    unittest.main()
