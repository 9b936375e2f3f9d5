"""rwflow explore, and the schedules that it prints, on the programs of planted.cpp. Usage: test_explore.py PLANTED"""

import gzip
import json
import os
import signal
import subprocess
import sys
import tempfile
import unittest
from collections.abc import Sequence
from pathlib import Path
from xml.etree import ElementTree

from program import ENVIRONMENT, PROGRAM, JsonObject, ProgramTest, rwflow

PLANTED = str(Path(sys.argv.pop(1)).resolve())
HERE = Path(__file__).resolve().parent
SOURCE = (HERE / "planted.cpp").read_text().splitlines()
CORRECT = f"{PLANTED} missing_read fixed"

BLAME = {
    "missing_read": ["produce", "consume"],
    "missing_write": ["both", "copy"],
    "write_declared_as_read": ["scale", "sum"],
    "wrong_variable": ["right", "pick"],
    "two_writers": ["default", "override"],
    "false_commute": ["add", "double"],
    "host_read": ["compute", "host"],
    "wait_for_the_wrong_one": ["loss", "host"],
    "host_write": ["send", "host"],
    "reuse_too_early": ["drain 2", "refill 3"],
    "loop_variable": ["capture", "host"],
    "nested_push": ["child", "uncle"],
    "after_nested_wait": ["parent", "reader"],
    "asynchronous": ["decode", "show"],
    "slow_completion": ["download", "decode"],
    "second_engine": ["there", "also there"],
    "wrong_slice": ["fill", "add"],
    "wrong_wrap": ["fill", "add"],
    "loader_thread": ["produce", "consume"],
    "loaders_that_wait": ["produce", "consume"],
    "race_with_loader": ["load", "use"],
    "exit_status": ["open", "check"],
    "crash": ["allocate", "use"],
}
AMONG_10000 = {
    "far_apart": ["first", "last"],
    "forgotten_input": ["part 6180", "total"],
    "stencil": ["cell 5338", "cell 5437"],
}
# The corrected twins get one seed of each tactic. `RWFLOW_EXPLORE_RUNS=64` gives them the default.
TWIN_RUNS = os.environ.get("RWFLOW_EXPLORE_RUNS", "8")


def explore(*words: str, options: Sequence[str] = (), **arguments: str | bytes) -> JsonObject:
    process = rwflow("explore", "--json", *options, "--", *words, **arguments)
    found = json.loads(process.stdout)
    assert process.returncode == (0 if found["deterministic"] else 1), process
    return found


def shell(script: str, **arguments: object) -> JsonObject:
    return explore("sh", "-c", script, **arguments)


def planted(*words: str, **variables: str) -> subprocess.CompletedProcess[str]:
    return subprocess.run([PLANTED, *words], capture_output=True, text=True, env=ENVIRONMENT | variables, timeout=60)


def is_alive(process: str) -> bool:
    try:
        return Path(f"/proc/{process}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


class Test(ProgramTest):
    def setUp(self) -> None:
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)


class PlantedBugs(Test):
    def test_each_is_found_and_its_command_shows_it(self) -> None:
        for name, blame in (BLAME | AMONG_10000).items():
            with self.subTest(name):
                found = explore(PLANTED, name, "bug")
                self.assertEqual((found["verdict"], found["ops"]), ("schedule_matters", blame), found["report"])
                self.assertIn(found["command"], found["report"])
                again = subprocess.run(found["command"], shell=True, capture_output=True, text=True, env=ENVIRONMENT)
                serial = planted(name, "bug", RWFLOW_SCHEDULE="serial", RWFLOW_RECORD=os.devnull)
                self.assertNotEqual((again.returncode, again.stdout), (serial.returncode, serial.stdout))
                self.assertNotIn("diverged", again.stderr)

    def test_the_corrected_twins_give_no_alarm(self) -> None:
        for name in [*BLAME, *AMONG_10000, "hang"]:
            with self.subTest(name):
                found = explore(PLANTED, name, "fixed", options=["--runs", TWIN_RUNS])
                self.assertEqual((found["deterministic"], found["schedule"], found["ops"]), (True, None, []))

    def test_the_report_has_source_lines_and_accesses(self) -> None:
        found = explore(PLANTED, "missing_read", "bug")
        self.assertEqual(found["schedule"], "swap:1,2")
        self.assertEqual([party["declared"] for party in found["pair"]], ['write "a"', 'write "b"'])
        text = rwflow("explore", "--", PLANTED, "missing_read", "bug").stdout.decode()
        for party in found["pair"]:
            self.assertIn(f'"{party["name"]}"', SOURCE[int(party["location"].rpartition(":")[2]) - 1])
            self.assertIn(f'"{party["name"]}" ({party["location"]})\n    declares {party["declared"]}\n', text)
        self.assertRegex(text, r'serial: +"1 2 0"\n +swapped: +"1 1 0"')

    def test_the_report_has_the_bytes_of_a_slice_within_its_wrap(self) -> None:
        self.assertEqual(
            [party["declared"] for party in explore(PLANTED, "wrong_slice", "bug")["pair"]],
            ['write "whole" bytes 32 to 63', 'read "whole" bytes 0 to 31, overwrite "sum"'],
        )

    def test_the_report_has_the_bytes_of_wraps_within_the_memory_that_they_share(self) -> None:
        self.assertEqual(
            [party["declared"] for party in explore(PLANTED, "wrong_wrap", "bug")["pair"]],
            ['write "part" bytes 32 to 63 of memory 1', 'read "part" bytes 0 to 31 of memory 1'],
        )

    def test_a_hang_under_one_order_is_shrunk_too(self) -> None:
        found = explore(PLANTED, "hang", "bug", options=["--timeout", "3"])
        self.assertEqual(found["ops"], ["signal", "await"])
        self.assertIn("hangs", found["report"])

    def test_a_saved_schedule_shows_the_bug_and_then_that_it_is_fixed(self) -> None:
        path = self.folder / "bug.schedule"
        explore(PLANTED, "host_write", "bug", options=["--save", str(path)])
        self.assertEqual(planted("host_write", "bug", RWFLOW_SCHEDULE=f"replay:{path}").stdout, "5 5 0\n")
        for schedule in [f"replay:{path}", "swap:2,host2+1"]:
            fixed = planted("host_write", "fixed", RWFLOW_SCHEDULE=schedule)
            self.assertEqual(fixed.stdout, "5 1 0\n")
            self.assertIn("diverged", fixed.stderr)


