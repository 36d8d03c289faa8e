"""Within a folder, modules (x.c with x.h) include each other in one direction only, so each can be read in order."""

import graphlib
import re
from pathlib import Path

import pytest

from support.runner import REPOSITORY

FOLDERS = sorted({path.parent for top in ["src", "proxy"] for path in (REPOSITORY / top).rglob("*.[ch]")})
STILL_CYCLIC = {"src/facts", "src/plan", "src/policy", "src/wire"}


def find_cycle(folder):
    """The modules of one cycle, or an empty set."""
    graph = {}
    for source in folder.glob("*.[ch]"):
        names = map(Path, re.findall(r'^\s*#\s*include\s*"(.+)"', source.read_text(), re.MULTILINE))
        local = {name.stem for name in names if (folder / name.name).match(str(name))}
        graph.setdefault(source.stem, set()).update(local - {source.stem})
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        return set(error.args[1])
    return set()


@pytest.mark.parametrize("folder", sorted({str(each.relative_to(REPOSITORY)) for each in FOLDERS} - STILL_CYCLIC))
def test_the_modules_of_a_folder_form_no_cycle(folder):
    assert find_cycle(REPOSITORY / folder) == set()


@pytest.mark.parametrize(
    ("last", "cycle"), [("one/a.h", {"a", "b", "c"}), ("a.h", {"a", "b", "c"}), ("two/a.h", set())]
)
def test_a_cycle_would_be_noticed(tmp_path, last, cycle):
    folder = tmp_path / "one"
    folder.mkdir()
    for name, included in {"a.c": "one/b.h", "b.h": "one/c.h", "b.c": "one/b.h", "c.c": last}.items():
        (folder / name).write_text(f'#include "{included}"\n')
    assert find_cycle(folder) == cycle
