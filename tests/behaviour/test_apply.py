"""Changes arrive whole or not at all, what may run unasked is named, and whatever is stored can be removed."""

import fcntl
import json
import os
import signal
import subprocess

import pytest

from support.engine import relay_for
from support.leftovers import eventually
from support.named import started
from support.podman import NO_LIMITS, podman_service
from support.probes import paused
from support.relay import CREATE, rewrite
from support.runner import User, unavailable

PLANT = """git init -q nested; echo x > nested/.git/hooks/pre-commit; git -C nested config core.fsmonitor x
mkdir -p sub/.vscode; echo x > sub/.vscode/tasks.json"""
PLANTED = {"nested/.git/hooks/pre-commit", "nested/.git/config", "sub/.vscode/tasks.json"}
GIT = "git -c user.name=a -c user.email=a@example.com"


@pytest.fixture
def native(make_cordon, user):
    return make_cordon(user, "native")


@pytest.fixture
def local(make_cordon):
    return make_cordon(User(os.geteuid(), os.getegid()), "native")


def contents(folder):
    return {str(path.relative_to(folder)): path.is_dir() or path.read_text() for path in folder.rglob("*")}


def paths_in(report):
    return {file["path"] for file in report["planted"]["files"]}


def warned(stderr):
    return {path for path in PLANTED if f" {path}, wh" in stderr}


def with_fault(cordon, fault, *arguments):
    """The fault is injected into calls that name the workspace."""
    return ["strace", "-o", os.devnull, "-P", cordon.workspace, "-e", f"inject={fault}", cordon.program, *arguments]


def paused_build(cordon, line, *options):
    running = cordon.start(*options, "-c", f"{line}; echo ready; read _", verb="build", stdin=subprocess.PIPE)
    assert running.stdout.readline() == "ready\n"
    return running


def test_a_folder_that_the_user_added_to_stops_the_whole_download(remote):
    for name in ["a", "d/old", "z"]:
        remote.write(name, "old")
    running = paused_build(remote, "rm -r d z; echo new > a")
    remote.write("d/new", "mine")
    before = contents(remote.workspace)
    assert "d/new is new" in running.communicate("\n")[1]
    assert (running.returncode, contents(remote.workspace)) == (125, before)

    assert "--all" in remote("stages").stderr
    [saved] = json.loads(remote("stages", "--all", "--json").stdout)
    assert saved["workspace"] == str(remote.workspace)
    assert (remote.state / saved["id"] / "files/a").read_text() == "new\n"
    remote("discard", saved["id"], check=True)
    assert os.listdir(remote.state / "returned") == []


@pytest.mark.parametrize("fault", ["syncfs:signal=KILL:when=1", "renameat:signal=KILL:when=2"])
@pytest.mark.parametrize("way", ["remote", "atomic"])
def test_a_killed_apply_is_finished_by_the_next_run_or_gc(request, way, fault):
    cordon = request.getfixturevalue("remote" if way == "remote" else "local")
    for name in ["a", "d/old", "z"]:
        cordon.write(name, "old")
    options = ["--backend", cordon.backend, *(["--atomic"] if way == "atomic" else [])]
    line = "rm -r d z; for name in a b c; do echo new > $name; done; mkdir s; echo new > s/.envrc"
    assert cordon.host(*with_fault(cordon, fault, "build", *options, "-c", line)).returncode == -signal.SIGKILL
    assert list(cordon.workspace.glob(".cordon-*"))
    done = cordon("gc") if fault.startswith("syncfs") else cordon.run("--", "true")
    assert (done.returncode, "the apply wrote s/.envrc" in done.stderr) == (0, True), done.stderr
    assert contents(cordon.workspace) == dict.fromkeys(["a", "b", "c", "s/.envrc"], "new\n") | {"s": True}
    assert (cordon("stages", "--all").stdout, os.listdir(cordon.state / "applies")) == ("", [])


