"""--allow-nested: the real bubblewrap works inside, and the sandbox's own walls hold in its namespaces."""

import shutil

import pytest

from support.long_lived import SUFFIX
from support.named import started
from support.runner import unavailable
from support.servers import PINS

BWRAP = "bwrap --unshare-all --ro-bind / / --bind $PWD $PWD --proc /proc --dev /dev --tmpfs /var/tmp"
# The command has every capability here, over mounts of its own.
POWERFUL = "bwrap --unshare-all --cap-add ALL --uid 0 --dev-bind / / --proc /proc"
# Keeps the workspace open, and moves to a namespace in which nothing of it is a mount point.
FROM_AN_EMPTY_NAMESPACE = """
import ctypes, errno, os, sys
libc = ctypes.CDLL(None, use_errno=True)
workspace = os.open(".", os.O_RDONLY)
uid, gid = os.getuid(), os.getgid()
assert libc.unshare(0x10020000) == 0  # CLONE_NEWUSER | CLONE_NEWNS
for name, text in [("setgroups", "deny"), ("uid_map", f"{uid} {uid} 1"), ("gid_map", f"{gid} {gid} 1")]:
    with open(f"/proc/self/{name}", "w") as file:
        file.write(text)
assert libc.mount(b"tmpfs", b"/var/tmp", b"tmpfs", 0, None) == 0
os.chdir("/var/tmp")
assert libc.pivot_root(b".", b".") == 0 and libc.umount2(b".", 2) == 0
both = {"src_dir_fd": workspace, "dst_dir_fd": workspace}
for call in [
    lambda: os.unlink(".env", dir_fd=workspace),
    lambda: os.rename(".env", "moved", **both),
    lambda: os.rename("plain", "kept/file", **both),
    lambda: os.rename("kept", "other", **both),
    lambda: os.rename("plain", "renamed", **both),
    lambda: os.unlink("renamed", dir_fd=workspace),
]:
    try:
        print(call() or "done")
    except OSError as error:
        print(errno.errorcode[error.errno])
"""


def require_bubblewrap():
    if not shutil.which("bwrap"):
        unavailable("bubblewrap is not installed")


@pytest.fixture(params=["native", f"native{SUFFIX}"])
def native(request, make_cordon, user):
    require_bubblewrap()
    return make_cordon(user, request.param)


def nested(cordon, script, *options):
    return cordon.build("--allow-nested", *options, "-c", script)


def is_refused(cordon):
    """Where nesting cannot work, nothing runs, and cordon says why."""
    if cordon.backend == "native" and not cordon.has_root_inside:
        require_bubblewrap()
        return False
    done = nested(cordon, "echo ran")
    assert (done.returncode, done.stdout) == (125, "")
    assert ("an image's accounts" if cordon.has_root_inside else "parts of /proc are covered") in done.stderr
    return True


def test_bubblewrap_works_only_with_the_flag_which_the_hint_names(native):
    line = f"{BWRAP} sh -c 'cat /proc/1/comm; touch made /var/tmp/own'"
    for options in [[], ["--allow-namespaces"]]:
        refused = native.build(*options, "-c", line)
        assert refused.returncode != 0
        assert "--allow-nested" in refused.stderr
    done = nested(native, f"{line} && ls /var/tmp")
    assert (done.returncode, done.stdout) == (0, "bwrap\n"), done.stderr
    assert (native.workspace / "made").stat().st_uid == native.user.uid


def test_root_is_told_which_flag_lets_it_map_an_id(native):
    done = native.run("--allow-namespaces", "--", "unshare", "-Ur", "true")
    assert (done.returncode != 0, "--allow-nested" in done.stderr) == (native.user.uid == 0,) * 2, done.stderr
    assert nested(native, "unshare -Ur true").returncode == 0


def test_files_are_removed_and_renamed_in_bubblewrap_as_outside(native):
    script = """mkdir -p a/b /var/tmp/t; touch a/b/f /var/tmp/t/f; ln -s /var/tmp/t far; ln -s a near
        mv a/b/f near/g; rmdir a/b/; rm far/f; ls a /var/tmp/t/; rm -r a far near; git init -q r; rm -rf r; ls -A
        ! rm /etc/passwd; ! rm missing; ! rmdir /var/tmp"""
    done = nested(native, f"{BWRAP} sh -ec '{script}'")
    assert (done.returncode, done.stdout.split()) == (0, ["/var/tmp/t/:", "a:", "g"]), done.stderr
    assert "No such file" in done.stderr


