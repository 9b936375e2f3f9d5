"""Runs tools/run, and builds a copy of examples/ with CMake and with Meson. .ci/run runs it, not `meson test`."""

import os
import shutil
import unittest

from installation import MESON, PRIMES, ROOT, XOR, Installed, Outside, build_option

JOBS = str(len(os.sched_getaffinity(0)))


class Checkout(Outside):
    def test_the_first_command_of_the_readme_runs_the_demo(self) -> None:
        self.assertRegex(self.output_of("tools/run", folder=ROOT), "(?i)cholesky")


class CMakeProject(Installed):
    def configure(self, name: str) -> None:
        self.output_of("cmake", "-G", "Ninja", "-S", name, "-B", f"{name}/build", f"-DCMAKE_PREFIX_PATH={self.prefix}")

    def test_the_examples_run(self) -> None:
        built = shutil.copytree(ROOT / "examples", self.folder / "examples") / "build"
        self.configure("examples")
        self.output_of("cmake", "--build", built, "-j", JOBS)
        self.assertEqual(self.output_of(built / "framework"), XOR)
        self.assertEqual(self.output_of(built / "primes"), PRIMES)
        self.assertIn("librwflow.so.0", self.needs(built / "framework"))
        self.assertNotIn("librwflow.so.0", self.needs(built / "primes"))
        if build_option("ops"):
            self.assertEqual(self.output_of(built / "arrays"), self.output_of(built / "arrays_static"))
            self.assertIn("librwflow-ops.so.0", self.needs(built / "arrays"))
            self.assertNotRegex(" ".join(self.needs(built / "arrays_static")), "rwflow")

    def write_project(self, name: str, *lines: str) -> None:
        (self.folder / name).mkdir()
        text = "\n".join(["cmake_minimum_required(VERSION 3.16)", *lines, ""])
        (self.folder / name / "CMakeLists.txt").write_text(text, encoding="utf-8")

    def test_a_project_in_c_alone_may_find_it_twice(self) -> None:
        self.write_project(
            "plain",
            "project(plain C)",
            *["find_package(rwflow REQUIRED)"] * 2,
            f'add_executable(primes "{ROOT}/examples/primes.c")',
            "target_link_libraries(primes rwflow::rwflow_static)",
        )
        self.configure("plain")
        self.output_of("cmake", "--build", "plain/build")
        self.assertEqual(self.output_of(self.folder / "plain/build/primes"), PRIMES)

    def test_what_it_cannot_give_is_refused(self) -> None:
        for name, request, complaint in [("newer", "99", 'version "99"'), ("other", "COMPONENTS x", "no component x")]:
            self.write_project(name, "project(refused C)", f"find_package(rwflow {request} REQUIRED)")
            with self.assertRaises(AssertionError) as refusal:
                self.configure(name)
            self.assertIn(complaint, " ".join(str(refusal.exception).split()))


class MesonSubproject(Outside):
    def test_the_examples_run_on_the_engine_alone(self) -> None:
        project = shutil.copytree(ROOT / "examples", self.folder / "examples")
        for name in self.output_of("git", "ls-files", "-z", "-co", "--exclude-standard", folder=ROOT).split("\0"):
            if (ROOT / name).is_file():
                copy = project / "subprojects/rwflow" / name
                copy.parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(ROOT / name, copy)
        built = project / "build"
        # It is also the one build that compiles each file apart, and without the CUDA toolkit.
        options = ["--buildtype=plain", "--force-fallback-for=rwflow", "-Drwflow:cuda=disabled"]
        self.output_of(MESON, "setup", built, project, *options)
        self.output_of("ninja", "-C", built, "-j", JOBS, "-k", "0")
        self.assertEqual(self.output_of(built / "framework"), XOR)
        self.assertEqual(self.output_of(built / "primes"), PRIMES)
        self.assertIn("librwflow.so.0", self.needs(built / "framework"))
        self.assertNotIn("librwflow.so.0", self.needs(built / "primes"))
        self.assertNotRegex((built / "build.ninja").read_text(encoding="utf-8"), "openblas|cudart|hwy|rwflow-(ops|mpi)")


if __name__ == "__main__":
    unittest.main()
