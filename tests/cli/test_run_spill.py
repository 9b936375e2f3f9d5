"""`rwflow run` with --budget and --spill."""

import tempfile
import unittest
from pathlib import Path

from program import ProgramTest, rwflow
from traces import neg, tensor, trace

TILE = 256 * 256 * 8


class Spilling(ProgramTest):
    def setUp(self) -> None:
        folder = tempfile.TemporaryDirectory(dir=".")
        self.addCleanup(folder.cleanup)
        self.folder = folder.name
        self.spill = f"--spill={folder.name}"

    def test_the_factor_has_the_same_bits_under_any_budget(self) -> None:
        plain = self.succeed("run", "--size=1100")
        for tiles, schedule in [(3, "serial"), (3, "threaded"), (7, "threaded"), (16, "threaded")]:
            with self.subTest(tiles=tiles, schedule=schedule):
                options = ["--size=1100", "--workers=3", f"--budget={tiles * TILE}", self.spill]
                result = self.succeed("run", *options, RWFLOW_SCHEDULE=schedule)
                for key in ["factor_digest", "residual", "ops", "edges", "matches_serial"]:
                    self.assertEqual(result[key], plain[key], key)
                self.assertLessEqual(result["peak_bytes"], tiles * TILE)
                self.assertGreaterEqual(result["stored_bytes"], (15 - tiles) * TILE)
                self.assertEqual([result[key] > 0 for key in ["loaded_bytes", "belady_loaded_bytes"]], [tiles < 15] * 2)
        self.assertEqual(list(Path(self.folder).iterdir()), [])

    def test_a_matrix_that_fits_needs_no_directory(self) -> None:
        result = self.succeed("run", "--size=300", f"--budget={3 * TILE}")
        self.assertEqual((result["peak_bytes"], result["loaded_bytes"]), (3 * TILE, 0))
        self.assertIsNone(result["page_cache_share"])

    def test_a_trace_runs_in_what_its_largest_operation_needs(self) -> None:
        # Each result is evicted while the next is made, and loaded again for its own reader.
        a, b, c, d, e = (tensor(storage) for storage in range(1, 6))
        path = self.save(trace(neg(a, b), neg(a, c), neg(b, d), neg(c, e)))
        result = self.succeed("run", path, "--budget=800", self.spill, RWFLOW_SCHEDULE="serial")
        figures = ["serial_minimum_bytes", "peak_bytes", "belady_loaded_bytes", "loaded_bytes", "matches_serial"]
        self.assertEqual([result[key] for key in figures], [1200, 800, 800, 800, True])
        text = rwflow("run", path, "--budget=800", self.spill).stdout.decode()
        self.assertRegex(
            text, r"peak resident .*\n.*stored on disk .*\n.*Belady's rule would load 800 bytes\)\n.*page cache"
        )

    def test_bad_values(self) -> None:
        file = self.save(trace(neg(tensor(1), tensor(2))))
        for options, parts in [
            ([self.spill], ["Give one, as in --budget"]),
            (["--budget=2M", "--spill", ""], ["--spill needs the name of a directory"]),
            (["--budget=2M", "--spill=missing"], ["missing", "No such file"]),
            (["--budget=2M", f"--spill={file}"], [file, "Not a directory"]),
            (["--budget=1M", self.spill], [f"needs {3 * TILE} bytes"]),
            (["--budget=2M", "--size=1100"], [f"takes {15 * TILE} bytes", "--spill DIR"]),
            ([file, "--budget=799", self.spill], ["needs 800 bytes"]),
            (["augment", self.spill], ["do not apply to augment"]),
        ]:
            with self.subTest(options):
                self.assert_refused(["run", *options], *parts)


if __name__ == "__main__":
    unittest.main()
