"""`rwflow report` on the traces of real programs: those of limited.cpp, and the Montage workflow."""

import json
import os
import subprocess
import sys
import unittest
from graphlib import TopologicalSorter
from itertools import pairwise
from pathlib import Path

from pftrace import Trace
from program import ENVIRONMENT, JsonObject, ProgramTest

CPUS = sorted(os.sched_getaffinity(0))
DATA = Path(os.environ["RWFLOW_DATA"])
SKIPPED = 77


class Limits(ProgramTest):
    def check(self, program: str, ops: int, verdict: str, *prefix: str) -> JsonObject:
        """On a machine that is busy enough, the report rightly blames that. Only then is the program run again."""
        trace = self.save(b"", "run.pftrace")
        for _ in range(10):
            command = [*prefix, os.environ["RWFLOW_LIMITED"], program, str(ops)]
            subprocess.run(command, env=ENVIRONMENT | {"RWFLOW_TRACE": trace}, check=True)
            result = self.succeed("report", trace)
            if result["processes"][0]["workers"] < 2 and not prefix:
                self.skipTest("a quota leaves one worker")
            if result["verdict"] == verdict or "waited for a CPU" not in str([result["evidence"], result["warnings"]]):
                break
        self.assertEqual(result["verdict"], verdict, json.dumps(result, indent=1))
        self.assertTrue(result["complete"])
        return result

    def test_the_critical_path(self) -> None:
        result = self.check("chain", 10, "critical_path")
        self.assertEqual((result["subject"], result["ops"], result["critical_path_ops"]), ("total", 11, 10))

    def test_the_pushing_thread(self) -> None:
        self.assertIn('"consume" (limited.cpp:', self.check("slow_pusher", 10, "pushing_thread")["evidence"])

    def test_operations_too_small(self) -> None:
        self.assertEqual(self.check("tiny", 50_000, "small_operations")["ops"], 50_000)

    def test_a_counted_resource(self) -> None:
        result = self.check("one_disk", 10, "resource")
        self.assertEqual(result["subject"], "disk")
        self.assertLess(result["speedups"][-1]["speedup"], 1.1)

    def test_the_byte_budget(self) -> None:
        result = self.check("tight_budget", 10, "byte_budget")
        self.assertEqual((result["peak_bytes"], result["budget_bytes"]), (1 << 20, 3 << 19))

    def test_too_few_granted_cores(self) -> None:
        result = self.check("independent", 12, "cores", "taskset", "-c", str(CPUS[0]))
        self.assertIn("affinity mask allowed 1 of", result["evidence"])
        self.assertGreater(result["speedups"][1]["speedup"], 1.4)

    def test_nothing(self) -> None:
        self.check("chain_for_each_worker", 4, "nothing")


class Montage(ProgramTest):
    def setUp(self) -> None:
        self.path = DATA / "workflows" / "montage-chameleon-2mass-05d-001.json"
        self.known = json.loads((DATA / "expected-workflows.json").read_text())[self.path.name]
        workflow = json.loads(self.path.read_text())["workflow"]
        self.tasks = {task["id"]: task for task in workflow["specification"]["tasks"]}
        self.seconds = {task["id"]: task["runtimeInSeconds"] for task in workflow["execution"]["tasks"]}

    def test_with_the_recorded_times_every_figure_is_the_known_one(self) -> None:
        trace, now = Trace(1), 0
        for name in TopologicalSorter({name: task["parents"] for name, task in self.tasks.items()}).static_order():
            uses = [f"o {file}" for file in self.tasks[name]["outputFiles"]]
            uses += [f"r {file}" for file in self.tasks[name]["inputFiles"]]
            trace.op(name, now, now := now + round(self.seconds[name] * 1e6), *uses)
        result = self.succeed("report", self.save(trace.finished()))
        for key, value in self.known.items():
            self.assertAlmostEqual(result[key], value, delta=0.001, msg=key)

    def test_a_real_run_differs_only_by_what_stretched_its_operations(self) -> None:
        scale, trace = 1e-4, self.save(b"", "montage.pftrace")
        self.succeed("run", str(self.path), f"--time-scale={scale}", RWFLOW_TRACE=trace)
        result = self.succeed("report", trace)
        self.assertEqual((result["ops"], result["edges"]), (self.known["ops"], self.known["edges"]))
        path = [op["name"] for op in result["critical_path"]]
        for before, after in pairwise(path):
            self.assertIn(before, self.tasks[after]["parents"])
        # No operation is faster than planned, and a busy machine may slow any of them.
        stretch = sum(op["seconds"] - scale * self.seconds[op["name"]] for op in result["critical_path"])
        known = scale * self.known["critical_path_seconds"]
        self.assertGreaterEqual(result["critical_path_seconds"], 0.99 * known)
        self.assertLessEqual(result["critical_path_seconds"], known + stretch + 1e-6)


if __name__ == "__main__":
    if "Montage" in sys.argv and not DATA.is_dir():
        print(f"skipped: there is no folder {DATA}")
        sys.exit(SKIPPED)
    if "Limits" in sys.argv and len(CPUS) < 2:
        print("skipped: with one CPU, no other limit shows")
        sys.exit(SKIPPED)
    unittest.main()
