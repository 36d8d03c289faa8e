"""full-access runs on the host, but only after a second opt-in, and still under a time-out and an output cap."""

import json
import os

import pytest

from support.leftovers import eventually, processes_with, unique_seconds

FULL = ["run", "--policy", "full-access"]
OPTED_IN = [*FULL, "--allow-full-access"]


@pytest.fixture
def host(make_cordon, user):
    return make_cordon(user, "auto")


@pytest.mark.parametrize("value", [None, "false", "0"])
def test_without_the_second_opt_in_nothing_runs(plain, value):
    done = plain(*FULL, "--", "touch", "ran", env={"SANDBOX_ALLOW_FULL_ACCESS": value})
    assert done.returncode == 125
    assert "SANDBOX_ALLOW_FULL_ACCESS" in done.stderr
    assert not (plain.workspace / "ran").exists()


def test_a_policy_file_cannot_give_the_second_opt_in(plain):
    for extra in [{}, {"allow_full_access": True}, {"env": {"SANDBOX_ALLOW_FULL_ACCESS": "true"}}]:
        policy = plain.write(plain.root / "policy.json", json.dumps({"extends": "full-access"} | extra))
        assert plain("run", "--policy", policy, "--", "touch", "ran").returncode == 125
        assert not (plain.workspace / "ran").exists()
    plain("run", "--policy", policy, "--allow-full-access", "--", "touch", "ran", check=True)
    assert (plain.workspace / "ran").exists()


def test_the_second_opt_in_alone_leaves_the_sandbox_on(plain):
    report = plain.report("--allow-full-access", "--", "touch", plain.root / "outside")
    assert (report["outcome"], report["exit_code"]) == ("exited", 1)
    assert not (plain.root / "outside").exists()


@pytest.mark.parametrize(("arguments", "env"), [(OPTED_IN, {}), (FULL, {"SANDBOX_ALLOW_FULL_ACCESS": "TRUE"})])
def test_with_both_opt_ins_the_command_runs_on_the_host_with_the_callers_environment(host, arguments, env):
    line = "echo $INHERITED > ../outside; readlink /proc/self/ns/net; exit 3"
    done = host(*arguments, "--json", "-c", line, env=env | {"INHERITED": "from the caller"})
    report = json.loads(done.stdout)
    assert (done.returncode, report["backend"]) == (3, "host")
    assert report["stdout"].strip() == os.readlink("/proc/self/ns/net")
    assert (host.root / "outside").read_text() == "from the caller\n"
    assert [each for each in report["guarantees"] if each["level"] in {"enforced", "mediated"}] == []


@pytest.mark.parametrize(
    ("command", "program"), [(["--", "printf", "private-word"], "printf"), (["-c", "printf private-word"], "sh")]
)
def test_the_warning_names_the_program_but_not_its_arguments(plain, command, program):
    done = plain(*OPTED_IN, "-v", *command)
    assert done.stdout == "private-word"
    assert "private-word" not in done.stderr
    warning = plain(*OPTED_IN, *command).stderr
    assert warning.startswith("cordon: ")
    assert program in warning


def test_a_time_out_kills_the_whole_process_tree(host):
    seconds = unique_seconds()
    line = f"trap '' TERM; (setsid sleep {seconds} &); sleep {seconds} & echo started; sleep {seconds}"
    with host.start(*OPTED_IN[1:], "--timeout", "2s", "-c", line) as running:
        assert eventually(lambda: len(processes_with(seconds)) == 3)
        assert running.communicate(timeout=30)[0] == "started\n"
        assert running.returncode == 124
    assert processes_with(seconds) == []


def test_the_process_tree_dies_with_a_killed_caller(host):
    seconds = unique_seconds()
    with host.start(*OPTED_IN[1:], "-c", f"(setsid sleep {seconds} &); sleep {seconds}") as running:
        assert eventually(lambda: len(processes_with(seconds)) == 2)
        running.kill()
    assert eventually(lambda: not processes_with(seconds), seconds=5)


def test_output_is_capped_as_in_a_sandbox(plain):
    command = ["--max-output", "2K", "--", "seq", "100000"]
    on_host, inside = plain.report(*OPTED_IN[1:], *command), plain.report(*command)
    assert on_host["truncated"]
    assert len(on_host["stdout"]) <= 1024
    assert (on_host["stdout"], on_host["stdout_bytes"]) == (inside["stdout"], inside["stdout_bytes"])


@pytest.mark.parametrize(
    "rule",
    [
        ["--secret", "TOKEN=api.test"],
        ["--deny", "api.test"],
        ["--hide", ".env"],
        ["--protect", ".env"],
        ["--no-network"],
        ["--memory", "64M"],
        ["--cpus", "1"],
        ["--cpu-time", "1"],
        ["--pids", "50"],
        ["--tmp-size", "1M"],
        ["--runtime", "runsc"],
    ],
)
def test_a_rule_that_the_host_could_not_honour_is_refused(plain, rule):
    plain.write(".env", "")
    done = plain(*OPTED_IN, *rule, "--", "touch", "ran", env={"TOKEN": "value"})
    assert done.returncode == 125
    assert rule[0].removeprefix("--") in done.stderr
    assert not (plain.workspace / "ran").exists()