class OtherPrograms(Test):
    def test_serial_runs_that_differ(self) -> None:
        found = shell(f"{CORRECT}; echo $$")
        self.assertEqual((found["verdict"], found["runs"]), ("unrepeatable", 0))
        self.assertIn("line 2", found["report"])

    def test_output_that_changes_later_is_not_blamed_on_a_schedule(self) -> None:
        for condition in ["-ge 4", "-eq 4"]:
            count = self.folder / condition.replace(" ", "")
            found = shell(f"{CORRECT}; echo >> {count}; [ $(wc -l < {count}) {condition} ]")
            self.assertEqual((found["verdict"], found["ops"]), ("unrepeatable", []), found["report"])

    def test_no_engine(self) -> None:
        found = shell("echo usage >&2; exit 4")
        self.assertEqual(found["verdict"], "no_engine")
        self.assertRegex(found["report"], r"(?s)status 4.*usage")

    def test_a_crash_in_push_order(self) -> None:
        found = shell(f"{CORRECT}; kill -SEGV $$")
        self.assertEqual(found["verdict"], "serial_crash")
        self.assertIn("Segmentation fault", found["report"])

    def test_a_steady_failure_is_only_a_warning(self) -> None:
        found = shell(f"{CORRECT}; exit 7", options=["--runs", "2"])
        self.assertEqual(found["warnings"], ["even in push order the program exits with status 7"])
        self.assertTrue(found["deterministic"])

    def test_a_hang_leaves_no_process_and_no_file(self) -> None:
        ids = self.folder / "ids"
        script = f"sleep 100 & echo $! >> {ids}; setsid sleep 100 & echo $! $$ >> {ids}; exec yes"
        found = shell(script, options=["--timeout", "3"], TMPDIR=str(self.folder))
        self.assertEqual(found["verdict"], "serial_hang")
        self.assertEqual([is_alive(process) for process in ids.read_text().split()], [False] * 3)
        self.assertEqual(list(self.folder.iterdir()), [ids])

    def test_a_child_that_keeps_the_output_open_is_no_hang(self) -> None:
        self.assertTrue(shell(f"sleep 100 & {CORRECT}", options=["--runs", "1"])["deterministic"])

    def test_being_stopped_ends_the_program(self) -> None:
        fifo = self.folder / "id"
        os.mkfifo(fifo)
        words = [PROGRAM, "explore", "--", "sh", "-c", f"sleep 100 & echo $! > {fifo}; wait"]
        with subprocess.Popen(words, stdin=subprocess.DEVNULL, stderr=subprocess.PIPE, env=ENVIRONMENT) as search:
            sleeper = fifo.read_text().strip()
            search.send_signal(signal.SIGTERM)
            self.assertIn(b"stopped", search.stderr.read())
        self.assertEqual(search.returncode, 1)
        self.assertFalse(is_alive(sleeper))

    def test_each_run_gets_all_of_stdin(self) -> None:
        script = f'{CORRECT}; [ "$(wc -c)" = 300000 ]'
        self.assertEqual(shell(script, options=["--runs", "2"], stdin=b"x" * 300000)["warnings"], [])
        words = [PROGRAM, "explore", "--runs", "2", "--", "sh", "-c"]
        with Path(self.save(b"x" * 300000)).open("rb") as file:
            process = subprocess.run([*words, script], stdin=file, capture_output=True, env=ENVIRONMENT)
        self.assertEqual(process.stdout, b"The result is that of the serial run under 2 schedules.\n")
        with subprocess.Popen([*words, CORRECT], stdin=subprocess.PIPE, stdout=subprocess.DEVNULL) as never_closed:
            self.assertEqual(never_closed.wait(), 0)

    def test_a_difference_behind_much_output(self) -> None:
        found = shell(f"head -c 9000000 /dev/zero; exec {PLANTED} missing_read bug")
        self.assertEqual(found["ops"], BLAME["missing_read"])
        self.assertIn("9000006 bytes", found["report"])

    def test_stderr_counts_on_request(self) -> None:
        script = f"exec {PLANTED} missing_read bug >&2"
        self.assertTrue(shell(script, options=["--runs", "2"])["deterministic"])
        self.assertEqual(shell(script, options=["--stderr"])["ops"], BLAME["missing_read"])

    def test_several_processes_give_a_seed_but_no_pair(self) -> None:
        found = shell(f"{CORRECT}; {PLANTED} missing_read bug")
        self.assertEqual((found["schedule"], found["ops"]), ("seed:1", []))
        self.assertIn("several processes", found["report"])

    def test_the_words_after_the_dashes_are_the_programs(self) -> None:
        words = ["--help", "[a,b]", "", "it's", "--", "a\nb'\\"]
        path = self.folder / "words"
        found = explore("sh", "-c", f'printf "%s|" "$@" > {path}; exec {PLANTED} missing_read bug', "sh", *words)
        path.unlink()
        subprocess.run(["bash", "-c", found["command"]], capture_output=True, check=True)
        self.assertEqual(path.read_text(), "|".join(words) + "|")

    def test_bad_usage(self) -> None:
        self.assert_refused(["explore"], "no program", "--")
        self.assert_refused(["explore", "--", "absent"], '"absent"', "No such file", "./")
        self.assert_refused(["explore", "--", str(self.folder)], "Permission denied")
        self.assert_refused(["explore", "--runs", "0", "--", "true"], "--runs")
        self.assert_refused(["explore", "--junit", str(self.folder / "no" / "x"), "--", "true"], "cannot write")

    def test_junit(self) -> None:
        path = self.folder / "explore.xml"

        def case(*words: str) -> tuple:
            found = explore(*words, options=["--runs", "2", "--junit", str(path)])
            suite = ElementTree.parse(path).find("testsuite")
            return found, (suite.get("failures"), suite.get("errors")), suite.find("testcase")

        found, counts, failed = case(PLANTED, "odd_names", "bug", "<&\x01>")
        self.assertEqual(found["ops"], ['<a href="x">&amp;]]>\\ é\uffff', "line\nend\x1b[2J\ufffd"])
        self.assertEqual((counts, [each.tag for each in failed.iter()]), (("1", "0"), ["testcase", "failure"]))
        self.assertEqual(failed[0].text, found["report"].replace("\uffff", "\ufffd"))
        self.assertNotIn("\x1b", found["report"])
        self.assertEqual(case(PLANTED, "odd_names", "fixed")[1], ("0", "0"))
        self.assertEqual(case("true")[1], ("0", "1"))