def test_of_two_applies_one_waits_and_the_loser_can_be_discarded(local):
    for name in ["one", "two"]:
        local.run("--stage", name, "-c", f"echo {name} > file", check=True)
    local.host(*with_fault(local, "renameat:signal=KILL", "apply", "one"))
    [lock] = (local.state / "applies").iterdir()
    held = os.open(lock, os.O_RDONLY)
    fcntl.flock(held, fcntl.LOCK_EX)
    with subprocess.Popen(local.argv("apply", "two"), **local._options()) as second:
        try:
            assert "waiting for another apply" in second.stderr.readline()
        finally:
            os.close(held)
        assert "file has changed" in second.communicate()[1]
    assert contents(local.workspace) == {"file": "one\n"}
    local("discard", "two", check=True)
    local("apply", "one", check=True)
    assert local("stages", "--all").stdout == ""


@pytest.mark.parametrize("way", ["in", "in place", "out"])
def test_an_interrupted_copy_leaves_the_old_file(local, way):
    local.write("source", os.urandom(4 << 20))
    target = local.write("target", "old", 0o640)
    if way == "in place":
        os.link(target, local.root / "other name")
    operands = ["dev:source", "target"] if way == "out" else ["source", "dev:target"]
    with started(local, "--policy", "rw"):
        strace = ["strace", "-o", os.devnull, "-e", "inject=sendmsg:signal=INT:when=20"]
        default_signals = ["env", "--default-signal"]
        assert local.host(*default_signals, *strace, local.program, "cp", *operands).returncode == -signal.SIGINT
        assert eventually(lambda: sorted(os.listdir(local.workspace)) == ["source", "target"])
        assert (target.read_text(), list(local.state.glob("applies/*"))) == ("old", [])
        local("cp", *operands, check=True)
    assert target.read_bytes() == (local.workspace / "source").read_bytes()
    assert way == "out" or (target.stat().st_mode & 0o777, target.stat().st_nlink) == (0o640, 1 + (way != "in"))


@pytest.mark.parametrize("on_host", ["touch other; git status", "echo mine > other; git add other"])
@pytest.mark.parametrize("init", ["", "--object-format=sha256; git config index.version 4"])
def test_a_refreshed_index_is_no_conflict_but_a_changed_one_is(local, init, on_host):
    local.host("sh", "-ec", f"git init -q {init}; touch file other; git add .; {GIT} commit -qm first", check=True)
    local.run("--stage", "s", "-c", f"echo new > file; {GIT} commit -qam second", check=True)
    index = (local.workspace / ".git/index").stat()
    local.host("sh", "-ec", on_host, check=True)
    assert (local.workspace / ".git/index").stat().st_ctime_ns != index.st_ctime_ns
    done = local("apply", "s")
    if "add" in on_host:
        assert (done.returncode, ".git/index has changed" in done.stderr) == (125, True)
    else:
        assert done.returncode == 0, done.stderr
        assert local.host("sh", "-c", "git status --short; git log --format=%s").stdout == "second\nfirst\n"


@pytest.mark.parametrize(
    ("inside", "on_host", "staged"),
    [("add file", "status", "file\n"), ("status", "add other", "other\n"), ("add file", "add other", None)],
)
def test_a_refreshed_index_is_no_conflict_for_a_remote_run(remote, inside, on_host, staged):
    history = f"git init -q; touch kept; git add .; {GIT} commit -qm first; touch file other"
    remote.host("sh", "-ec", history, check=True)
    with paused(remote, then=f"git {inside}; touch made") as run:
        remote.host("sh", "-ec", f"touch -d yesterday kept; git {on_host}", check=True)
    if staged:
        assert run.returncode == 0, run.stderr
        assert remote.host("git", "diff", "--cached", "--name-only").stdout == staged
    else:
        assert (run.returncode, ".git/index has changed" in run.stderr) == (125, True)
    assert (remote.workspace / "made").exists() == bool(staged)


def test_a_stage_names_what_may_run_unasked_at_the_run_the_diff_and_the_apply(cordon):
    cordon.write("old/.envrc", "the user's")
    done = cordon.run("--stage", "s", "--json", "-c", PLANT, check=True)
    assert paths_in(json.loads(done.stdout)) == PLANTED
    shown = cordon("diff", "s", "--json")
    assert paths_in(json.loads(shown.stdout)) == warned(shown.stderr) == PLANTED
    assert warned(cordon("apply", "s", "sub", check=True).stderr) == {"sub/.vscode/tasks.json"}
    assert warned(cordon("apply", "s", check=True).stderr) == PLANTED - {"sub/.vscode/tasks.json"}


