"""Compiles or runs every snippet of the manual. docs/internals/development.md has the conventions.

test_snippets.py Text Compiled Shell    needs a build
test_snippets.py Python                 runs them with this interpreter, which must have the package
"""

import functools
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import unittest
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from installation import BUILD, CC, CXX, ROOT, Installed, Outside, build_option
from test_links import PAGES

FENCE = re.compile(r"((?:^<!--(?:(?!-->).)*-->\n)*)^( *)```(\S*)[^\n]*\n(.*?)^\2```$", re.MULTILINE | re.DOTALL)
OUTPUT = {"", "text", "json"}
CHECKED = {"c", "console", "cpp", "cuda", "python", "sh"}
COMMAND = re.compile(
    r"^(\$ |[A-Z_]+=|\./|tools/|build/|rwflow [a-z-]+( |$)|(bash|c\+\+|cc|cmake|meson|mpirun|ninja|pip|python3?) )",
    re.MULTILINE,
)
# Open MPI, on this machine only, also as root and in a container.
MPI_SETTINGS = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "OMPI_MCA_hwloc_base_binding_policy": "none",
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "self,vader",
    "OMPI_MCA_btl_vader_single_copy_mechanism": "none",
    "OMPI_MCA_oob_tcp_if_include": "lo",
    # Version 5 has other names for some of those.
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
    "PRTE_MCA_hwloc_default_binding_policy": "none",
    "OMPI_MCA_smsc": "^cma",
}
STANDARD_HEADERS = "algorithm array chrono cmath functional iostream memory numeric optional span string thread vector"


@dataclass(frozen=True)
class Snippet:
    page: Path
    line: int
    language: str
    code: str
    notes: str
    output: str | None

    def __str__(self) -> str:
        return f"{self.page.relative_to(ROOT)}:{self.line}"

    def note(self, label: str) -> str:
        match = re.search(rf"\b{label}:(.*?)-->", self.notes, re.DOTALL)
        return match[1].strip() if match else ""

    @property
    def is_program(self) -> bool:
        return "int main(" in self.code

    @property
    def commands(self) -> str:
        return "\n".join(re.findall(r"(?m)^\$ (.*)", self.code)) if self.language == "console" else self.code

    def adapt(self, code: str) -> str:
        for pattern, replacement in re.findall(r"<!-- with: (.*?) => (.*?) -->", self.notes):
            code, count = re.subn(pattern, replacement, code, flags=re.MULTILINE)
            if count == 0:
                raise AssertionError(f"{self} no longer has {pattern}")
        return code


@functools.cache
def snippets() -> list[Snippet]:
    found = []
    for page in PAGES:
        text = page.read_text(encoding="utf-8")
        for match in FENCE.finditer(text):
            output = re.match(r"\s*```text\n(.*?)^```$", text[match.end() :], re.MULTILINE | re.DOTALL)
            line = text.count("\n", 0, match.start(4)) + 1
            code = re.sub(f"(?m)^{match[2]}", "", match[4])
            found.append(Snippet(page, line, match[3], code, match[1], output[1] if output else None))
    return found


def written_in(*languages: str) -> list[Snippet]:
    return [each for each in snippets() if each.language in languages and not each.note("from")]


def is_excused(snippet: Snippet) -> bool:
    return bool(snippet.note("not run") or snippet.note("run by"))


def save_files(page: Path, folder: Path) -> None:
    for each in snippets():
        if each.page == page and (name := each.note("saved as")):
            (folder / name).write_text(each.adapt(each.code), encoding="utf-8")


def in_parallel(test: unittest.TestCase, jobs: dict[str, Callable[[], None]]) -> None:
    test.assertTrue(jobs)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        for name, result in [(name, pool.submit(job)) for name, job in jobs.items()]:
            with test.subTest(name):
                result.result()


def join_fragments(fragments: list[Snippet], preamble: list[str], parameters: str) -> str:
    """One translation unit, whose messages name the pages."""
    include = re.compile(r"^#include.*", re.MULTILINE)
    parts = [*preamble, *(line for each in fragments for line in include.findall(f"{each.note('given')}\n{each.code}"))]
    for number, each in enumerate(fragments):
        code = f'#line {each.line} "{each.page}"\n{include.sub("", each.code)}'
        if "at file scope" not in each.notes:
            code = f"void snippet{number}({parameters}) {{{{\n{code}}}}}"
        code = f"{include.sub('', each.note('given'))}\n{code}"
        parts.append(code if each.language == "c" else f"namespace space{number} {{\n{code}\n}}")
    return "\n".join(parts) + "\n"


def stripped_lines(text: str) -> str:
    return "".join(f"\n{line.strip()}" for line in text.splitlines()) + "\n"


