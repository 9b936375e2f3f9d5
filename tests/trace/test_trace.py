"""The traces of scenarios.cpp, and of `rwflow run --trace`. Run by `meson test`."""

import importlib
import json
import os
import signal
import subprocess
import tempfile
import unittest
from pathlib import Path

from perfetto_format import SCHEMA, Slice, Trace

HERE = Path(__file__).resolve().parent
SAMPLE = HERE / "version1.pftrace"
ENVIRONMENT = {name: value for name, value in os.environ.items() if not name.startswith(("OMPI_", "PMI", "NVTX_"))}
READ, WRITE, OVERWRITE = 0, 1, 2
MILLISECOND = 1_000_000


def end_of(each: Slice) -> int:
    assert each.end is not None
    return each.end


def ready_time(operation: Slice) -> int:
    return operation.start - int(operation.args.get("since_ready_ns", 0))


def arrows_of(trace: Trace) -> list[tuple[str, str]]:
    return sorted((before.name, after.name) for before, after in trace.arrows)


class Scenario(unittest.TestCase):
    def setUp(self) -> None:
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def run_scenario(self, name: str, status: int = 0, **variables: str) -> "subprocess.CompletedProcess[str]":
        done = subprocess.run(
            [os.environ["RWFLOW_SCENARIOS"], name],
            cwd=self.folder,
            env=ENVIRONMENT | {"RWFLOW_TRACE": "out.pftrace"} | variables,
            capture_output=True,
            errors="replace",
            timeout=200,
            check=False,
        )
        self.assertEqual(done.returncode, status, done.stderr)
        return done

    def read(self, name: str = "out.pftrace") -> Trace:
        return self.whole(Trace((self.folder / name).read_bytes()))

    def whole(self, trace: Trace) -> Trace:
        self.assertFalse(trace.cut)
        self.assertEqual((len(trace.all("header")), len(trace.all("footer")), trace.loose_arrows), (1, 1, 0))
        self.assertEqual([each for each in trace.slices if each.end is None], [])
        return trace

    def operations_by_file(self) -> dict[str, list[str]]:
        return {path.name: [op.name for op in self.read(path.name).all("operation")] for path in self.folder.iterdir()}


