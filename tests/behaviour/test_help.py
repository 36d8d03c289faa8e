"""Each subcommand's help lists the options that it takes, with the defaults that it applies."""

import json
import os
import re

import pytest

from support.options import listed, subcommands, words_for
from support.runner import BUILD, REPOSITORY

# These need an image, an engine, a cluster or a key, or contradict the others. Their own tests use them.
APART = """--image --writable-root --user --runtime --kube-context --kube-namespace --pod-template --ssh-agent
    --upstream-ca --strict --disk --cpus --cpu-shares --no-network --allow-nested --stage --private --tty --command
    --wasm --fuel --servers --report --output --help""".split()  # noqa: SIM905


def options_of(cordon, subcommand, leaving=()):
    found = listed(cordon, subcommand).items()
    return [word for flag, (_, value, _) in found if flag not in leaving for word in words_for(flag, value)]


def test_every_listed_option_is_parsed(plain):
    for name in subcommands(plain):
        assert plain(name, *options_of(plain, name), check=True).stdout.startswith(f"cordon {name}: ")


@pytest.mark.parametrize("line", ["run -- true", "learn --output a.json -- true", "shell", "explain", "mcp", "start a"])
def test_a_subcommand_works_with_the_options_that_it_lists(plain, line):
    name, *rest = line.split()
    plain.write(plain.home / "key", "the-real-value", 0o600)
    plain.write(plain.home / "env", "B=2")
    try:
        plain(name, *options_of(plain, name, leaving=APART), *rest, check=True)
    finally:
        plain("stop", "a")


SERVE_REFUSES = "workspace directory mount-at stage atomic write home publish ask timeout idle"


@pytest.mark.parametrize(
    ("line", "refused"),
    [
        ("run -- true", "pool"),
        ("explain", "pool"),
        ("stages", "pool"),
        ("start a", "pool atomic"),
        ("mcp", "atomic"),
        ("learn --output a.json -- true", "secret"),
        ("wasm a.wasm", "allow secret publish image"),
        ("setup --yes", "no-network"),
        ("serve --listen 127.0.0.1:0", SERVE_REFUSES),
        ("exec a -- true", "memory allow"),
    ],
)
def test_an_option_that_a_subcommand_refuses_is_not_listed(plain, line, refused):
    name, *rest = line.split()
    known = listed(plain, "run") | listed(plain, "start") | listed(plain, "mcp")
    for flag in (f"--{each}" for each in refused.split()):
        done = plain(name, *words_for(flag, known[flag][1]), *rest, env={"KEY": "the-real-value"}, timeout=20)
        assert done.returncode == 125 and flag[2:] in done.stderr, (flag, done.stderr)
        assert flag not in listed(plain, name)


def test_options_with_no_effect_are_not_listed(plain):
    assert not {"--idle", "--ask"} & (listed(plain, "run").keys() | listed(plain, "mcp").keys())
    assert {"--idle", "--ask"} <= listed(plain, "start").keys()
    assert "--memory" not in listed(plain, "diff")


UNITS = {"": 1, "K": 1 << 10, "M": 1 << 20, "G": 1 << 30, "s": 1000, "m": 60_000}
LIMITS = {"--memory": "memory_bytes", "--cpus": "millicpus", "--cpu-time": "cpu_time_ms", "--timeout": "timeout_ms"}
LIMITS |= {"--pids": "pids", "--tmp-size": "tmp_size_bytes", "--disk": "disk_bytes", "--max-output": "max_output_bytes"}


def amount(text, memory):
    machine = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGESIZE")
    words = {"half the machine's, at least 2G": max(machine // 2, 2 << 30), "half the memory limit": memory // 2}
    if text in words:
        return pytest.approx(words[text], abs=1 << 20)
    number, unit = re.fullmatch(r"(\d+|none)(\w?)", text).groups()
    return None if number == "none" else int(number) * UNITS[unit]


def check_limits(options, limits):
    stated = {key: amount(options[flag][2], limits["memory_bytes"]) for flag, key in LIMITS.items()}
    assert stated == {key: limits[key] for key in stated}


@pytest.mark.parametrize("name", ["explain", "run", "build", "learn", "start", "mcp", "wasm"])
def test_the_stated_defaults_are_those_of_the_plan(plain, name):
    options = listed(plain, name)
    choice = [] if name == "explain" else ["--policy", options["--policy"][2]]
    plan = json.loads(plain("explain", "--json", *choice, check=True).stdout)
    assert plan["policy"] == options["--policy"][2]
    check_limits(options, plan["limits"])


@pytest.mark.parametrize("line", ["run -- true", "build -- true", "learn --output a.json -- true", "shell"])
def test_the_stated_defaults_are_those_of_a_run(plain, line):
    name, *rest = line.split()
    plain(name, "--report", plain.home / "report", *rest, check=True)
    report = json.loads((plain.home / "report").read_text())
    options = listed(plain, name)
    assert report["policy"] == options["--policy"][2]
    assert ("timeout" in [each["name"] for each in report["guarantees"]]) == (options["--timeout"][2] != "none")


def test_the_page_of_options_is_up_to_date_and_whole(plain):
    page = (REPOSITORY / "docs/options.md").read_text()
    assert plain.host(BUILD / "generated/describe", "--options", check=True).stdout == page, "run 'make docs'"
    recorded = (REPOSITORY / "tests/compatibility/interface.txt").read_text()
    names = re.findall(r"^(?:flag \w+|variable(?= SANDBOX)|policy(?= \w+\.)) (\S+)", recorded, re.MULTILINE)
    assert names and [name for name in set(names) if not re.search(f"`{name}[ `]", page)] == []
