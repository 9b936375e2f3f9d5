"""`rwflow report` on the traces of real programs: those of limited.cpp, and the Montage workflow.

Verdicts depend on timing. test_report.py checks them on made traces, and tools/bench/report/verdicts.py on real ones.
"""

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
    def report(self, program: str, ops: int, *prefix: str) -> JsonObject:
        trace = self.save(b"", "run.pftrace")
        command = [*prefix, os.environ["RWFLOW_LIMITED"], program, str(ops)]
        subprocess.run(command, env=ENVIRONMENT | {"RWFLOW_TRACE": trace}, check=True)
        result = self.succeed("report", trace)
        self.assertTrue(result["complete"])
        self.assertAlmostEqual(sum(result["shares"].values()), 1, delta=0.01)
        return result

    def test_a_chain_and_an_operation_beside_it(self) -> None:
        result = self.report("chain", 10)
        self.assertEqual((result["ops"], result["edges"]), (11, 9))

    def test_an_operation_has_its_name_and_its_source_line(self) -> None:
        (kind,) = self.report("slow_pusher", 10)["costliest"]
        self.assertEqual((kind["name"], kind["ops"]), ("consume", 10))
        self.assertIn("limited.cpp:", kind["location"])

    def test_no_small_operation_is_lost(self) -> None:
        self.assertEqual(self.report("tiny", 50_000)["ops"], 50_000)

    def test_operations_that_share_one_unit_of_a_resource_never_overlap(self) -> None:
        result = self.report("one_disk", 10)
        self.assertEqual((result["ops"], result["edges"]), (10, 0))
        self.assertLessEqual(result["work_seconds"], result["makespan_seconds"])

    def test_the_byte_budget_and_the_peak(self) -> None:
        result = self.report("tight_budget", 10)
        self.assertEqual((result["peak_bytes"], result["budget_bytes"]), (1 << 20, 3 << 19))

    def test_the_granted_cores(self) -> None:
        (process,) = self.report("independent", 12, "taskset", "-c", str(CPUS[0]))["processes"]
        self.assertEqual((process["granted_cpus"], process["workers"]), (1, 1))

    def test_a_chain_for_each_worker(self) -> None:
        result = self.report("chain_for_each_worker", 2)
        workers = result["processes"][0]["workers"]
        self.assertEqual((result["ops"], result["edges"], result["critical_path_ops"]), (2 * workers, workers, 2))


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
    unittest.main()
