"""`rwflow report` on bodies that sleep, and on limits behind a budget or back-pressure. Every time is chosen."""

import unittest

from pftrace import ASLEEP, DISK, FIRST_WORKER, GIL, LOCK, MEMORY, RUNNING, Trace, ns, varint
from test_report import MS, ReportTest, chain, independent, speedups


def sleeping(trace: Trace, workers: int, end: float, share: float, *states: int) -> Trace:
    for worker in range(workers):
        trace.instant("thread_times", id=FIRST_WORKER + worker, cpu_ns=ns(end * (1 - share)))
        if states:
            trace.looks(worker, end, *states)
    return trace


def reads(at_once: int, throttled: bool = False, *states: int, **header: int) -> Trace:
    """Forty reads of 1 ms on the blocking lane, of which the budget or back-pressure lets some run at once."""
    trace = Trace(2, **header)
    for i in range(40):
        start, thread = i // at_once * MS, 5 + i % at_once
        if throttled:
            trace.op("read", start, start + MS, worker=thread, lane=1, push=start)
        else:
            trace.op("read", start, start + MS, worker=thread, lane=1, held=0, held_by=MEMORY)
    for step in range(40 // at_once - 1 if throttled else 0):
        trace.slice("throttle", step * MS, (step + 1) * MS)
    for thread in range(5, 5 + at_once if states else 0):
        trace.looks(thread, 40 // at_once * MS, *states)
    return trace


class BodiesThatSleep(ReportTest):
    def test_the_advice_follows_what_they_sleep_on(self) -> None:
        for state, subject, advice, scales in [
            (GIL, "gil", "release the GIL", False),
            (LOCK, "lock", "outside the lock", False),
            (DISK, "disk", "faster disk", True),
            (ASLEEP, "sleep", "on Lane::blocking", True),
        ]:
            for machine_cpus in [2, 16]:
                with self.subTest((subject, machine_cpus)):
                    trace = independent(2, machine_cpus=machine_cpus)
                    result = self.report(sleeping(trace, 2, 32 * MS, 0.55, state, RUNNING))
                    self.assert_says(result, "blocked_bodies", advice, '"tile" (app.cpp:7)', "slept for 55%")
                    self.assertEqual(result["subject"], subject)
                    self.assertEqual(speedups(result)[None] > 1, scales)

    def test_a_busy_machine_does_not_hide_the_gil(self) -> None:
        trace = independent(2)
        for worker in range(2):
            trace.instant("thread_times", id=FIRST_WORKER + worker, cpu_ns=ns(5 * MS), queued_ns=ns(20 * MS))
            trace.looks(worker, 32 * MS, GIL, RUNNING, RUNNING)
        self.assertEqual(self.report(trace)["subject"], "gil")

    def test_a_lock_whose_holder_sleeps_too(self) -> None:
        self.assertEqual(self.report(sleeping(independent(2), 2, 32 * MS, 0.99, LOCK, ASLEEP))["subject"], "lock")

    def test_without_looks_bodies_that_use_one_cpu_together_share_a_lock(self) -> None:
        for share, interpreter, subject in [(0.75, 0, "lock"), (0.75, 1, "gil"), (0.9, 1, "sleep")]:
            trace = independent(4, interpreter=interpreter)
            self.assertEqual(self.report(sleeping(trace, 4, 16 * MS, share))["subject"], subject)

    def test_short_python_bodies_that_give_way_wait_for_the_gil(self) -> None:
        trace = Trace(2, interpreter=1)
        for i in range(2000):
            trace.op("step", i * 10, (i + 1) * 10)
        for i in range(10):
            trace.op("step", i * 2 * MS, (i + 1) * 2 * MS, worker=1)
        trace.op("step", 20 * MS, 20 * MS + 10, worker=1)
        trace.looks(0, 20 * MS, RUNNING)
        trace.looks(1, 20 * MS, ASLEEP)
        self.assertEqual(self.report(trace)["subject"], "gil")

    def test_some_waiting_for_the_gil_caps_what_a_larger_machine_gives(self) -> None:
        result = self.report(sleeping(independent(2), 2, 32 * MS, 0.18, GIL, *[RUNNING] * 4))
        self.assert_says(result, "nothing")
        self.assertNotIn("larger machine", str(result["advice"]))

    def test_sleep_that_keeps_no_operation_from_a_worker_is_the_critical_path(self) -> None:
        two = chain()
        for i in range(10):
            two.op("add", i * MS, (i + 1) * MS, "w other", worker=1)
        for trace, workers in [(chain(), 1), (two, 2)]:
            result = self.report(sleeping(trace, workers, 10 * MS, 0.99, ASLEEP))
            self.assert_says(result, "critical_path")
            self.assertNotIn("Lane::blocking", str(result["advice"]))

    def test_sleep_beside_an_idle_worker_is_not_the_limit(self) -> None:
        trace = Trace()
        for i in range(10):
            trace.op("step", i * MS, (i + 1) * MS, push=i * MS)
            trace.slice("throttle", i * MS, (i + 1) * MS)
        result = self.report(sleeping(trace, 1, 10 * MS, 0.99, ASLEEP))
        self.assert_says(result, "pushing_thread", "max_pending_ops")
        self.assertEqual(result["shares"]["blocked_bodies"], 0)

    def test_time_that_a_hypervisor_took_is_no_sleep(self) -> None:
        self.assert_says(self.report(sleeping(independent(2), 2, 32 * MS, 0.4, RUNNING)), "nothing")

    def test_a_look_at_a_thread_in_a_wait_of_the_engine_does_not_count(self) -> None:
        trace = independent(2)
        trace.op("driver", 0, 32 * MS, worker=7)
        trace.slice("wait", 1, 32 * MS - 1, FIRST_WORKER + 7)
        trace.looks(7, 32 * MS, LOCK)
        self.assertEqual(self.report(sleeping(trace, 2, 32 * MS, 0.5, ASLEEP, RUNNING))["subject"], "sleep")


class BehindABudgetOrBackPressure(ReportTest):
    def test_reads_that_would_overlap_further_need_more_room(self) -> None:
        self.assert_says(self.report(reads(4, False, ASLEEP)), "byte_budget", "Raise budget_bytes")
        self.assert_says(self.report(reads(4, True, ASLEEP)), "pushing_thread", "Raise Options::max_pending_ops")

    def test_a_full_lane_a_disk_a_lock_or_busy_cpus_make_more_room_useless(self) -> None:
        for throttled in [False, True]:
            for trace, verdict, part in [
                (reads(4, throttled, ASLEEP, blocking_threads=4), "resource", "blocking_threads from 4"),
                (reads(8, throttled, DISK, DISK, RUNNING), "blocked_bodies", "file I/O"),
                (reads(4, throttled, DISK, blocking_threads=4), "blocked_bodies", "file I/O"),
                (reads(4, throttled, LOCK, LOCK, LOCK, ASLEEP), "blocked_bodies", "a lock"),
                (reads(4, throttled, RUNNING), "nothing", "Bodies on the blocking lane used 100%"),
            ]:
                with self.subTest((throttled, part)):
                    result = self.report(trace)
                    self.assert_says(result, verdict, part)
                    self.assertNotRegex(str(result["advice"]), "budget|max_pending")

    def test_a_body_that_a_lock_starves_is_no_critical_path(self) -> None:
        trace = Trace(2)
        trace.op("fetch", 0, 13 * MS, worker=5, lane=1)
        for i in range(15):
            start = max(0, i - 2) * MS
            trace.op("fetch", start, (i + 1) * MS, worker=6 + i % 3, lane=1, held=0, held_by=MEMORY)
        for thread in range(5, 9):
            trace.looks(thread, 13 * MS, LOCK, LOCK, LOCK, ASLEEP)
        self.assert_says(self.report(trace), "blocked_bodies", "outside the lock")

    def test_a_full_resource(self) -> None:
        trace = Trace()
        trace.instant("resource", resource=5, units=1, text="disk")
        for i in range(10):
            trace.op("load", i * MS, (i + 1) * MS, held=0, held_by=MEMORY, resources=varint(5))
        self.assert_says(self.report(trace), "resource", '"disk"', "would only lengthen the queue")

    def test_a_slow_last_stage_though_the_budget_once_made_it_wait(self) -> None:
        trace = Trace()
        for i in range(20):
            late = 200 * (i == 19)
            trace.op("make", i * MS + late, i * MS + late + 10, f"o block {i}", held=0, held_by=MEMORY)
            trace.op("save", i * MS + late + 10, (i + 1) * MS + late + 10, f"r block {i}", "w file", worker=1)
        self.assert_says(self.report(trace), "critical_path", '"file"')


if __name__ == "__main__":
    unittest.main()
