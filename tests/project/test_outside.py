"""Runs tools/run and the archive for a GPU, and builds examples/ with CMake, Meson and nvcc. .ci/run runs it."""

import os
import shutil
import subprocess
import unittest
from pathlib import Path

from installation import BUILD, CXX, MESON, PRIMES, ROOT, XOR, Installed, Outside, build_option

JOBS = str(len(os.sched_getaffinity(0)))
NVCC = shutil.which("nvcc") or shutil.which("/usr/local/cuda/bin/nvcc")
STAND_IN = BUILD / "tests/support/cuda/runtime"
needs_cuda = unittest.skipUnless(NVCC and STAND_IN.exists(), "the build has no CUDA")


class Checkout(Outside):
    def test_the_first_command_of_the_readme_runs_the_demo(self) -> None:
        self.assertRegex(self.output_of("tools/run", folder=ROOT), "(?i)cholesky")

    def test_with_arguments_it_runs_the_program(self) -> None:
        self.assertRegex(self.output_of("tools/run", "--version", folder=ROOT), r"^rwflow \d")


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


class MesonProject(Installed):
    def test_it_takes_the_flags_of_pkg_config(self) -> None:
        program = f"executable('primes', '{ROOT}/examples/primes.c', dependencies: dependency('rwflow'))"
        (self.folder / "meson.build").write_text(f"project('plain', 'c')\n{program}\n", encoding="utf-8")
        self.output_of(MESON, "setup", "built")
        self.output_of("ninja", "-C", "built")
        self.assertEqual(self.output_of(self.folder / "built/primes"), PRIMES)


@needs_cuda
class CudaProject(Installed):
    SUM = "The sum is 1049600\n"

    @classmethod
    def setUpClass(cls) -> None:
        super().setUpClass()
        cls.output_of(NVCC, "-std=c++20", "-c", ROOT / "examples/cuda/axpy.cu", *cls.pkg_config("--cflags", "rwflow"))
        twin = ROOT / "tests/project/axpy_twin.cpp"
        cls.output_of(*CXX, "-std=c++20", "-shared", "-fPIC", f"-I{ROOT}", twin, "-o", "twin.so")

    def link(self, *packages: str, options: tuple[str, ...] = ()) -> Path:
        self.output_of(NVCC, *options, "axpy.o", *self.pkg_config("--cflags", "--libs", *packages))
        return self.folder / "a.out"

    def on_stand_in(self, program: Path) -> str:
        """A static runtime is the real one, and finds no GPU."""
        variables = {"LD_LIBRARY_PATH": str(STAND_IN), "CUDA_VISIBLE_DEVICES": ""}
        variables["RWFLOW_STAND_IN_TWINS"] = str(self.folder / "twin.so")
        done = subprocess.run(program, env=self.environment | variables, capture_output=True, text=True, check=False)
        return done.stdout + done.stderr

    def check_own_runtime(self, program: Path) -> None:
        symbols = self.output_of("nm", program)
        self.assertRegex(symbols, r"(?m) [WtT] \w*take_own_launch_error\w*$")
        self.assertRegex(symbols, r"(?m) [tT] cudaGetLastError$")
        self.assertNotIn("cudaGetLastError", self.output_of("nm", "--dynamic", program))
        # The engine's runtime has seen no launch, so only the program's own knows that it failed.
        self.assertRegex(self.on_stand_in(program), r'operation "axpy" .* failed: .*cudaError')

    def test_nvcc_takes_the_flags_of_each_package(self) -> None:
        for package in sorted(file.stem for file in self.libraries.glob("pkgconfig/*.pc")):
            with self.subTest(package):
                self.assertEqual(self.on_stand_in(self.link(package, options=("-cudart", "shared"))), self.SUM)

    def test_with_its_default_runtime_a_launch_error_is_seen(self) -> None:
        self.check_own_runtime(self.link("rwflow"))

    def test_a_static_rwflow_shares_its_runtime_with_the_program(self) -> None:
        self.assertEqual(self.on_stand_in(self.link("rwflow-static")), self.SUM)

    def test_pkg_config_keeps_the_search_path_whole(self) -> None:
        (self.libraries / "other.pc").write_text("Name: o\nDescription: o\nVersion: 1\nLibs: -Xlinker -O1\n", "utf-8")
        packages = [file.stem for file in self.libraries.glob("pkgconfig/*.pc")]
        flags = " ".join(self.pkg_config("--static", "--libs", *packages, str(self.libraries / "other.pc")))
        self.assertEqual(flags.count("-rpath"), flags.count("-Xlinker -rpath"), flags)

    def test_without_cpp20_the_error_says_what_to_do(self) -> None:
        with self.assertRaisesRegex(AssertionError, "Compile with -std=c..20"):
            self.output_of(NVCC, ROOT / "examples/cuda/axpy.cu", *self.pkg_config("--cflags", "--libs", "rwflow"))

    def test_cmake_with_the_cuda_language(self) -> None:
        project = shutil.copytree(ROOT / "examples", self.folder / "examples")
        settings = [f"-DCMAKE_PREFIX_PATH={self.prefix}", f"-DCMAKE_CUDA_COMPILER={NVCC}"]
        self.output_of("cmake", "-G", "Ninja", "-S", project / "cuda", "-B", "built", *settings)
        self.output_of("cmake", "--build", "built")
        self.check_own_runtime(self.folder / "built/axpy")
        self.output_of("cmake", "built", "-DCMAKE_CUDA_RUNTIME_LIBRARY=Shared")
        self.output_of("cmake", "--build", "built")
        self.assertEqual(self.on_stand_in(self.folder / "built/axpy"), self.SUM)


@needs_cuda
class Archive(Outside):
    def test_it_starts_well_with_only_what_it_carries(self) -> None:
        self.output_of(ROOT / "tools/test-gpu", "--pack", "gpu.tar.gz")
        self.output_of("tar", "xf", "gpu.tar.gz")
        folder = self.folder / "rwflow-gpu"
        carried = {file.name for file in folder.rglob("*.so*")}
        for file in folder.rglob("*"):
            if file.is_file() and file.read_bytes().startswith(b"\x7fELF"):
                self.assertLessEqual(set(self.needs(file)), carried, file)
        # The suite has run these tests in full.
        command = [folder / "run", "--stand-in", "--seconds", "20"]
        done = subprocess.run(command, cwd=folder, env=self.environment, capture_output=True, text=True, check=False)
        self.assertRegex(done.stdout, r"(?m)^[1-9]\d* passed, 0 failed")


class MesonSubproject(Outside):
    def test_the_examples_run_on_the_engine_alone(self) -> None:
        project = shutil.copytree(ROOT / "examples", self.folder / "examples")
        for name in self.output_of("git", "ls-files", "-z", "-co", "--exclude-standard", folder=ROOT).split("\0"):
            if (ROOT / name).is_file():
                copy = project / "subprojects/rwflow" / name
                copy.parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(ROOT / name, copy)
        built = project / "build"
        # It is also the one build without the CUDA toolkit.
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
