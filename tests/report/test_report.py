"""`rwflow report` on traces whose every time is chosen, so that each figure has one right value."""

import gzip
import json
import random
import shutil
import subprocess
import unittest
from pathlib import Path

from pftrace import END, FIRST_WORKER, MAIN, MEMORY, RESOURCE, Trace, field, numbers, varint
from program import JsonObject, ProgramTest, rwflow

MS = 1000


def chain(access: str = "w sum", workers: int = 2, **header: int) -> Trace:
    trace = Trace(workers, **header)
    for i in range(10):
        trace.op(f"add {i}", i * MS, (i + 1) * MS, access)
    return trace


def independent(cores: int, workers: int | None = None, **header: int) -> Trace:
    """64 operations of 1 ms, which take longer where workers share a core."""
    workers = workers or cores
    trace, length = Trace(workers, **header), MS * workers / cores
    for i in range(64):
        trace.op("tile", i // workers * length, (i // workers + 1) * length, f"o tile {i}", worker=i % workers)
    return trace


def driver(group: bool = False) -> Trace:
    """A body that ten times works for 0.1 ms, pushes an operation of 0.9 ms and waits for it."""
    trace = Trace(4)
    parent = trace.op("driver", 0, None)
    for i in range(10):
        push, end = i * MS + 100, (i + 1) * MS
        trace.op("step", push, end, f"w x {i}", worker=1, push=push, parent=parent, pusher=FIRST_WORKER)
        trace.slice("wait", push, end, FIRST_WORKER, variable=0 if group else trace.variable(f"x {i}"))
    trace.event(10 * MS + 100, END, FIRST_WORKER)
    return trace


def coroutine(group: bool = False) -> Trace:
    """As `driver`, but the body awaits, and goes on wherever a worker is free."""
    trace = Trace(4)
    parent = trace.op("driver", 0, 100, settles=10 * MS + 100)
    for i in range(10):
        push, end = i * MS + 100, (i + 1) * MS
        trace.op("step", push, end, f"w x {i}", worker=1, push=push, parent=parent, pusher=FIRST_WORKER)
        trace.instant(
            "awaits", push + 0.001, id=parent, variable=0 if group else trace.variable(f"x {i}"), index=50 + i
        )
        trace.slice("resumed", end, end + 100, FIRST_WORKER + 2 + i % 2, id=parent, index=50 + i)
    return trace


def speedups(result: JsonObject) -> dict[int | None, float]:
    return {entry["cores"]: round(entry["speedup"], 2) for entry in result["speedups"]}


class ReportTest(ProgramTest):
    def report(self, *traces: Trace) -> JsonObject:
        result = self.succeed("report", *(self.save(trace.finished(), "run.pftrace") for trace in traces))
        self.assertAlmostEqual(sum(result["shares"].values()), 1)
        self.assertTrue(result["advice"])
        return result

    def assert_says(self, result: JsonObject, verdict: str, *parts: str) -> None:
        text = " ".join([result["headline"], result["evidence"], *result["advice"]])
        self.assertEqual(result["verdict"], verdict, text)
        for part in parts:
            self.assertIn(part, text)


class Verdicts(ReportTest):
    def test_a_chain_names_its_variable_and_the_advice_follows_the_access(self) -> None:
        for mode, advice in {"w": "Declare read", "o": "no data flows", "c": "one at a time"}.items():
            with self.subTest(mode):
                result = self.report(chain(f"{mode} sum"))
                self.assert_says(result, "critical_path", 'through "sum"', advice, '"add #" (app.cpp:7)')
                self.assertEqual((result["subject"], result["edges"], result["critical_path_ops"]), ("sum", 9, 10))
                self.assertEqual((result["shares"]["busy"], result["shares"]["critical_path"]), (0.5, 0.5))
                self.assertEqual(speedups(result), {2: 1, 4: 1, 8: 1, 16: 1, None: 1})

    def test_a_chain_is_not_blamed_on_the_one_core_that_it_got(self) -> None:
        self.assert_says(self.report(chain(workers=1, machine_cpus=16)), "critical_path")

    def test_a_slow_pusher_is_found_on_any_number_of_workers(self) -> None:
        for workers in [1, 2, 64]:
            trace = Trace(workers)
            for i in range(10):
                trace.op("step", i * MS, i * MS + 100, "w model", push=i * MS)
            result = self.report(trace)
            self.assert_says(result, "pushing_thread", "9.00 ms of the run's 9.10 ms")
            self.assertEqual(speedups(result)[None], 1)

    def test_work_between_short_bursts_of_pushes_is_the_pushers(self) -> None:
        trace = Trace()
        for i in range(90):
            time = i // 3 * 15 + i % 3 * 0.1
            trace.op("step", time, time + 0.1, push=time)
        self.assert_says(self.report(trace), "pushing_thread")

    def test_waits_and_back_pressure_between_independent_operations(self) -> None:
        for kind, variable, advice in [
            ("wait", True, 'before you wait for "x 0"'),
            ("wait", False, "Remove wait_all"),
            ("throttle", False, "max_pending_ops from 8,192"),
        ]:
            trace = Trace(4)
            for i in range(10):
                trace.op("step", i * MS, (i + 1) * MS, f"w x {i}", push=i * MS)
                trace.slice(kind, i * MS, (i + 1) * MS, variable=trace.variable(f"x {i}") if variable else 0)
            result = self.report(trace)
            self.assert_says(result, "pushing_thread", advice)
            if kind == "wait":
                self.assertEqual(speedups(result)[None], 1)

    def test_a_wait_that_the_data_needs_is_no_fault_of_the_pusher(self) -> None:
        trace = Trace(4)
        for i in range(10):
            trace.op("step", i * MS, (i + 1) * MS, "w model", push=i * MS)
            trace.slice("wait", i * MS, (i + 1) * MS, variable=trace.variable("model"))
        self.assert_says(self.report(trace), "critical_path", '"model"')

    def test_small_operations_whether_the_pusher_or_the_workers_lag(self) -> None:
        for pushed_in_time in [True, False]:
            trace = Trace()
            for i in range(200):
                trace.op("tiny", i * 0.2, i * 0.2 + 0.02, worker=i % 2, push=0 if pushed_in_time else i * 0.2)
            self.assert_says(self.report(trace), "small_operations", "20.0 ns", '"tiny"')

    def test_a_resource_counts_only_if_a_core_is_idle(self) -> None:
        for other_work in [False, True]:
            trace = Trace()
            trace.instant("resource", resource=5, units=1, text="disk")
            for i in range(10):
                trace.op("load", i * MS, (i + 1) * MS, held=0, held_by=RESOURCE, resource=5, resources=varint(5))
                if other_work:
                    trace.op("other", i * MS, (i + 1) * MS, worker=1)
            result = self.report(trace)
            self.assert_says(
                result, *(["nothing"] if other_work else ["resource", '"disk"', "1 unit, in use for 100%"])
            )
            self.assertEqual(speedups(result)[None], 1)

    def test_a_resource_that_is_always_full_outranks_the_chains_that_share_it(self) -> None:
        trace, ready = Trace(8), [0, 0, 0]
        trace.instant("resource", resource=5, units=2, text="disk")
        for i in range(30):
            start, since = i // 2 * MS, ready[i % 3]
            hold = {"held": since, "held_by": RESOURCE, "resource": 5} if since < start else {}
            trace.op("load", start, start + MS, f"w chain {i % 3}", worker=i % 2, resources=varint(5), **hold)
            ready[i % 3] = start + MS
        self.assert_says(self.report(trace), "resource", '"disk"', "2 units, in use for 100%")

    def test_a_resource_is_found_under_a_body_that_waits_for_its_users(self) -> None:
        trace = Trace()
        trace.instant("resource", resource=5, units=1, text="disk")
        parent = trace.op("main", 0, None)
        hold = {"held_by": RESOURCE, "resource": 5, "resources": varint(5)}
        for i in range(10):
            trace.op("load", 1 + i * MS, 1 + (i + 1) * MS, worker=1, push=1, held=1, parent=parent, **hold)
        trace.slice("wait", 1, 10 * MS + 2, FIRST_WORKER)
        trace.event(10 * MS + 3, END, FIRST_WORKER)
        self.assert_says(self.report(trace), "resource", '"disk"')

    def test_a_host_guard_is_told_from_overhead_and_from_a_lack_of_cores(self) -> None:
        for queued_ns in [0, 90_000_000]:
            trace = Trace()
            for i in range(10):
                trace.op("host_read", i * 10 * MS, i * 10 * MS + 1, "r weights")
                trace.op("update", (i * 10 + 9) * MS, (i + 1) * 10 * MS, "w weights")
            trace.instant("thread_times", id=FIRST_WORKER, queued_ns=queued_ns)
            result = self.report(trace)
            self.assertAlmostEqual(result["shares"]["cores" if queued_ns else "pushing_thread"], 0.9, delta=0.01)
            if queued_ns:  # The writer may as well have waited for a CPU.
                self.assert_says(result, "critical_path")
                self.assertIn("waited for a CPU", str(result["warnings"]))
            else:
                self.assert_says(result, "pushing_thread", "host guard", '"host_read" (app')

    def test_a_thread_that_starts_to_push_late(self) -> None:
        trace = Trace()
        trace.instant("track", id=4, role=3, text="other")
        trace.op("first", 0, MS)
        trace.op("second", 80 * MS, 81 * MS, push=80 * MS, pusher=4)
        self.assert_says(self.report(trace), "pushing_thread", 'first push 80.0 ms into the run, with "second"')

    def test_priority_is_advised_only_if_the_path_queued(self) -> None:
        for queued in [True, False]:
            trace = Trace(4)
            for worker in range(4 if queued else 1):
                trace.op("other", 0, 4 * MS, worker=worker)
            trace.op("long", 4 * MS, 14 * MS, push=0 if queued else 4 * MS, since_ready_ns=4_000_000 * queued)
            result = self.report(trace)
            self.assert_says(result, "critical_path")
            self.assertEqual("priority" in str(result["advice"]), queued)

    def test_a_name_that_ends_its_source_line_is_still_a_name(self) -> None:
        trace = Trace()
        trace.op("7", 0, MS)
        self.assert_says(self.report(trace), "critical_path", '"7" (app.cpp:7)')

    def test_the_byte_budget(self) -> None:
        trace = Trace(4)
        trace.counter(7, [(0, 3 << 20)])
        trace.counter(6, [(0, 2 << 20), (5 * MS, 0)])
        for i in range(10):
            trace.op("fill", i // 2 * MS, (i // 2 + 1) * MS, worker=i % 2, held=0, held_by=MEMORY)
        result = self.report(trace)
        self.assert_says(result, "byte_budget", "budget is 3.00 MiB, and the peak was 2.00 MiB")
        self.assertLess(speedups(result)[None], 1.3)

    def test_each_reason_for_too_few_cores(self) -> None:
        for trace, *parts in [
            (independent(1, machine_cpus=16), "allowed 1 of the machine's 16", "taskset"),
            (independent(1, machine_cpus=16, rank=0), "--bind-to none"),
            (independent(1, granted_cpus=16, machine_cpus=16), "1 worker on 16 CPUs", "RWFLOW_WORKERS"),
            (independent(1, granted_cpus=16, machine_cpus=16, quota_millicpus=1000), "quota", "--cpus"),
            (independent(1, granted_cpus=16, machine_cpus=16, schedule=1), "RWFLOW_SCHEDULE"),
            (independent(1, 4, granted_cpus=1, machine_cpus=16), "4 workers took turns on 1 CPU"),
        ]:
            with self.subTest(parts):
                result = self.report(trace)
                self.assert_says(result, "cores", *parts)
                self.assertEqual(speedups(result), {1: 1, 2: 2, 4: 4, 8: 8, 16: 16, None: 64})

    def test_other_processes_take_the_cores(self) -> None:
        trace = independent(2)
        for worker in range(2):
            trace.instant("thread_times", id=FIRST_WORKER + worker, queued_ns=16_000_000)
        self.assert_says(self.report(trace), "cores", "waited for a CPU for 50%")

    def test_a_pusher_without_a_cpu_is_not_blamed(self) -> None:
        trace = Trace()
        for i in range(200):
            time = i * 0.2 + (i >= 100) * MS
            trace.op("tiny", time, time + 0.02, push=time)
        trace.instant("thread_times", id=MAIN, queued_ns=1_000_000)
        result = self.report(trace)
        self.assert_says(result, "small_operations")
        self.assertIn("waited for a CPU", result["warnings"][0])

    def test_workers_that_start_late_for_want_of_a_cpu_are_no_overhead(self) -> None:
        for queued_ns, verdict in {0: "small_operations", 4_000_000: "cores"}.items():
            trace = Trace(1)
            for i in range(100):
                trace.op("step", i * 50 + 40, i * 50 + 50)
            trace.instant("thread_times", id=FIRST_WORKER, cpu_ns=1_000_000, queued_ns=queued_ns)
            self.assert_says(self.report(trace), verdict)

    def test_a_full_machine_is_limited_by_nothing(self) -> None:
        self.assert_says(self.report(independent(4)), "nothing", "8 cores would be 2.00")

    def test_workers_that_help_with_a_loop_are_busy(self) -> None:
        trace = Trace(2)
        for i in range(10):
            op = trace.op("step", i * MS, (i + 1) * MS, "w model")
            trace.slice("loop", (i + 0.1) * MS, (i + 1) * MS, FIRST_WORKER + 1, id=op)
        result = self.report(trace)
        self.assert_says(result, "nothing", "95% of the time")
        self.assertEqual((speedups(result)[4], speedups(result)[None]), (1.82, 10))

    def test_a_loop_that_no_worker_was_there_to_help_with_needs_cores(self) -> None:
        trace = Trace(1, machine_cpus=4)
        for i in range(10):
            trace.op("step", i * MS, None, "w model")
            trace.slice("own_loop", (i + 0.2) * MS, (i + 1) * MS, FIRST_WORKER)
            trace.event((i + 1) * MS, END, FIRST_WORKER)
        result = self.report(trace)
        self.assert_says(result, "cores", "Widen the mask")
        self.assertEqual((speedups(result)[4], speedups(result)[None]), (2.5, 5))

    def test_the_blocking_lane_and_a_gpu_leave_the_cores_idle(self) -> None:
        lane, gpu = Trace(), Trace()
        for i in range(10):
            lane.op("read", i * MS, (i + 1) * MS, worker=5, lane=1)
            kernel = gpu.op("kernel", i, i + 1, worker=5, device=32, settles=(i + 1) * MS + 50)
            gpu.slice("device_work", i * MS + 10, (i + 1) * MS + 10, 77, id=kernel)
        self.assert_says(self.report(lane), "resource", "blocking_threads")
        self.assert_says(self.report(gpu), "resource", "Limited by the GPU")


class Graph(ReportTest):
    def test_random_programs_against_a_plain_model(self) -> None:
        for seed in range(5):
            chance = random.Random(seed)
            trace, now, edges = Trace(), 0, 0
            writer: dict[int, int] = {}
            readers: dict[int, list[int]] = {variable: [] for variable in range(12)}
            longest: list[int] = []
            for op in range(200):
                uses = {variable: chance.choice("rrwo") for variable in chance.sample(range(12), chance.randrange(4))}
                before = {writer[variable] for variable in uses if variable in writer}
                for variable, mode in uses.items():
                    if mode == "r":
                        readers[variable].append(op)
                    else:
                        before |= set(readers[variable])
                        writer[variable], readers[variable] = op, []
                cost = chance.randrange(1, MS)
                trace.op("op", now, now := now + cost, *(f"{mode} v{variable}" for variable, mode in uses.items()))
                longest.append(cost + max((longest[other] for other in before), default=0))
                edges += len(before)
            result = self.report(trace)
            self.assertEqual(result["edges"], edges)
            self.assertAlmostEqual(result["critical_path_seconds"], max(longest) / 1e6)
            self.assertAlmostEqual(result["work_seconds"], now / 1e6)

    def test_commutes_follow_the_order_in_which_they_ran(self) -> None:
        trace = Trace()
        for name, start, access in [("zero", 0, "o"), ("late", 2, "c"), ("early", 1, "c"), ("use", 3, "r")]:
            trace.op(name, start * MS, (start + 1) * MS, f"{access} sum")
        self.assertEqual([op["name"] for op in self.report(trace)["critical_path"]], ["zero", "early", "late", "use"])

    def test_random_slices_and_wraps_against_a_model_of_bytes(self) -> None:
        for seed in range(5):
            chance = random.Random(seed)
            trace, now = Trace(), 0
            extents = {"buffer": range(32), "a": range(100, 116), "b": range(108, 124), "c": range(124, 132)}
            for name in "abc":
                place = numbers(0, extents[name].start, len(extents[name]))
                trace.instant("variable", variable=trace.variable(name), addresses=place)
            written: dict[int, int] = {}  # By byte: the longest path through a writer, and through any user.
            used: dict[int, int] = {}
            for _ in range(150):
                name, mode = chance.choice(list(extents)), chance.choice("rrwo")
                first, stride, count = extents[name].start + chance.randrange(2), chance.choice([2, 3]), 3
                first += chance.randrange(len(extents[name]) - 7)
                named, regions = chance.choice(
                    [
                        (extents[name], b""),
                        (range(first, first + count), numbers(0, 0, first, count)),
                        (range(first, first + stride * count, stride), numbers(0, 1, first, 1, stride, count)),
                    ]
                )
                cost = chance.randrange(1, MS)
                trace.op("op", now, now := now + cost, f"{mode} {name}", regions=regions)
                path = cost + max((written if mode == "r" else used).get(byte, 0) for byte in named)
                for byte in named:
                    used[byte] = max(used.get(byte, 0), path)
                    written |= {} if mode == "r" else {byte: path}
            self.assertAlmostEqual(self.report(trace)["critical_path_seconds"], max(used.values()) / 1e6)

    def test_commutes_on_a_slice_follow_the_order_in_which_they_ran(self) -> None:
        trace = Trace()
        for name, start, first in [("late", 1, 0), ("aside", 0, 8), ("early", 0, 0), ("overlapping", 2, 2)]:
            trace.op(name, start * MS, (start + 1) * MS, "c sum", worker=first // 8, regions=numbers(0, 0, first, 4))
        result = self.report(trace)
        self.assertEqual([op["name"] for op in result["critical_path"]], ["early", "late", "overlapping"])
        self.assertEqual(result["edges"], 2)

    def test_many_readers_of_many_slices_keep_the_writer_that_ended_last(self) -> None:
        trace, count = Trace(), 2000
        trace.op("slow", 0, 10 * MS, "o x", worker=1, regions=numbers(0, 0, 0, 1))
        for index in range(1, count):
            trace.op("quick", index, index + 1, "o x", regions=numbers(0, 0, index, 1))
        for index in range(count):
            trace.op(f"read {index}", 10 * MS + index, 10 * MS + index + (MS if index == count - 1 else 1), "r x")
        result = self.report(trace)
        self.assertEqual([op["name"] for op in result["critical_path"]], ["slow", f"read {count - 1}"])
        self.assertLess(result["edges"], 100 * count)

    def test_a_wait_for_a_wrap_is_ended_by_the_writer_of_one_that_overlaps(self) -> None:
        trace = Trace()
        for name, first in [("awaited", 100), ("written", 104)]:
            trace.instant("variable", variable=trace.variable(name), addresses=numbers(0, first, 8))
        parent = trace.op("parent", 0, None)
        trace.op("child", MS, 5 * MS, "w written", worker=1, push=MS - 1, parent=parent, pusher=FIRST_WORKER)
        trace.slice("wait", MS, 5 * MS, FIRST_WORKER, variable=trace.variable("awaited"))
        trace.event(7 * MS, END, FIRST_WORKER)
        self.assertAlmostEqual(self.report(trace)["critical_path_seconds"], 0.007, places=5)

    def test_a_part_inherits_the_history_of_its_buffer(self) -> None:
        trace = Trace(version=1)
        trace.op("fill", 0, MS, "o whole")
        trace.instant("variable", variable=trace.variable("part"), source=trace.variable("whole"), id=2)
        trace.op("left", MS, 2 * MS, "w whole")
        trace.op("right", MS, 3 * MS, "w part", worker=1)
        self.assertEqual([op["name"] for op in self.report(trace)["critical_path"]], ["fill", "right"])

    def test_a_wait_inside_a_body_is_no_work_and_a_completion_is(self) -> None:
        trace = Trace()
        outer = trace.op("outer", 0, None)
        trace.slice("wait", MS, None, FIRST_WORKER)
        trace.op("inner", 2 * MS, 3 * MS, push=MS, parent=outer, pusher=FIRST_WORKER, settles=8 * MS)
        trace.event(9 * MS, END, FIRST_WORKER)
        trace.event(10 * MS, END, FIRST_WORKER)
        result = self.report(trace)
        self.assertEqual({op["name"]: op["seconds"] for op in result["costliest"]}, {"outer": 0.002, "inner": 0.006})
        self.assertEqual((result["critical_path_seconds"], result["shares"]["busy"]), (0.008, 0.15))

    def test_the_path_leads_through_the_waits_of_a_body(self) -> None:
        for group in [False, True]:
            result = self.report(driver(group))
            self.assert_says(result, "critical_path", "11 operations takes 10.1 ms of the run's 10.1 ms", '"step"')
            self.assertEqual([op["name"] for op in result["critical_path"]], ["driver"] + ["step"] * 10)
            self.assertEqual(speedups(result)[None], 1)

    def test_a_coroutine_counts_as_a_body_that_waits(self) -> None:
        for group in [False, True]:
            result, blocking = self.report(coroutine(group)), self.report(driver(group))
            for key in ["headline", "critical_path_seconds", "work_seconds", "shares", "speedups"]:
                self.assertEqual(result[key], blocking[key], key)
            self.assertEqual([op["name"] for op in result["critical_path"]], ["driver"] + ["step"] * 10)

    def test_stolen_tasks_are_work_and_keep_cores_busy(self) -> None:
        trace = Trace(2, machine_cpus=2)
        trace.slice("resumed", 0, 10 * MS, FIRST_WORKER + 1, id=1)  # A file may have it before its operation.
        parent = trace.op("tree", 0, 4 * MS, settles=10 * MS)
        trace.slice("resumed", 4 * MS, 10 * MS, FIRST_WORKER, id=parent)
        result = self.report(trace)
        self.assertEqual((result["work_seconds"], result["critical_path_seconds"]), (0.02, 0.01))
        self.assertEqual(result["shares"]["busy"], 1)

    def test_the_path_leads_through_a_blocking_wait_of_a_resumed_coroutine(self) -> None:
        trace = Trace()
        parent = trace.op("outer", 0, MS, settles=9 * MS)
        trace.op("inner", 3 * MS, 8 * MS, "o x", push=3 * MS, parent=parent)
        trace.slice("resumed", 2 * MS, None, FIRST_WORKER + 1, id=parent)
        trace.slice("wait", 3 * MS, 8 * MS, FIRST_WORKER + 1, variable=trace.variable("x"))
        trace.event(9 * MS, END, FIRST_WORKER + 1)
        result = self.report(trace)
        self.assertEqual({op["name"]: op["seconds"] for op in result["costliest"]}, {"outer": 0.003, "inner": 0.005})
        self.assertEqual(result["critical_path_seconds"], 0.008)

    def test_a_push_does_not_follow_a_wait_that_came_after_it(self) -> None:
        trace = Trace(1)
        parent = trace.op("split", 0, None)
        trace.slice("wait", 2 * MS, None, FIRST_WORKER, variable=trace.variable("left"))
        trace.op("left", 2 * MS + 1, 5 * MS + 1, "o left", push=MS, parent=parent)
        trace.event(5 * MS + 1, END, FIRST_WORKER)
        trace.slice("wait", 5 * MS + 1, None, FIRST_WORKER, variable=trace.variable("right"))
        trace.op("right", 5 * MS + 2, 9 * MS + 2, "o right", push=1.5 * MS, parent=parent)
        trace.event(9 * MS + 2, END, FIRST_WORKER)
        trace.event(10 * MS + 2, END, FIRST_WORKER)
        result = self.report(trace)
        self.assertEqual([op["name"] for op in result["critical_path"]], ["split", "right"])
        self.assertAlmostEqual(result["critical_path_seconds"], 0.0015 + 0.004 + 0.001)

    def test_failures_are_named(self) -> None:
        trace = Trace()
        trace.instant("failed", id=trace.op("load", 0, MS, "o x"), text="no data")
        trace.instant("skipped", id=trace.op("use", MS, MS, "r x"))
        result = self.report(trace)
        self.assertEqual((result["failed_ops"], result["skipped_ops"]), (1, 1))
        self.assertIn('"load" (app.cpp:7): no data', result["warnings"][0])

    @unittest.skipUnless(shutil.which("dot"), "Graphviz is not installed")
    def test_graphviz_shows_names_as_they_are(self) -> None:
        names = ['a" [color=red]; "b', "\\N \\", "&lt;b&gt; <i>"]
        trace = Trace()
        for i, name in enumerate(names):
            trace.op(name, i * MS, (i + 1) * MS, f"w {name}", "w x")
        trace.op("aside", 0, MS, worker=1)
        path = self.save(trace.finished())
        self.succeed("report", path, "--dot", path + ".dot")
        graph = json.loads(subprocess.check_output(["dot", "-Tjson", path + ".dot"]))
        shown = {
            next(d["text"] for d in node["_ldraw_"] if "text" in d): "penwidth" in node for node in graph["objects"]
        }
        self.assertEqual(shown, {"aside": False} | dict.fromkeys(names, True))
        self.assertEqual([edge["label"] for edge in graph["edges"]], ["x", "x"])


class Ranks(ReportTest):
    def test_the_critical_path_crosses_ranks_on_one_clock(self) -> None:
        for send, receive in [
            ("send to 1 tag 4", "receive from 0 tag 4"),
            ("send to 1 tag v0 x", "await from 0 tag v0 x"),
            ("allreduce #0 x", "allreduce #0 y"),
        ]:
            first, second = Trace(rank=0, wall_clock_ns=10**18), Trace(rank=1, wall_clock_ns=10**18 + 1_000_000)
            first.op("produce", 0, 5 * MS, "o x")
            first.op(send, 5 * MS, 5 * MS + 1, "r x", settles=6 * MS)
            second.op(receive, 0, 1, "o x", settles=5 * MS)
            second.op("consume", 5 * MS, 9 * MS, "r x")
            result = self.report(second, first)
            self.assert_says(result, "critical_path")
            self.assertEqual([op["name"] for op in result["critical_path"]], ["produce", send, receive, "consume"])
            self.assertEqual((result["makespan_seconds"], result["messages"], result["cores"]), (0.01, 1, 4))
            self.assertAlmostEqual(result["critical_path_seconds"], 0.01, delta=1e-5)

    def test_ranks_that_fill_their_machine_have_enough_cores(self) -> None:
        for cpus, verdict in {2: "nothing", 8: "cores"}.items():
            self.assert_says(self.report(*(independent(1, rank=rank, machine_cpus=cpus) for rank in range(2))), verdict)

    def test_a_collective_in_place_is_no_variable_written_in_turn(self) -> None:
        trace = Trace()
        for i in range(0, 10, 2):
            trace.op("gradient", i * MS, (i + 1) * MS, f"r sum {i - 2}", f"o sum {i}")
            trace.op(f"allreduce #{i}", (i + 1) * MS, (i + 1) * MS, f"w sum {i}", settles=(i + 2) * MS)
        result = self.report(trace)
        self.assert_says(result, "critical_path", '5 variables named "sum #"', "Data flows")
        self.assertIn("allreduce #", [kind["name"] for kind in result["costliest"]])

    def test_traces_that_do_not_belong_together(self) -> None:
        path = self.save(chain().finished())
        self.assert_refused(["report", path, path], "the same trace")
        self.assert_refused(["report", path, self.save(chain(wall_clock_ns=10**18).finished())], "a day apart")
        self.assertIn("do not overlap", self.report(chain(), chain(wall_clock_ns=10**10))["warnings"][0])


class Files(ReportTest):
    def test_what_is_no_trace_is_refused(self) -> None:
        other_perfetto = field(1, field(8, 5) + field(11, field(9, 3))) * 9
        for content, cause in [
            (b"", "it is empty"),
            (b'\xef\xbb\xbf {"traceEvents": []}', "it is JSON"),
            (b"\nsome text\n" * 9, "not an rwflow trace"),
            (random.Random(1).randbytes(1 << 20), "not an rwflow trace"),
            (other_perfetto, "not an rwflow trace"),
            (gzip.compress(chain().finished())[:-20], "gzip data is truncated"),
            (chain().finished() * 2, "several traces"),
            (chain(version=3).finished(), "version 3, and this rwflow reads up to version 2. Use a newer rwflow"),
        ]:
            with self.subTest(cause):
                self.assert_refused(["report", self.save(content, "x.pftrace")], "x.pftrace", cause)
        self.assert_refused(["report", "absent.pftrace"], "absent.pftrace", "No such file")
        self.assert_refused(["report", "/dev/zero"], "not an rwflow trace")
        self.assert_refused(["report"], "RWFLOW_TRACE")

    def test_gzip_stdin_and_unknown_fields_change_nothing(self) -> None:
        trace = chain()
        plain = trace.finished()
        trace.packets.insert(5, field(1, field(99, "new") + field(11, field(7700, field(1, 200) + field(77, 1)))))
        expected = rwflow("report", self.save(plain)).stdout
        self.assertTrue(expected.startswith(b'Limited by the critical path, through "sum".\n'), expected)
        for content in [plain, gzip.compress(plain), trace.cut_short()]:
            self.assertEqual(rwflow("report", "-", stdin=content).stdout, expected)

    def test_the_stored_sample_of_version_1(self) -> None:
        result = self.succeed("report", str(Path(__file__).parents[1] / "trace" / "version1.pftrace"))
        self.assertTrue(result["complete"])
        self.assertEqual([result[key] for key in ["ops", "edges", "failed_ops", "skipped_ops"]], [13, 8, 1, 1])

    def test_the_stored_sample_of_version_2(self) -> None:
        result = self.succeed("report", str(Path(__file__).parents[1] / "trace" / "version2.pftrace"))
        self.assertEqual([result[key] for key in ["complete", "ops", "edges"]], [True, 13, 11])

    def test_a_region_that_cannot_be_is_damage(self) -> None:
        for regions in [(1, 0, 0, 1), (0, 6, 0, 1), (0, 0, 1 << 63, 1), (0, 1, 0, 1, 1 << 40, 1 << 40), (0, 1, 0, 1)]:
            trace = chain()
            trace.op("odd", 10 * MS, 11 * MS, "w sum", regions=numbers(*regions))
            result = self.report(trace)
            self.assertEqual(result["ops"], 10)
            self.assertIn("damaged from byte", result["warnings"][0])

    def test_a_trace_may_stop_anywhere(self) -> None:
        trace = chain()
        whole = trace.finished()
        counts = []
        for size in range(len(trace.packets[0]), len(whole), 59):
            result = self.succeed("report", "-", stdin=whole[:size])
            self.assertFalse(result["complete"])
            self.assertIn("cut short", result["warnings"][0])
            counts.append(result["ops"])
        self.assertEqual((counts[0], counts), (0, sorted(counts)))
        self.assertGreaterEqual(counts[-1], 9)

        hung = chain()
        hung.op("stuck", 10 * MS, None, "w sum")
        result = self.succeed("report", "-", stdin=hung.cut_short() + bytes(100))
        self.assertRegex(" ".join(result["warnings"]), 'damaged from byte.*had not ended.*"stuck"')

    def test_damage_never_crashes(self) -> None:
        trace = chain(rank=0)
        trace.op("send to 0 tag 1", 0, 1, "c sum", worker=1, parent=1, settles=9, held=0, held_by=1, resources=b"\1")
        trace.slice("wait", 0, 5 * MS, variable=1)
        trace.instant("variable", variable=trace.variable("wrap"), addresses=numbers(1, 64, 4, 8, 4))
        trace.op("box", 2, 3, "c wrap", "r sum", worker=1, regions=numbers(0, 1, 64, 2, 8, 2, 1, 0, 3, 5))
        trace.counter(6, [(0, 5)])
        trace.op("waiter", 0, None, worker=2)
        trace.slice("wait", 1, 11 * MS, FIRST_WORKER + 2, variable=1)
        whole, chance = trace.finished(), random.Random(0)
        other = self.save(chain(rank=1).finished())
        for _ in range(40):
            damaged = bytearray(whole)
            for _ in range(3):
                damaged[chance.randrange(len(whole))] ^= 1 << chance.randrange(7)
            process = rwflow("report", "-", other, "--html", other + ".html", "--dot", other + ".dot", stdin=damaged)
            self.assertIn(process.returncode, [0, 2], process.stderr)

    def test_names_cannot_steer_the_terminal(self) -> None:
        trace = Trace(text=b"\x1b[2J")
        for i in range(2):
            trace.op(b"a\x1b[2J\n\xff", i * MS, (i + 1) * MS, b"w \x1b]0;\x07")
        text = rwflow("report", "-", stdin=trace.finished()).stdout.decode()
        self.assertIn(r"a\x1b[2J\n\xff", text)
        self.assertTrue(text.replace("\n", "").isprintable())

    def test_an_export_costs_no_file(self) -> None:
        content = chain().finished()
        first, second = self.save(content), self.save(content)
        self.assert_refused(["report", "--html", first, second], "would overwrite the trace")
        self.assertEqual(Path(first).read_bytes(), content)
        self.assert_refused(["report", first, "--html", first + "/x.html"], "cannot write", "Not a directory")
        self.assert_refused(["report", first, "--html", first + ".x", "--dot", first + ".x"], "Give each a file")
        self.assert_refused(["report", first, "--dot", "-"], "--dot needs a file")
        self.assertEqual(rwflow("report", first, "--html", "/dev/full").returncode, 1)

        large, kept = Trace(), self.save(b"kept")
        for i in range(2001):
            large.op("op", i, i + 1)
        self.assert_refused(["report", self.save(large.finished()), "--dot", kept], "up to 2,000 operations, not 2,001")
        self.assertEqual(Path(kept).read_bytes(), b"kept")


if __name__ == "__main__":
    unittest.main()
