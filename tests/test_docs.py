import re
import runpy

from tests.support import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def test_the_key_reference_is_current():
    written = runpy.run_path(str(ROOT / "docs/write_keys.py"))["page"]()
    assert (ROOT / "docs/keys.md").read_text() == written, "Run: python docs/write_keys.py"


def test_every_link_leads_somewhere():
    def anchors(page):
        headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
        return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}

    for page in PAGES:
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / file if file else page
            assert target.exists() and (not anchor or anchor in anchors(target)), (
                f"{page.name}: {file}#{anchor}"
            )