@pytest.mark.parametrize("folder", ["overlay", "a,copy"])
def test_an_atomic_build_reports_what_a_plain_one_does(local, folder):
    def planted(*options):
        local.workspace = local.folder(local.root / f"{folder}{len(options)}")
        local.host("sh", "-c", "git init -q deep/old; touch deep/.envrc", check=True)
        line = f"{PLANT}; rm deep/.envrc; mkdir bare; echo 'gitdir: ../bare' > sub/.git; touch deep/old/.git/hooks/x"
        return sorted(local.report(*options, "-c", line, verb="build")["planted"]["files"], key=str)

    plain = planted()
    assert {file["path"] for file in plain} >= PLANTED | {"sub/.git"}
    assert planted("--atomic") == plain
    assert local.build("--atomic", "-c", "mkdir new; touch new/.envrc; false").stderr.count(".envrc") == 0


def test_a_stage_and_a_cache_of_any_depth_and_mode_can_be_removed(native):
    dig = "from os import *\nfor _ in range(300): mkdir('d'); up = open('.', 0); chdir('d'); chmod(up, 0); close(up)"
    native.run("--stage", "s", "-c", f'mkdir top; cd top; python3 -c "{dig}"', check=True)
    native.build("-c", f'mkdir -p $XDG_CACHE_HOME/top; cd $XDG_CACHE_HOME/top && python3 -c "{dig}"', check=True)
    native("discard", "s", check=True)
    native("gc", "--caches", check=True)
    assert [*native.state.glob("stages/*/*"), *native.state.glob("caches/*")] == []


def test_stages_that_are_damaged_or_whose_workspace_is_gone_can_be_discarded(local):
    for name in ["s", "damaged"]:
        local.run("--stage", name, "--", "touch", "file", check=True)
    next(local.state.glob("stages/*/damaged/stage.json")).write_text("{")
    local("discard", "damaged", check=True)
    old = local.workspace
    local.workspace = old.rename(local.root / "renamed")
    assert "--all" in local("stages").stderr
    identifier, where = local("stages", "--all").stdout.split("\t")
    assert where == f"{old} (gone)\n"
    assert local("discard", f"{identifier}/..").returncode == 125
    local("discard", identifier, check=True)
    assert list(local.state.glob("stages/*/*")) == []


def test_a_patch_names_a_file_that_is_too_large_and_holds_the_rest(local):
    local.run("--stage", "s", "-c", "truncate -s 257M big; echo text > small", check=True)
    done = local("diff", "s", check=True)
    assert ("+text" in done.stdout, "big" in done.stdout, "big is larger" in done.stderr) == (True, False, True)


def assert_stages_work_as_copies(cordon, *options):
    cordon.write("file", "old\n")
    cordon.run(*options, "--stage", "s", "-c", "cat file file > staged", check=True)
    assert json.loads(cordon("stages", "--json").stdout) == [{"name": "s", "changes": 1, "layer": "copy"}]
    cordon.run(*options, "--atomic", "-c", "cat file > atomic", check=True)
    cordon("apply", "s", check=True)
    assert contents(cordon.workspace) == {"file": "old\n", "staged": "old\nold\n", "atomic": "old\n"}

    cordon("run", "--backend", "native", "--stage", "overlay", "--", "touch", "new", check=True)
    done = cordon.run(*options, "--stage", "overlay", "--", "echo", "ran")
    assert (done.returncode, done.stdout, "did not mount the stage" in done.stderr) == (125, "", True)


def test_a_stage_is_a_copy_where_the_engine_drops_the_overlay(docker):
    def drop_driver(body):
        for mount in body["HostConfig"]["Mounts"]:
            mount.get("VolumeOptions", {}).pop("DriverConfig", None)

    with relay_for(docker) as relay:
        relay.on(CREATE, rewrite(drop_driver))
        assert_stages_work_as_copies(docker)


def test_stages_work_on_podman(make_cordon):
    if os.geteuid() != 0:
        unavailable("the tests are not running as root")
    cordon = make_cordon(User(0, 0), "docker")
    with podman_service(cordon.folder(cordon.root / "podman")) as env:
        cordon.env |= env
        assert_stages_work_as_copies(cordon, *NO_LIMITS)
