"""The parts `sizes` and `replay` of `rwflow bench`. No test asserts a time."""

import gzip
import json
import lzma
import os
import shutil
import subprocess
import tempfile
import unittest
from pathlib import Path
from typing import Any

PROGRAM = Path(os.environ["RWFLOW_PROGRAM"])
MIB = 1 << 20
# 6 are live at most. The gap that the first block leaves is too small for the third, so best fit needs 8.
TABLE = "id,lower,upper,size\na,0,2,2\nb,1,4,2\nc,2,3,4\n"


class AllocatorTest(unittest.TestCase):
    program = PROGRAM

    def setUp(self) -> None:
        temporary = tempfile.TemporaryDirectory(prefix="rwflow-bench-test-")
        self.addCleanup(temporary.cleanup)
        self.folder = Path(temporary.name)

    def bench(self, arguments: str, status: int = 0) -> subprocess.CompletedProcess[str]:
        command = [self.program, "bench", *arguments.split()]
        done = subprocess.run(command, capture_output=True, text=True, check=False, cwd=self.folder)
        self.assertEqual(done.returncode, status, done.stdout + done.stderr)
        return done

    def report(self, arguments: str, status: int = 0) -> dict[str, Any]:
        return json.loads(self.bench(f"{arguments} --json", status).stdout)["allocators"]


class RealDrivers(AllocatorTest):
    def test_every_allocator_at_hand_replays_a_table(self) -> None:
        (self.folder / "model.csv").write_text(TABLE)
        report = self.report(f"--parts replay --lifetimes model.csv --size-scale {2 * MIB} --rounds 1 --passes 2")
        self.assertEqual(report["failures"], [])
        built = [path for path in PROGRAM.parent.glob("bench/bench-alloc-*") if not path.suffix]
        self.assertEqual(set(report["versions"]), {path.name.removeprefix("bench-alloc-") for path in built})
        [replay] = report["replays"]
        self.assertEqual(
            [replay[key] for key in ["name", "blocks", "peak_live_bytes", "best_fit_bytes", "high_water_bytes"]],
            ["model.csv", 3, 12 * MIB, 16 * MIB, 16 * MIB],
        )
        # More than any one block. The kernel counts resident pages in batches, which grow with the number of CPUs.
        for name in report["versions"]:
            self.assertGreater(replay["peak_resident_bytes"][name]["median"], 9 * MIB)

    def test_the_sweep_covers_every_size(self) -> None:
        report = self.report("--parts sizes --peers none --rounds 1 --timeout 120")
        self.assertEqual([row["size_bytes"] for row in report["sizes"]], [16 * 4**i for i in range(13)])
        self.assertTrue(all(row["time_ns"]["rwflow"]["median"] > 0 for row in report["sizes"]))

    def test_a_folder_of_tables_as_spreadsheets_save_them(self) -> None:
        tables = {
            "breaks.csv": b'id,lower,upper,size\r\n"a\r\n5"" disk",0,2,2\r\nb,1,4,2\r\n"c\n9,9,9",2,3,4\r\n',
            "no ids.tsv": b"\tlower\tupper\tsize\n\t0\t2\t2\n\t1\t4\t2\n  \n\t2\t3\t4\n",
            "numpy.csv.xz": lzma.compress(b"lower,upper,size\n0e+00,2.0e+00,2\n1,4,2\n2,3,0.4E1", preset=0),
            "plain.csv.gz": gzip.compress(TABLE.encode()),
            "semicolons.csv": TABLE.replace(",", ";").replace("\n", "\r\n").encode("utf-8-sig"),
            "tabs.CSV": TABLE.replace(",", "\t").encode("utf-16"),
            "title.csv": b'Model\n\n"Size", Upper, Lower,id\n2.0,2,0,"a,b"\n,,,\n2,4,1,b\n4,3,2,c',
        }
        for name, content in {**tables, "LICENSE": b"Not a table"}.items():
            (self.folder / name).write_bytes(content)
        replays = self.report("--parts replay --lifetimes . --peers none --rounds 1")["replays"]
        self.assertEqual(
            [(each["name"], each["peak_live_bytes"], each["best_fit_bytes"]) for each in replays],
            [(name, 6, 8) for name in tables],
        )

    def test_a_bad_table_is_explained(self) -> None:
        header = "id,lower,upper,size\n"
        for text, message in [
            ("", "no line names the columns lower, upper and size"),
            ("id,name;lower;upper;size\n", "no line names the columns lower, upper and size, with only commas"),
            (header + "a;0;1;8\n", "line 2: it has 1 cells"),
            (header + '5" a,0,1,8\n6" b,0,1,8\n', "line 2: a quote is out of place"),
            ('lower,upper,size,id\n0,1,8,"a\nb"\n0,1,8,"c\n0,1,8,d\n', "line 4: a quote is out of place or not closed"),
            (header, "it has no lifetimes"),
            ("lower,upper,size,size\n", "line 1: two columns are named size"),
            (header + "a,0,1\n", "line 2: it has 3 cells, and the header has 4"),
            (header + "a,0,1,1,024\n", "line 2: it has 5 cells"),
            (header + "\na,0,1,1.000\n", 'line 3: size is "1.000"'),
            (header + "a,0,1,8\nTotal,0,1,8\n", "line 3: it looks like a row of totals"),
            (header + "a,-1,1,8\n", 'line 2: lower is "-1"'),
            (header + "a,3,3,8\n", "line 2: lower is 3 and upper is 3"),
            (header + "a,0,1,0\n", "line 2: size is 0"),
            (header + f"a,0,1,{1 << 63}\n", f"line 2: size is {1 << 63}"),
            (header + f"a,0,1,{1 << 60}\n", "its live blocks take more than half of this machine's memory"),
        ]:
            with self.subTest(text):
                (self.folder / "bad.csv").write_text(text)
                done = self.bench("--parts replay --lifetimes bad.csv --size-scale 2", status=2)
                self.assertIn(f'cannot read "bad.csv": {message}', done.stderr)

    def test_bad_usage_is_named(self) -> None:
        for arguments, message in [
            ("--parts replay", "Name files with --lifetimes"),
            ("--parts sizes --lifetimes .", "Add that to --parts"),
            ("--parts replay --lifetimes .", "the folder has no .csv or .json file"),
            ("--parts replay --lifetimes absent.csv", "No such file"),
        ]:
            with self.subTest(arguments):
                self.assertIn(message, self.bench(arguments, status=2).stderr)


