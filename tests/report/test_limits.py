"""`rwflow report` on the traces of real programs: those of limited.cpp, and the Montage workflow."""

import json
import os
import subprocess
import sys
import time
import unittest
from collections.abc import Callable, Sequence
from graphlib import TopologicalSorter
from itertools import pairwise
from pathlib import Path

from pftrace import Trace
from program import ENVIRONMENT, JsonObject, ProgramTest

CPUS = sorted(os.sched_getaffinity(0))
DATA = Path(os.environ["RWFLOW_DATA"])
SKIPPED = 77


class Limits(ProgramTest):
    def check(
        self,
        program: str,
        ops: int,
        planned_seconds: float,
        verdict: str,
        forecast_holds: Callable[[list[float]], bool] = lambda _: True,
        prefix: Sequence[str] = (),
    ) -> JsonObject:
        """A run that the machine has held up really has another limit. Only then is the program run again.

        The report tells of other processes. A stall of a virtual CPU shows only as a run that is longer than planned.
        """
        trace = self.save(b"", "run.pftrace")
        for attempt in range(10):
            time.sleep(attempt / 2)  # Outlasts a burst of load.
            command = [*prefix, os.environ["RWFLOW_LIMITED"], program, str(ops)]
            subprocess.run(command, env=ENVIRONMENT | {"RWFLOW_TRACE": trace}, check=True)
            result = self.succeed("report", trace)
            if result["processes"][0]["workers"] < 2 and not prefix:
                self.skipTest("a quota leaves one worker")
            right = result["verdict"] == verdict and forecast_holds([each["speedup"] for each in result["speedups"]])
            crowded = "waited for a CPU" in str([result["evidence"], result["warnings"]])
            if right or not (crowded or result["makespan_seconds"] > 1.05 * planned_seconds):
                break
        self.assertTrue(right, json.dumps(result, indent=1))
        self.assertTrue(result["complete"])
        return result

    def test_the_critical_path(self) -> None:
        result = self.check("chain", 10, 0.2, "critical_path")
        self.assertEqual((result["subject"], result["ops"], result["critical_path_ops"]), ("total", 11, 10))

    def test_the_pushing_thread(self) -> None:
        self.assertIn('"consume" (limited.cpp:', self.check("slow_pusher", 10, 0.18, "pushing_thread")["evidence"])

    def test_operations_too_small(self) -> None:
        self.assertEqual(self.check("tiny", 50_000, 0.02, "small_operations")["ops"], 50_000)

    def test_a_counted_resource(self) -> None:
        result = self.check("one_disk", 10, 0.2, "resource", lambda speedups: speedups[-1] < 1.1)
        self.assertEqual(result["subject"], "disk")

    def test_the_byte_budget(self) -> None:
        result = self.check("tight_budget", 10, 0.2, "byte_budget")
        self.assertEqual((result["peak_bytes"], result["budget_bytes"]), (1 << 20, 3 << 19))

    def test_too_few_granted_cores(self) -> None:
        taskset = ["taskset", "-c", str(CPUS[0])]
        result = self.check("independent", 12, 0.24, "cores", lambda speedups: speedups[1] > 1.4, taskset)
        self.assertIn("affinity mask allowed 1 of", result["evidence"])

    def test_nothing(self) -> None:
        self.check("chain_for_each_worker", 4, 0.4, "nothing")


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
