"""Installs the build in RWFLOW_BUILD_DIR into a temporary folder, where a test then acts as a user."""

import json
import os
import re
import shlex
import subprocess
import tempfile
import unittest
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("RWFLOW_BUILD_DIR", ROOT / "build")).resolve()
MESON = os.environ.get("MESON", "meson")
CC = shlex.split(os.environ.get("CC", "cc"))
CXX = shlex.split(os.environ.get("CXX", "c++"))
PRIMES = "78498 primes\n"
XOR = "0 xor 0 = 0\n0 xor 1 = 1\n1 xor 0 = 1\n1 xor 1 = 0\n"


def build_option(name: str) -> str:
    options = json.loads((BUILD / "meson-info/intro-buildoptions.json").read_text(encoding="utf-8"))
    return next(option["value"] for option in options if option["name"] == name)


class Outside(unittest.TestCase):
    """Its tests share `folder`."""

    folder: Path
    environment: dict[str, str]

    @classmethod
    def setUpClass(cls) -> None:
        temporary = tempfile.TemporaryDirectory(prefix="rwflow-outside-")
        cls.addClassCleanup(temporary.cleanup)
        cls.folder = Path(temporary.name)
        # Meson points LD_LIBRARY_PATH at the build tree, where a user has no library.
        cls.environment = {name: value for name, value in os.environ.items() if name != "LD_LIBRARY_PATH"}

    @classmethod
    def output_of(cls, *command: str | Path, folder: Path | None = None) -> str:
        done = subprocess.run(
            command, cwd=folder or cls.folder, env=cls.environment, capture_output=True, text=True, check=False
        )
        if done.returncode != 0:
            raise AssertionError(f"{shlex.join(map(str, command))} gave {done.returncode}\n{done.stdout}{done.stderr}")
        return done.stdout

    @classmethod
    def needs(cls, binary: Path) -> list[str]:
        return re.findall(r"NEEDED\s+(\S+)", cls.output_of("objdump", "-p", binary))


class Installed(Outside):
    prefix: Path
    libraries: Path

    @classmethod
    def setUpClass(cls) -> None:
        super().setUpClass()
        stage = cls.folder / "stage"
        cls.output_of(MESON, "install", "-C", BUILD, "--no-rebuild", "--destdir", stage)
        cls.prefix = stage / Path(build_option("prefix")).relative_to("/")
        cls.libraries = cls.prefix / build_option("libdir")

        # This is the one line in which --prefix would differ from --destdir.
        for description in (cls.libraries / "pkgconfig").iterdir():
            description.write_text(re.sub("(?m)^prefix=.*", f"prefix={cls.prefix}", description.read_text()))
        search_path = [str(cls.libraries / "pkgconfig"), *filter(None, [os.environ.get("PKG_CONFIG_PATH")])]
        cls.environment["PKG_CONFIG_PATH"] = os.pathsep.join(search_path)

    @classmethod
    def pkg_config(cls, *arguments: str) -> list[str]:
        return shlex.split(cls.output_of("pkg-config", *arguments))
