"""`rwflow run` on the recorded workflows in the folder that RWFLOW_DATA names."""

import json
import os
import sys
import unittest
from pathlib import Path

from program import ProgramTest

DATA = Path(os.environ["RWFLOW_DATA"])
SKIPPED = 77


class RealWorkflows(ProgramTest):
    def test_figures_and_serial_execution(self) -> None:
        expected = json.loads((DATA / "expected-workflows.json").read_text())
        self.assertEqual(len(expected), 6)
        for name, figures in expected.items():
            with self.subTest(name):
                scale = 0.05 / figures["work_seconds"]
                result = self.succeed("run", str(DATA / "workflows" / name), "--workers=4", f"--time-scale={scale}")
                for key, value in figures.items():
                    self.assertAlmostEqual(result[key], value, delta=0.001, msg=key)
                self.assertIs(result["matches_serial"], True)
                self.assertEqual(result["warnings"], [])


if __name__ == "__main__":
    if not DATA.is_dir():
        print(f"skipped: there is no folder {DATA}")
        sys.exit(SKIPPED)
    unittest.main()
