"""The engine's parts share one namespace, so each names the parts that it uses, and uses only earlier ones."""

import re
from pathlib import Path

import pytest

CSRC = Path(__file__).parent.parent / "csrc"
PARTS = [CSRC / name for name in re.findall(r'^include "(.*)"', (CSRC / "engine.pyx").read_text(), re.MULTILINE)]
# A function, a struct or class, or a member of an enum.
DEFINITION = re.compile(
    r"^cdef (?!struct|class|enum|extern)[^(=\n]*?(\w+)\(|^(?:cdef (?:struct|class|enum)|ctypedef fused) (\w+)",
    re.MULTILINE,
)
ENUM = re.compile(r"^cdef enum.*\n((?:    .*\n)+)", re.MULTILINE)


def code_of(part):
    return re.sub(r'""".*?"""|#[^\n]*', "", part.read_text(), flags=re.DOTALL)


def defined_in(part):
    code = code_of(part)
    members = re.findall(r"(?:^ +|, )([A-Z_0-9]+)", "".join(ENUM.findall(code)), re.MULTILINE)
    return {function or kind for function, kind in DEFINITION.findall(code)} | set(members)


def used_by(part):
    # A lower-case name counts where it is called or is a task, since a variable may share it.
    names = set(re.findall(r"(?<![\w.])(?<!def )([A-Z]\w+|\w+(?=\()|\w+_task\b)", code_of(part))) - defined_in(part)
    return [other for other in PARTS if names & defined_in(other)]


@pytest.mark.parametrize("part", PARTS, ids=lambda part: part.stem)
def test_a_part_says_what_it_uses(part):
    used = used_by(part)
    assert set(used) <= set(PARTS[: PARTS.index(part)])
    said = re.search(r"^# Uses: ([^.]*)\.", part.read_text(), re.MULTILINE)
    assert (re.findall(r"\w+", said[1]) if said else []) == [other.stem for other in used]