class Contents(Scenario):
    def check_tour(self, trace: Trace, version: int) -> None:
        header = trace.slices[0].args
        self.assertEqual((header["version"], header["workers"], header["text"]), (version, 2, "scenarios"))
        self.assertGreater(header["wall_clock_ns"], 10**18)
        self.assertNotIn("rank", header)
        odd_name = '</script>"\\xc3('
        self.assertEqual(
            arrows_of(trace),
            [
                (odd_name, "script.py:7"),
                ("fill", "use far"),
                ("join", "long after"),
                ("left", "join"),
                ("load", "left"),
                ("load", "right"),
                ("right", "join"),
            ],
        )
        variables = {each.args["text"]: each.args["variable"] for each in trace.all("variable") if "text" in each.args}
        self.assertIn("bad \\xff name", variables)
        left, loading = trace.one("left"), trace.one("load", "pending")
        self.assertEqual(left.args["accesses"], [4 * variables["input"] + READ, 4 * variables["left"] + WRITE])
        self.assertRegex(left.track, "^worker [01]$")
        self.assertRegex(trace.tracks[left.args["pusher"]]["name"], "^thread ")
        self.assertGreaterEqual(end_of(left) - left.start, 0.98 * 3 * MILLISECOND)
        self.assertGreaterEqual(left.args["since_push_ns"], 0.98 * 20 * MILLISECOND)
        self.assertEqual(ready_time(left), loading.end)
        self.assertEqual(loading.start, trace.one("load").end)
        self.assertEqual(ready_time(trace.one("join")), max(end_of(left), end_of(trace.one("right"))))
        self.assertEqual(trace.one("child").args["parent"], trace.one("right").args["id"])
        assert left.location
        self.assertTrue(left.location[0].endswith("scenarios.cpp"))
        self.assertIn(variables["input"], [each.args.get("variable") for each in trace.all("wait")])

        (disk,) = trace.all("resource")
        second = trace.one("second on disk").args
        self.assertEqual((disk.args["text"], disk.args["units"]), ("disk", 1))
        self.assertEqual((second["held_by"], second["resources"]), (1, [second["resource"]]))
        self.assertEqual(second["resource"], disk.args["resource"])
        self.assertEqual(trace.one("needs memory").args["held_by"], 3)

        (failed,), (skipped,) = trace.all("failed"), trace.all("skipped")
        self.assertEqual((failed.args["id"], failed.args["text"]), (trace.one(odd_name).args["id"], "no data\\n"))
        script = trace.one("script.py:7")
        self.assertEqual((script.location, script.args["lane"]), (("script.py", 7), 1))
        self.assertEqual(skipped.args["id"], script.args["id"])

        (copy,) = trace.all("copy")
        self.assertEqual((copy.args["size_bytes"], copy.args["device"], copy.args["text"]), (1000, 1, "first"))
        self.assertIs(copy.parent, trace.one("use far"))
        self.assertEqual(set(trace.counters["cpu budget"]), {6000})
        self.assertEqual((max(trace.counters["cpu live"]), trace.counters["cpu live"][-1]), (4000, 0))

    def test_the_tour_has_each_kind_of_event(self) -> None:
        self.run_scenario("tour")
        trace = self.read()
        self.check_tour(trace, version=2)
        (first,) = [each.args["variable"] for each in trace.all("variable") if each.args.get("text") == "first"]
        sizes = {each.args["variable"]: each.args["size_bytes"] for each in trace.all("buffer")}
        self.assertEqual(sizes[first], 4000)
        self.assertEqual(sorted(each.args["variable"] for each in trace.all("dropped")), sorted(sizes))

    def test_the_kept_sample_of_version_1_reads_the_same(self) -> None:
        self.check_tour(self.whole(Trace(SAMPLE.read_bytes())), version=1)

    def check_parts(self, trace: Trace) -> None:
        self.assertEqual(trace.slices[0].args["version"], 2)
        self.assertEqual(
            arrows_of(trace),
            [
                ("across", "overlapping"),
                ("alone", "still alone"),
                ("column 1", "cell"),
                ("dropped", "across"),
                ("left", "inside left"),
                ("left", "whole row"),
                ("right", "cell"),
                ("right", "whole row"),
                ("still alone", "across"),
                ("still alone", "apart"),
                ("still alone", "overlapping"),
            ],
        )
        wraps = [each.args["addresses"] for each in trace.all("variable") if "addresses" in each.args]
        first = wraps[0][1]
        self.assertEqual(wraps, [[0, first, 8], [0, first + 8, 8], [0, first + 4, 8]])
        for name, regions in {
            "right": [0, 0, 8, 8],
            "column 1": [0, 1, 1, 1, 4, 4],
            "cell": [0, 0, 12, 1, 1, 0, 5, 1],
            "overlapping": [0, 0, first + 6, 2],
            "whole row": None,
            "alone": None,
            "across": None,
        }.items():
            self.assertEqual(trace.one(name).args.get("regions"), regions, name)

    def test_arrows_join_just_the_slices_boxes_and_wraps_that_overlap(self) -> None:
        for schedule in ["threaded", "serial", "seed:2"]:
            with self.subTest(schedule):
                self.run_scenario("parts", RWFLOW_SCHEDULE=schedule)
                self.check_parts(self.read())

    def test_the_kept_sample_of_version_2_reads_the_same(self) -> None:
        self.check_parts(self.whole(Trace((HERE / "version2.pftrace").read_bytes())))

    def test_the_arrows_are_the_dependencies_of_a_random_program(self) -> None:
        for schedule in ["threaded", "serial", "seed:1"]:
            with self.subTest(schedule):
                lines = self.run_scenario("random", RWFLOW_SCHEDULE=schedule).stdout.splitlines()
                pushes = [[int(word) for word in line.split()] for line in lines]
                trace = self.read()
                operations = sorted(trace.all("operation"), key=lambda each: each.args["id"])
                self.assertEqual([each.name for each in operations], [f"op {index}" for index in range(len(pushes))])
                self.assertEqual([each.args["accesses"] for each in operations], pushes)
                writer: dict[int, list[str]] = {}
                readers: dict[int, list[str]] = {}
                expected = set()
                for operation in operations:
                    for variable, mode in (divmod(access, 4) for access in operation.args["accesses"]):
                        before = (mode != READ and readers.get(variable)) or writer.get(variable, [])
                        expected |= {(name, operation.name) for name in before}
                        if mode == READ:
                            readers.setdefault(variable, []).append(operation.name)
                        else:
                            writer[variable], readers[variable] = [operation.name], []
                self.assertEqual(arrows_of(trace), sorted(expected))
                for earlier, later in trace.arrows:
                    self.assertLessEqual(end_of(earlier), ready_time(later) + 1000)
                if schedule == "threaded":
                    self.assertTrue(trace.all("throttle"))

    def test_many_pushers_and_waits_in_bodies(self) -> None:
        self.run_scenario("crowd")
        trace = self.read()
        operations = trace.all("operation")
        self.assertEqual((len(operations), len({each.args["id"] for each in operations})), (2700, 2700))
        self.assertEqual(len({each.args["pusher"] for each in operations if "parent" not in each.args}), 3)
        inner = [each for each in trace.all("wait") if each.track.startswith("worker")]
        self.assertTrue(inner)
        self.assertEqual({each.parent and each.parent.kind for each in inner}, {"operation"})

    def test_a_worker_that_helps_with_a_loop_shows(self) -> None:
        self.run_scenario("loop")
        trace = self.read()
        self.assertEqual({each.args["id"] for each in trace.all("loop")}, {trace.one("loop").args["id"]})
        self.assertEqual({each.parent and each.parent.name for each in trace.all("own_loop")}, {"loop"})

    def test_a_coroutine_shows_what_it_awaits_and_where_it_goes_on(self) -> None:
        self.run_scenario("coroutine")
        trace = self.read()
        (awaits,), (variable,), resumed = trace.all("awaits"), trace.all("variable"), trace.one("parse", "resumed")
        self.assertIs(awaits.parent, trace.one("parse"))
        self.assertEqual(awaits.args["variable"], variable.args["variable"])
        self.assertEqual((resumed.args["id"], resumed.args["index"]), (awaits.args["id"], awaits.args["index"]))
        self.assertGreaterEqual(resumed.start, end_of(trace.one("load")))

    def test_the_writer_sees_what_a_body_sleeps_on(self) -> None:
        self.run_scenario("locked out")
        trace = self.read()
        (worker,) = [each.args["id"] for each in trace.all("track") if each.args.get("role") == 1]
        self.assertIn((worker, 2), [(each.args["id"], each.args.get("state")) for each in trace.all("thread_state")])

    def test_an_old_operation_and_a_very_wide_one(self) -> None:
        self.run_scenario("outliers")
        trace = self.read()
        self.assertIn(("slow", "after slow"), arrows_of(trace))
        self.assertEqual(ready_time(trace.one("after slow")), trace.one("slow", "pending").end)
        self.assertEqual(len(trace.one("w" * 1024).args["accesses"]), 5000)

    def test_replayed_operations_show_one_by_one(self) -> None:
        self.run_scenario("replay")
        self.assertEqual(arrows_of(self.read()), [("first", "second")] * 3 + [("second", "first")] * 2)