class ScriptedDrivers(AllocatorTest):
    replay = "--parts replay --lifetimes model.csv"

    def setUp(self) -> None:
        super().setUp()
        self.program = Path(shutil.copy(PROGRAM, self.folder))
        (self.folder / "bench").mkdir()
        (self.folder / "model.csv").write_text(TABLE)

    def driver(self, name: str, script: str) -> None:
        path = self.folder / "bench" / f"bench-alloc-{name}"
        path.write_text(f'#!/bin/sh\n[ "$1" = version ] && echo result {name} && exit\necho {name} >>log\n{script}\n')
        path.chmod(0o755)

    def test_each_figure_has_its_own_best_peer_and_rounds_rotate(self) -> None:
        self.driver("rwflow", "echo result 100 3000000 10")
        self.driver("glibc", "echo result 800 2000000 0")
        self.driver("mimalloc", "echo result 200 9000000 0")
        report = self.report(f"{self.replay} --rounds 2")
        [replay] = report["replays"]
        self.assertEqual(replay["time_ns"]["best_peer"], {"peer": "mimalloc", "ratio": 0.5})
        self.assertEqual(replay["peak_resident_bytes"]["best_peer"], {"peer": "glibc", "ratio": 1.5})
        self.assertIn("libjemalloc-dev", report["left_out"]["jemalloc"])
        order = "rwflow glibc mimalloc glibc mimalloc rwflow"
        self.assertEqual((self.folder / "log").read_text().split(), order.split())
        self.assertRegex(self.bench(self.replay).stdout, r"\nmodel.csv +3.0 +±0% +2.0 +±0% +9.0 +±0% +1.50")

    def test_only_a_failure_of_rwflow_fails_the_command(self) -> None:
        self.driver("rwflow", "echo result 1 1 1")
        self.driver("glibc", "echo result 1")
        report = self.report(self.replay)
        self.assertEqual([failure["allocator"] for failure in report["failures"]], ["glibc"])
        self.assertIsNone(report["replays"][0]["time_ns"]["best_peer"])
        self.driver("rwflow", "exit 1")
        self.assertIn("rwflow on model.csv", self.bench(self.replay, status=1).stderr)


if __name__ == "__main__":
    unittest.main()
