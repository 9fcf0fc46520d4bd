"""The manual's code runs, the files that it names exist, and it leaves nothing out."""

import doctest
import re
from pathlib import Path

import fusedmlp as fm
import matplotlib.pyplot as plt
import pytest

ROOT = Path(__file__).parent.parent
# These have tests of their own, which give them a GPU's stand-in, a process or figures to check.
RUN_ELSEWHERE = ("cluster.md", "cuda.md", "large-data.md", "other-tools.md", "plots.md")
SOURCE_FILE = r"[\w/-]+\.(?:py|pyx|pxi|pxd|h|cu|cuh|txt|md)"


def code_of(page):
    return "\n".join(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))


PAGES = [page for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))) if code_of(page)]


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning:shap")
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


@pytest.fixture(scope="module")
def sources():
    folders = ("python", "csrc", "tests", "bench", "docs")
    files = [ROOT / "CMakeLists.txt", *(path for folder in folders for path in ROOT.glob(f"{folder}/**/*"))]
    return {path.as_posix(): path.read_text() for path in files if re.fullmatch(SOURCE_FILE, path.name)}


@pytest.mark.parametrize("page", ["architecture.md", "extending.md", "cuda-internals.md"])
def test_the_files_and_names_of_the_internals_exist(page, sources):
    text = (ROOT / "docs" / page).read_text()
    code = "\n".join(source for path, source in sources.items() if not path.endswith(".md"))

    def text_of(file):
        return "\n".join(source for path, source in sources.items() if path.endswith(f"/{file}"))

    files = set(re.findall(f"`({SOURCE_FILE})`", text))
    names = {name for dotted in set(re.findall(r"`([\w.]+)`", text)) - files for name in dotted.split(".")}
    calls = re.findall(rf"^ *(?:\w+\.)?(\w+) +({SOURCE_FILE})", text, re.MULTILINE)  # a line of a call tree
    assert files
    assert [file for file in files if not text_of(file)] == []
    assert names - set(re.findall(r"\w+", code)) == set()
    assert [name for name, file in calls if not re.search(rf"def .*\b{name}\(", text_of(file))] == []


def test_docstring_examples():
    assert doctest.testmod(fm) == (0, 2)


def test_the_reference_draws_on_everything_public():
    entries = re.findall(r"::: fusedmlp\.(\w+)(?:\s+options:\s+members: \[(.*)])?", (ROOT / "docs/api.md").read_text())
    assert {name for name, _ in entries} == {*fm.__all__, *fm._ESTIMATORS} - {"__version__"}
    for name, members in entries:
        assert members == ", ".join(getattr(getattr(fm, name), "__all__", ()))
