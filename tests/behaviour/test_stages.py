"""Changes wait in a stage, and reach the workspace only through a safe apply."""

import json
import os
import pty
import random
import shlex
import shutil
import stat
import subprocess

import pytest

EDITS = "echo new > new; echo more >> kept; rm gone; rm -r tree; mkdir tree; echo fresh > tree/fresh"


def snapshot(root, as_git_sees=False):
    found = {}
    for path in root.rglob("*"):
        mode = path.lstat().st_mode
        if stat.S_ISLNK(mode):
            found[path.relative_to(root)] = os.readlink(path)
        elif stat.S_ISREG(mode):
            found[path.relative_to(root)] = (mode & 0o100 if as_git_sees else mode, path.read_bytes())
        elif not as_git_sees:
            found[path.relative_to(root)] = mode
    return found


def fill(cordon):
    for name in ["kept", "gone", "other", "tree/old", "tree/deep/old"]:
        cordon.write(name, f"{name}\n")


def stage(cordon, line, *options):
    done = cordon.run("--stage", "s", *options, "-c", line)
    assert done.returncode == 0, done.stderr
    return done


def apply(cordon, *paths):
    done = cordon("apply", "s", *paths)
    assert done.returncode == 0, done.stderr


def changes(cordon):
    return {each["path"]: each["status"] for each in json.loads(cordon("diff", "s", "--json").stdout)["changes"]}


def assert_refused(cordon, words, *arguments):
    before = snapshot(cordon.workspace)
    done = cordon("apply", "s", *arguments)
    assert (done.returncode, words in done.stderr) == (125, True), done.stderr
    assert snapshot(cordon.workspace) == before


@pytest.fixture
def native(make_cordon, user):
    return make_cordon(user, "native")


@pytest.fixture(params=["overlay", "copy"])
def either(request, native):
    if request.param == "copy":
        native.workspace = native.folder(native.root / "a,b")
    fill(native)
    return native


def start_and_wait(cordon, line, *options):
    running = cordon.start(*options, "-c", line + "; echo ready; read _; true", stdin=subprocess.PIPE)
    assert running.stdout.readline() == "ready\n"
    return running


def test_changes_wait_until_they_are_applied(cordon):
    fill(cordon)
    before = snapshot(cordon.workspace)
    stage(cordon, EDITS)
    assert stage(cordon, "cat kept; ls tree; echo 2 > second").stdout == "kept\nmore\nfresh\n"
    assert snapshot(cordon.workspace) == before
    layer = "copy" if cordon.is_remote else "overlay"
    assert json.loads(cordon("stages", "--json").stdout) == [{"name": "s", "changes": 8, "layer": layer}]
    assert "modified kept | +1 -0\n" in cordon("diff", "s", "--stat").stdout
    apply(cordon)
    assert sorted(map(str, snapshot(cordon.workspace))) == ["kept", "new", "other", "second", "tree", "tree/fresh"]
    assert (cordon.workspace / "new").stat().st_uid == cordon.user.uid
    assert cordon("stages").stdout == ""


def test_one_stage_serves_both_backends_and_can_be_discarded(docker):
    fill(docker)
    stage(docker, EDITS)
    docker.backend = "native"
    assert stage(docker, "ls tree; rm -r tree other; mkdir tree; touch tree/n").stdout == "fresh\n"
    docker.backend = "docker"
    assert stage(docker, "echo * tree/*").stdout == "kept new tree tree/n\n"
    assert docker("discard", "s").returncode == 0
    assert "no stage named 's'" in docker("diff", "s").stderr
    assert list(docker.state.glob("stages/*/.gone*")) == []


