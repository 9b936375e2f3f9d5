"""How kernels are rebuilt, and how tools/test-gpu runs a test.

Usage: test_cuda_tooling.py BUILD_DIR GPU_TEST STAND_IN_DIR
"""

import os
import re
import subprocess
import sys
import unittest
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD, PROGRAM, STAND_IN = (Path(argument).resolve() for argument in sys.argv[1:4])
ONE_FILE = (PROGRAM, "--filenames-as-tags", "[#stand_in_test]")


def output_of(*command: str | Path, **variables: str) -> str:
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, env=os.environ | variables, check=True).stdout


class Rebuilding(unittest.TestCase):
    def test_ninja_knows_the_headers_of_a_kernel(self) -> None:
        targets = output_of("ninja", "-C", BUILD, "-t", "targets", "all")
        kernel_object = re.search(r"^(\S+/test_kernels\.cu\.o):", targets, re.MULTILINE)[1]
        heading, *paths = output_of("ninja", "-C", BUILD, "-t", "deps", kernel_object).splitlines()
        self.assertIn("(VALID)", heading)
        known = {(BUILD / path.strip()).resolve() for path in paths}
        self.assertIn(ROOT / "tests/support/cuda/test_kernels.hpp", known)


class OnDevice(unittest.TestCase):
    def wrapped(self, *arguments: str | Path, **variables: str) -> str:
        return output_of(sys.executable, ROOT / "tests/support/cuda/on_device.py", *arguments, **variables)

    def test_the_stand_in_leaves_the_search_path(self) -> None:
        variables = {"LD_LIBRARY_PATH": f"{STAND_IN}:/opt/lib:{STAND_IN}/", "RWFLOW_STAND_IN_DIR": str(STAND_IN)}
        shown = self.wrapped("sh", "-c", "echo $LD_LIBRARY_PATH $RWFLOW_STAND_IN_DIR", **variables)
        self.assertEqual(shown, "/opt/lib\n")

    def test_a_sticky_case_has_its_own_process(self) -> None:
        # Without RWFLOW_STAND_IN_DIR, the stand-in plays the device.
        shown = self.wrapped(*ONE_FILE, "--rng-seed", "1", LD_LIBRARY_PATH=str(STAND_IN))
        self.assertEqual(re.findall(r"All tests passed .* in (\d+) test", shown), ["3", "1"])

    def test_the_sanitizer_gets_no_sticky_case(self) -> None:
        (command,) = self.wrapped("--sanitizer", "echo", *ONE_FILE).splitlines()
        self.assertIn(f"{PROGRAM} [#stand_in_test]~[sticky]~[stand-in]", command)

    def test_a_failure_is_passed_on(self) -> None:
        with self.assertRaises(subprocess.CalledProcessError):
            self.wrapped("false")
        with self.assertRaises(subprocess.CalledProcessError):
            self.wrapped(*ONE_FILE, LD_LIBRARY_PATH=str(STAND_IN), RWFLOW_STAND_IN_SEED="no number")


if __name__ == "__main__":
    unittest.main(argv=sys.argv[:1])
