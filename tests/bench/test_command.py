"""`rwflow bench`, with its real drivers and with scripts in their place. No test asserts a time."""

import json
import os
import shutil
import subprocess
import tempfile
import unittest
from pathlib import Path
from typing import Any

PROGRAM = Path(os.environ["RWFLOW_PROGRAM"])
PATTERNS = ["chain", "wide", "fanout", "stencil", "random", "cholesky", "roundtrip", "metg"]


class BenchTest(unittest.TestCase):
    program = PROGRAM

    def bench(self, arguments: str, status: int = 0) -> subprocess.CompletedProcess[str]:
        done = subprocess.run([self.program, "bench", *arguments.split()], capture_output=True, text=True, check=False)
        self.assertEqual(done.returncode, status, done.stdout + done.stderr)
        return done

    def bench_json(self, arguments: str, status: int = 0) -> dict[str, Any]:
        return json.loads(self.bench(f"{arguments} --json", status).stdout)


class RealDrivers(BenchTest):
    def test_every_runtime_at_hand_gives_the_serial_result_on_every_pattern(self) -> None:
        report = self.bench_json(f"--parts {','.join(PATTERNS)} --ops 500 --rounds 1 --workers 1")
        self.assertEqual(report["failures"], [])
        self.assertEqual(list(report["patterns"]), PATTERNS)
        built = {path.name.removeprefix("bench-") for path in PROGRAM.parent.glob("bench/bench-*") if not path.suffix}
        runtimes = {name for name in built if not name.startswith("alloc-")} - {"long-chain", "gpu"}
        self.assertEqual(set(report["runtimes"]), runtimes)
        for pattern, row in report["patterns"].items():
            left_out = {"libgomp", "libomp", "tbb"} if pattern == "roundtrip" else set()
            self.assertEqual(set(row["times"]), set(report["runtimes"]) - left_out)

    def test_they_also_do_in_parallel(self) -> None:
        report = self.bench_json("--parts fanout,stencil,random,cholesky --ops 500 --rounds 1 --workers 2")
        self.assertEqual(report["failures"], [])

    @unittest.skipUnless(os.environ["RWFLOW_SANITIZERS"] == "none", "a sanitizer's own memory would count")
    def test_a_chain_of_ten_million_fits_in_64_megabytes(self) -> None:
        memory = self.bench_json("--parts memory --workers 2 --timeout 120")["memory"]
        self.assertEqual(memory["ops"], 10_000_000)
        self.assertLess(memory["peak_bytes"], 64_000_000)
        self.assertLess(memory["failing_peak_bytes"], 64_000_000)

    def test_bad_usage_is_named(self) -> None:
        for arguments, message in [
            ("--parts chain,chian", '--parts names "chian". Choose from chain, wide'),
            ("--parts chain,", '--parts names ""'),
            ("--peers openmp", '--peers names "openmp". Choose from libgomp'),
            ("--rounds 0", '--rounds is "0"'),
        ]:
            with self.subTest(arguments):
                self.assertIn(message, self.bench(arguments, status=2).stderr)