@pytest.mark.parametrize("folder", ["overlay", "a,copy"])
def test_protected_and_hidden_paths_keep_their_protection(cordon, folder):
    cordon.workspace = cordon.folder(cordon.root / folder)
    cordon.host("git", "init", "-q", check=True)
    cordon.write("a/b/locked", "locked")
    cordon.write("a/secret", "secret")
    before = snapshot(cordon.workspace)
    line = "echo x > a/b/locked; echo x > .git/hooks/pre-commit; cat a/secret; echo x > a/b/free; echo x > .git/free"
    line += "; echo x > absent; ls -A /run/cordon/.store/lower /run/cordon/.store/stage | grep -v :; true"
    done = stage(cordon, line, "--protect", "a/b/locked", "--protect", "absent", "--hide", "a/secret")
    assert (done.stdout.strip(), snapshot(cordon.workspace)) == ("", before)
    if cordon.is_remote:
        assert "absent was not brought back: it is protected" in done.stderr
        assert changes(cordon) == {".git/free": "added", "a/b/free": "added"}
    else:
        assert changes(cordon) == {".git/free": "added", "a/b/free": "added", "absent": "added"}
        assert_refused(cordon, "absent is protected")
    assert_refused(cordon, "a/b/free is protected", "--protect", "a/b", "a")
    apply(cordon, "a")
    assert (cordon.workspace / "a/b/free").exists()


def test_a_writable_folder_above_does_not_open_the_workspace(native):
    native.workspace = native.folder(native.root / "above/project")
    stage(native, "touch staged ../direct", "--write", "..")
    assert sorted(map(str, snapshot(native.root / "above"))) == ["direct", "project"]


@pytest.mark.parametrize("name", ["kept", "gone", "new", "tree/deep/old", "tree/deep/added"])
@pytest.mark.parametrize("during", [True, False])
def test_an_edit_of_the_users_is_never_overwritten(either, name, during):
    running = start_and_wait(either, EDITS, "--stage", "s")
    if not during:
        running.communicate("\n")
    either.write(name, "mine\n")
    if during:
        running.communicate("\n")
    assert_refused(either, f"{name} has changed")


def test_the_hint_for_a_conflict_keeps_both_sides(either):
    stage(either, "echo theirs >> kept; echo theirs > new")
    either.write("kept", "mine\n")
    assert_refused(either, "apply the other paths by name, and merge that one by hand from 'cordon diff'")
    apply(either, "new")
    assert "+theirs" in either("diff", "s", "kept", check=True).stdout
    assert [(either.workspace / name).read_text() for name in ["kept", "new"]] == ["mine\n", "theirs\n"]


@pytest.mark.parametrize("line", ["echo more >> kept", "sed -i s/k/c/ kept; rm gone"])
def test_a_file_that_the_user_deleted_during_the_run_does_not_return(either, line):
    running = start_and_wait(either, line, "--stage", "s")
    (either.workspace / "kept").unlink()
    running.communicate("\n")
    assert_refused(either, "kept has changed")


def test_unrelated_edits_are_no_conflict_and_a_stage_has_one_holder(either):
    running = start_and_wait(either, "echo more >> kept; mv gone moved; touch tree/old tree/new", "--stage", "s")
    either.write("other", "mine\n")
    either.write("mine", "mine\n")
    assert changes(either) == {"kept": "modified", "gone": "deleted", "moved": "added", "tree/new": "added"}
    assert "in use" in either.run("--stage", "s", "--", "true").stderr
    assert_refused(either, "in use")
    running.communicate("\n")
    either.write("tree/old", "mine\n")
    apply(either)
    assert {(either.workspace / name).read_text() for name in ["other", "mine", "tree/old"]} == {"mine\n"}


def test_paths_are_applied_one_by_one(either):
    stage(either, EDITS + "; mkdir -p x/y; touch x/y/1 x/y/2")
    assert_refused(either, "no change at other", "other")
    assert_refused(either, "not a path in the workspace", "../home")
    apply(either, "kept", "x/y/1", "tree")
    assert changes(either) == {"gone": "deleted", "new": "added", "x/y/2": "added"}
    either.write("kept", "mine\n")
    apply(either)
    assert (either.workspace / "kept").read_text() == "mine\n"


def test_apply_follows_no_link(either):
    stage(either, "echo x > tree/deep/new")
    outside = either.folder(either.root / "outside")
    shutil.rmtree(either.workspace / "tree/deep")
    (either.workspace / "tree/deep").symlink_to(outside)
    assert_refused(either, "tree/deep is no longer a folder")
    assert list(outside.iterdir()) == []


