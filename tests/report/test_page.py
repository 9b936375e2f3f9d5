"""The page of `rwflow report --html`, in a real browser and with its mouse and keys."""

import sys
import unittest

from browser import CHROMIUM, Browser
from pftrace import END, FIRST_WORKER, Trace
from program import ProgramTest
from test_traffic import sweeps

MS = 1000
SCRIPT = "</script><script>window.injected = 1</script>"
MARKUP = "\"'><img src=x onerror=window.injected=1><!-- &amp; ${1} {{script}}"
NAMES = {SCRIPT.encode(): SCRIPT, MARKUP.encode(): MARKUP, b"bad \xff\xc3( \xe2\x82\xac": "bad \\xff\\xc3( \u20ac"}
RED = {"light": [216, 35, 47, 255], "dark": [255, 93, 100, 255]}


def awkward_trace() -> bytes:
    """A chain of three on worker 0, with such names wherever a name can stand, and one short operation beside it."""
    trace = Trace(text=SCRIPT)
    for i, name in enumerate(NAMES):
        last = trace.op(name, i * MS, (i + 1) * MS, f"w {SCRIPT}")
    trace.instant("failed", id=last, text=MARKUP)
    trace.op("aside", 0, MS / 2, worker=1)
    trace.slice("wait", 1, 3 * MS, variable=1)
    trace.counter(6, [(0, 1 << 20), (MS, 3 << 20), (2 * MS, 0)])
    return trace.finished()


