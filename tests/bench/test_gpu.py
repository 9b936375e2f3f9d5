"""The `gpu` part of `rwflow bench`, on the stand-in. No test asserts a time."""

import json
import os
import subprocess
import unittest

CONTENDERS = {
    "chain": ["rwflow", "one_stream", "cuda_graph"],
    "independent": ["rwflow", "one_stream", "cuda_graph"],
    "temporaries": ["rwflow", "cudaMallocAsync"],
    "overlap": ["rwflow", "three_streams", "one_stream", "bound"],
}


class GpuPart(unittest.TestCase):
    def bench(self, *arguments: str, status: int = 0, **settings: str) -> str:
        command = [os.environ["RWFLOW_PROGRAM"], "bench", "--parts", "gpu", "--rounds", "1", "--workers", "2"]
        variables = {f"RWFLOW_STAND_IN_{name}": value for name, value in {"LEAKS": "1", **settings}.items()}
        done = subprocess.run([*command, *arguments], capture_output=True, text=True, env=os.environ | variables)
        self.assertEqual(done.returncode, status, done.stdout + done.stderr)
        return done.stdout

    def test_every_contender_gives_the_serial_result_and_no_target_is_judged(self) -> None:
        report = json.loads(self.bench("--json"))["gpu"]
        self.assertTrue(report["stand_in"])
        self.assertEqual({case: list(report[case]["times"]) for case in CONTENDERS}, CONTENDERS)
        times = report["chain"]["times"]
        added_ns = times["rwflow"]["median_ns"] - times["one_stream"]["median_ns"]
        self.assertAlmostEqual(report["chain"]["added_ns"], added_ns)
        self.assertIsNone(report["chain"]["meets_target"])
        self.assertIsNone(report["overlap"]["meets_target"])

    def test_a_lost_launch_fails_its_case_and_the_text_disowns_the_rest(self) -> None:
        text = self.bench(status=1, FAIL="cudaGraphLaunch:2:0")
        self.assertRegex(text, "chain failed: .*the graph gave a result that differs")
        self.assertIn("no GPU result", text)
        self.assertIn("(target: 90%)", text)

    def test_without_a_gpu_it_is_skipped_with_the_reason(self) -> None:
        self.assertRegex(self.bench(DRIVER="absent"), "GPU: skipped, since there is no NVIDIA driver.*\n.*1000 ns.*90%")
        self.assertIn("too old", json.loads(self.bench("--json", CAPABILITY="61"))["gpu"]["skipped"])


if __name__ == "__main__":
    unittest.main()
