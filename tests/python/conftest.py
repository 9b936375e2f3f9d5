"""These tests are of the installed package. `bash .ci/run wheel` builds it, installs it and runs them."""

import importlib
import os
import signal
import subprocess
import sys
import textwrap
from collections.abc import Callable, Iterator
from pathlib import Path
from types import ModuleType

import pytest
import rwflow

RunProgram = Callable[..., subprocess.CompletedProcess[str]]

# A shell starts a background job with Ctrl-C ignored, and the programs that the tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "torch: needs PyTorch, which CI has in an environment of its own")


@pytest.fixture
def torch() -> ModuleType:
    """Without PyTorch, a test fails in CI and is skipped elsewhere."""
    return importlib.import_module("torch") if os.environ.get("CI") else pytest.importorskip("torch")


@pytest.fixture
def engine() -> Iterator[rwflow.Engine]:
    with rwflow.Engine(3) as made:
        yield made


@pytest.fixture(params=["threaded", "serial", "seeded"])
def any_engine(request: pytest.FixtureRequest) -> Iterator[rwflow.Engine]:
    with rwflow.Engine(3, schedule=request.param, seed=7) as made:
        yield made


@pytest.fixture
def run_program(tmp_path: Path) -> RunProgram:
    """Runs the source in a process of its own, with Python's checks of the GIL and of memory."""

    def run(source: str, *arguments: str) -> subprocess.CompletedProcess[str]:
        program = tmp_path / "program.py"
        program.write_text("import os, signal, sys, threading, time\nimport rwflow\n" + textwrap.dedent(source))
        command = [sys.executable, "-X", "faulthandler", program, *arguments]
        environment = os.environ | {"PYTHONMALLOC": "debug"}
        return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120, check=False)

    return run