def test_files_and_folders_without_permissions_are_applied(native):
    stage(native, "echo x > closed; chmod 0 closed; mkdir fixed; touch fixed/file; chmod 555 fixed")
    apply(native)
    modes = {name: stat.S_IMODE((native.workspace / name).stat().st_mode) for name in ["closed", "fixed"]}
    assert (modes, (native.workspace / "closed").stat().st_size) == ({"closed": 0, "fixed": 0o555}, 2)
    stage(native, "chmod 755 fixed; rm -r fixed")
    apply(native)
    assert os.listdir(native.workspace) == ["closed"]


def with_own_mounts(cordon, script):
    if cordon.user.uid != 0:
        pytest.skip("mounting needs root")
    return cordon.host("unshare", "--mount", "sh", "-ec", script, env={"CORDON": cordon.program}, check=True)


def test_a_stage_is_a_copy_where_the_kernel_refuses_an_overlay(plain):
    plain.workspace = plain.folder(plain.root / "owned")
    os.chown(plain.workspace, 1234, 1234)
    script = """
        mkdir ../l ../u ../m; export XDG_STATE_HOME=$PWD/../m
        mount -t tmpfs tmpfs ../u; mkdir ../u/u ../u/w
        mount -t overlay overlay -o lowerdir=../l,upperdir=../u/u,workdir=../u/w ../m
        $CORDON run --backend native --stage s -- touch file; ls; $CORDON stages --json; $CORDON apply s; ls"""
    assert with_own_mounts(plain, script).stdout == '[{"name":"s","changes":1,"layer":"copy"}]\nfile\n'


def test_a_full_disk_leaves_the_workspace_as_it_was(plain):
    script = """
        mount -t tmpfs -o size=1m,uid=1234,gid=1234 tmpfs $PWD; cd $PWD; echo old > a; chown 1234:1234 a
        $CORDON run --backend native --stage s -c 'echo new > a; head -c 2M /dev/urandom > big'
        $CORDON apply s || { ls -A; cat a; }
        mount -o remount,size=4m $PWD; $CORDON apply s; ls -A; cat a"""
    done = with_own_mounts(plain, script)
    assert (done.stdout.split(), "No space left" in done.stderr) == (["a", "old", "a", "big", "new"], True)


def test_apply_sets_no_setuid_bit(native):
    stage(native, "echo x > tool")
    next(native.state.glob("stages/*/s/files/tool")).chmod(0o6755)
    apply(native)
    assert stat.S_IMODE((native.workspace / "tool").stat().st_mode) == 0o755


@pytest.mark.parametrize(
    "fault",
    [f"renameat:signal=KILL:when={n}" for n in range(1, 6)]
    + ["unlinkat:signal=KILL:when=3", "write:error=ENOSPC:when=3", "mkdirat:error=ENOSPC:when=1+"],
)
def test_an_apply_that_is_cut_short_is_finished_by_the_next(make_cordon, user, fault):
    cordon, direct = make_cordon(user, "native"), make_cordon(user, "native")
    fill(cordon)
    fill(direct)
    line = EDITS + "; mkdir made; echo x > made/x"
    direct.host("sh", "-c", line, check=True)
    stage(cordon, line)
    only = ["-P", cordon.workspace] if fault.startswith("mkdirat") else []
    cut = cordon.host("strace", "-o", os.devnull, *only, "-e", f"inject={fault}", cordon.program, "apply", "s")
    assert cut.returncode in (-9, 125), cut.stderr
    apply(cordon)
    assert snapshot(cordon.workspace) == snapshot(direct.workspace)


def test_atomic_applies_only_on_success(cordon):
    assert cordon.run("--atomic", "-c", "touch failed; exit 3").returncode == 3
    assert cordon.run("--atomic", "-c", "touch passed").returncode == 0
    assert (os.listdir(cordon.workspace), cordon("stages").stdout) == (["passed"], "")


