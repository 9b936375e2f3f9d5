"""`rwflow doctor` on this machine, under real restrictions, and on machines that hwloc makes up."""

import json
import os
import subprocess
import sys
import unittest
from pathlib import Path

from program import ENVIRONMENT, PROGRAM, JsonObject, ProgramTest

CPUS = sorted(os.sched_getaffinity(0))
# No thread variable of the caller's, and no GPU.
CLEAN = {name: ENVIRONMENT[name] for name in ["PATH", "LD_LIBRARY_PATH", "TSAN_OPTIONS"] if name in ENVIRONMENT}


def machine(description: str) -> dict[str, str]:
    return {"HWLOC_SYNTHETIC": description, "HWLOC_THISSYSTEM": "1"}


def doctor(*arguments: str, cpus: str | None = None, status: int = 0, **variables: str) -> JsonObject:
    command = [*(["taskset", "-c", cpus] if cpus else []), PROGRAM, "doctor", "--json", *arguments]
    process = subprocess.run(command, capture_output=True, env=CLEAN | variables)
    assert process.returncode == status, process
    result = json.loads(process.stdout)
    for finding in result["findings"]:
        assert bool(finding["fix"]) == (finding["level"] != "ok"), finding
    return result


def said(result: JsonObject, check: str, level: str) -> str:
    found = [f for f in result["findings"] if (f["check"], f["level"]) == (check, level)]
    return "\n".join(f"{f['text']} {f['fix'] or ''}" for f in found)


class Doctor(ProgramTest):
    def test_every_check_reports(self) -> None:
        result = doctor(cpus=",".join(map(str, CPUS[:2])))
        checks = {finding["check"] for finding in result["findings"]}
        self.assertLessEqual({"affinity", "quota", "smt", "numa", "blas", "environment", "gpu", "scaling"}, checks)
        self.assertIn("pthreads build", said(result, "blas", "ok"))
        self.assertTrue(said(result, "environment", "ok"))
        points = result["scaling"]["points"]
        self.assertEqual([point["workers"] for point in points], list(range(1, result["workers"] + 1)))
        self.assertTrue(all(point["speedup"] > 0 and 0 < point["cpu_share"] <= 1 for point in points))

    @unittest.skipIf(len(CPUS) < 2, "one CPU is all that there is")
    def test_taskset_is_named(self) -> None:
        result = doctor("--no-scaling", cpus=str(CPUS[0]))
        self.assertEqual(result["workers"], 1)
        self.assertRegex(
            said(result, "affinity", "warning"), rf"affinity mask allows 1 of \d+ CPUs \({CPUS[0]}\).*taskset"
        )
        ranked = doctor("--no-scaling", cpus=str(CPUS[0]), OMPI_COMM_WORLD_RANK="0")
        self.assertIn("--bind-to none", said(ranked, "affinity", "warning"))

    @unittest.skipIf(CPUS[:2] != [0, 1], "needs CPUs 0 and 1")
    def test_siblings_and_numa_nodes(self) -> None:
        siblings = doctor("--no-scaling", cpus="0,1", **machine("pack:1 core:4 pu:2"))
        self.assertRegex(said(siblings, "smt", "warning"), "threads of 1 core.*taskset -c 0,2")
        self.assertTrue(said(siblings, "numa", "ok"))
        nodes = doctor("--no-scaling", cpus="0,1", **machine("pack:2 [numa] core:1 pu:1"))
        self.assertIn("2 NUMA nodes", said(nodes, "numa", "note"))
        self.assertTrue(said(nodes, "smt", "ok"))

    def test_variables_are_named(self) -> None:
        variables = {
            "OMP_NUM_THREADS": "8",
            "OMP_PROC_BIND": "true",
            "RWFLOW_SCHEDULE": "serial",
            "RWFLOW_WORKERS": "4096",
            "RWFLOW_CHECKED_ACCESS": "1",
        }
        harmless = {"MKL_NUM_THREADS": "1", "KMP_AFFINITY": "disabled", "RWFLOW_FAULTS": "off"}
        text = said(doctor("--no-scaling", **variables, **harmless), "environment", "warning")
        for name, value in variables.items():
            self.assertIn(f'{name} is "{value}"', text)
        for name in harmless:
            self.assertNotIn(name, text)

    def test_a_bad_variable_is_a_problem_and_stays_text(self) -> None:
        result = doctor("--no-scaling", status=1, RWFLOW_WORKERS="many\x1b[2J")
        self.assertIn(r'RWFLOW_WORKERS is "many\x1b[2J"', said(result, "environment", "problem"))

    def test_a_file_that_cannot_be_written_is_a_problem(self) -> None:
        file = self.save(b"")
        for name, value in [
            ("RWFLOW_TRACE", f"{file}.absent/x"),
            ("RWFLOW_TRACE", "/"),
            ("RWFLOW_RECORD", f"{file}/x"),
        ]:
            result = doctor("--no-scaling", status=1, **{name: value})
            self.assertRegex(said(result, "environment", "problem"), f"{name} is .* cannot be written")
        doctor("--no-scaling", RWFLOW_TRACE=f"{file}.new", RWFLOW_RECORD=f"append:{file}")
        self.assertFalse(Path(f"{file}.new").exists())

    def test_only_what_an_engine_would_do_is_a_warning(self) -> None:
        for value, status in [(" threaded\r", 0), ("fast", 1)]:
            result = doctor("--no-scaling", status=status, RWFLOW_SCHEDULE=value)
            self.assertEqual(said(result, "environment", "warning"), "")

    def test_the_users_files_are_left_alone(self) -> None:
        trace, record = self.save(b"kept"), self.save(b"kept")
        doctor(cpus=str(CPUS[0]), RWFLOW_TRACE=trace, RWFLOW_RECORD=record)
        self.assertEqual([Path(trace).read_bytes(), Path(record).read_bytes()], [b"kept", b"kept"])

    def test_the_text_gives_each_fix(self) -> None:
        environment = CLEAN | {"OMP_NUM_THREADS": "8"}
        text = subprocess.check_output([PROGRAM, "doctor", "--no-scaling"], env=environment, text=True)
        self.assertRegex(text, r'(?s)warning +environment +OMP_NUM_THREADS is "8".*Fix: Set it to 1')


SERIAL = next(Path("/usr/lib").glob("*/openblas-serial/libopenblas.so.0"), None)


class SerialOpenBlas(ProgramTest):
    def test_debians_serial_build_is_named(self) -> None:
        assert SERIAL is not None
        result = doctor("--no-scaling", status=1, LD_LIBRARY_PATH=str(SERIAL.parent))
        text = said(result, "blas", "problem")
        self.assertRegex(text, "openblas-serial.*serial build.*wrong results.*libopenblas0-pthread")
        self.assertIn("serial build", result["error"])


if __name__ == "__main__":
    if "SerialOpenBlas" in sys.argv and SERIAL is None:
        print("skipped: libopenblas0-serial is not installed")
        sys.exit(77)
    unittest.main()
