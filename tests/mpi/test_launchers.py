"""The CPUs that ranks get from their launcher, and what they say under the launcher of another MPI."""

import os
import shutil
import subprocess
import tempfile
import unittest
from collections.abc import Sequence
from pathlib import Path

from launcher import KIND, MACHINES, launcher
from program import ENVIRONMENT, PROGRAM

PROBE = [os.environ["RWFLOW_MPI_TEST"], "a rank prints its CPUs"]
CPUS = os.sched_getaffinity(0)
CORES = {Path(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list").read_text() for cpu in CPUS}
LAST = max(CPUS)
ON_LAST = ["taskset", "-c", str(LAST)]
# A shell that stays as the rank's parent, and one that is replaced.
WRAPPER = ["sh", "-c", '"$@"; exit', "wrapper"]
BINDING_WRAPPER = ["sh", "-c", f'exec taskset -c {LAST} "$@"', "wrapper"]


def run(command: Sequence[str], **variables: str) -> subprocess.CompletedProcess[str]:
    return subprocess.run(command, capture_output=True, text=True, env=ENVIRONMENT | variables, timeout=200)


@unittest.skipIf(len(CORES) < 2 or MACHINES > 1, "needs one machine of two cores")
class Binding(unittest.TestCase):
    def probe(self, *words: str, around: Sequence[str] = ()) -> dict[str, list[set[int]]]:
        """For each rank: its share, and the CPUs of all its threads."""
        process = run([*around, *launcher("uncrowded"), *words, *PROBE])
        self.assertEqual(process.returncode, 0, process.stdout + process.stderr)
        lines = [line.split() for line in process.stdout.splitlines()]
        return {key: [set(map(int, line[1:])) for line in lines if line[:1] == [key]] for key in ("share", "threads")}

    def test_two_ranks_divide_the_cpus_of_the_launcher(self) -> None:
        first, second = self.probe("-n", "2", *WRAPPER)["share"]
        self.assertEqual((first | second, first & second), (CPUS, set()))

    def test_a_rank_gets_them_all_through_wrappers(self) -> None:
        self.assertEqual(self.probe("-n", "1", *WRAPPER, *WRAPPER), {"share": [CPUS], "threads": [CPUS]})

    @unittest.skipIf(KIND == "mpich", "the flag is Open MPI's")
    def test_choosing_machines_is_no_binding_but_choosing_cores_is(self) -> None:
        self.assertEqual(self.probe("--map-by", "node", "-n", "1")["share"], [CPUS])
        self.assertLess(self.probe("--map-by", "slot:PE=1", "-n", "1")["share"][0], CPUS)

    def test_a_binding_by_flag_or_by_wrapper_is_kept(self) -> None:
        self.assertEqual(len(self.probe("--bind-to", "hwthread", "-n", "1", *WRAPPER)["share"][0]), 1)
        self.assertEqual(self.probe("-n", "1", *BINDING_WRAPPER)["share"], [{LAST}])

    def test_no_thread_stays_outside_the_cpus_of_the_launcher(self) -> None:
        for flags in ([], ["--bind-to", "core"]):
            with self.subTest(flags=flags):
                found = self.probe(*flags, "-n", "1", *WRAPPER, around=ON_LAST)
                self.assertEqual(found, {"share": [{LAST}], "threads": [{LAST}]})


class Foreign(unittest.TestCase):
    RUN = ("run", "--size=1")

    def test_an_mpi_that_finds_itself_alone_refuses(self) -> None:
        name = "OMPI_COMM_WORLD_SIZE" if KIND == "mpich" else "PMI_SIZE"
        for variable in (name, "SLURM_STEP_NUM_TASKS"):
            process = run([PROGRAM, *self.RUN], **{variable: "2"})
            self.assertEqual((process.returncode, process.stdout), (1, ""))
            for part in (f"({variable}=2)", "MPICH" if KIND == "mpich" else "Open MPI v", f"`env -u {variable}`"):
                self.assertIn(part, process.stderr)

    def test_a_program_without_mpi_refuses_several_ranks_and_only_those(self) -> None:
        refused = [
            "OMPI_COMM_WORLD_SIZE=2 OMPI_COMM_WORLD_RANK=0",
            "PMI_SIZE=2 PMI_RANK=0",
            "MV2_COMM_WORLD_SIZE=2",
            "PMI_ID=1 MPI_LOCALNRANKS=1",
            "PALS_LOCAL_SIZE=2",
            "PMIX_RANK=1",
            "SLURM_STEP_NUM_TASKS=2 PMIX_RANK=0",
            "SLURM_STEP_NUM_TASKS=2 SLURM_PROCID=0",
        ]
        accepted = [
            "SLURM_JOB_ID=7 SLURM_NTASKS=8 SLURM_PROCID=0",  # A batch script.
            "SLURM_STEP_NUM_TASKS=1 SLURM_NTASKS=1",
            "SLURM_STEP_NUM_TASKS=4 SLURM_PTY_PORT=4000",  # srun --pty bash
            "OMPI_COMM_WORLD_SIZE=1 SLURM_STEP_NUM_TASKS=2",  # mpirun has started its daemons with srun.
        ]
        with tempfile.TemporaryDirectory() as folder:
            alone = shutil.copy(PROGRAM, folder)
            for settings in refused + accepted:
                with self.subTest(settings):
                    process = run(["env", *settings.split(), alone, *self.RUN])
                    self.assertEqual(process.returncode, settings in refused, process.stderr)
                    if settings in refused:
                        self.assertIn(f"({settings.split()[0]}), but this build has no rwflow-mpi", process.stderr)
                        advice = process.stderr.split("`")[1].split()
                        self.assertEqual(run(["env", *settings.split(), *advice, alone, *self.RUN]).returncode, 0)


if __name__ == "__main__":
    unittest.main()