def test_atomic_keeps_what_it_cannot_apply(native):
    running = start_and_wait(native, "echo theirs > file", "--atomic")
    native.write("file", "mine\n")
    assert "file has changed" in running.communicate("\n")[1]
    assert running.returncode == 125
    assert "+theirs" in native("diff", native("stages").stdout.strip()).stdout


def test_a_patch_is_coloured_on_a_terminal_and_cannot_steer_it(plain):
    assert plain("run", "--stage", "s", "-c", r"printf '\033[2J\n' > file").returncode == 0
    master, terminal = pty.openpty()
    plain("diff", "s", stdout=terminal)
    os.close(terminal)
    shown = b""
    while b"2J" not in shown:
        shown += os.read(master, 4096)
    os.close(master)
    assert b"\033[32m+^[[2J" in shown
    assert "\n+\033[2J\n" in plain("diff", "s").stdout


def test_version_1_opens_and_a_later_one_is_refused(plain):
    old = plain.write("old", "old\n").stat()
    plain("stages")
    folder = next(plain.state.glob("stages/*")) / "s"
    plain.write(folder / "files/old", "new\n")
    plain.write(folder / "record", f"33188 4 {old.st_ino} {old.st_mtime_ns} {old.st_ctime_ns} 0 0 old\0")
    plain.write(folder / "stage.json", '{"version":3,"layer":"overlay","since":1}')
    assert_refused(plain, "format version 3")
    plain.write(folder / "stage.json", '{"version":1,"layer":"overlay","since":1}')
    apply(plain)
    assert (plain.workspace / "old").read_text() == "new\n"


@pytest.mark.parametrize("name", ["", "..", "a/b", ".x", "x" * 65])
def test_a_bad_name_is_refused(plain, name):
    assert "not the name of a stage" in plain("run", "--stage", name, "--", "true").stderr
    assert "not the name of a stage" in plain("discard", name).stderr


def random_script(chance, steps):
    names = ["a", "b c", 'é"\t', "d"]
    forms = [
        "echo {n} >> {p}",
        "seq {n} > {p}",
        "printf 'x\\0{n}' > {p}",
        "printf {n} > {p}",
        "touch {p}",
        "rm -rf {p}",
        "rm -rf {p}; mkdir -p {p}",
        "rm -rf {p}; echo {n} > {p}",
        "mkdir -p {p}",
        "chmod 755 {p}",
        "chmod 700 {p}",
        "rm -rf {p}; ln -s /proc/none/{n} {p}",
        "test -e {q} -o -L {q} || mv {p} {q}",
    ]

    def path():
        return shlex.quote("/".join(chance.choices(names, k=chance.choice([1, 1, 2, 2, 3]))))

    lines = [chance.choice(forms).format(p=path(), q=path(), n=chance.randrange(30)) for _ in range(steps)]
    return "umask 022\n" + "\n".join(lines) + "\ntrue"


@pytest.mark.parametrize("seed", range(6))
def test_apply_and_git_apply_both_equal_running_directly(native, seed):
    chance = random.Random(seed)
    native.workspace = native.folder(native.root / ("a,b" if seed % 3 == 2 else "staged"))
    direct, patched = native.folder(native.root / "direct"), native.folder(native.root / "patched")
    start = "mkdir -p a/a d/d\n" + random_script(chance, 40)
    for folder in [native.workspace, direct, patched]:
        native.host("sh", "-c", start, cwd=folder, check=True)
    # git cannot put a file where empty folders are.
    native.host("find", "-mindepth", "1", "-type", "d", "-empty", "-delete", cwd=patched, check=True)
    for _ in range(2):
        script = random_script(chance, 20)
        native.host("sh", "-c", script, cwd=direct, check=True)
        stage(native, script)
    native.host("git", "apply", input=native("diff", "s", text=False).stdout, text=False, cwd=patched, check=True)
    assert snapshot(patched, as_git_sees=True) == snapshot(direct, as_git_sees=True)
    apply(native)
    assert snapshot(native.workspace) == snapshot(direct)
