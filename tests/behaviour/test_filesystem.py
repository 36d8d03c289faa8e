"""What a command can see and change, and what the flags for paths do."""

import json
import os
import socket

import pytest

from support.probes import attempt


def test_the_workspace_is_writable_only_for_a_build(cordon):
    cordon.write("input", "text")
    probes = {"read": "grep -q text input", "write": "echo x > made", "system": "touch /usr/x || touch /etc/x"}
    if cordon.has_root_inside:  # its root is its own
        del probes["system"]
    assert attempt(cordon.run, probes) == {"read"}
    assert attempt(cordon.build, probes) == {"read", "write"}
    assert sorted(os.listdir(cordon.workspace)) == ["input", "made"]


def test_scratch_space_is_private_and_nothing_else_of_the_home_shows(cordon):
    secret = cordon.write(cordon.home / ".ssh/key", "secret")
    cordon.write("main.c", "int main(void) { return 0; }")
    works = {
        "cache": "mkdir -p ~/.cache && echo x > ~/.cache/x",
        "compile": 'program=$(mktemp) && cc main.c -o "$program" && "$program"',
        "scratch": "touch /var/tmp/x /dev/shm/x",
        "ssh": "ssh -G mock.test",
    }
    if cordon.is_remote or cordon.has_root_inside:  # its image has neither cc nor ssh
        works["compile"] = 'program=$(mktemp -d)/env && cp /usr/bin/env "$program" && "$program"'
        del works["ssh"]
    fails = {"home": f"cat {secret}", "beside": "mkdir ../out", "root": "mkdir /out", "engine": "ls /run/docker.sock"}
    if cordon.has_root_inside:  # these land in its own root
        works |= {name: fails.pop(name) for name in ["beside", "root"]}
    assert attempt(cordon.build, works | fails) == set(works)
    assert not (cordon.home / ".cache").exists()
    assert not (cordon.root / "out").exists()


def test_odd_workspace_paths_work_in_place_and_elsewhere(cordon):
    workspace = cordon.folder(cordon.root / 'a b:c,d "é"')
    below = cordon.folder(workspace / "below")
    cordon.write(workspace / ".env", "secret")
    assert cordon.build("-c", "touch here; pwd", cwd=workspace).stdout == f"{workspace}\n"
    options = ["--workspace", workspace, "--mount-at", "/workspace", "--hide", workspace / ".env"]
    moved = cordon.build(*options, "-c", "touch there; pwd; cat ../.env", cwd=below)
    assert moved.stdout == "/workspace/below\n"
    assert (workspace / "here").exists()
    assert (below / "there").exists()


def test_read_and_write_open_only_what_they_name(cordon):
    data = cordon.write(cordon.root / "data/file", "text").parent
    output = cordon.folder(cordon.root / "output")
    other = cordon.write(cordon.root / "other", "text")
    (cordon.root / "alias").symlink_to(data)
    build = cordon.folder("build")
    works = {
        "read": f"cat {data}/file",
        "alias": f"cat {cordon.root}/alias/file",
        "write": f"touch {output}/x",
        "build": "touch build/x",
    }
    fails = {"change": f"touch {data}/x", "other": f"cat {other}", "workspace": "touch x"}
    options = ["--read", cordon.root / "alias", "--write", output, "--write", build]
    assert attempt(cordon.run, works | fails, *options) == set(works)
    assert (output / "x").exists()


def test_hidden_and_protected_paths_cannot_be_read_changed_or_moved(cordon):
    for name in ["deep/er/.env", "keys/one", "ci/jobs/deploy"]:
        cordon.write(name, "text")
    works = {"read": "cat ci/jobs/deploy", "beside": "touch ci/new deep/er/new"}
    fails = {
        "file": "cat deep/er/.env",
        "folder": "ls keys",
        "chmod": "chmod 644 deep/er/.env",
        "write": "echo x >> ci/jobs/deploy",
        "create": "touch ci/jobs/new",
        "rename": "mv ci/jobs ci/old",
        "rename_above": "mv ci old-ci",
        "rename_above_hidden": "mv deep/er deep/old",
    }
    if cordon.has_root_inside:  # to root, a hidden path may look empty
        fails |= {"file": "grep -q . deep/er/.env", "folder": "ls keys | grep -q ."}
    options = ["--hide", "deep/er/.env", "--hide", "keys", "--protect", "ci/jobs"]
    assert attempt(cordon.build, works | fails, *options) == set(works)
    assert attempt(cordon.build, works | fails) == set(works | fails)


def test_a_missing_protected_path_gets_no_placeholder_and_cannot_be_planted(docker):
    done = docker.build("--protect", "ci/deploy", "-c", "ls -A; mkdir ci; touch ci/other; echo x > ci/deploy")
    assert done.stdout == ""
    assert "moved aside" in done.stderr
    assert (docker.workspace / "ci/other").exists()
    assert not (docker.workspace / "ci/deploy").exists()
    assert [path.read_text() for path in docker.workspace.glob("ci/deploy.blocked-*")] == ["x\n"]


def test_cordons_own_files_stay_hidden_in_a_folder_that_is_shown(cordon):
    config = cordon.write(cordon.home / ".config/cordon/config.json", "{}")
    note = cordon.write(cordon.home / ".config/note", "text")
    probes = {
        "note": f"cat {note}",
        "config": f"cat {config}",
        "state": f"ls {cordon.state}",
        "rename": f"mv {cordon.home}/.config {cordon.home}/old",
    }
    assert attempt(cordon.run, probes, "--read", cordon.home) == {"note"}
    assert attempt(cordon.build, probes, "--workspace", cordon.home, cwd=cordon.home) == {"note"}


def test_the_policy_file_in_use_is_protected(plain):
    plain.write("policy.json", json.dumps({"extends": "workspace-write"}))
    probes = {"policy": "echo >> policy.json", "other": "echo >> other.json"}
    assert attempt(plain.run, probes, "--policy", "./policy.json") == {"other"}


def test_an_agents_socket_is_covered_in_a_folder_that_is_shown(plain):
    folder = plain.folder(plain.root / "sockets")
    with socket.socket(socket.AF_UNIX) as agent:
        agent.bind(str(folder / "agent"))
        probes = {"socket": f"test -S {folder}/agent", "folder": f"ls {folder}"}
        assert attempt(plain.run, probes, "--read", folder, env={"SSH_AUTH_SOCK": folder / "agent"}) == {"folder"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--read", "out"], "leads through the link"),
        (["--write", "out/below"], "leads through the link"),
        (["--write", "here"], "leads through the link"),
        (["--read", "missing"], "No such file"),
        (["--read", "pipe"], "socket, pipe or device"),
        (["--read", "/"], "part of the sandbox"),
        (["--read", "../home/.config/cordon"], "cordon's own"),
        (["--hide", "."], "working directory"),
        (["--mount-at", "/usr/no/such"], "no such folder"),
        (["--mount-at", "/var"], "would cover /var/"),
    ],
)
def test_a_path_that_cannot_be_shown_safely_is_refused(plain, options, message):
    (plain.workspace / "out").symlink_to(plain.folder(plain.root / "outside/below").parent)
    (plain.workspace / "here").symlink_to(".")
    os.mkfifo(plain.workspace / "pipe")
    plain.folder(plain.home / ".config/cordon")
    done = plain.run(*options, "--", "echo", "ran")
    assert (done.returncode, done.stdout) == (125, "")
    assert message in done.stderr
