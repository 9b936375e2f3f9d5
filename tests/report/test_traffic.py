"""`rwflow report` on runs that move data. Every time is chosen."""

import unittest

from pftrace import COUNTER, END, FIRST_WORKER, MEMORY, Trace, field, numbers
from test_report import MS, ReportTest

MIB = 1 << 20
DISK, BUDGET, IO_THREAD = 255, 7, FIRST_WORKER + 9


def with_buffers(count: int, budget: int, size: int = MIB, source: int = 0, device: int = 0) -> Trace:
    trace = Trace(1)
    trace.instant("track", id=1000, role=BUDGET, device=device)
    trace.event(0, COUNTER, 1000, field(30, budget))
    for index in range(count):
        trace.instant("buffer", variable=trace.variable(f"b{index}"), size_bytes=size, source=source)
    return trace


def sweeps(passes: int, waits: bool) -> Trace:
    """Four files of 1 MiB with room for two. Each read takes 1 ms, as does each body."""
    trace = with_buffers(4, 2 * MIB, source=DISK)
    for step in range(4 * passes):
        start = (2 * step + 1) * MS if waits else step * MS
        trace.op("sum", start, start + MS, f"r b{step % 4}", "w sum", held=0, held_by=MEMORY)
        load = 2 * step * MS if waits else start
        trace.slice("copy", load, load + MS, IO_THREAD, size_bytes=MIB, source=DISK)
    return trace


class MovingData(ReportTest):
    def test_waiting_for_reloads_asks_for_the_budget_that_ends_them(self) -> None:
        result = self.report(sweeps(3, waits=True))
        self.assert_says(result, "moving_data", "Raise budget_bytes from 2.00 MiB to 4.00 MiB", "be 1.38")
        (host,) = result["traffic"]
        self.assertEqual((host["place"], host["loaded_bytes"], host["stored_bytes"]), ("host", 12 * MIB, 0))
        self.assertEqual(host["least_loaded_bytes"], 9 * MIB)  # 0 1 2 3, 1 2, 0 1 3.
        larger = [(each["budget_bytes"], each["least_loaded_bytes"]) for each in host["larger_budgets"]]
        self.assertEqual(larger, [(3 * MIB, 6 * MIB), (4 * MIB, 4 * MIB)])
        self.assertAlmostEqual(sum(result["shares"].values()), 1)

    def test_loads_that_work_hides_gain_nothing_from_a_larger_budget(self) -> None:
        result = self.report(sweeps(3, waits=False))
        self.assert_says(result, "nothing")
        self.assertNotIn("budget", str(result["advice"]))
        self.assertEqual([each["speedup"] for each in result["traffic"][0]["larger_budgets"]], [1, 1])

    def test_files_that_are_read_once_gain_nothing_from_a_larger_budget(self) -> None:
        result = self.report(sweeps(1, waits=True))
        self.assert_says(result, "moving_data", "faster disk", "would save little")
        self.assertNotIn("budget", str(result["advice"]))

    def test_copies_inside_bodies_count_for_their_device(self) -> None:
        trace = with_buffers(2, MIB, device=1)
        trace.op("fill", 0, 0, "o b0", "o b1")
        for step in range(8):
            trace.op("use", step * MS, None, f"r b{step % 2}", device=1)
            trace.slice("copy", step * MS, (step + 0.8) * MS, FIRST_WORKER, size_bytes=MIB, device=1)
            trace.event((step + 1) * MS, END, FIRST_WORKER)
        result = self.report(trace)
        self.assert_says(result, "moving_data", "the device's budget_bytes from 1.00 MiB to 2.00 MiB", "be 2.50")
        self.assertEqual(result["subject"], "device 1")

    def test_overlapping_regions_are_loaded_once_and_zeros_never(self) -> None:
        trace = with_buffers(1, MIB, size=1000, source=DISK)
        trace.instant("buffer", variable=trace.variable("zeros"), size_bytes=5000)
        for step, region in enumerate([(0, 0, 300), (0, 200, 300), (1, 450, 10, 100, 3)]):
            trace.op("look", step * MS, (step + 1) * MS, "r b0", "r zeros", regions=numbers(0, *region))
        trace.slice("copy", 0, 1, IO_THREAD, size_bytes=1000, source=DISK)
        self.assertEqual(self.report(trace)["traffic"][0]["least_loaded_bytes"], 520)

    def test_results_that_are_kept_must_be_stored_and_dropped_ones_need_not(self) -> None:
        for drops, budgets in [(False, [3 * MIB, 4 * MIB]), (True, [])]:
            trace = with_buffers(4, 2 * MIB)
            for step in range(4):
                trace.op("make", step * MS, (step + 1) * MS, f"o b{step}", push=step)
                if drops:
                    trace.instant("dropped", step + 0.5, variable=trace.variable(f"b{step}"))
            trace.slice("copy", MS, 2 * MS, IO_THREAD, size_bytes=MIB, device=DISK)
            (host,) = self.report(trace)["traffic"]
            self.assertEqual([each["budget_bytes"] for each in host["larger_budgets"]], budgets)

    def test_a_trace_without_sizes_has_only_the_bytes_moved(self) -> None:
        trace = Trace(1)
        trace.op("use", 0, MS, "r b0")
        trace.slice("copy", 0, 1, IO_THREAD, size_bytes=MIB, source=32, device=33)
        places = [
            (each["place"], each["loaded_bytes"], each["least_loaded_bytes"]) for each in self.report(trace)["traffic"]
        ]
        self.assertEqual(places, [("cuda:0", 0, None), ("cuda:1", MIB, None)])


if __name__ == "__main__":
    unittest.main()