class ScriptedDrivers(BenchTest):
    def setUp(self) -> None:
        temporary = tempfile.TemporaryDirectory(prefix="rwflow-bench-test-")
        self.addCleanup(temporary.cleanup)
        self.folder = Path(temporary.name)
        self.program = Path(shutil.copy(PROGRAM, self.folder))
        (self.folder / "bench").mkdir()
        self.driver("rwflow", "echo result 100")

    def driver(self, name: str, script: str) -> None:
        """The script gets the pattern, the operations and the workers as $1, $2 and $3."""
        path = self.folder / "bench" / f"bench-{name}"
        path.write_text(f'#!/bin/sh\n[ "$1" = version ] && echo result {name} 1.0 && exit\n{script}\n')
        path.chmod(0o755)

    def test_medians_spreads_and_ratios(self) -> None:
        # One slow round in three, which must not move the median.
        self.driver("libgomp", 'echo >>"$0.runs"; [ "$(wc -l <"$0.runs")" = 2 ] && echo result 800 || echo result 400')
        self.driver("starpu", "echo chatter; echo result $((500 * $3))")
        self.driver("tbb", "echo result 200")
        row = self.bench_json("--parts chain --rounds 3 --workers 2")["patterns"]["chain"]
        self.assertEqual(
            row["times"]["libgomp"], {"median_ns": 400, "spread": 0.5, "samples_ns": [400, 800, 400], "workers": 2}
        )
        self.assertEqual((row["times"]["starpu"]["median_ns"], row["times"]["starpu"]["workers"]), (500, 1))
        self.assertEqual(row["best_tracking_peer"], {"peer": "libgomp", "ratio": 0.25})
        self.assertEqual(row["best_peer"], {"peer": "tbb", "ratio": 0.5})
        text = self.bench("--parts chain --rounds 3 --workers 2").stdout
        self.assertRegex(text, r"\nchain +100 ±0% +400 ±0% +500 ±0% +200 ±0% +0.25 +0.50\n")

    def test_rounds_are_interleaved(self) -> None:
        log = self.folder / "log"
        for name in ["rwflow", "tbb"]:
            self.driver(name, f'echo "{name}:$1" >>"{log}"; echo result 1')
        self.bench("--parts chain,wide --rounds 2")
        expected = "rwflow:chain tbb:chain rwflow:wide tbb:wide tbb:chain rwflow:chain tbb:wide rwflow:wide"
        self.assertEqual(log.read_text().split(), expected.split())

    def test_a_missing_peer_is_named_with_its_package(self) -> None:
        self.assertRegex(self.bench("--parts chain").stdout, "Left out starpu: .*apt-get install libstarpu-dev")
        self.assertEqual(list(self.bench_json("--parts chain --peers tbb")["left_out"]), ["tbb"])
        self.assertEqual(self.bench_json("--parts chain --peers none")["left_out"], {})

    def test_a_peer_that_cannot_start_is_left_out(self) -> None:
        self.driver("tbb", "echo result 1")
        (self.folder / "bench/bench-tbb").chmod(0o644)
        self.assertIn("Permission denied", self.bench_json("--parts chain")["left_out"]["tbb"])

    def test_a_failing_peer_is_reported_and_the_others_go_on(self) -> None:
        self.driver("libgomp", "echo result 400")
        for script, reason in [
            ("echo result 1; kill -KILL $$", "crashed (Killed)"),
            ("exec sleep 60", "did not finish in 1 s"),
            ("echo wrong results >&2; exit 1", 'exited with status 1: "wrong results"'),
            ("true", "gave no result"),
            ("echo result soon", 'gave "soon"'),
        ]:
            with self.subTest(script):
                self.driver("tbb", script)
                report = self.bench_json("--parts chain --timeout 1")
                [failure] = report["failures"]
                self.assertEqual((failure["runtime"], failure["pattern"]), ("tbb", "chain"))
                self.assertIn(reason, failure["reason"])
                self.assertEqual(report["patterns"]["chain"]["best_peer"]["peer"], "libgomp")

    def test_a_metg_that_is_never_reached_has_no_figure(self) -> None:
        self.driver("tbb", "echo result inf")
        row = self.bench_json("--parts metg")["patterns"]["metg"]
        self.assertIsNone(row["times"]["tbb"]["median_ns"])
        self.assertIsNone(row["best_peer"])
        self.assertRegex(self.bench("--parts metg").stdout, r"\nmetg +100 ±0% +never")

    def test_a_failure_of_rwflow_fails_the_command(self) -> None:
        self.driver("rwflow", "exit 1")
        done = self.bench("--parts wide", status=1)
        self.assertIn("rwflow on wide", done.stderr)
        self.assertRegex(done.stdout, r"\nwide +failed")

    def test_too_much_memory_fails_the_command(self) -> None:
        self.driver("long-chain", '[ "$1" = fail ] && echo result 64000000 || echo result 5000000')
        self.assertIn("the first one fails: it needs more memory", self.bench("--parts memory", status=1).stderr)

    def test_a_missing_driver_of_our_own_says_how_to_build_it(self) -> None:
        (self.folder / "bench/bench-rwflow").unlink()
        self.assertIn("tools/run bench", self.bench("--parts chain", status=1).stderr)


if __name__ == "__main__":
    unittest.main()