class Files(Scenario):
    def test_a_trace_that_a_crash_cuts_short_has_the_running_body(self) -> None:
        self.run_scenario("crash", -signal.SIGKILL)
        trace = Trace((self.folder / "out.pftrace").read_bytes())
        self.assertEqual((trace.all("footer"), trace.one("fatal").end), ([], None))
        self.assertEqual(arrows_of(trace), [("before", "fatal")])

    def test_each_engine_has_its_own_file(self) -> None:
        self.run_scenario("engines")
        files = self.operations_by_file()
        self.assertEqual(files.pop("out.pftrace"), ["first"])
        self.assertEqual([files[name] for name in sorted(files)], [["beside"], ["later"]])
        self.assertRegex(min(files), r"^out\.\d+-2\.pftrace$")

    def test_the_option_wins_and_a_file_in_use_is_left_alone(self) -> None:
        self.run_scenario("option")
        files = self.operations_by_file()
        self.assertEqual((files.pop("option.pftrace"), list(files.values())), (["first"], [["second"]]))

    def test_a_rank_is_in_the_name_and_in_the_header(self) -> None:
        self.run_scenario("loop", OMPI_COMM_WORLD_RANK="0")
        self.assertEqual(self.read("out.rank0.pftrace").slices[0].args["rank"], 0)

    def test_a_longer_file_is_replaced(self) -> None:
        (self.folder / "out.pftrace").write_bytes(b"x" * 100_000)
        self.run_scenario("loop")
        self.read()

    def test_a_file_that_cannot_be_written_is_named(self) -> None:
        for path, cause in [("no/such.pftrace", "No such file"), (".", "Is a directory"), ("/dev/full", "No space")]:
            error = self.run_scenario("loop", 1, RWFLOW_TRACE=path).stderr
            self.assertIn(f'RWFLOW_TRACE is "{path}", but that file cannot be written: {cause}', error)

    def test_the_program_outlives_a_full_disk(self) -> None:
        done = self.run_scenario("full")
        self.assertEqual(done.stdout, "60000\n")
        self.assertEqual(done.stderr.count('the trace "out.pftrace" ends here: File too large'), 1)
        self.assertTrue(Trace((self.folder / "out.pftrace").read_bytes()).all("header"))

    def test_a_pipe_that_stalls_and_closes_blocks_no_explanation_and_kills_nothing(self) -> None:
        os.mkfifo(self.folder / "pipe")
        command = [os.environ["RWFLOW_SCENARIOS"], "stall"]
        environment = ENVIRONMENT | {"RWFLOW_TRACE": str(self.folder / "pipe")}
        with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as program:
            assert program.stdout
            with (self.folder / "pipe").open("rb"):
                line = program.stdout.readline()
            error = program.communicate(timeout=200)[1]
        self.assertEqual((line, program.returncode), (b'"x" waits for\n', 0))
        self.assertIn(b"ends here: Broken pipe", error)

    def test_a_device_in_use_has_no_other_name(self) -> None:
        self.assertIn("busy", self.run_scenario("engines", 1, RWFLOW_TRACE="/dev/stdout").stderr)


