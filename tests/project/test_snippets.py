"""Compiles or runs every snippet of the manual. docs/development.md has the conventions.

test_snippets.py Text Compiled    needs a build
test_snippets.py Python           runs them with this interpreter, which must have the package
"""

import functools
import os
import re
import shutil
import subprocess
import sys
import tempfile
import unittest
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from installation import BUILD, CC, CXX, ROOT, Installed, Outside

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
FENCE = re.compile(r"((?:^<!--(?:(?!-->).)*-->\n)*)^( *)```(\S*)[^\n]*\n(.*?)^\2```$", re.MULTILINE | re.DOTALL)
OUTPUT = {"", "text", "json", "console"}
CHECKED = {"c", "cpp", "cuda", "python", "sh"}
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

    def test_shell_snippets_parse(self) -> None:
        for each in written_in("sh"):
            with self.subTest(str(each)):
                self.output_of("bash", "-n", "-c", each.code)

    @unittest.skipUnless((BUILD / "tools/rwflow").exists(), "the program is not built")
    def test_commands_have_the_flags_that_they_are_shown_with(self) -> None:
        @functools.cache
        def help_of(*words: str) -> str:
            return self.output_of(BUILD / "tools/rwflow", *words, "--help")

        shown = re.compile(
            r"^[ $]*(?:rwflow|tools/run|build/tools/rwflow) +([a-z]+)( [a-z]+\b(?![./]))?(.*)", re.MULTILINE
        )
        blocks = [(str(each), each.code) for each in written_in("sh", "console", "")]
        for page in PAGES:
            prose = FENCE.sub("", page.read_text(encoding="utf-8"))
            blocks.append((page.name, "\n".join(re.findall("(?m)^    .*", prose))))
        commands = [(place, found) for place, code in blocks for found in shown.findall(code.replace("\\\n", " "))]
        self.assertTrue(commands)
        for place, (command, second, rest) in commands:
            with self.subTest(f"{place}: rwflow {command}{second}{rest}"):
                self.assertRegex(help_of(), rf"\b{command}\b")
                known = re.findall(r"--[\w-]+", help_of(command, *second.split()))
                flags = re.findall(r"--[\w-]+", re.split(r" -- |[#|;&]", rest)[0])
                self.assertEqual([flag for flag in flags if flag not in known], [])


class Compiled(Installed):
    def check(self, language: str, code: str, needs: str, output: str | None = None) -> None:
        packages = needs.split()
        if language != "c":
            packages += [each.stem for each in self.libraries.glob("pkgconfig/rwflow-ops.pc")]
        if subprocess.run(["pkg-config", "rwflow", *packages], env=self.environment, check=False).returncode != 0:
            raise unittest.SkipTest(f"{needs} is not installed")
        folder = Path(tempfile.mkdtemp(dir=self.folder))
        source = folder / {"c": "main.c", "cpp": "main.cpp", "cuda": "main.cu"}[language]
        source.write_text(code, encoding="utf-8")
        if language == "cuda":
            nvcc = shutil.which("nvcc") or shutil.which("/usr/local/cuda/bin/nvcc")
            if nvcc is None:
                raise unittest.SkipTest("nvcc is not installed")
            self.output_of(nvcc, "-std=c++20", "-ptx", source, *self.pkg_config("--cflags-only-I", "rwflow", *packages))
            return
        command = [*CC, "-std=c11", "-Werror"] if language == "c" else [*CXX, "-std=c++20", "-fopenmp"]
        command += [source, f"-I{ROOT}", *self.pkg_config("--cflags", "rwflow", *packages)]
        if output is None:
            self.output_of(*command, "-fsyntax-only")
        else:
            self.output_of(*command, *self.pkg_config("--libs", "rwflow", *packages), folder=folder)
            self.assertEqual(self.output_of(folder / "a.out", folder=folder), output)

    def test_programs_and_fragments(self) -> None:
        jobs: dict[str, Callable[[], None]] = {}
        fragments: dict[tuple[str, str], list[Snippet]] = {}
        for each in written_in("c", "cpp", "cuda"):
            if each.is_program:
                code = f'#line {each.line} "{each.page}"\n{each.code}'
                jobs[str(each)] = functools.partial(self.check, each.language, code, each.note("needs"), each.output)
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


class Python(Outside):
    def run_snippet(self, snippet: Snippet) -> None:
        folder = Path(tempfile.mkdtemp(dir=self.folder))
        (folder / "snippet.py").write_text("\n" * (snippet.line - 1) + snippet.code, encoding="utf-8")
        output = self.output_of("timeout", "300", sys.executable, "snippet.py", folder=folder)
        if snippet.output is not None:
            self.assertEqual(output, snippet.output)

    def test_programs(self) -> None:
        in_parallel(self, {str(each): functools.partial(self.run_snippet, each) for each in written_in("python")})


if __name__ == "__main__":
    unittest.main()
