"""Runs the rwflow program that RWFLOW_PROGRAM names, and writes workflows for it."""

import json
import os
import subprocess
import tempfile
import unittest
from collections.abc import Sequence
from pathlib import Path
from typing import Any

PROGRAM = os.environ["RWFLOW_PROGRAM"]
# The caller's own settings must not steer the tests.
ENVIRONMENT = {name: value for name, value in os.environ.items() if not name.startswith("RWFLOW_")}

JsonObject = dict[str, Any]


def task(
    name: str,
    seconds: object = 1,
    parents: Sequence[str] = (),
    reads: Sequence[str] = (),
    writes: Sequence[str] = (),
    **others: object,
) -> JsonObject:
    """With `seconds` None, the task gets no execution record."""
    lists = {"parents": parents, "children": [], "inputFiles": reads, "outputFiles": writes}
    return {"name": "task", "id": name, "seconds": seconds, **lists, **others}


def workflow(*tasks: JsonObject) -> JsonObject:
    entries = [{key: value for key, value in entry.items() if key != "seconds"} for entry in tasks]
    records = [{"id": t["id"], "runtimeInSeconds": t["seconds"]} for t in tasks if t["seconds"] is not None]
    sections = {"specification": {"tasks": entries}, "execution": {"tasks": records}}
    return {"name": "test", "schemaVersion": "1.5", "workflow": sections}


def rwflow(*arguments: str | bytes, stdin: bytes = b"", **variables: str) -> subprocess.CompletedProcess[bytes]:
    return subprocess.run([PROGRAM, *arguments], input=stdin, capture_output=True, env=ENVIRONMENT | variables)


class ProgramTest(unittest.TestCase):
    def save(self, content: JsonObject | bytes, name: str = "workflow.json") -> str:
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        path = Path(folder.name, name)
        path.write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
        return str(path)

    def succeed(self, *arguments: str, stdin: bytes = b"", **variables: str) -> JsonObject:
        process = rwflow(*arguments, "--json", stdin=stdin, **variables)
        self.assertEqual(process.returncode, 0, process.stderr)
        return json.loads(process.stdout)

    def assert_refused(self, arguments: Sequence[str | bytes], *parts: str, **variables: str) -> str:
        """Expects exit status 2, and one message with every part, both on stderr and in the JSON."""
        process = rwflow("--json", *arguments, **variables)
        self.assertEqual(process.returncode, 2, process.stderr)
        message = json.loads(process.stdout)["error"]
        self.assertEqual(process.stderr.decode(), f"rwflow: {message}\n")
        for part in parts:
            self.assertIn(part, message)
        return message
