"""Every link of the manual leads to a file, and to a heading if it names one. Needs no build."""

import re
import unittest
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").rglob("*.md"))]


def prose(page: Path) -> str:
    return re.sub(r"(?ms)^ *```.*?^ *```$", "", page.read_text(encoding="utf-8"))


def anchors(page: Path) -> set[str]:
    headings = re.findall(r"(?m)^#+ (.*)", prose(page))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page: Path) -> list[tuple[Path, str]]:
    targets = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", re.sub("`[^`]*`", "", prose(page)))
    return [((page.parent / path).resolve() if path else page, anchor) for path, anchor in targets]


class Links(unittest.TestCase):
    maxDiff = None

    def test_each_link_leads_somewhere(self) -> None:
        broken = [
            f"{page.relative_to(ROOT)}: {target.name}#{anchor}"
            for page in PAGES
            for target, anchor in links(page)
            if not target.exists() or (anchor and anchor not in anchors(target))
        ]
        self.assertEqual(broken, [])

    def test_the_readme_or_the_contents_lead_to_each_page(self) -> None:
        indexes = [ROOT / "README.md", ROOT / "docs/README.md"]
        listed = {target for index in indexes for target, _ in links(index)}
        self.assertEqual([str(page.relative_to(ROOT)) for page in PAGES if page not in {indexes[0], *listed}], [])


if __name__ == "__main__":
    unittest.main()