class Files(Test):
    SAMPLE = (HERE / "version1.schedule").read_bytes()

    def replay(self, content: bytes, *words: str) -> subprocess.CompletedProcess[str]:
        return planted(*(words or ["after_nested_wait", "bug"]), RWFLOW_SCHEDULE="replay:" + self.save(content))

    def test_a_threaded_run_replays(self) -> None:
        path = self.folder / "run"
        for name in ["order", "after_nested_wait", "asynchronous", "second_engine", "wrong_slice"]:
            with self.subTest(name):
                planted(name, "fixed", RWFLOW_RECORD=str(path), RWFLOW_WORKERS="3")
                recorded = path.read_text()
                again = planted(name, "fixed", RWFLOW_SCHEDULE=f"replay:{path}", RWFLOW_RECORD=str(path))
                self.assertEqual((again.returncode, again.stderr), (0, ""))
                for second_engine in [False, True]:
                    first, second = (
                        [line for line in text.splitlines() if line[0] != "#" and (line[:2] == "2:") == second_engine]
                        for text in [recorded, path.read_text()]
                    )
                    self.assertEqual(first, second)

    def test_the_sample_of_version_1_as_people_save_it(self) -> None:
        for content in [
            self.SAMPLE,
            b"\xef\xbb\xbf" + self.SAMPLE.replace(b"\n", b"\r\n"),
            b"\n" + self.SAMPLE.replace(b"\n", b" \n\n").rstrip(),
        ]:
            process = self.replay(content)
            self.assertEqual((process.stdout, process.stderr), ("1 0 1\n", ""))

    def test_a_schedule_of_version_1_with_slices(self) -> None:
        content = (HERE / "version1-slices.schedule").read_bytes()
        process = self.replay(content, "slices", "bug")
        self.assertEqual((process.stdout, process.stderr), ("fill right left all both ", ""))
        changed = content.replace(b'overwrite "named"', b'read "named"')
        self.assertRegex(self.replay(changed, "slices", "bug").stderr, 'diverged from its schedule: .*read "named"')

    def test_the_bytes_of_a_slice_must_match(self) -> None:
        path = self.folder / "run"
        planted("slices", "bug", RWFLOW_SCHEDULE="serial", RWFLOW_RECORD=str(path))
        self.assertEqual(self.replay(path.read_bytes(), "slices", "bug").stderr, "")
        process = self.replay(path.read_bytes().replace(b"bytes 10 to 14", b"bytes 10 to 15"), "slices", "bug")
        self.assertRegex(process.stderr, "diverged from its schedule: .*bytes 10 to 15.*bytes 10 to 14")

    def test_the_host_goes_on_while_a_body_waits(self) -> None:
        events = ["1", "host1", "host2", "1.1", "2", "1+1", "host2+1"]
        process = self.replay("\n".join(["rwflow-schedule 1", *events, "end 1"]).encode())
        self.assertEqual((process.stdout, process.stderr), ("1 0 1\n", ""))

    def test_a_schedule_that_does_not_fit_says_where(self) -> None:
        path = self.folder / "run"
        planted("order", "fixed", RWFLOW_SCHEDULE="seed:3", RWFLOW_RECORD=str(path))
        for content, words, message in [
            (self.SAMPLE, ["after_nested_wait", "fixed"], r'event 5 of \d+ is operation 2 "reader".*must wait'),
            (self.SAMPLE, ["missing_read", "bug"], r'event 3 of \d+ is operation 1 "parent".* has operation 1 "prod'),
            (path.read_bytes(), ["order", "bug"], r"has operation 31 .*lacks"),
            (b"rwflow-schedule 1\n1\nhost1\nend 1\n", ["missing_read", "bug"], r'has operation 2 "consume".*lacks'),
        ]:
            with self.subTest(words):
                process = self.replay(content, *words)
                self.assertEqual(process.returncode, 0)
                self.assertRegex(process.stderr, "diverged from its schedule: .*" + message)

    def test_bad_files(self) -> None:
        for content, message in [
            (b"", "it is empty"),
            (b"{}\n", 'line 1: a schedule starts with "rwflow-schedule 2"'),
            (b"rwflow-schedule 3\n", 'its version is "3"'),
            (b"rwflow-schedule 1\n1\nrun\x1b 2\n", 'line 3: "run\\x1b" is not an event'),
            (b'rwflow-schedule 1\n1 "name\n', "line 2: a quote is not closed"),
            (b"rwflow-schedule 1\nend\n", "line 2"),
            (self.SAMPLE * 2, "several processes"),
            (gzip.compress(self.SAMPLE), "gunzip"),
            (self.SAMPLE.decode().encode("utf-16"), "Save it as UTF-8"),
        ]:
            with self.subTest(message):
                process = self.replay(content)
                self.assertEqual(process.returncode, 2)
                self.assertIn("RWFLOW_SCHEDULE", process.stderr)
                self.assertIn(message, process.stderr)

    def test_bad_settings(self) -> None:
        huge = self.folder / "huge"
        with huge.open("wb") as file:
            file.truncate(1 << 30)
        for name, value, message in [
            ("RWFLOW_SCHEDULE", f"replay:{huge}", "longer than 256 MiB"),
            ("RWFLOW_SCHEDULE", f"replay:{self.folder}/absent", "No such file"),
            ("RWFLOW_SCHEDULE", f"replay:{self.folder}", "Is a directory"),
            ("RWFLOW_SCHEDULE", "swap:1", "swap:3,5"),
            ("RWFLOW_SCHEDULE", "swap:host1,2", "swap:3,5"),
            ("RWFLOW_SCHEDULE", "swap:8,9", "no such operation"),
            ("RWFLOW_RECORD", f"{self.folder}/no/file", "cannot be written"),
            ("RWFLOW_RECORD", "/dev/full", "incomplete: No space left"),
        ]:
            with self.subTest(value):
                self.assertIn(message, planted("missing_read", "fixed", **{name: value}).stderr)


if __name__ == "__main__":
    unittest.main()
