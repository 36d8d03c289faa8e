"""Usage, help and the report file."""

import json
import os
import re

import pytest

from support.options import subcommands
from support.runner import REPOSITORY


def test_every_command_has_help_with_examples_and_every_option_is_in_the_manual(plain):
    manual = "".join(path.read_text() for path in [REPOSITORY / "README.md", *(REPOSITORY / "docs").glob("*.md")])
    assert {"run", "build", "trust", "gc"} <= set(subcommands(plain))
    for name in subcommands(plain):
        done = plain(name, "--help")
        assert done.returncode == 0
        assert f"cordon {name}" in done.stdout.split("Examples:\n")[1]
        assert f"cordon {name}" in manual
        options = re.findall(r"^  (?:(-\w), |    )(--[\w-]+)", done.stdout, re.MULTILINE)
        assert options
        assert [long for short, long in options if long not in manual and f"`{short or long}" not in manual] == []


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ([], "no command given"),
        (["make"], "unknown command 'make'"),
        (["run"], "nothing to run"),
        (["run", "-c", "true", "extra"], "both -c and a program"),
        (["run", "--memory"], "--memory needs a value"),
        (["run", "--memory", "--", "true"], "--memory needs a value"),
        (["run", "--memroy=1G", "--", "true"], "memory"),
        (["run", "-z", "--", "true"], "unknown option -z"),
        (["run", "--json=1", "--", "true"], "takes no value"),
        (["gc", "--memory", "1G"], "unknown option --memory"),
        (["trust"], "name one policy file"),
        (["run", "--report", "/no/such/report", "--", "true"], "/no/such/report"),
    ],
)
def test_a_usage_error_exits_125_and_names_its_cause(plain, arguments, words):
    done = plain(*arguments)
    assert (done.returncode, done.stdout) == (125, "")
    assert words in done.stderr
    assert all(line.startswith("cordon: ") for line in done.stderr.splitlines())


def test_a_refusal_is_a_report_with_the_same_keys_as_any_other(docker):
    refused = json.loads(docker("run", "--memory", "lots", "--json", "--", "true").stdout)
    assert (refused["outcome"], refused["exit_code"], refused["error"]["code"]) == ("refused", 125, "invalid")
    assert refused["guarantees"] == []
    assert refused.keys() == docker.report("--", "true").keys()
    manual = (REPOSITORY / "docs/report.md").read_text()
    assert [key for key in refused if f"`{key}`" not in manual] == []


def test_options_after_the_program_belong_to_the_program(cordon):
    assert cordon.run("--timeout=30", "echo", "--json", "-q").stdout == "--json -q\n"


def test_report_saves_the_report_while_output_streams(cordon):
    path = cordon.write(cordon.root / "report.json", "an older, longer report " * 1000)
    assert cordon.run("--report", path, "-c", "echo out; exit 3").stdout == "out\n"
    report = json.loads(path.read_text())
    assert (report["exit_code"], report["stdout_bytes"]) == (3, 4)


def test_the_report_is_never_written_through_a_link_that_the_command_left(cordon):
    victim = cordon.write(cordon.home / "victim", "mine")
    for _ in ["planted during the run", "left by the run before"]:
        done = cordon.build("--report", "report.json", "-c", f"ln -sf {victim} report.json")
        assert done.returncode == 125
        assert "cannot write the report" in done.stderr
        assert victim.read_text() == "mine"


def test_a_pipe_left_in_the_reports_place_does_not_stall_the_next_run(plain):
    os.mkfifo(plain.workspace / "report.json")
    done = plain.run("--report", "report.json", "--", "true", timeout=20)
    assert done.returncode == 125
    assert "a pipe that nobody reads" in done.stderr


def test_output_that_cannot_be_written_is_a_failure(cordon):
    with open("/dev/full", "w") as full:
        done = cordon.run("--", "echo", "lost", stdout=full)
    assert done.returncode == 125
    assert "No space left" in done.stderr


def test_an_earlier_report_does_not_pass_for_that_of_a_killed_run(plain):
    path = plain.home / "report.json"
    plain.run("--report", path, "--", "true", check=True)
    with plain.start("--report", path, "-c", "echo ready; sleep 60") as run:
        assert run.stdout.readline() == "ready\n"
        run.kill()
    assert path.read_text() == ""
