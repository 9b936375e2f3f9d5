"""`rwflow run` on workloads that it accepts."""

import gzip
import json
import random
import resource
import unittest

from program import JsonObject, ProgramTest, rwflow, task, workflow

# Listed last to first. The longest path is split, slow, join: 1 + 4 + 3.
DIAMOND = workflow(
    task("join", 3, ["slow", "fast"], reads=["s", "f"]),
    task("fast", 2, ["split"], reads=["part"], writes=["f"]),
    task("slow", 4, ["split"], reads=["part"], writes=["s"]),
    task("split", 1, reads=["input"], writes=["part"]),
)
DIAMOND_FIGURES = (4, 4, 10, 8)


class Workflows(ProgramTest):
    def run_idle(self, content: JsonObject | bytes, **variables: str) -> JsonObject:
        result = self.succeed("run", self.save(content), "--time-scale", "0", "--workers", "3", **variables)
        self.assertIs(result["matches_serial"], True)
        return result

    def figures(self, content: JsonObject | bytes) -> tuple[float, ...]:
        result = self.run_idle(content)
        return tuple(result[key] for key in ["ops", "edges", "work_seconds", "critical_path_seconds"])

    def test_tasks_may_be_listed_before_their_parents(self) -> None:
        self.assertEqual(self.figures(DIAMOND), DIAMOND_FIGURES)

    def test_bounds_and_busy_times_are_in_wall_time(self) -> None:
        path = self.save(DIAMOND)
        for workers, bound in [(1, 0.1), (2, 0.08)]:
            result = self.succeed("run", path, "--time-scale", "0.01", "--workers", str(workers))
            self.assertEqual((result["workers"], len(result["busy_seconds"])), (workers, workers))
            self.assertEqual((result["work_seconds"], result["critical_path_seconds"]), (10, 8))
            self.assertAlmostEqual(result["lower_bound_seconds"], bound)
            self.assertAlmostEqual(result["simulated_makespan_seconds"], bound)
            self.assertGreater(result["makespan_seconds"], 0.99 * bound)
            self.assertGreater(sum(result["busy_seconds"]), 0.099)
            self.assertLessEqual(max(result["busy_seconds"]), result["makespan_seconds"])

    def test_tasks_compute_also_with_more_workers_than_cores(self) -> None:
        def cpu_seconds() -> float:
            usage = resource.getrusage(resource.RUSAGE_CHILDREN)
            return usage.ru_utime + usage.ru_stime

        before = cpu_seconds()
        self.succeed("run", self.save(workflow(*(task(str(i), 0.05) for i in range(16)))), "--workers", "16")
        self.assertGreater(cpu_seconds() - before, 0.75)

    def test_the_default_scale_shortens_a_long_run_and_never_stretches(self) -> None:
        self.assertEqual(self.succeed("run", self.save(workflow(task("a", 0.01))))["time_scale"], 1)
        result = self.succeed("run", self.save(workflow(task("a", 3000))))
        self.assertAlmostEqual(result["time_scale"], 0.001)

    def test_the_text_report(self) -> None:
        text = rwflow("run", self.save(DIAMOND), "--time-scale", "0.001", "--workers", "2").stdout.decode()
        for line in [r"work +10.0 s", r"lower bound +8.00 ms", r"worker 1 .*% busy", r"matches serial +yes"]:
            self.assertRegex(text, line)

    def test_each_kind_of_dependency_orders_two_tasks(self) -> None:
        for name, tasks in {
            "a parent that shares no file": [task("b", 2, ["a"]), task("a", 1)],
            "a child that does not name its parent": [task("b", 2), task("a", 1, children=["b"])],
            "a file whose producer is no parent": [task("b", 2, reads=["f"]), task("a", 1, writes=["f"])],
            "two writers": [task("a", 1, writes=["f"]), task("b", 2, writes=["f"])],
            "an update in place": [task("b", 2, reads=["f"], writes=["f"]), task("a", 1, writes=["f"])],
            "an update after a read": [task("a", 1, reads=["f"]), task("b", 2, reads=["f"], writes=["f"])],
            "names given twice": [task("a", 1, writes=["f", "f"]), task("b", 2, ["a", "a"], reads=["f", "f"])],
        }.items():
            with self.subTest(name):
                self.assertEqual(self.figures(workflow(*tasks)), (2, 1, 3, 3))

    def test_readers_of_one_file_are_not_ordered(self) -> None:
        self.assertEqual(self.figures(workflow(task("a", 1, reads=["f"]), task("b", 2, reads=["f"]))), (2, 0, 3, 2))

    def test_a_child_may_replace_what_its_parent_read(self) -> None:
        result = self.run_idle(workflow(task("b", 2, ["a"], ["y"], ["x"]), task("a", 1, [], ["x"], ["y"])))
        self.assertEqual((result["edges"], result["critical_path_seconds"]), (1, 3))
        self.assertIn("the parents decide", result["warnings"][0])

    def test_a_task_without_a_record_takes_no_time_and_is_named(self) -> None:
        content = workflow(task("a", 5), task("unrecorded", None, ["a"]))
        result = self.run_idle(content)
        self.assertEqual((result["ops"], result["work_seconds"]), (2, 5))
        self.assertIn('1 of 2, such as "unrecorded"', result["warnings"][0])
        del content["workflow"]["execution"]
        self.assertIn(b'2 of 2, such as "a"', rwflow("run", self.save(content)).stderr)

    def test_an_empty_workflow(self) -> None:
        self.assertEqual(self.figures(workflow()), (0, 0, 0, 0))
        self.assertNotIn(b"nan", rwflow("run", self.save(workflow())).stdout)

    def test_a_long_chain_listed_backwards(self) -> None:
        count = 30_000
        tasks = [task(str(i), 1, [str(i + 1)] if i + 1 < count else []) for i in range(count)]
        self.assertEqual(self.figures(workflow(*tasks)), (count, count - 1, count, count))

    def test_tangled_workflows_match_serial_execution_on_every_executor(self) -> None:
        for seed, schedule in enumerate(["threaded", "threaded", "serial", "seed:1", "seed:2"]):
            with self.subTest(seed=seed, schedule=schedule):
                choose = random.Random(seed)
                files = [f"f{i}" for i in range(40)]
                tasks = []
                for i in range(300):
                    parents = [str(parent) for parent in choose.sample(range(i), min(i, 2))]
                    reads, writes = choose.sample(files, 3), choose.sample(files, choose.randrange(2))
                    tasks.append(task(str(i), choose.randrange(3), parents, reads, writes))
                choose.shuffle(tasks)
                self.assertEqual(self.run_idle(workflow(*tasks), RWFLOW_SCHEDULE=schedule)["ops"], 300)

    def test_encodings_and_compression_are_told_by_content(self) -> None:
        text = json.dumps(DIAMOND, indent=1).replace("\n", "\r\n")
        for name, content in {
            "UTF-8 with a mark": text.encode("utf-8-sig"),
            "UTF-16 from PowerShell": ("\ufeff" + text).encode("utf-16-le"),
            "big-endian UTF-16": ("\ufeff" + text).encode("utf-16-be"),
            "gzip": gzip.compress(text.encode()),
            "gzip in two members": gzip.compress(text[:99].encode()) + gzip.compress(text[99:].encode()),
            "gzipped UTF-16": gzip.compress(text.encode("utf-16")),
        }.items():
            with self.subTest(name):
                self.assertEqual(self.figures(content), DIAMOND_FIGURES)

    def test_utf16_keeps_characters_of_every_length(self) -> None:
        name = "aé語😀"
        content = json.dumps(workflow(task(name, None)), ensure_ascii=False).encode("utf-16")
        self.assertIn(name, self.run_idle(content)["warnings"][0])

    def test_a_pipe(self) -> None:
        content = gzip.compress(json.dumps(DIAMOND).encode())
        for path in ["-", "/dev/stdin"]:
            self.assertEqual(self.succeed("run", path, "--time-scale", "0", stdin=content)["ops"], 4)


