"""A folder includes only its own headers, cordon.h and those of the folders that it stands on."""

import os
import re
import subprocess

import pytest

from support.runner import BUILD, REPOSITORY

LAYERS = [
    *["base", "wire", "policy", "budget", "facts", "plan", "engine", "kube", "image", "storage", "image/program"],
    *["backend", "guard", "report", "network", "wasm", "sandbox", "tools", "keeper", "mcp", "code", "mcp/service"],
    *["agent", "http"],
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


BACKEND_NAME = re.compile(r'\b(?:native|docker|kubernetes|host)_backend\b|include\s*"backend/(?:native|docker|host)/')


def test_only_the_backend_folder_names_a_backend():
    naming = {source for source in SOURCES if BACKEND_NAME.search(source.read_text())}
    assert REPOSITORY / "src/backend/choice.c" in naming
    assert [source for source in naming if folder_of(source) != "backend"] == []


def imports_of(sources):
    """Pairs of a source's path and a name that it imports."""
    objects = [str(source.relative_to(REPOSITORY).with_suffix(".o")) for source in sources]
    argv = ["nm", "--undefined-only", "--print-file-name", *objects]
    listing = subprocess.check_output(argv, cwd=BUILD / "objects", text=True)
    return [(line.partition(".o:")[0] + ".c", line.split()[-1]) for line in listing.splitlines()]


# The planner's own functions, those on memory and text, and what a compiler adds.
PURE = re.compile(
    r"(plan|mount|accounts|arena|strings|variables|error)_\w+|inside_path|list_reserve|location_link_within|hop_parse"
    r"|account_find|apt_sources_redirect|destination_parse|match_destination|memr?chr|strncasecmp"
    r"|buffer_(append|append_text|format|free|text)|path_(below|join|name|parent)|text_(after|ends_with|of_errno)"
    r"|cordon_permission_name|shell_quote|qsort|str(n?cmp|r?chr|c?spn|len|str)|mem(cpy|set|cmp|move)|bcmp"
    r"|__(stack_chk|asan|ubsan|tsan|sanitizer|gcov|start|stop)_\w+|_GLOBAL_OFFSET_TABLE_|_Unwind_Resume"
)


def impure_imports(folder):
    sources = (REPOSITORY / "src" / folder).glob("*.c")
    return {name for _, name in imports_of(sources) if not PURE.fullmatch(name)}


def test_the_planner_calls_nothing_that_does_io():
    assert "file_read" in impure_imports("facts")
    assert impure_imports("plan") == set()


def test_the_library_reads_the_state_of_the_process_in_one_place():
    state = {
        "getenv",
        "secure_getenv",
        "environ",
        "__environ",
        "getcwd",
        "__getcwd_chk",
        "get_current_dir_name",
        "umask",
    }
    library = [
        source
        for source in (REPOSITORY / "src").rglob("*.c")
        if folder_of(source) not in ["cli", "init"] and source.parent.name != "program"
    ]
    readers = {source for source, name in imports_of(library) if name in state}
    # helper.c reads CORDON_LIBEXEC, which is the process's own.
    assert readers == {"src/base/caller.c", "src/base/helper.c"}
