"""The manual's code runs, and its reference leaves nothing out."""

import doctest
import inspect
import re
from pathlib import Path

import fusedmlp as fm
import pytest

ROOT = Path(__file__).parent.parent


@pytest.mark.parametrize("page", ["README.md", "docs/training.md", "docs/stairs.md"])
def test_code_blocks_run(page):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    assert blocks
    exec("\n".join(blocks), {})


def test_docstring_examples():
    assert doctest.testmod(inspect.getmodule(fm.Network)) == (0, 2)


def test_the_reference_names_everything_public():
    words = set(re.findall(r"\w+", (ROOT / "docs/api.md").read_text()))
    names = {name for module in (fm, fm.kernels, fm.losses, fm.schedules, fm.datasets) for name in module.__all__}
    for kind in (fm.Network, fm.Trainer, fm.Adam, fm.SGD, fm.History):
        members = {name: member for name, member in vars(kind).items() if not name.startswith("_")}
        names |= set(members)
        for function in (kind, *filter(inspect.isfunction, members.values())):
            names |= set(inspect.signature(function).parameters) - {"self"}
    assert names - words == set()