class Unsanitized(Scenario):
    """A sanitizer holds freed memory back, and its locks across a fork."""

    def test_each_forked_child_has_its_own_file(self) -> None:
        self.run_scenario("forks")
        files = self.operations_by_file()
        self.assertEqual(files.pop("out.pftrace"), ["parent", "parent"])
        self.assertEqual(sorted(files.values()), [["child"], ["early child"]])

    def test_memory_is_bounded(self) -> None:
        early_kib, late_kib = map(int, self.run_scenario("long", RWFLOW_TRACE="/dev/null").stdout.split())
        self.assertLess(late_kib - early_kib, 16 * 1024)

    def test_memory_is_bounded_for_short_lived_slices_and_wraps(self) -> None:
        early_kib, late_kib = map(int, self.run_scenario("long parts", RWFLOW_TRACE="/dev/null").stdout.split())
        self.assertLess(late_kib - early_kib, 16 * 1024)


class OnGpu(Scenario):
    def test_work_and_copies_lie_on_streams(self) -> None:
        for schedule in ["threaded", "serial"]:
            with self.subTest(schedule):
                self.run_scenario("gpu", RWFLOW_SCHEDULE=schedule)
                trace = self.read()
                for name in ["kernel", "async kernel"]:
                    issue, work = trace.one(name), trace.one(name, "device_work")
                    self.assertEqual((issue.args["device"], work.args["id"]), (32, issue.args["id"]))
                    self.assertRegex(work.track, r"^cuda:0 stream \d+$")
                    self.assertGreaterEqual(work.start, issue.start - MILLISECOND)
                    self.assertLessEqual(end_of(work), end_of(trace.one(name, "pending")) + 100 * MILLISECOND)
                copies = [(each.name, each.args["size_bytes"], each.track[:6]) for each in trace.all("copy")]
                self.assertEqual(sorted(copies), [("copy to cpu", 512, "cuda:0"), ("copy to cuda:0", 4096, "cuda:0")])
                self.assertEqual(max(trace.counters["cuda:0 live"]), 4096 + 512)
                self.assertEqual([each.args["id"] for each in trace.all("failed")], [trace.one("failing").args["id"]])
                self.assertEqual([each.args["id"] for each in trace.all("skipped")], [trace.one("after it").args["id"]])

    def test_a_profiler_gets_an_nvtx_range_for_each_body(self) -> None:
        listener = os.environ["RWFLOW_NVTX_LISTENER"]
        lines = self.run_scenario("engines", RWFLOW_TRACE="", NVTX_INJECTION64_PATH=listener).stdout.splitlines()
        self.assertEqual(lines, ["domain rwflow", "push first", "pop", "push beside", "pop", "push later", "pop"])
        self.assertEqual(list(self.folder.iterdir()), [])


