"""Files go into a pod and come back as with a remote engine."""

import json
import os
import random
import subprocess

import pytest

from behaviour.test_mcp import served
from support import copies
from support.named import started

SEARCH = "grep -rhos 'content-[a-z]*' /.cordon-store/[0-9]*; true"
full = pytest.mark.kubernetes_full


@pytest.mark.restricted
def test_changes_come_back_and_read_only_protected_and_hidden_paths_hold(kubernetes):
    cordon, here = kubernetes, kubernetes.workspace
    cordon.host("git", "init", "-q", check=True)
    config = (here / ".git/config").read_text()
    for name in ["changed", "removed", "private", "untouched"]:
        cordon.write(name, "before\n")
    inode = (here / "untouched").stat().st_ino
    read = cordon.write(cordon.root / "$(HOME) $$/read", "read\n")
    written = cordon.write(cordon.root / "out/written", "before\n")
    script = """cat "$1"; git status --short changed; echo after >changed; rm removed; echo after >"$2"
        mkdir new; echo made >new/file; ln -s changed link
        for f in "$1" .git/config .git/hooks/pre-commit /etc/passwd; do
            (echo x >>"$f") 2>/dev/null && echo "wrote $f"
        done
        mv .git moved 2>/dev/null && echo moved; cat private 2>/dev/null; ls -d /.cordon-store 2>/dev/null; true"""
    options = ["--read", read, "--write", written.parent, "--hide", "private"]
    done = cordon.build(*options, "sh", "-c", script, "sh", read, written, timeout=180)
    assert (done.stdout, done.returncode) == ("read\n?? changed\n", 0), done.stderr
    assert [path.read_text() for path in [here / "link", written, here / "new/file"]] == [
        "after\n",
        "after\n",
        "made\n",
    ]
    assert not (here / "removed").exists()
    assert ((here / ".git/config").read_text(), (here / "private").read_text()) == (config, "before\n")
    assert (here / "untouched").stat().st_ino == inode


@full
@pytest.mark.restricted
def test_awkward_files_survive_both_ways(kubernetes):
    here = kubernetes.workspace
    big = random.Random(17).randbytes((20 << 20) + 1)
    names = [
        os.fsdecode(b"\xff\n"),
        "e\u0301",
        "\u00e9" * 99,
        "p" * 120 + "/split",
        "/".join(["deep" * 20] * 8),
        *("n" * size for size in range(92, 104)),
    ]
    for name in names:
        kubernetes.write(f"in/{name}", name.encode(errors="replace"), 0o751)
    kubernetes.write("in/big", big)
    (here / "in/link").symlink_to("t" * 300)
    os.utime(here / "in/big", (10**9, 10**9))
    script = "cp -a in out && mkdir shut && echo kept >shut/file && chmod 0 shut/file shut && mkfifo pipe"
    done = kubernetes.build("sh", "-c", script)
    assert done.returncode == 0, done.stderr
    assert "pipe was not brought back" in done.stderr
    for name in names:
        copy = here / "out" / name
        assert (copy.read_bytes(), copy.stat().st_mode & 0o777) == (name.encode(errors="replace"), 0o751)
    assert ((here / "out/big").read_bytes() == big, (here / "out/big").stat().st_mtime) == (True, 10**9)
    assert str((here / "out/link").readlink()) == "t" * 300
    for path in [here / "shut", here / "shut/file"]:
        path.chmod(0o700)
    assert (here / "shut/file").read_text() == "kept\n"


@full
def test_no_file_is_in_the_clusters_objects_and_a_hidden_one_never_leaves(kubernetes):
    kubernetes.write("shown", "content-shown")
    kubernetes.write("private", "content-hidden")
    with started(kubernetes, "--hide", "private"):
        space = kubernetes.namespace
        [pod] = space.pods()
        stored = space.kubectl("exec", pod["metadata"]["name"], "-c", "store", "--", "sh", "-c", SEARCH).stdout
        assert stored.split() == ["content-shown"]
        assert "content-shown" not in json.dumps([pod, space.list("configmaps")])


@full
def test_a_stage_follows_a_running_sandbox_and_leaves_the_workspace(kubernetes):
    with served(kubernetes, "--stage", "work") as raw:
        for name in ["first", "second"]:
            raw.call("run", command=f"echo {name} >{name}")
            assert f"+{name}" in raw.call("diff")[1]
    assert list(kubernetes.workspace.iterdir()) == []
    kubernetes("apply", "work", check=True)
    assert (kubernetes.workspace / "second").read_text() == "second\n"


@full
def test_diff_shows_what_apply_would_bring(kubernetes):
    copies.check_diff_shows_what_apply_would_bring(kubernetes)


@full
def test_the_same_change_on_both_sides_is_no_conflict(kubernetes):
    copies.check_the_same_change_on_both_sides_is_no_conflict(kubernetes)


def test_times_go_in_and_come_back_to_the_nanosecond(kubernetes):
    returned, inside = copies.check_times_go_in_and_a_touch_comes_back(kubernetes)
    assert returned == inside


@full
def test_an_agent_is_told_that_its_workspace_is_a_copy(kubernetes, make_cordon):
    for cordon, is_copy in [(kubernetes, True), (make_cordon(kubernetes.user, "native"), False)]:
        with served(cordon, "--policy", "workspace-write") as raw:
            assert ("only when this server ends" in raw.tools()["run"]["description"]) == is_copy


@full
def test_the_work_comes_back_after_a_memory_kill(kubernetes):
    script = "echo kept >made; exec python3 -c 'bytearray(b\"x\") * (400 << 20)'"
    done = kubernetes.build("--memory", "64m", "sh", "-c", script)
    assert done.returncode != 0
    assert (kubernetes.workspace / "made").read_text() == "kept\n", done.stderr


@full
def test_what_root_inside_gives_away_comes_back_as_the_callers(kubernetes, user):
    kubernetes.write("given", "before\n")
    script = (
        "stat -c %u given; echo after >given; mkdir shut; echo x >shut/f; chown -R 7:7 given shut; chmod 700 shut/f"
    )
    done = kubernetes.build("--writable-root", "sh", "-c", script)
    assert (done.stdout, done.returncode) == ("0\n", 0), done.stderr
    status = (kubernetes.workspace / "shut/f").stat()
    assert (status.st_uid, status.st_mode & 0o7777) == (user.uid, 0o700)
    assert (kubernetes.workspace / "given").read_text() == "after\n"


@full
def test_changes_that_went_with_a_deleted_pod_are_called_lost(kubernetes):
    with kubernetes.start("sh", "-c", "echo x >made; echo up; cat", verb="build", stdin=subprocess.PIPE) as run:
        assert run.stdout.readline() == "up\n"
        kubernetes.namespace.kubectl("delete", "pods", "--all")
        _, said = run.communicate(timeout=120)
    assert run.returncode == 125
    assert "the pod is gone; the changes are lost" in said
