"""Who the command is, and which variables it gets."""

import grp
import json
import os
import pwd
from pathlib import Path

from support.engine import busybox_image
from support.probes import attempt
from support.runner import ORDINARY_UID, SYSTEM_PATH, User, unavailable


def environment(done):
    assert done.returncode == 0, done.stderr
    return dict(entry.split("=", 1) for entry in done.stdout.split("\0") if entry)


def test_the_caller_owns_new_files_and_has_an_account(cordon):
    ask = "node -p 'JSON.stringify(os.userInfo())'"
    if cordon.is_remote:
        ask = "python3 -c 'import json, os, pwd; p = pwd.getpwuid(os.getuid()); "
        ask += "print(json.dumps(dict(uid=p.pw_uid, username=p.pw_name, homedir=p.pw_dir)))'"
    done = cordon.build("-c", f"mkdir d; touch d/f; whoami; id -gn; echo $USER; echo $HOME; {ask}")
    assert (done.returncode, done.stderr) == (0, "")
    name, _group, variable, home, account = done.stdout.splitlines()
    account = json.loads(account)
    assert (account["username"], account["homedir"]) == (name, home)
    assert (account["uid"] == cordon.user.uid) == (cordon.backend != "kubernetes")  # each pod has a uid of its own
    assert variable == name
    for path in ["d", "d/f"]:
        status = (cordon.workspace / path).stat()
        assert (status.st_uid, status.st_gid) == (cordon.user.uid, cordon.user.gid)


def test_new_files_follow_the_callers_umask(cordon):
    for name, umask in [("private", 0o077), ("shared", 0o002)]:
        cordon.build("--", "touch", name, umask=umask, check=True)
        assert (cordon.workspace / name).stat().st_mode & 0o777 == 0o666 & ~umask


def test_an_image_gets_the_account_and_none_of_the_hosts_system(docker):
    probes = {"user": "whoami", "group": "id -gn", "write": "echo > made", "host": "test -e /usr/bin/git"}
    with busybox_image(programs=["sh", "whoami", "id"]) as image:
        assert attempt(docker.build, probes, "--image", image) == {"user", "group", "write"}
    assert (docker.workspace / "made").stat().st_uid == docker.user.uid


def test_root_takes_the_identity_of_the_workspaces_owner(plain):
    if os.geteuid() != 0:
        unavailable("the tests are not running as root")
    User(ORDINARY_UID, ORDINARY_UID + 1).own(plain.workspace)
    assert plain.build("-c", "touch made; id -u; id -g").stdout.split() == [str(ORDINARY_UID), str(ORDINARY_UID + 1)]
    assert (plain.workspace / "made").stat().st_uid == ORDINARY_UID

    known = pwd.getpwnam("daemon")
    User(known.pw_uid, known.pw_gid).own(plain.workspace)
    assert plain.run("-c", "whoami; id -gn").stdout.split() == ["daemon", grp.getgrgid(known.pw_gid).gr_name]


def test_what_only_root_may_read_in_etc_stays_closed(cordon):
    assert not Path("/etc/shadow").stat().st_mode & 0o004
    probes = {"public": "test -r /etc/os-release", "private": "test -r /etc/shadow", "name": "getent hosts $(uname -n)"}
    assert attempt(cordon.run, probes) == {"public", "name"}


def test_only_usual_and_chosen_variables_pass(plain):
    tools = plain.folder("tools")
    outside = {"CC": "clang", "LC_TIME": "C", "APP_MODE": "a b", "NAMED": "1", "API_KEY": "x", "TMPDIR": "/nowhere"}
    outside["PATH"] = f"{plain.home}/bin:{tools}:.:{SYSTEM_PATH}"
    inside = environment(plain.run("-e", "APP_*", "-e", "NAMED", "-e", "SET=x=y", "--", "env", "-0", env=outside))
    passed = {name for name, value in outside.items() if inside.get(name) == value}
    assert passed == {"CC", "LC_TIME", "APP_MODE", "NAMED"}
    assert inside["SET"] == "x=y"
    assert plain.has_root_inside or inside["PATH"].startswith(f"{tools}:{SYSTEM_PATH}")  # an image has its own
    assert inside["HOME"] != str(plain.home)


def test_the_callers_compiler_choice_reaches_make(plain):
    plain.write("main.c", "int main(void) { return 0; }")
    done = plain.build("--", "make", "main", env={"CC": "clang"})
    assert (done.returncode, done.stdout.split()[0]) == (0, "clang")


def test_a_secret_is_a_fresh_placeholder_in_every_variable_that_holds_it(plain):
    outside = {"TOKEN": "the-real-value", "APP_URL": "https://the-real-value@api.test/"}
    arguments = ["--secret", "TOKEN=api.test", "-e", "APP_*", "--", "env", "-0"]
    first, second = (environment(plain.run(*arguments, env=outside)) for _ in range(2))
    assert "the-real-value" not in str(first)
    assert first["APP_URL"] == f"https://{first['TOKEN']}@api.test/"
    assert first["TOKEN"] != second["TOKEN"]
