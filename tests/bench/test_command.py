"""`rwflow bench`, with its real drivers and with scripts in their place. No test asserts a time."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

PROGRAM = Path(os.environ["RWFLOW_PROGRAM"])
PATTERNS = ["chain", "wide", "fanout", "stencil", "random", "cholesky", "eager", "roundtrip", "wakeup", "metg"]
SCALING = ["crowding", "idle", "lifetime", "growth", "latency", "pushers", "shards", "sharing", "views"]
SCALING += ["piles", "footprint", "backlog", "recursion", "suspended", "heat", "gradients"]
UPDATE = Path(__file__).resolve().parents[2] / "tools/bench/page/update.py"
OWN = {"rwflow", "rwflow-buffers"}
OTHER_DRIVERS = {"long-chain", "gpu", "gpu-share", "programs", "scaling", "tracing", "traffic"}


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
        report = self.bench_json(f"--parts {','.join(PATTERNS)} --ops 500 --rounds 1 --workers 1 --timeout 120")
        self.assertEqual(report["failures"], [])
        self.assertEqual(list(report["patterns"]), PATTERNS)
        built = {path.name.removeprefix("bench-") for path in PROGRAM.parent.glob("bench/bench-*") if not path.suffix}
        runtimes = {name for name in built if not name.startswith(("alloc-", "factor-"))} - OTHER_DRIVERS
        self.assertEqual(set(report["runtimes"]), runtimes)
        for pattern, row in report["patterns"].items():
            left_out = {"libgomp", "libomp", "tbb"} if pattern in ("roundtrip", "wakeup") else set()
            self.assertEqual(set(row["times"]), OWN if pattern == "eager" else runtimes - left_out)

    def test_they_also_do_in_parallel(self) -> None:
        report = self.bench_json(
            "--parts fanout,stencil,random,cholesky,eager --ops 500 --rounds 1 --workers 2 --timeout 120"
        )
        self.assertEqual(report["failures"], [])

    def test_a_captured_graph_gives_the_serial_result_each_time(self) -> None:
        report = self.bench_json("--parts captured --ops 500 --rounds 1 --workers 2 --timeout 120")
        self.assertEqual(report["failures"], [])
        self.assertEqual(list(report["patterns"]), [f"captured-{name}" for name in PATTERNS[:6]])
        for row in report["patterns"].values():
            self.assertEqual(set(row["times"]), set(report["runtimes"]) & {*OWN, "tbb", "taskflow"})

    @unittest.skipUnless(os.environ["RWFLOW_SANITIZERS"] == "none", "a sanitizer cannot follow OpenBLAS's threads")
    def test_every_runtime_factors_a_matrix_with_ragged_tiles(self) -> None:
        factor = self.bench_json("--parts factor --tiles 16 --matrix 100 --rounds 1 --workers 2 --timeout 120")[
            "factor"
        ]
        self.assertEqual(factor["failures"], [])
        self.assertEqual(set(factor["tiles"]["tile-16"]["times"]), set(factor["runtimes"]))
        self.assertEqual(factor["dpotrf"]["size"], 100)

    @unittest.skipUnless(os.environ["RWFLOW_SANITIZERS"] == "none", "it starts many processes and hundreds of engines")
    def test_every_case_of_rwflow_alone_gives_the_serial_result(self) -> None:
        scaling = self.bench_json(f"--parts {','.join(SCALING)} --ops 500 --rounds 1 --workers 2 --timeout 120")[
            "scaling"
        ]
        self.assertEqual(list(scaling), SCALING)
        for part in scaling.values():
            self.assertEqual({len(case["samples"]) for case in part["cases"].values()}, {1})

    @unittest.skipUnless(os.environ["RWFLOW_SANITIZERS"] == "none", "a sanitizer's own memory would count")
    def test_a_chain_of_ten_million_fits_in_64_megabytes(self) -> None:
        memory = self.bench_json("--parts memory --workers 2 --timeout 120")["memory"]
        self.assertEqual(memory["ops"], 10_000_000)
        self.assertLess(memory["peak_bytes"], 64_000_000)
        self.assertLess(memory["failing_peak_bytes"], 64_000_000)

    @unittest.skipUnless(os.environ["RWFLOW_SANITIZERS"] == "none", "it starts many processes, and OpenBLAS")
    def test_data_beyond_its_place_gives_the_serial_result_and_is_counted(self) -> None:
        report = self.bench_json("--parts traffic,out-of-core --ops 100 --matrix 400 --rounds 1 --workers 2")
        for row in report["traffic"]["rows"]:
            for cell in row["places"].values():
                # The sweeps allow one order, in which no rule beats Belady's.
                self.assertGreaterEqual(cell["ratio"], 0 if row["program"] == "cholesky" else 1, row)
        self.assertGreater(report["out_of_core"]["loaded_bytes"], 0)

    def test_bad_usage_is_named(self) -> None:
        for arguments, message in [
            ("--parts chain,chian", "--parts: chian not in {chain,wide"),
            ("--parts ,", "--parts: "),
            ("--peers openmp", "--peers: openmp not in {libgomp"),
            ("--tiles 17", "--tiles: 17 not in {16,32"),
            ("--parts chain --pytorch trace.json", "--pytorch is for the part traffic"),
            ("--rounds 0", '--rounds: "0" is not a whole number from 1 to 1000'),
        ]:
            with self.subTest(arguments):
                self.assertIn(message, self.bench(arguments, status=2).stderr)


class ScriptedTest(BenchTest):
    def setUp(self) -> None:
        temporary = tempfile.TemporaryDirectory(prefix="rwflow-bench-test-")
        self.addCleanup(temporary.cleanup)
        self.folder = Path(temporary.name)
        self.program = Path(shutil.copy(PROGRAM, self.folder))
        (self.folder / "bench").mkdir()
        self.driver("rwflow", "echo result 100")
        self.driver("rwflow-buffers", "echo result 150")

    def driver(self, name: str, script: str) -> None:
        """The script gets the pattern, the operations and the workers as $1, $2 and $3."""
        path = self.folder / "bench" / f"bench-{name}"
        path.write_text(f'#!/bin/sh\n[ "$1" = version ] && echo result {name} 1.0 && exit\n{script}\n')
        path.chmod(0o755)


class ScriptedDrivers(ScriptedTest):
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
        ratios = {name: best["ratio"] for name, best in row["buffers"].items()}
        self.assertEqual(ratios, {"best_tracking_peer": 0.375, "best_peer": 0.75, "bare": 1.5})
        text = self.bench("--parts chain --rounds 3 --workers 2").stdout
        self.assertRegex(text, r"buffers.*\n.*\nchain +150 ±0% +400 ±0% +500 ±0% +200 ±0% +0.38 +0.75 +1.50\n")
        self.assertRegex(text, r"variables.*\n.*\nchain +100 ±0% +400 ±0% +500 ±0% +200 ±0% +0.25 +0.50\n")

    def test_rounds_are_interleaved(self) -> None:
        log = self.folder / "log"
        for name, letter in [("rwflow", "v"), ("rwflow-buffers", "b"), ("tbb", "t")]:
            self.driver(name, f'echo "{letter}:$1" >>"{log}"; echo result 1')
        self.bench("--parts chain,wide --rounds 2")
        expected = "v:chain b:chain t:chain v:wide b:wide t:wide b:chain t:chain v:chain b:wide t:wide v:wide"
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
            ("exec sleep 60", "did not finish in 3 s"),
            ("echo wrong results >&2; exit 1", 'exited with status 1: "wrong results"'),
            ("true", "gave no result"),
            ("echo result soon", 'gave "soon"'),
        ]:
            with self.subTest(script):
                self.driver("tbb", script)
                report = self.bench_json(
                    "--parts chain --rounds 1 --timeout 3" if "sleep" in script else "--parts chain"
                )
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

    def test_the_best_tile_is_held_against_dpotrf_by_its_speed(self) -> None:
        # The matrix of the small tile is smaller, so it takes the least time without being the fastest.
        times = "library) echo result BLAS;; tile-16) echo result 4e6;; tile-64) echo result 2e7;; *) echo result 4e7;;"
        self.driver("factor-rwflow", f'case "$1" in {times} esac')
        self.driver("factor-tbb", "echo result 1e7")
        factor = self.bench_json("--parts factor --tiles 16,64 --rounds 1")["factor"]
        self.assertEqual([row["size"] for row in factor["tiles"].values()], [1024, 2048])
        self.assertEqual([row["best_peer"]["ratio"] for row in factor["tiles"].values()], [0.4, 2])
        self.assertEqual(factor["dpotrf"]["best_tile"], "tile-64")
        self.assertAlmostEqual(factor["dpotrf"]["ratio"], 0.5)
        self.assertRegex(self.bench("--parts factor --tiles 64 --rounds 1").stdout, r"\ntile-64 +143.2 +286.3 +- +2.00")

    def test_a_missed_target_is_reported_and_a_wrong_result_fails_the_command(self) -> None:
        self.driver(
            "scaling", 'case "$2" in readers) echo result 12 10 12;; chain) echo result 0.7;; *) echo result 9;; esac'
        )
        scaling = self.bench_json("--parts growth,crowding,latency")["scaling"]
        verdicts = {name: case["meets_target"] for part in scaling.values() for name, case in part["cases"].items()}
        self.assertEqual([name for name, met in verdicts.items() if met is False], ["chain", "readers"])
        self.assertIsNone(verdicts["urgent"])
        self.assertRegex(self.bench("--parts growth").stdout, r"12.0 ±0% +\(from 10 to 12 ns each\) +misses the target")
        self.driver("scaling", "echo wrong >&2; exit 1")
        self.assertIn("the case drained of idle: exited", self.bench("--parts idle", status=1).stderr)

    def test_a_failure_of_rwflow_fails_the_command(self) -> None:
        self.driver("rwflow", "exit 1")
        done = self.bench("--parts wide", status=1)
        self.assertIn("rwflow on wide", done.stderr)
        self.assertRegex(done.stdout, r"\nwide +failed")

    def test_a_failure_on_buffers_fails_the_command(self) -> None:
        self.driver("rwflow-buffers", "exit 1")
        self.assertIn("rwflow-buffers on eager", self.bench("--parts eager", status=1).stderr)

    def test_too_much_memory_fails_the_command(self) -> None:
        self.driver("long-chain", '[ "$1" = fail ] && echo result 64000000 || echo result 5000000')
        self.assertIn("the first one fails: it needs more memory", self.bench("--parts memory", status=1).stderr)

    def test_a_missing_driver_of_our_own_says_how_to_build_it(self) -> None:
        (self.folder / "bench/bench-rwflow").unlink()
        self.assertIn("tools/run bench", self.bench("--parts chain", status=1).stderr)


@unittest.skipUnless(os.environ["RWFLOW_SANITIZERS"] == "none", "it tests Python, with hundreds of processes")
class Page(ScriptedTest):
    """The project's own pages, rewritten in a copy."""

    def setUp(self) -> None:
        super().setUp()
        (self.folder / "tools").symlink_to(".")  # The folder is also the build.
        (self.folder / "docs/reference").mkdir(parents=True)
        for name in ["README.md", "docs/reference/performance.md"]:
            shutil.copy(UPDATE.parents[3] / name, self.folder / name)

    def update(self, *arguments: str | Path, status: int = 0) -> str:
        command = [sys.executable, "-B", UPDATE, "--root", self.folder, "--build", self.folder, *arguments]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        self.assertEqual(done.returncode, status, done.stderr)
        return done.stderr

    def page(self) -> str:
        return (self.folder / "docs/reference/performance.md").read_text(encoding="utf-8")

    def test_one_command_measures_and_shows_where_a_peer_wins(self) -> None:
        self.driver("tbb", 'case "$1" in wide) echo result 80;; metg) echo result inf;; *) echo result 400;; esac')
        self.driver("factor-rwflow", "echo result 4e7")
        self.driver("scaling", "echo result 12")
        self.driver("programs", "echo result 1.2 10 12")
        self.driver("alloc-rwflow", "echo result 12")
        self.driver("alloc-glibc", '[ "$2" = 65536 ] && echo result 10 || echo result 24')
        self.driver("long-chain", "echo result 5000000")
        self.driver("traffic", '[ "$1" = out-of-core ] && echo result 0.8 1.05 1 1 50 0 1 || echo result 9830400 1')
        self.update("--sections", "pushes,checked,cholesky,programs,scaling,traffic,out-of-core,sizes")
        page = self.page()
        for line in [
            "| `chain` | Buffers | **150** ±0% | 400 ±0% | - | 0.38 | 1.50 (missed) |",
            "| `eager` | New buffers | **150** ±0% | - | - | - | 1.50 |",
            "| `chain` | Bare variables | **100** ±0% | 400 ±0% | - | 0.25 | - |",
            "| `wide` | Bare variables | 100 ±0% | **80** ±0% | - | 1.25 (missed) | - |",
            "| `metg` | Bare variables | **100** ±0% | never | - | - | - |",
            "| `wide` | Buffers | **150** ±0% | 400 ±0% | 0.38 |",
            "| `wide` | Bare variables | **100** ±0% | 400 ±0% | 0.25 |",
            "| 256 | 2,048 | **71.6** ±0% | - |",
            "| Variables | 12.0 ±0% (missed) | ≤ 11 |",
            "| 128 x 128 | 1.20 ±0% | ≤ 1.5 | 10.00 | 12.00 |",
            "| 1,024 x 1,024 | 1.20 ±0% (missed) | ≤ 1 | 10.00 | 12.00 |",
            "|  | 25% | 35.3 | 0.27 |",
            "| Speed, over that in memory | 0.80 ±0% (missed) | ≥ 0.9 |",
            "| 64 KiB | 12 ±0% | 10 ±0% | 1.20 (missed) |",
            "**Not installed:** libgomp, libomp, StarPU, Taskflow.",
            "(#pushes) | The best task runtime | 0.38 to 1.88 | `wide` (1.88) |",
            "(#allocation) | The best allocator | 0.50 to 1.20 | 64 KiB (1.20) |",
            "(#training) | PyTorch and MXNet | not measured |  |",
        ]:
            self.assertIn(line, page)
        self.assertEqual(page.count("hardware threads"), 1)
        readme = (self.folder / "README.md").read_text(encoding="utf-8")
        self.assertIn("| One chain | 150 | 400 (oneTBB) | 0.38 |", readme)
        self.assertRegex(readme, r"A peer is faster .*\n\[Pushes\]")  # Though no row shows `wide`.
        self.assertLess(page.index("| Buffers |"), page.index("| Bare variables |"))

        uses = ElementTree.parse(self.folder / "docs/reference/performance.svg").findall("{*}use")
        # After the legend, the rows of `chain` and `wide`.
        own_chain, buffers_chain, tbb_chain, own_wide, _, tbb_wide = [float(use.attrib["x"]) for use in uses[3:9]]
        self.assertTrue(tbb_wide < own_wide == own_chain < buffers_chain < tbb_chain)
        self.assertEqual(
            len(ElementTree.parse(self.folder / "docs/reference/performance-cholesky.svg").findall("{*}use")), 1 + 5
        )

        self.update("--rewrite-only")
        self.assertEqual(self.page(), page)

    def test_the_check_is_on_for_one_side_only(self) -> None:
        self.driver("rwflow-buffers", '[ "$RWFLOW_CHECKED_ACCESS" = 1 ] && echo result 9000 || echo result 150')
        self.update("--sections", "checked")
        self.assertIn("takes 9,000 ns with the check, and 150 ns without", self.page())

    def test_a_failed_section_loses_no_other_and_is_repeated_alone(self) -> None:
        self.assertIn("--sections cholesky", self.update("--sections", "cholesky,pushes,python", status=1))
        self.assertIn("factor -->\n**Not measured:** the benchmark has failed.", self.page())
        self.assertIn("python -->\n**Not measured:** the run was not given `--python`.", self.page())
        self.assertIn("Not measured", (self.folder / "docs/reference/performance-cholesky.svg").read_text("utf-8"))

        self.driver("factor-rwflow", "echo result 4e7")
        self.driver("rwflow-buffers", "echo result 999")
        self.update("--sections", "cholesky")
        self.assertIn("| 256 | 2,048 | **71.6** ±0% | - |", self.page())
        self.assertIn("| `chain` | Buffers | **150** ±0% |", self.page())

    def test_a_script_that_misses_its_target_is_shown_and_one_that_crashes_has_failed(self) -> None:
        seconds = {"median": 0.5, "spread": 0, "samples": [0.5]}
        row = {"case": "Sums", "beside": "Dask's threads", "unit": "s", "rwflow": seconds, "peer": seconds}
        answer = {"versions": ["Dask 9"], "results": [row | {"ratio": 1.2}]}
        python = self.folder / "python"
        (self.folder / "answer").write_text(json.dumps(answer), encoding="utf-8")
        python.write_text(f'#!/bin/sh\ncat "{self.folder}/answer"\nexit 1\n')
        python.chmod(0o755)
        self.update("--sections", "python", "--python", python)
        self.assertIn("| Sums | Dask's threads | s | 0.50 | 0.50 | 1.20 |", self.page())
        self.assertIn("| Dask's threads | 1.20 | Sums (1.20) |", self.page())
        (self.folder / "answer").write_text("", encoding="utf-8")
        self.update("--sections", "python", "--python", python, status=1)
        self.assertNotIn("Sums", self.page())

    def test_the_report_is_timed_on_a_real_trace(self) -> None:
        self.update("--sections", "report", "--trial", "--rounds", "1", "--build", PROGRAM.parents[1])
        self.assertIn("| `rwflow report --html` |", self.page())
        self.assertIn("**These figures are from a trial", self.page())

    def test_an_unusable_run_changes_nothing(self) -> None:
        self.update("--sections", "python")
        page = self.page()
        self.assertIn("Choose from pushes, checked", self.update("--sections", "pushs", status=2))
        saved = self.folder / "build/performance.json"
        other = json.loads(saved.read_bytes())
        other["machine"]["processor"] = "another"
        for content, message in [
            (json.dumps(other), "The page shows one run"),
            (self.bench("--parts chain --rounds 1 --json").stdout, "The page shows one run"),
            ("{}", "is not a whole run"),
            ("chain 100", "is not JSON"),
        ]:
            with self.subTest(message):
                saved.write_text(content, encoding="utf-8")
                self.assertIn(message, self.update("--sections", "pushes", status=2))
        self.assertEqual(self.page(), page)


if __name__ == "__main__":
    unittest.main()
