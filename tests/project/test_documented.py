"""Every public name of C++ and C is documented. docs/internals/development.md says what counts. Run by `meson test`."""

import re
import sys
import unittest
from collections.abc import Iterator
from pathlib import Path

try:
    from clang import cindex
except ImportError:
    print("python3-clang is not installed")
    sys.exit(77)

ROOT = Path(__file__).resolve().parents[2]
FOLDERS = [*ROOT.glob("*/include"), *ROOT.glob("bindings/*/include")]
Kind = cindex.CursorKind
SCOPES = {Kind.CLASS_DECL, Kind.STRUCT_DECL, Kind.UNION_DECL, Kind.CLASS_TEMPLATE, Kind.ENUM_DECL}
NAMES = SCOPES | {
    *(Kind.FUNCTION_DECL, Kind.FUNCTION_TEMPLATE, Kind.CXX_METHOD, Kind.FIELD_DECL, Kind.VAR_DECL),
    *(Kind.ENUM_CONSTANT_DECL, Kind.TYPEDEF_DECL, Kind.TYPE_ALIAS_DECL, Kind.TYPE_ALIAS_TEMPLATE_DECL),
    Kind.UNEXPOSED_DECL,  # Concepts and variable templates.
}


def code_in(page: Path) -> set[str]:
    """The words that the page shows in code font, outside its snippets."""
    prose = re.sub(r"(?ms)^```.*?^```$", "", page.read_text(encoding="utf-8"))
    return set(re.findall(r"\w+", " ".join(re.findall("`([^`]+)`", prose))))


def indentation(line: str) -> int:
    return len(line) - len(line.lstrip())


def has_comment(cursor: cindex.Cursor) -> bool:
    """Whether its own line has one, or one stands above the run of declarations that it is in."""
    lines = Path(cursor.location.file.name).read_text(encoding="utf-8").splitlines()[: cursor.extent.start.line]
    own = lines.pop()
    if "///<" in own:
        return True
    for line in reversed(lines):
        if line.lstrip().startswith("///"):
            return True
        opens_its_scope = line.endswith(("{", ":")) and indentation(line) < indentation(own)
        if not line.strip() or opens_its_scope:
            break
    return False


def public_names(parent: cindex.Cursor, owner: str = "") -> Iterator[tuple[str, str, cindex.Cursor]]:
    for cursor in parent.get_children():
        file, name = cursor.location.file, cursor.spelling
        if file is None or not Path(file.name).is_relative_to(ROOT):
            continue
        if cursor.semantic_parent and cursor.semantic_parent.spelling in ("std", "ranges"):  # A specialisation.
            continue
        if cursor.access_specifier in (cindex.AccessSpecifier.PRIVATE, cindex.AccessSpecifier.PROTECTED):
            continue
        if cursor.kind == Kind.NAMESPACE or (cursor.kind == Kind.UNEXPOSED_DECL and not name):  # Or `extern "C"`.
            if name != "detail":
                yield from public_names(cursor)
        elif cursor.kind in NAMES and (cursor.kind not in SCOPES or cursor.is_definition()):
            if name and not name.startswith(("operator", f"{owner}<")) and name != owner:
                yield owner, name, cursor
            if cursor.kind in SCOPES:
                yield from public_names(cursor, name)


class Documented(unittest.TestCase):
    def test_every_public_name(self) -> None:
        headers = [each for folder in FOLDERS for each in folder.rglob("*.h*") if "detail" not in each.parts]
        text = "".join(f'#include "{header}"\n' for header in headers)
        unit = cindex.Index.create().parse(
            "all.cpp",
            ["-std=c++20", *(f"-I{folder}" for folder in FOLDERS), *sys.argv[1:]],
            [("all.cpp", text)],
            cindex.TranslationUnit.PARSE_SKIP_FUNCTION_BODIES,
        )
        self.assertEqual([str(each) for each in unit.diagnostics if each.severity >= each.Error], [])
        pages = [code_in(page) for page in (ROOT / "docs").rglob("*.md")]
        names, documented = set(), set()
        for owner, name, cursor in public_names(unit.cursor):
            names.add((owner, name))
            if has_comment(cursor) or any({owner or name, name} <= page for page in pages):
                documented.add((owner, name))
        self.assertLessEqual({("Engine", "push"), ("Options", "workers"), ("", "rwflow_push"), ("", "sum")}, names)
        self.maxDiff = None
        self.assertEqual(sorted("::".join(filter(None, each)) for each in names - documented), [])

    def test_the_manual_has_every_function_constant_and_macro_of_c(self) -> None:
        header = re.sub("//.*", "", (ROOT / "bindings/c/include/rwflow.h").read_text(encoding="utf-8"))
        names = set(re.findall(r"\b(?:rwflow|RWFLOW)_\w+", header)) - {"RWFLOW_H", "RWFLOW_C_API"}
        self.assertEqual(sorted(names - code_in(ROOT / "docs/reference/c-api.md")), [])


if __name__ == "__main__":
    unittest.main(argv=sys.argv[:1])