class Cholesky(ProgramTest):
    def test_sizes_around_the_tile_size(self) -> None:
        for size, ops, edges in [(1, 1, 0), (256, 1, 0), (257, 4, 3), (700, 10, 12)]:
            with self.subTest(size):
                result = self.succeed("run", "--size", str(size), "--workers", "2")
                self.assertEqual((result["ops"], result["edges"], result["matches_serial"]), (ops, edges, True))
                self.assertLess(result["residual"], 1e-14)
                self.assertAlmostEqual(result["gflops"] * result["makespan_seconds"] * 3e9 / size**3, 1)
                self.assertAlmostEqual(result["work_seconds"], sum(result["busy_seconds"]))
                self.assertLessEqual(result["critical_path_seconds"], result["makespan_seconds"])

    def test_the_factor_has_the_same_bits_on_every_schedule(self) -> None:
        def digest(size: int, workers: int, schedule: str) -> str:
            result = self.succeed("run", "--size", str(size), "--workers", str(workers), RWFLOW_SCHEDULE=schedule)
            return result["factor_digest"]

        serial = digest(1100, 1, "serial")
        self.assertEqual(digest(1100, 4, "threaded"), serial)
        self.assertEqual(digest(1100, 1, "seed:3"), serial)
        self.assertNotEqual(digest(1099, 1, "serial"), serial)

    def test_the_text_report(self) -> None:
        text = rwflow("run", "--size", "300").stdout.decode()
        for line in [r"300 x 300", r"residual +\d", r"[\d.]+ GFLOP/s", r"matches serial +yes"]:
            self.assertRegex(text, line)


if __name__ == "__main__":
    unittest.main()