class Text(Outside):
    def test_no_snippet_escapes(self) -> None:
        unchecked = [
            str(each) for each in snippets() if each.language not in CHECKED | OUTPUT and not each.note("from")
        ]
        self.assertEqual(unchecked, [], "Name a language that is checked, or the file that it is from")
        fences = sum(len(re.findall("(?m)^ *```", page.read_text(encoding="utf-8"))) for page in PAGES)
        self.assertEqual(fences, 2 * len(snippets()))

    def test_excerpts_stand_in_their_files(self) -> None:
        for each in snippets():
            if source := each.note("from"):
                whole = stripped_lines((ROOT / source).read_text(encoding="utf-8"))
                with self.subTest(str(each)):
                    self.assertTrue(stripped_lines(each.code) in whole, f"{source} no longer has these lines")

    def test_no_command_passes_for_output(self) -> None:
        hidden = [str(each) for each in written_in(*OUTPUT) if COMMAND.search(each.code)]
        for page in PAGES:
            indented = re.findall(r"(?m)^ {4,}(.*)", FENCE.sub("", page.read_text(encoding="utf-8")))
            hidden += [f"{page.name}: {line}" for line in indented if COMMAND.match(line)]
        self.assertEqual(hidden, [], "Fence commands as sh, or with their output as console")

    def test_commands_that_are_not_run_here_parse_and_name_real_files(self) -> None:
        for each in filter(is_excused, written_in("sh", "console")):
            with self.subTest(str(each)):
                self.output_of("bash", "-n", "-c", each.commands)
                self.assertTrue((ROOT / each.note("run by")).exists())
                for script, rest in re.findall(r"(?m)^(tools/\S+)([^#\n]*)", each.commands):
                    self.assertTrue(os.access(ROOT / script, os.X_OK), script)
                    for flag in re.findall(r"--[\w-]+", rest) if script.endswith(".py") else []:
                        self.assertIn(f'"{flag}"', (ROOT / script).read_text(encoding="utf-8"))

    @unittest.skipUnless((BUILD / "tools/rwflow").exists(), "the program is not built")
    def test_commands_have_the_flags_that_they_are_shown_with(self) -> None:
        @functools.cache
        def help_of(*words: str) -> str:
            return self.output_of(BUILD / "tools/rwflow", *words, "--help")

        shown = re.compile(
            r"^[ $]*(?:rwflow|tools/run|build/tools/rwflow) +([a-z]+)( [a-z]+\b(?![./]))?(.*)", re.MULTILINE
        )
        blocks = [(str(each), each.commands) for each in written_in("sh", "console")]
        commands = [(place, found) for place, code in blocks for found in shown.findall(code.replace("\\\n", " "))]
        self.assertTrue(commands)
        for place, (command, second, rest) in commands:
            with self.subTest(f"{place}: rwflow {command}{second}{rest}"):
                self.assertRegex(help_of(), rf"\b{command}\b")
                known = re.findall(r"--[\w-]+", help_of(command, *second.split()))
                flags = re.findall(r"--[\w-]+", re.split(r" -- |[#|;&]", rest)[0])
                self.assertEqual([flag for flag in flags if flag not in known], [])


class Compiled(Installed):
    def check(self, language: str, code: str, needs: str, program: Snippet | None = None) -> None:
        packages = needs.split()
        if language != "c":
            packages += [each.stem for each in self.libraries.glob("pkgconfig/rwflow-ops.pc")]
        if subprocess.run(["pkg-config", "rwflow", *packages], env=self.environment, check=False).returncode != 0:
            raise unittest.SkipTest(f"{needs} is not installed")
        folder = Path(tempfile.mkdtemp(dir=self.folder))
        source = folder / {"c": "main.c", "cpp": "main.cpp", "cuda": "main.cu"}[language]
        if program is not None:
            save_files(program.page, folder)
        source.write_text(code, encoding="utf-8")
        if language == "cuda":
            nvcc = shutil.which("nvcc") or shutil.which("/usr/local/cuda/bin/nvcc")
            if nvcc is None:
                raise unittest.SkipTest("nvcc is not installed")
            self.output_of(nvcc, "-std=c++20", "-ptx", source, *self.pkg_config("--cflags-only-I", "rwflow", *packages))
            return
        command = [*CC, "-std=c11", "-Werror"] if language == "c" else [*CXX, "-std=c++20", "-fopenmp"]
        command += [source.name, f"-I{ROOT}", *self.pkg_config("--cflags", "rwflow", *packages)]
        if program is None or program.output is None:
            self.output_of(*command, "-fsyntax-only", folder=folder)
        else:
            self.output_of(*command, *self.pkg_config("--libs", "rwflow", *packages), folder=folder)
            self.assertEqual(self.output_of(folder / "a.out", folder=folder), program.output)

    def test_programs_and_fragments(self) -> None:
        jobs: dict[str, Callable[[], None]] = {}
        fragments: dict[tuple[str, str], list[Snippet]] = {}
        for each in written_in("c", "cpp", "cuda"):
            if each.is_program:
                code = f'#line {each.line} "{each.page}"\n{each.code}'
                jobs[str(each)] = functools.partial(self.check, each.language, code, each.note("needs"), each)
            else:
                fragments.setdefault((each.language, each.note("needs")), []).append(each)
        for (language, needs), group in fragments.items():
            if language == "c":
                code = join_fragments(group, ["#include <rwflow.h>", "#include <stdio.h>"], "rwflow_engine* engine")
            else:
                headers = ["rwflow/rwflow.hpp"]
                if language == "cpp":
                    public = [
                        each
                        for layer in ("engine", "storage", "ops")
                        for each in (ROOT / layer).glob("include/rwflow/*.hpp")
                    ]
                    headers = [*STANDARD_HEADERS.split(), *(f"rwflow/{each.name}" for each in public)]
                preamble = [f"#include <{name}>" for name in headers]
                preamble.append("namespace rwflow::ops {} namespace ops = rwflow::ops;")
                code = join_fragments(group, preamble, "rwflow::Engine& engine, rwflow::Storage& storage")
            jobs[f"fragments in {language} {needs}"] = functools.partial(self.check, language, code, needs)
        in_parallel(self, jobs)


