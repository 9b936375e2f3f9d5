"""`rwflow run --device cuda:N`, on the stand-in or on a real GPU."""

import json
import os
import tempfile
import unittest
from pathlib import Path

from program import ProgramTest, rwflow

STAND_IN = os.environ.get("RWFLOW_STAND_IN_DIR")
# Five tiles a side, the last of them short.
RUN = ["run", "--size", "1100", "--workers", "2"]


class OnAnyGpu(ProgramTest):
    def test_the_factor_is_right_and_the_graph_is_that_of_the_cpu(self) -> None:
        on_cpu = self.succeed(*RUN, "--device", "cpu")
        self.assertEqual(on_cpu["device"], "cpu")
        for seed, schedule in enumerate([{}, {}, {"RWFLOW_SCHEDULE": "serial"}]):
            with self.subTest(seed=seed, **schedule):
                settings = {"RWFLOW_STAND_IN_SEED": str(seed), "RWFLOW_STAND_IN_LEAKS": "1", **schedule}
                report = self.succeed(*RUN, "--device", "cuda", **settings)
                self.assertEqual(report["device"], "cuda:0")
                self.assertTrue(report["matches_serial"])
                self.assertLess(report["residual"], report["residual_limit"])
                self.assertEqual((report["ops"], report["edges"]), (on_cpu["ops"], on_cpu["edges"]))
                if STAND_IN:
                    self.assertEqual(report["factor_digest"], on_cpu["factor_digest"])

    def test_only_a_run_on_a_gpu_loads_cublas(self) -> None:
        for device, loads in [("cpu", False), ("cuda:0", True)]:
            process = rwflow("run", "--size", "1", "--device", device, LD_DEBUG="files")
            self.assertEqual(process.returncode, 0)
            self.assertEqual(b"libcublas" in process.stderr, loads)


@unittest.skipUnless(STAND_IN, "needs the stand-in")
class OnTheStandIn(ProgramTest):
    def failure(self, *arguments: str, **variables: str) -> str:
        process = rwflow(*RUN, "--device", *arguments, "--json", RWFLOW_STAND_IN_LEAKS="1", **variables)
        self.assertEqual(process.returncode, 1, process.stderr)
        return json.loads(process.stdout)["error"]

    def test_the_text_names_the_gpu(self) -> None:
        text = rwflow("run", "--size", "300", "--device", "cuda:1").stdout.decode()
        self.assertIn("cuBLAS on cuda:1 (rwflow stand-in)", text)
        self.assertRegex(text, "matches serial +yes")

    def test_a_gpu_that_cannot_be_used_says_what_to_do(self) -> None:
        self.assertIn("there is no NVIDIA driver. Install", self.failure("cuda:0", RWFLOW_STAND_IN_DRIVER="absent"))
        self.assertIn("Give cuda:0 to cuda:1", self.failure("cuda:2"))

    def test_a_failed_routine_is_named(self) -> None:
        for fault in ["cublasDgemm:3:701", "cublasDgemm:3:700:sticky"]:
            with self.subTest(fault):
                self.assertIn("gemm (", self.failure("cuda:0", RWFLOW_STAND_IN_FAIL=fault))

    def test_a_lost_kernel_fails_the_check(self) -> None:
        self.assertIn("the factor is wrong", self.failure("cuda:0", RWFLOW_STAND_IN_FAIL="cublasDgemm:3:0"))

    def test_without_a_usable_cublas_the_cpu_still_runs(self) -> None:
        with tempfile.TemporaryDirectory() as folder:
            for library in Path(STAND_IN).glob("libcu*.so.*[0-9]"):
                Path(folder, library.name).write_bytes(b"" if "cublas" in library.name else library.read_bytes())
            path = f"{folder}:{os.environ['LD_LIBRARY_PATH']}"
            self.succeed("run", "--size", "300", LD_LIBRARY_PATH=path)
            self.assertRegex(self.failure("cuda:0", LD_LIBRARY_PATH=path), "cannot load cuBLAS: .* Install libcublas")


if __name__ == "__main__":
    unittest.main()
