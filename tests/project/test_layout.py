"""A folder includes only its own headers, cordon.h and those of the folders that it stands on."""

import os
import re

import pytest

from support.runner import REPOSITORY

LAYERS = [
    *["base", "wire", "policy", "budget", "facts", "plan", "storage", "backend", "guard", "report", "network", "wasm"],
    *["sandbox", "tools", "keeper", "mcp", "code", "mcp/service"],
]
STANDS_ON = {layer: LAYERS[:index] for index, layer in enumerate(LAYERS)} | {
    "cli": [],
    "init": ["base", "wire"],
    "proxy": ["base", "wire", "policy"],
}
SOURCES = sorted(path for top in ["src", "proxy"] for path in (REPOSITORY / top).rglob("*.[ch]"))
LINE_LIMIT = 600


def folder_of(path):
    parts = path.relative_to(REPOSITORY).parts
    if "/".join(parts[1:3]) in LAYERS:
        return "/".join(parts[1:3])
    return parts[1] if parts[0] == "src" else parts[0]


def forbidden_includes(source, text):
    allowed = {"include", folder_of(source), *STANDS_ON[folder_of(source)]}
    places = [source.parent, REPOSITORY / "include", REPOSITORY / "src", REPOSITORY]
    forbidden = []
    for name in re.findall(r'^\s*#\s*include\s*["<](.+)[">]', text, re.MULTILINE):
        header = next((place / name for place in places if os.path.isfile(place / name)), None)
        if header and folder_of(header.resolve()) not in allowed:
            forbidden.append(name)
    return forbidden


def test_no_folder_includes_one_that_it_does_not_stand_on():
    assert {"base", "cli", "proxy"} <= {folder_of(source) for source in SOURCES} <= set(STANDS_ON)
    found = {str(source): forbidden_includes(source, source.read_text()) for source in SOURCES}
    assert {source: names for source, names in found.items() if names} == {}


@pytest.mark.parametrize(
    ("source", "name"),
    [("src/cli/main.c", "base/text.h"), ("src/base/text.c", "../wire/frame.h"), ("proxy/main.c", "plan/plan.h")],
)
def test_a_wrong_include_would_be_noticed(source, name):
    assert forbidden_includes(REPOSITORY / source, f'#include "cordon.h"\n#include "{name}"\n') == [name]


def test_no_source_file_outgrows_one_job():
    assert [source for source in SOURCES if len(source.read_text().splitlines()) > LINE_LIMIT] == []
