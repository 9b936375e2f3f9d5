"""`rwflow run` refuses a bad file with a message that names the file, the task and the cause."""

import gzip
import json
import unittest
from pathlib import Path

from program import JsonObject, ProgramTest, task, workflow

GOOD = json.dumps(workflow(task("a"), task("b", 2, ["a"])), indent=1).encode()


class BadInput(ProgramTest):
    def refused(self, content: JsonObject | bytes, *parts: str) -> str:
        path = self.save(content, "bad.json")
        return self.assert_refused(["run", path, "--time-scale", "0"], f'cannot read "{path}": ', *parts)

    def test_a_cycle_is_spelled_out_without_the_tasks_around_it(self) -> None:
        tasks = [task("after", 1, ["a"]), task("before"), task("a", 1, ["before", "b"]), task("b", 1, ["a"])]
        message = self.refused(workflow(*tasks), 'cycle: task "a" has the parent "b", which has the parent "a"')
        self.assertNotRegex(message, '"before"|"after"')

    def test_a_task_that_is_its_own_parent(self) -> None:
        self.refused(workflow(task("a", 1, ["a"])), 'cycle: task "a" has the parent "a"')

    def test_a_cycle_of_files(self) -> None:
        tasks = [task("a", reads=["x"], writes=["y"]), task("b", reads=["y"], writes=["x"])]
        self.refused(workflow(*tasks), 'cycle: task "a" reads "x" from "b", which reads "y" from "a"')

    def test_a_long_cycle_is_abridged(self) -> None:
        count = 30_000
        tasks = [task(str(i), 1, [str((i + 1) % count)]) for i in range(count)]
        self.assertLess(len(self.refused(workflow(*tasks), "cycle", "30000 tasks")), 1000)

    def test_unknown_tasks(self) -> None:
        self.refused(workflow(task("a", 1, ["ghost"])), 'task "a" has an unknown parent', '"ghost"')
        self.refused(workflow(task("a", children=["ghost"])), 'task "a" has an unknown child', '"ghost"')
        content = workflow(task("a"))
        content["workflow"]["execution"]["tasks"][0]["id"] = "ghost"
        self.refused(content, 'unknown task "ghost"', "execution record")

    def test_duplicate_ids(self) -> None:
        self.refused(workflow(task("a"), task("b"), task("a")), 'duplicate task id "a"', "[0] and [2]")
        content = workflow(task("a"))
        content["workflow"]["execution"]["tasks"] *= 2
        self.refused(content, 'duplicate task id "a"', "two execution records")

    def test_bad_times(self) -> None:
        for seconds, cause in [
            (-0.5, "negative time"),
            (1e308, "limit is 1e+12"),
            (2**64 - 1, "limit is 1e+12"),
            (10**400, "line 1 is out of range"),
            (float("nan"), "NaN"),
            (float("inf"), "Infinity"),
            ("1.5", "not a number"),
            (True, "not a number"),
        ]:
            with self.subTest(cause):
                self.refused(workflow(task("fine"), task("odd", seconds)), '"odd"', "runtimeInSeconds", cause)
        self.refused(GOOD.replace(b"runtimeInSeconds", b"runtime"), '"a"', 'without "runtimeInSeconds"')

    def test_values_of_the_wrong_type(self) -> None:
        self.refused(workflow(task("a"), task("b", 1, "a")), '"b"', '"parents"', "list of strings")
        self.refused(workflow(task("a", inputFiles=[{"id": "f"}])), '"a"', '"inputFiles"', "list of strings")
        self.refused(workflow(task("a"), task("b", id=7)), 'specification.tasks[1] has no "id"')

    def test_a_key_given_twice(self) -> None:
        self.refused(GOOD.replace(b'"children"', b'"parents"'), '"parents" appears twice')
        unread = b'{"note": 1, "note": 2, ' + GOOD[1:]
        self.assertEqual(self.succeed("run", "-", "--time-scale=0", stdin=unread)["edges"], 1)

    def test_an_object_with_many_keys_takes_linear_time(self) -> None:
        self.refused({f"key{number}": {} for number in range(500_000)}, "schemaVersion")

    def test_a_long_token_is_left_out_of_the_message(self) -> None:
        for text in [b'["' + b"a" * 100_000, b"[" + b"9" * 100_000 + b"]"]:
            self.assertLess(len(self.refused(text, "JSON")), 400)

    def test_other_schemas(self) -> None:
        self.refused(workflow() | {"schemaVersion": "1.4"}, '"1.4"', "WfFormat 1.5", "Convert it")
        self.refused(workflow() | {"schemaVersion": "2.0"}, '"2.0"', "newer rwflow")
        self.refused({"traceEvents": []}, "schemaVersion", "WfFormat", "ExecutionTraceObserver")
        self.refused(b"[1, 2]", "schemaVersion")
        self.refused({"schemaVersion": "1.5", "workflow": {"tasks": []}}, "workflow.specification.tasks")
        content = workflow(task("a"))
        content["workflow"]["execution"] = []
        self.refused(content, "workflow.execution")

    def test_a_newer_minor_version_needs_the_same_keys(self) -> None:
        for version in [b'"1.6"', b'"1.10"', b'"1.5.1"', b"1.7"]:
            newer = GOOD.replace(b'"1.5"', version)
            self.assertEqual(self.succeed("run", "-", "--time-scale=0", stdin=newer)["edges"], 1)
        self.refused(newer.replace(b'"parents"', b'"after"').replace(b'"children"', b'"before"'), '"parents"')
        self.refused(newer.replace(b'"specification"', b'"plan"'), "workflow.specification.tasks")
        moved = newer.replace(b'"inputFiles"', b'"reads"').replace(b'"tasks"', b'"files": [{"id": "f"}], "tasks"')
        self.assertIn('"inputFiles"', self.succeed("run", "-", "--time-scale=0", stdin=moved)["warnings"][0])

    def test_truncated_json(self) -> None:
        for length in range(1, len(GOOD), 41):
            with self.subTest(length):
                self.refused(GOOD[:length], "truncated")
        self.refused(GOOD[: GOOD.rindex(b"parents")], "workflow.specification.tasks[1]", '(id "b")')

    def test_broken_json_is_located(self) -> None:
        self.refused(b'{\n  "a": [1,,2]\n}', "invalid JSON", "line 2, column 11", "unexpected ','", '"a[1]"')
        self.refused(GOOD + b"{}", "invalid JSON")
        self.refused(GOOD + b"\0{}", "zero bytes")
        self.refused(b"", "it is empty")
        self.refused(b'{"a": "\xe9"}', "UTF-8")

    def test_the_limit_of_nesting(self) -> None:
        self.refused(b"[" * 100 + b"]" * 100, "schemaVersion")
        self.refused(b"[" * 101 + b"]" * 101, "nested more than 100 deep")
        self.refused(b'{"a":' * 1_000_000, "nested more than 100 deep")

    def test_damaged_containers(self) -> None:
        packed = gzip.compress(GOOD)
        self.refused(packed[:-4], "gzip data is truncated")
        # These end just as zlib's buffer is full.
        for size in [1 << 14, 1 << 15, 1 << 16]:
            self.refused(gzip.compress(GOOD.ljust(size))[:-8], "gzip data is truncated")
        self.refused(packed[:-8] + bytes(8), "gzip data is damaged")
        self.refused(GOOD.decode().encode("utf-16")[:-1], "UTF-16 text is truncated")
        self.refused(b"\xff\xfe\x00\xdc{\x00", "UTF-16")
        self.refused(GOOD.decode().encode("utf-32"), "UTF-32", "Save it as UTF-8")
        self.refused(GOOD.decode().encode("utf-16-le"), "UTF-16 without a byte order mark", "Save it as UTF-8")
        self.refused(b'{\n"a\0": 1}', "zero bytes, from line 2 on")
        self.refused(b"PK\3\4", "zip archive")
        self.refused(b"\x89PNG\r\n", "picture")

    def test_what_is_no_file(self) -> None:
        folder = str(Path(self.save(GOOD)).parent)
        self.assert_refused(["run", folder], folder, "Is a directory")
        self.assert_refused(["run", f"{folder}/absent.json"], "absent.json", "No such file")

    def test_devices(self) -> None:
        for name in ["gpu", "cuda:", "cuda:-1", "cuda:0x", ""]:
            self.assert_refused(["run", "--device", name], f'--device: "{name}" is not a device', "cuda:0")
        self.assert_refused(["run", self.save(GOOD), "--device", "cuda:0"], "only the Cholesky")

    def test_names_stay_text(self) -> None:
        message = self.refused(workflow(task("a\x1b[2J\n", 1, ["b" * 100_000])), "unknown parent")
        self.assertTrue(message.isprintable())
        self.assertLess(len(message), 2000)


if __name__ == "__main__":
    unittest.main()