@unittest.skipUnless((BUILD / "tools/rwflow").exists(), "the program is not built")
class Shell(Installed):
    @classmethod
    def setUpClass(cls) -> None:
        super().setUpClass()
        programs = cls.prefix / build_option("bindir")
        cls.environment = {name: value for name, value in cls.environment.items() if not name.startswith("RWFLOW_")}
        cls.environment |= MPI_SETTINGS | {"PATH": f"{programs}:{os.environ['PATH']}", "EXAMPLES": f"{ROOT}/examples"}
        cls.environment["TMPDIR"] = str(cls.folder)  # Launchers that share one race to make and remove a folder in it.
        cls.output_of(*CC, ROOT / "examples/primes.c", *cls.pkg_config("--cflags", "--libs", "rwflow"), "-o", "program")

    def run_snippet(self, snippet: Snippet, folder: Path) -> None:
        needs = snippet.note("needs").split()
        if subprocess.run(["pkg-config", "rwflow", *needs], env=self.environment, check=False).returncode != 0:
            raise unittest.SkipTest(f"{needs} is not installed")
        if "mpirun" in snippet.code and shutil.which("mpirun.openmpi") is None:
            raise unittest.SkipTest("Open MPI's launcher is not installed")
        sample = shlex.join([sys.executable, "-B", str(ROOT / "tests/project/samples.py")])
        script = [
            f'sample() {{ RWFLOW_PROGRAM=rwflow {sample} "$@"; }}',
            'mpirun() { mpirun.openmpi "$@"; }',
            snippet.note("given"),
            "exec 2>&1" if snippet.language == "console" else "",
            snippet.adapt(snippet.commands),
        ]
        done = subprocess.run(
            ["bash", "-euo", "pipefail", "-c", "\n".join(script)],
            cwd=folder,
            env=self.environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            check=False,
        )
        self.assertEqual(done.returncode, int(snippet.note("status") or 0), f"{snippet}\n{done.stdout}{done.stderr}")
        shown = re.sub(r"(?m)^\$ .*\n", "", snippet.code) if snippet.language == "console" else snippet.output
        if shown is not None:
            self.assertEqual(done.stdout, shown, str(snippet))

    def run_page(self, page: Path, commands: list[Snippet]) -> None:
        folder = Path(tempfile.mkdtemp(dir=self.folder))
        for name in ("program", "your_program"):
            shutil.copy(self.folder / "program", folder / name)
        save_files(page, folder)
        for each in commands:
            self.run_snippet(each, folder)

    def test_commands(self) -> None:
        pages: dict[Path, list[Snippet]] = {}
        for each in written_in("sh", "console"):
            if not is_excused(each):
                pages.setdefault(each.page, []).append(each)
        in_parallel(self, {page.name: functools.partial(self.run_page, page, each) for page, each in pages.items()})


class Python(Outside):
    def run_snippet(self, snippet: Snippet) -> None:
        folder = Path(tempfile.mkdtemp(dir=self.folder))
        (folder / "snippet.py").write_text("\n" * (snippet.line - 1) + snippet.code, encoding="utf-8")
        output = self.output_of("timeout", "300", sys.executable, "snippet.py", folder=folder)
        if snippet.output is not None:
            self.assertEqual(output, snippet.output)

    def test_programs(self) -> None:
        programs = [each for each in written_in("python") if not is_excused(each)]
        in_parallel(self, {str(each): functools.partial(self.run_snippet, each) for each in programs})


if __name__ == "__main__":
    unittest.main()
