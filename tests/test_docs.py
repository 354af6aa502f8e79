"""The manual's links lead somewhere, and nothing tells a user to install the project by name."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "benchmarks/README.md", *sorted(ROOT.glob("docs/*.md"))]


def prose(page):
    return re.sub(r"(?ms)^ *```.*?^ *```", "", page.read_text())


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", prose(page))
    slugs = {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}
    return slugs | set(re.findall(r'<a id="(.*?)"', prose(page)))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_and_anchors_resolve(page):
    for link in re.findall(r'(?:\]\(|src=")(?!https?:)([^)"\s]+)', prose(page)):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


def test_the_readme_links_every_page():
    readme = (ROOT / "README.md").read_text()
    assert not [page for page in ROOT.glob("docs/*.md") if f"(docs/{page.name})" not in readme]


def test_extras_are_installed_from_the_folder():
    """A registry's package of the same name would be someone else's."""
    files = [*PAGES, *ROOT.glob("offhook/**/*.py"), *ROOT.glob("examples/*.py")]
    by_name = re.compile(r"""offhook\[|install ['"]?offhook\b""")
    assert not [file for file in files if by_name.search(file.read_text())]


def test_the_files_that_the_architecture_names_exist():
    files = [path.as_posix() for path in ROOT.glob("offhook/**/*.py")]
    for name in re.findall(r"`([\w/]+\.py)`", (ROOT / "docs/architecture.md").read_text()):
        assert any(file.endswith(f"/{name}") for file in files), name
