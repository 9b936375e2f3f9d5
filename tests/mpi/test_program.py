"""`rwflow run` and `rwflow train` under mpirun, and ranks that die."""

import json
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

from launcher import KIND, MACHINES, MPIEXEC, launcher
from program import ENVIRONMENT, PROGRAM, JsonObject, rwflow
from test_train import FASHION_MNIST, FILES, TrainTest


def launch(*words: str) -> subprocess.CompletedProcess[str]:
    return subprocess.run([*launcher(), *words], capture_output=True, text=True, env=ENVIRONMENT, timeout=200)


def launch_two(first: list[str], second: list[str]) -> subprocess.CompletedProcess[str]:
    """Gives each rank its own arguments. Debian 13's mpirun crashes on the syntax for that, whatever it starts."""
    zero, one = (shlex.join([PROGRAM, *arguments]) for arguments in (first, second))
    return launch(
        "-n", "2", "sh", "-c", f"case ${{OMPI_COMM_WORLD_RANK-$PMI_RANK}} in 0) exec {zero};; 1) exec {one};; esac"
    )


class OnRanks(TrainTest):
    def on(self, ranks: int, *arguments: str) -> JsonObject:
        process = launch("-n", str(ranks), PROGRAM, *arguments, "--json")
        self.assertEqual((process.returncode, process.stderr), (0, ""))
        result = json.loads(process.stdout)  # So only one rank has printed.
        self.assertEqual(result["ranks"], ranks)
        return result

    def test_the_factor_is_that_of_one_process(self) -> None:
        alone = self.succeed("run", "--size=1700")
        for ranks in (1, 2, 4):
            with self.subTest(ranks=ranks):
                result = self.on(ranks, "run", "--size=1700")
                for key in ("factor_digest", "ops", "edges", "matches_serial"):
                    self.assertEqual(result[key], alone[key], key)
                # Each rank rounds its part of the CPUs, or of their quota, up.
                cpus = alone["workers"] * min(ranks, MACHINES)
                self.assertIn(result["workers"], range(max(ranks, cpus), cpus + ranks))
                self.assertGreater(result["work_seconds"], result["critical_path_seconds"])

    def check_training(self, command: list[str], again: tuple[int, ...]) -> None:
        alone = self.succeed(*command)
        for ranks in (1, 2, 4):
            with self.subTest(ranks=ranks):
                result = self.on(ranks, *command, "--workers=1")
                self.assertAlmostEqual(result["test_accuracy"], alone["test_accuracy"], delta=0.01)
                self.assertAlmostEqual(result["epoch_losses"][-1], alone["epoch_losses"][-1], delta=0.01)
                self.assertEqual(result["rank_weights_digests"], [result["weights_digest"]] * ranks)
                if ranks in again:
                    self.assertEqual(
                        self.on(ranks, *command, "--workers=2")["weights_digest"], result["weights_digest"]
                    )

    def test_training_is_repeatable_although_the_last_batch_leaves_ranks_idle(self) -> None:
        self.check_training([*self.folder(FILES), "--epochs=3", "--hidden=200", "--batch=30"], again=(2, 4))

    @unittest.skipUnless(FASHION_MNIST.is_dir(), "needs dataset-fashion-mnist")
    def test_training_reaches_the_same_accuracy_on_fashion_mnist(self) -> None:
        self.check_training(["train", "--epochs=1", "--hidden=64", "--batch=256"], again=())

    def test_the_traces_of_all_ranks_make_one_report(self) -> None:
        with tempfile.TemporaryDirectory() as folder:
            self.on(2, "run", "--size=1000", "--trace", f"{folder}/run.pftrace")
            traces = sorted(Path(folder).iterdir())
            self.assertEqual([each.name for each in traces], ["run.rank0.pftrace", "run.rank1.pftrace"])
            report = self.succeed("report", *map(str, traces))
        self.assertEqual(len(report["processes"]), 2)
        self.assertGreaterEqual(report["messages"], 6 + 4)  # The tiles below the diagonal, and those of rank 1.

    def test_bad_usage_is_reported_once(self) -> None:
        for arguments, part in [(["--size=0"], "--size"), (["augment"], "does not run on several ranks")]:
            process = launch("-n", "2", PROGRAM, "run", "--json", *arguments)
            self.assertEqual(process.returncode, 2)
            self.assertIn(part, json.loads(process.stdout)["error"])
            self.assertEqual(process.stderr.count("rwflow: "), 1, process.stderr)

    def test_ranks_with_other_options_diverge(self) -> None:
        process = launch_two(["run", "--size=600"], ["run", "--size=900"])
        self.assertEqual(process.returncode, 1)
        self.assertIn('rank 1 called buffer "tile (3, 0)"', process.stderr)

    def test_a_rank_that_cannot_start_ends_the_job(self) -> None:
        with tempfile.TemporaryDirectory() as empty:
            process = launch_two(self.folder(FILES), ["train", "--data", empty])
        self.assertEqual(process.returncode, 2)
        self.assertIn("rwflow: rank 1: ", process.stderr)

    def test_a_rank_that_dies_ends_the_job(self) -> None:
        blame = "BAD TERMINATION" if KIND == "mpich" else "rank 1 with PID"
        cases = {"a rank is killed": blame, "a rank throws before it has a communicator": "so the job has failed"}
        if KIND != "mpich":  # Its launcher reports the rank's own status, which is 0.
            cases["a rank exits"] = blame
        for case, part in cases.items():
            process = launch("-n", "2", os.environ["RWFLOW_MPI_TEST"], case)
            self.assertNotEqual(process.returncode, 0)
            self.assertIn(part, process.stdout + process.stderr)

    def test_mpi_runs_until_the_last_communicator_is_gone(self) -> None:
        process = launch("-n", "1", os.environ["RWFLOW_MPI_TEST"], "a communicator outlives its World")
        self.assertEqual(process.returncode, 0, process.stdout + process.stderr)

    def test_the_program_loads_no_mpi_by_itself(self) -> None:
        loaded = rwflow("run", "--size=1", LD_DEBUG="files").stderr
        self.assertIn(b"libstdc++", loaded)
        self.assertNotIn(b"libmpi", loaded)

    def test_the_benchmark_gets_one_factor_from_all(self) -> None:
        if len(os.sched_getaffinity(0)) < 2:
            self.skipTest("it binds two ranks")
        if KIND != "ompi4" or MACHINES > 1 or not Path(MPIEXEC).samefile(shutil.which("mpirun") or "/"):
            self.skipTest("it starts the mpirun on the PATH, with the flags of Open MPI 4")
        script = Path(__file__).parents[2] / "tools/bench/ranks.py"
        command = [sys.executable, script, "--build", Path(PROGRAM).parents[1], "--size=800", "--rounds=1"]
        variables = ENVIRONMENT | {"OMPI_MCA_btl_vader_single_copy_mechanism": "none"}
        process = subprocess.run(command, capture_output=True, text=True, env=variables, timeout=200)
        self.assertIn(process.returncode, (0, 1), process.stderr)  # The verdict on speed is not for a test.
        self.assertIn("two ranks", process.stdout)


if __name__ == "__main__":
    unittest.main()