class Command(Scenario):
    def rwflow(self, *arguments: str) -> "subprocess.CompletedProcess[str]":
        command = [os.environ["RWFLOW_PROGRAM"], *arguments]
        return subprocess.run(command, cwd=self.folder, env=ENVIRONMENT, capture_output=True, text=True, check=False)

    def test_run_traces_each_operation_also_over_an_earlier_trace(self) -> None:
        for _ in range(2):
            done = self.rwflow("run", "--size", "1024", "--workers", "2", "--json", "--trace", "out.pftrace")
            self.assertEqual(done.returncode, 0, done.stderr)
            trace, result = self.read(), json.loads(done.stdout)
            self.assertEqual((len(trace.all("operation")), len(trace.arrows)), (result["ops"], result["edges"]))

    def test_an_input_that_is_given_by_mistake_is_kept(self) -> None:
        (self.folder / "resnet.json").write_text("{}")
        for command in ["run", "train"]:
            done = self.rwflow(command, "--trace", "resnet.json")
            self.assertEqual((done.returncode, (self.folder / "resnet.json").read_text()), (2, "{}"))
            self.assertIn('--trace would overwrite "resnet.json"', done.stderr)


class OfficialSchema(unittest.TestCase):
    """Needs the package `perfetto` from PyPI, which has the schema but no trace processor."""

    def test_our_copy_agrees_and_the_sample_parses(self) -> None:
        official = importlib.import_module("perfetto.protos.perfetto.trace.perfetto_trace_pb2")
        todo = [official.TracePacket.DESCRIPTOR]
        for message in todo:
            for number, (name, kind) in SCHEMA[message.name].items():
                theirs = message.fields_by_number[number]
                plain = "str" if theirs.type == theirs.TYPE_STRING else "int"
                self.assertNotIn(theirs.type, [theirs.TYPE_FIXED64, theirs.TYPE_DOUBLE, theirs.TYPE_SINT64])
                self.assertEqual(
                    (theirs.name, theirs.message_type.name if theirs.message_type else plain, theirs.is_repeated),
                    (name, kind.rstrip("*"), kind.endswith("*")),
                )
                todo += [theirs.message_type] if theirs.message_type else []
        self.assertEqual({message.name for message in todo}, set(SCHEMA))
        packets = official.Trace.FromString(SAMPLE.read_bytes()).packet
        begins = [each for each in packets if each.track_event.type == official.TrackEvent.TYPE_SLICE_BEGIN]
        self.assertEqual(len(begins), sum(each.start != each.end for each in Trace(SAMPLE.read_bytes()).slices))


if __name__ == "__main__":
    unittest.main()