class Page(ProgramTest):
    browser: Browser

    @classmethod
    def setUpClass(cls) -> None:
        cls.browser = Browser()
        cls.addClassCleanup(cls.browser.close)

    def open(self, trace: bytes, scheme: str = "light") -> None:
        path = self.save(trace, "<b>&.pftrace")
        self.succeed("report", path, "--html", path + ".html")
        self.browser.open(path + ".html", scheme)

    def tearDown(self) -> None:
        self.assertIsNone(self.browser.evaluate("window.injected"))
        self.assertEqual(self.browser.seen("Runtime.exceptionThrown"), [])
        self.assertEqual([log for log in self.browser.seen("Log.entryAdded") if log["entry"]["level"] == "error"], [])
        self.assertEqual(len(self.browser.seen("Network.requestWillBeSent")), 1)

    def text(self, selector: str) -> str:
        return self.browser.evaluate(f"document.querySelector('{selector}').textContent")

    def place(self, label: str, time: float) -> list[float]:
        """Where in the window a row or chart is, at a time."""
        return self.browser.evaluate(f"""{{
            const box = timeline.getBoundingClientRect();
            const row = [...rows, ...charts].find((each) => each.label === "{label}");
            return [box.left + xOf({time * 1000}), box.top + row.top + row.height / 2];
        }}""")

    def underline(self, row: int, time: float) -> list[int]:
        point = f"xOf({time * 1000}), rows[{row}].top + rows[{row}].height - 2"
        return self.browser.evaluate(f"[...timeline.getContext('2d').getImageData({point}, 1, 1).data]")

    def test_the_table_of_moved_data(self) -> None:
        self.open(sweeps(3, waits=True).finished())
        cells = self.browser.evaluate("document.getElementById('traffic').textContent")
        self.assertRegex(cells, r"the disk12.* MiB9.* MiB.*: 1\.38")

    def test_names_stay_text(self) -> None:
        self.open(awkward_trace())
        self.assertEqual(self.text("h1"), f'Limited by the critical path, through "{SCRIPT}"')
        self.assertEqual(self.text("#source"), "<b>&.pftrace · script>")
        self.assertIn(MARKUP, self.text("#warnings"))
        for i, name in enumerate(NAMES.values()):
            self.assertIn(name, self.text("#kinds"))
            place = self.place("worker 0", (i + 0.5) * MS)
            self.browser.mouse("mouseMoved", *place)
            self.assertEqual(self.text("#tooltip b"), name)
            self.browser.drag(*place)
            self.assertEqual(self.text("#details h3"), name)
        self.assertEqual(self.text("#details .error"), MARKUP)
        self.assertIn(f"{MARKUP} via {SCRIPT}", self.text("#details"))
        self.assertEqual(self.browser.evaluate("[document.scripts.length, document.images.length]"), [1, 0])

    def test_zoom_search_and_charts(self) -> None:
        self.open(awkward_trace())
        self.browser.mouse("mouseMoved", *self.place("running", 0.25 * MS))
        self.assertRegex(self.text("#tooltip"), "running: 2.*memory: 1.00 MiB")
        self.browser.mouse("mouseMoved", *self.place("running", 1.5 * MS))
        self.assertRegex(self.text("#tooltip"), "running: 1.*memory: 3.00 MiB")

        x, y = self.place("worker 1", MS)
        self.browser.drag(x, y, self.place("worker 1", 2 * MS)[0] - x)
        self.assertEqual(self.text("#range"), "1.00 ms of 3.00 ms")
        before = self.place("worker 1", 1.5 * MS)[0]
        self.browser.drag(x, y, 100)
        self.assertAlmostEqual(self.place("worker 1", 1.5 * MS)[0], before + 100, delta=2)
        self.browser.mouse("mouseWheel", x, y, deltaX=0, deltaY=-200)
        self.assertRegex(self.text("#range"), "^5.. µs of")
        self.browser.press("0")
        self.assertEqual(self.text("#range"), "3.00 ms")

        for query, found in [("</SCRIPT>", "3 operations"), ("app.cpp:7", "4 operations"), ("asid", "1 operation,")]:
            self.browser.press("Escape")
            self.browser.press("/")
            self.browser.call("Input.insertText", text=query)
            self.assertIn(found, self.text("#matches"))
        self.browser.press("Enter")
        self.assertEqual(self.text("#details h3"), "aside")

    def test_the_critical_path_is_marked_in_light_and_dark(self) -> None:
        for scheme, red in RED.items():
            self.open(awkward_trace(), scheme)
            self.assertEqual(self.underline(2, MS / 4), red)
            self.assertNotEqual(self.underline(3, MS / 4), red)
        self.browser.evaluate("byId('theme').click()")
        self.assertEqual(self.underline(2, MS / 4), RED["light"])

    def test_the_path_shows_what_a_body_waits_for(self) -> None:
        trace = Trace()
        parent = trace.op("outer", 0, None)
        trace.op("inner", MS, 2 * MS, "o x", worker=1, push=MS, parent=parent)
        trace.slice("wait", MS, 2 * MS, FIRST_WORKER, variable=1)
        trace.event(3 * MS, END, FIRST_WORKER)
        self.open(trace.finished())
        for i, name in enumerate(["outer", "inner", "outer"]):
            self.browser.drag(*self.place("critical path", (i + 0.5) * MS))
            self.assertEqual(self.text("#details h3"), name)

    def test_the_stretches_of_a_coroutine_are_its_operation(self) -> None:
        trace = Trace()
        parent = trace.op("outer", 0, MS, settles=3 * MS)
        trace.op("inner", MS, 2 * MS, "o x", push=MS / 2, parent=parent)
        trace.instant("awaits", MS, id=parent, variable=1, index=9)
        trace.slice("resumed", 2 * MS, 3 * MS, FIRST_WORKER + 1, id=parent, index=9)
        self.open(trace.finished())
        for row, time, name in [
            ("worker 1", 2.5, "outer"),
            ("critical path", 1.5, "inner"),
            ("critical path", 2.5, "outer"),
        ]:
            self.browser.drag(*self.place(row, time * MS))
            self.assertEqual(self.text("#details h3"), name)

    def test_a_trace_without_operations(self) -> None:
        self.open(Trace().cut_short())
        self.assertIn("no operations", self.text("#evidence"))


if __name__ == "__main__":
    if CHROMIUM is None:
        print("skipped: Chromium is not installed")
        sys.exit(77)
    unittest.main()
