"""What every command shares: help, JSON, exit statuses and the progress bar."""

import contextlib
import json
import os
import pty
import re
import subprocess
import unittest
from pathlib import Path

from program import ENVIRONMENT, PROGRAM, ProgramTest, rwflow, task, workflow


class Conventions(ProgramTest):
    def test_every_command_has_help_with_an_example(self) -> None:
        overview = rwflow("--help").stdout.decode()
        commands = re.findall(r"^  (\w+) ", overview.split("Subcommands:")[1].split("Examples:")[0], re.MULTILINE)
        self.assertIn("run", commands)
        for command in commands:
            with self.subTest(command):
                process = rwflow(command, "--help")
                self.assertEqual(process.returncode, 0)
                self.assertIn(f"rwflow {command}", process.stdout.decode().split("Examples:")[1])
                self.assertEqual(self.succeed(command, "--help"), {"help": process.stdout.decode()})

    def test_version(self) -> None:
        version = self.succeed("--version")["version"]
        self.assertRegex(version, r"^\d+\.\d+\.\d+$")
        self.assertEqual(rwflow("--version").stdout.decode(), f"rwflow {version}\n")

    def test_bad_usage_names_the_word_at_fault(self) -> None:
        for arguments, *parts in [
            ([], "no command", "run"),
            (["walk"], 'unknown command "walk"'),
            (["run", "--fast"], 'unknown option "--fast"', "rwflow run --help"),
            (["run", "a.json", "b.json"], 'unexpected argument "b.json"'),
            (["run", "--workers"], "--workers"),
            (["run", "--workers", "1", "--workers", "2"], "--workers"),
            (["run", "--time-scale", "1"], "--time-scale", "FILE"),
            (["run", "a.json", "--size", "8"], "--size", "FILE"),
        ]:
            with self.subTest(arguments):
                self.assert_refused(arguments, *parts)

    def test_numbers_are_parsed_strictly(self) -> None:
        for option, values in {
            "--workers": ["0", "-1", "4097", "2x", "0x2", "", "1.5", "99999999999999999999"],
            "--time-scale": ["-1", "nan", "inf", "1e999", "0,5"],
            "--size": ["0", "32769"],
        }.items():
            for value in values:
                with self.subTest(option=option, value=value):
                    self.assert_refused(["run", option, value], f'{option}: "{value}" is not a', "number from ")

    def test_a_leading_zero_is_not_octal(self) -> None:
        self.assertEqual(self.succeed("run", "--size", "010")["size"], 10)

    def test_a_bad_variable_is_bad_usage(self) -> None:
        for name in ["RWFLOW_WORKERS", "RWFLOW_SCHEDULE", "RWFLOW_LOG"]:
            with self.subTest(name):
                self.assert_refused(["run", "--size", "8"], name, "many", **{name: "many"})

    def test_an_error_without_json_leaves_stdout_empty(self) -> None:
        process = rwflow("run", "absent.json")
        self.assertEqual((process.returncode, process.stdout), (2, b""))
        self.assertIn(b"absent.json", process.stderr)

    def test_arguments_cannot_steer_the_terminal(self) -> None:
        word = b"a\x1b[2J\n\xff"
        for arguments in [
            [word],
            ["run", word],
            ["run", b"--" + word],
            ["run", "--workers", word],
            [b"--json=" + word],
        ]:
            with self.subTest(arguments):
                self.assertTrue(self.assert_refused(arguments).isprintable())

    def test_a_result_that_cannot_be_written_is_a_failure(self) -> None:
        with Path("/dev/full").open("wb") as full_disk:
            process = subprocess.run([PROGRAM, "--version"], stdout=full_disk, stderr=subprocess.PIPE)
        self.assertEqual(process.returncode, 1)
        self.assertIn(b"cannot write", process.stderr)

    def test_progress_shows_only_on_a_terminal(self) -> None:
        arguments = ["run", self.save(workflow(task("a", 0.5), task("b", 0.5, ["a"]))), "--json"]
        self.assertNotIn(b"running", rwflow(*arguments).stderr)

        screen, terminal = pty.openpty()
        self.addCleanup(os.close, screen)
        environment = ENVIRONMENT | {"TERM": "xterm"}
        with subprocess.Popen([PROGRAM, *arguments], stdout=subprocess.PIPE, stderr=terminal, env=environment) as run:
            os.close(terminal)
            shown = b""
            with contextlib.suppress(OSError):  # A terminal ends with EIO.
                while chunk := os.read(screen, 4096):
                    shown += chunk
            self.assertTrue(json.load(run.stdout)["matches_serial"])
        self.assertRegex(shown, rb"running \[[#.]+\] \d+%")
        self.assertTrue(shown.endswith(b"\r\x1b[K"), shown)


if __name__ == "__main__":
    unittest.main()