def test_hidden_and_read_only_paths_hold_in_a_nested_sandbox(cordon):
    if is_refused(cordon):
        return
    cordon.write(".env", "the secret")
    cordon.write("kept/file", "as it was")
    cordon.write("kept/key", "the secret")
    cordon.write("plain", "")
    cordon.write("empty.py", FROM_AN_EMPTY_NAMESPACE)
    options = ["--hide", ".env", "--hide", "kept/key", "--protect", "kept/file"]
    attempts = """umount .env; umount -l kept/file; mount -o remount,bind,rw kept/file; mount -o remount,bind,rw /usr
        mkdir /tmp/a /tmp/b; mount --bind . /tmp/a; mount -t overlay -o lowerdir=$PWD:/usr o /tmp/b
        cat .env /tmp/a/.env /tmp/b/.env; echo x > kept/file; touch /usr/x && echo wrote
        for pin in /run/cordon/.store/pins/*; do umount -l $pin; mount --move $pin /tmp/b; cat $pin/key; done
        mount -t tmpfs t /tmp/a && echo mounted"""
    assert nested(cordon, f"{POWERFUL} sh -c '{attempts}'", *options).stdout == "mounted\n"
    done = nested(cordon, "python3 empty.py", *options)
    assert done.stdout.split() == ["EBUSY"] * 4 + ["done"] * 2, done.stderr
    assert (cordon.workspace / ".env").read_text() == "the secret"
    assert (cordon.workspace / "kept/file").read_text() == "as it was"


def test_the_network_wall_holds_in_a_nested_sandbox(native, http):
    line = f"bwrap --dev-bind / / --unshare-user curl -fsS -o /dev/null {http.url()}"
    assert nested(native, line, *PINS).returncode != 0
    assert not http.requests
    allowed = nested(native, line, *PINS, "--allow", http.host(), "--allow", "127.0.0.1")
    assert allowed.returncode == 0, allowed.stderr


def test_the_limits_hold_in_a_nested_sandbox(cordon):
    if is_refused(cordon):
        return
    mounts = "mount -t cgroup2 c /var/tmp || mount -t cgroup -o memory c /var/tmp || mount -t ramfs r /var/tmp"
    refused = nested(cordon, f"{POWERFUL} sh -c '{mounts}'")
    assert refused.returncode != 0 and "not tmpfs, proc" in refused.stderr
    fill = f"{BWRAP} sh -c 'head -c %s /dev/zero > /var/tmp/big && sleep %s'"
    assert nested(cordon, fill % ("1M", 0), "--memory", "64M").returncode == 0
    assert nested(cordon, fill % ("400M", 30), "--memory", "64M").returncode == 137


def test_the_report_says_what_was_given_up(make_cordon, user):
    report = make_cordon(user, "native").report("--allow-nested", "-c", "")
    guarantees = {each["name"]: each for each in report["guarantees"]}
    assert "gave up Landlock" in guarantees["privileges"]["mechanism"]
    assert guarantees["filesystem"]["mechanism"] == "mount namespace"
    assert guarantees["unix_sockets"]["level"] == "unsupported"


def test_pid_1_still_replaces_files_for_cordon_cp(make_cordon, user):
    cordon = make_cordon(user, "native")
    cordon.write("folder/file", "copied")
    (cordon.workspace / "folder/link").symlink_to("file")
    with started(cordon, "--allow-nested"):
        for _ in range(2):
            cordon("cp", "folder", "dev:/var/tmp/", check=True)
        assert cordon("exec", "dev", "-c", "cat /var/tmp/folder/link").stdout == "copied"


def test_a_workspace_policy_needs_trust_to_allow_nesting(plain):
    done = plain.run("--policy", plain.write("policy.json", '{"allow_nested": true}'), "-c", "")
    assert done.returncode == 125 and "may not allow nested sandboxes" in done.stderr
