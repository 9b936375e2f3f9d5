"""The stubs are true to the module, and the manual names all that is public."""

import ast
import json
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import pytest
import rwflow
import rwflow.dask
from rwflow import _native

ROOT = Path(__file__).resolve().parents[2]
STUBS = ast.parse((Path(rwflow.__file__).parent / "_native.pyi").read_text(encoding="utf-8"))


def definitions() -> Iterator[tuple[object, ast.ClassDef | ast.FunctionDef]]:
    for node in STUBS.body:
        if isinstance(node, ast.ClassDef | ast.FunctionDef) and not node.name.startswith("_"):
            yield _native, node
            if isinstance(node, ast.ClassDef):
                owner = getattr(_native, node.name)
                yield from ((owner, member) for member in node.body if isinstance(member, ast.FunctionDef))


def test_the_stubs_have_the_names_of_the_module(tmp_path: Path) -> None:
    command = [sys.executable, "-m", "mypy.stubtest", "--concise", "rwflow._native"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    # True of every class and function that nanobind makes.
    expected = r"metaclass differs$|is not a function$|__init__ is inconsistent, stub does not have \*args"
    assert [line for line in (done.stdout + done.stderr).splitlines() if not re.search(expected, line)] == []


def parameters(function: ast.FunctionDef) -> tuple[object, ...]:
    """The names of those that a caller may name, the number of the others, and the defaults."""
    found = function.args
    defaults = [ast.literal_eval(each) for each in [*found.defaults, *found.kw_defaults] if each is not None]
    named = [each.arg for each in found.args if each.arg != "self"]
    positional = len(found.posonlyargs) + len(found.args)
    return positional, named, found.vararg is not None, [each.arg for each in found.kwonlyargs], defaults


def test_the_stubs_have_the_parameters_of_the_module() -> None:
    """stubtest cannot see those of nanobind's functions."""
    compared = 0
    for owner, stub in definitions():
        for text, _, defaults in getattr(getattr(owner, stub.name), "__nb_signature__", ()):
            source = re.sub(r"\\=?(\d+)", lambda match, values=defaults: repr(values[int(match[1])]), text)
            assert parameters(ast.parse(source + ": ...").body[0]) == parameters(stub), source
            compared += 1
    assert compared > 70


def test_every_public_name_is_documented() -> None:
    manual = "\n".join(page.read_text(encoding="utf-8") for page in (ROOT / "docs").rglob("python*.md"))
    in_code_font = set(re.findall(r"\w+", " ".join(re.findall(r"`([^`]+)`", re.sub(r"(?s)```.*?```", "", manual)))))
    public = {*rwflow.__all__, *rwflow.dask.__all__}
    for _, stub in definitions():
        if stub.name == "__init__" or not stub.name.startswith("_"):
            assert ast.get_docstring(stub), stub.name
            public |= {stub.name} - {"__init__"}
            public |= {each.arg for each in stub.args.kwonlyargs} if isinstance(stub, ast.FunctionDef) else set()
    assert public - in_code_font == set()
    assert {name for name in dir(_native) if not name.startswith("_")} <= set(rwflow.__all__)


@pytest.mark.parametrize("part", ["push", "scaling", "dask"])
def test_the_benchmark_runs(part: str) -> None:
    command = [
        sys.executable,
        ROOT / "tools/bench/python_package.py",
        part,
        "--tasks",
        "400",
        "--rounds",
        "1",
        "--json",
    ]
    rows = json.loads(subprocess.check_output(command))["results"]
    assert len(rows) >= (1 if part == "scaling" else 2)
    assert all(row["ratio"] > 0 for row in rows)
