"""Runs `rwflow topo` as a user would. The only argument is the program."""

import gzip
import json
import os
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path
from typing import Any

PROGRAM = sys.argv.pop(1)
RYZEN = "pack:1 [numa] l3:2(size=8MiB) l2:4(size=512KiB) l1d:1(size=32KiB) core:1 pu:2"
NODES = 'nodeset="0x1" complete_nodeset="0x1"'
XML = f"""<?xml version="1.0" encoding="UTF-8"?>
<!DOCTYPE topology SYSTEM "hwloc2.dtd">
<topology version="2.0">
  <object type="Machine" cpuset="0x7" complete_cpuset="0x7" {NODES}>
    <object type="NUMANode" os_index="0" cpuset="0x7" complete_cpuset="0x7" {NODES}/>
    <object type="PU" os_index="0" cpuset="0x1" complete_cpuset="0x1" {NODES}/>
    <object type="PU" os_index="1" cpuset="0x2" complete_cpuset="0x2" {NODES}/>
    <object type="PU" os_index="2" cpuset="0x4" complete_cpuset="0x4" {NODES}/>
  </object>
</topology>
"""


def topo(*words: str, **variables: str) -> subprocess.CompletedProcess[str]:
    env = {name: value for name, value in os.environ.items() if name != "RWFLOW_WORKERS"} | variables
    return subprocess.run([PROGRAM, "topo", *words], env=env, capture_output=True, encoding="utf-8", check=False)


def report(*words: str, **variables: str) -> dict[str, Any]:
    result = topo("--json", *words, **variables)
    result.check_returncode()
    return json.loads(result.stdout)


class Topo(unittest.TestCase):
    def file(self, content: bytes) -> str:
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        path = Path(folder.name, "machine.xml")
        path.write_bytes(content)
        return str(path)

    def assert_refused(self, source: str, cause: str) -> None:
        result = topo("--topology", source)
        self.assertEqual((result.returncode, result.stdout), (2, ""), source)
        self.assertIn(cause, result.stderr)

    def test_json_has_the_fixed_keys(self) -> None:
        found = report("--topology", RYZEN, "--workers", "5", "--pinning", "core")
        counts = [found[key] for key in ("packages", "numa_nodes", "l3_caches", "cores", "hardware_threads")]
        self.assertEqual(counts, [1, 1, 2, 8, 16])
        self.assertEqual(found["workers"][4:], [{"core": 4, "l3": 1, "numa": 0, "package": 0, "cpus": [8, 9]}])

    def test_the_drawing_shows_homes_and_bindings(self) -> None:
        text = topo("--topology", RYZEN, "--workers", "9", "--pinning", "l3").stdout
        self.assertIn("L3 cache 1 (8.00 MiB), workers bound to CPUs 8-15", text)
        self.assertRegex(text, r"workers │ 0,8 +│ 1 +│ 2 +│ 3 +│\n")
        self.assertIn("9, from --workers", text)

    def test_the_option_outranks_the_variable(self) -> None:
        self.assertEqual(len(report(RWFLOW_WORKERS="3")["workers"]), 3)
        self.assertEqual(len(report("--workers", "5", RWFLOW_WORKERS="3")["workers"]), 5)
        self.assertEqual(topo(RWFLOW_WORKERS="many").returncode, 2)
        self.assertEqual(topo("--pinning", "socket").returncode, 2)

    def test_it_stays_inside_the_affinity_mask(self) -> None:
        granted = os.sched_getaffinity(0)
        self.addCleanup(os.sched_setaffinity, 0, granted)
        os.sched_setaffinity(0, {max(granted)})
        self.assertEqual([worker["cpus"] for worker in report()["workers"]], [[max(granted)]])

    def test_xml_reads_the_same_however_it_was_saved(self) -> None:
        clean = report("--topology", self.file(XML.encode()))
        self.assertEqual(clean["hardware_threads"], 3)
        for content in (
            XML.encode("utf-8-sig"),
            XML.replace("\n", "\r\n").encode(),
            XML.replace("UTF-8", "UTF-16").encode("utf-16"),
            b"\n<!-- <topology> of the lab's server -->\n" + XML.encode(),
            gzip.compress(XML.encode()),
            XML.replace('"', "'").replace(" cpuset=", "\n\tcpuset = ").encode(),
            XML.replace("/>", "/><!-- ours -->").encode(),
            XML.replace("UTF-8", "ISO-8859-1").replace('"Machine"', '"Machine" name="é &gt; a"').encode("latin-1"),
        ):
            for uses_libxml2 in "01":
                self.assertEqual(report("--topology", self.file(content), HWLOC_LIBXML=uses_libxml2), clean)

    def test_bad_xml_is_refused(self) -> None:
        self.assert_refused("no-such-machine.xml", '"no-such-machine.xml": No such file')
        self.assert_refused(self.file(b""), "empty")
        self.assert_refused(self.file(b"<svg/>"), "not hwloc XML")
        self.assert_refused(self.file(XML[:300].encode()), "lstopo")
        self.assert_refused(self.file(XML.replace("</object>", "").encode()), "not well-formed XML (line 10")
        self.assert_refused(self.file(XML.encode() * 2), "more follows its </topology>")
        self.assert_refused(self.file(XML.replace('os_index="2"', "os_index='4000000000'").encode()), "65,535")
        self.assert_refused(self.file(b"<topology>" + b"<object>" * 10**5 + b"</object>" * 10**5 + b"</topology>"), "")
        self.assert_refused(self.file(XML.replace(" complete_cpuset=", " other=").encode()), "lstopo")
        self.assert_refused(self.file(XML.replace('"2.0"', '"3.0"')[:300].encode()), "--export-xml-flags v2")

    def test_bad_strings_are_refused(self) -> None:
        for source in ("", "pack:2 core:0 pu:1", "socks:2 pu:2", "memcache:2 pu:2"):
            self.assert_refused(source, "cannot use the topology")
        self.assert_refused("core:2 pu:2(indexes=0,1)", "index")

    def test_limits(self) -> None:
        self.assertEqual(report("--topology", "pack:16 l3:16 core:16 pu:2", "--workers", "1")["cores"], 4096)
        self.assert_refused("pack:1000000 core:1000000 pu:1000000", "8,192 hardware threads")
        self.assert_refused("pu:2(indexes=0,4000000000)", "65,535")
        self.assert_refused("group:1 " * 9000 + "pu:1", "64 KiB")
        self.assert_refused(self.file(gzip.compress(b" " * (17 << 20))), "16 MiB")


if __name__ == "__main__":
    unittest.main()
