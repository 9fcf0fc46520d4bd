"""The manual's code runs, the files that it names exist, and it leaves nothing out."""

import doctest
import re
from pathlib import Path

import fusedmlp as fm
import matplotlib.pyplot as plt
import pytest

ROOT = Path(__file__).parent.parent
# These have tests of their own, which give them a GPU's stand-in, a process or figures to check.
RUN_ELSEWHERE = ("cuda.md", "large-data.md", "plots.md")


def code_of(page):
    return "\n".join(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))


PAGES = [page for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))) if code_of(page)]


@pytest.mark.parametrize("page", [page for page in PAGES if page.name not in RUN_ELSEWHERE], ids=lambda page: page.name)
def test_code_blocks_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(code_of(page), {})
    plt.close("all")


def test_the_sites_navigation_has_every_page():
    listed = re.findall(r'"([\w-]+\.md)"', (ROOT / "zensical.toml").read_text())
    assert sorted(listed) == sorted(page.name for page in ROOT.glob("docs/*.md"))


def test_the_readmes_links_lead_to_files():
    """The site's build checks the links of the other pages."""
    targets = re.findall(r"]\(([^)#]+)", (ROOT / "README.md").read_text())
    assert targets
    assert [target for target in targets if not (ROOT / target).exists()] == []


def test_docstring_examples():
    assert doctest.testmod(fm) == (0, 2)


def test_the_reference_draws_on_everything_public():
    entries = re.findall(r"::: fusedmlp\.(\w+)(?:\s+options:\s+members: \[(.*)])?", (ROOT / "docs/api.md").read_text())
    assert {name for name, _ in entries} == {*fm.__all__, *fm._ESTIMATORS} - {"__version__"}
    for name, members in entries:
        assert members == ", ".join(getattr(getattr(fm, name), "__all__", ()))
