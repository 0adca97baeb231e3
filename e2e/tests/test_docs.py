"""The manual's links, and the files that it tells a new user to write."""

import re

from rig.procs import ROOT
from rig.tidewright import cli

PAGES = [ROOT / "README.md", ROOT / "ARCHITECTURE.md", *sorted((ROOT / "docs").glob("*.md"))]


def anchors(page):
    headings = re.findall("^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub("[^a-z0-9 _-]", "", heading.lower()).replace(" ", "-") for heading in headings}


def leads_somewhere(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors(target))


def test_every_link_leads_somewhere():
    links = [(page, link) for page in PAGES for link in re.findall(r"\]\((?!http)([^)]+)\)", page.read_text())]
    assert len(links) > 100
    assert [f"{page.name}: {link}" for page, link in links if not leads_somewhere(page, link)] == []


def test_the_files_of_the_first_walk_validate(tmp_path):
    _, config, policy = re.findall("```hcl\n(.*?)```", (ROOT / "docs/getting-started.md").read_text(), re.DOTALL)
    (tmp_path / "policies").mkdir()
    (tmp_path / "agent.hcl").write_text(config)
    (tmp_path / "policies/workers.hcl").write_text(policy)
    done = cli("validate", "-strict", "-config", "agent.hcl", cwd=tmp_path)
    assert (done.returncode, done.stdout) == (0, "Checked 1 policy: 0 errors, 0 warnings.\n")
