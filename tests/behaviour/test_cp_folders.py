"""Folders travel in batches, and a new one is renamed into place whole."""

import os
import random
import shutil
import signal
import stat
import struct
import tempfile
from pathlib import Path

import pytest

from support.leftovers import eventually
from support.lender import older_keeper, sandbox_that_sends, values
from support.named import started

PIECE = 64 << 10
END = values(0, 0, b"")


def many_files(cordon):
    """Enough for several batches, with sizes on both sides of a piece's."""
    chance = random.Random(1)
    tree = cordon.folder(cordon.root / "tree")
    for number, size in enumerate([PIECE - 1, PIECE, PIECE + 1, 3 * PIECE, *range(20), *[0] * 280]):
        cordon.write(tree / f"{number % 3}/{number}", chance.randbytes(size), chance.choice([0o644, 0o755, 0o600]))
    cordon.folder(tree / "empty")
    (tree / "link").symlink_to("0/0")
    return tree


def described(top):
    def content(path):
        return os.readlink(path) if path.is_symlink() else path.is_file() and path.read_bytes()

    return {str(path.relative_to(top)): (path.lstat().st_mode, content(path)) for path in top.rglob("*")}


def entry(name, mode, target=b""):
    return values(0, 0, name, 0, mode, target)


def file(name, content=b"theirs", mode=0o644):
    return entry(name, stat.S_IFREG | mode) + values(0, len(content), b"", 0, 0, content)


def test_many_files_go_both_ways_and_replace_what_was_there(cordon):
    tree = many_files(cordon)
    changing = cordon.write(tree / "1/changing", "old")
    with started(cordon):
        for turn in range(2):
            cordon("cp", tree, "dev:/tmp", check=True)
            cordon("cp", "dev:/tmp/tree", ".", check=True)
            assert described(cordon.workspace / "tree") == described(tree)
            changing.write_text("new")
            cordon.write(tree / f"0/new{turn}/folder/file", "text")
    assert os.listdir(cordon.workspace) == ["tree"]


def test_a_sandbox_that_an_older_cordon_started_still_copies(plain):
    tree = many_files(plain)
    with started(plain):
        for operands in [(tree, "dev:/tmp"), ("dev:/tmp/tree", ".")]:
            with older_keeper(plain):
                plain("cp", *operands, check=True)
    assert described(plain.workspace / "tree") == described(tree)


def test_a_folder_obeys_the_policy_and_the_failure_names_its_file(cordon):
    cordon.write("source/open/file", "new")
    cordon.write("source/shut/file", "new")
    kept = cordon.write("target/shut/file", "old")
    cordon.write("target/hidden/file", "secret")
    with started(cordon, "--policy", "rw", "--protect", "target/shut", "--hide", "target/hidden") as run:
        done = cordon("cp", "source/.", "dev:target")
        assert (done.returncode, f"cannot write {kept}: Read-only" in done.stderr) == (125, True)
        assert kept.read_text() == "old"
        cordon("cp", "source/open", "dev:target", check=True)
        assert run("-c", "cat target/open/file").stdout == "new"
        cordon("cp", "dev:target", "back")
        assert not (cordon.workspace / "back/hidden/file").exists()
        cordon("cp", "dev:target/shut", "shown", check=True)
        assert (cordon.workspace / "shown/file").read_text() == "old"
        assert "cannot read /proc/sys: Permission denied" in cordon("cp", "dev:/proc/sys", "proc").stderr


def test_cordons_own_program_is_not_copied_with_its_folder(docker):
    with started(docker):
        assert "cannot read /run/cordon/cordon-init: Permission" in docker("cp", "dev:/run/cordon", "back").stderr


def test_a_folder_copied_onto_itself_is_left_alone(plain):
    path = plain.write("folder/file", "content")
    before = path.stat()
    with started(plain, "--policy", "rw"):
        plain("cp", "folder", "dev:", check=True)
    assert (path.read_text(), path.stat().st_ino) == ("content", before.st_ino)


@pytest.mark.parametrize("depth", [128, 129])
def test_folders_nest_128_deep(plain, depth):
    plain.folder(plain.workspace / "top" / ("d/" * depth))
    with started(plain):
        for operands in [("top", "dev:/tmp"), ("dev:top", "back")]:
            done = plain("cp", *operands)
            assert (done.returncode == 0, "nest more than 128" in done.stderr) == (depth == 128, depth > 128)
    assert (plain.workspace / "back").exists() == (depth == 128)


def test_a_sandbox_that_lies_writes_nothing(plain):
    outside = plain.folder(plain.root / "outside")
    link = entry(b"link", stat.S_IFLNK, bytes(outside))
    lies = [
        ("impossible name", [file(b"../escaped")]),
        ("impossible name", [entry(b"..", stat.S_IFDIR)]),
        ("impossible name", [link + file(b"link/file")]),
        ("File exists", [link + entry(b"link", stat.S_IFDIR) + file(b"file")]),
        ("File exists", [entry(b"link", stat.S_IFLNK, bytes(outside / "file")) + file(b"link")]),
        ("nest more than 128", [entry(b"d", stat.S_IFDIR) * 200]),
        ("more than 2000000 entries", [entry(b"f", stat.S_IFIFO) * 50_000] * 41),
        ("malformed", [file(b"file")]),
        ("malformed", [file(b"file")[:-3]]),
        ("cannot read /any/file: Input/output error", [entry(b"file", stat.S_IFREG) + values(5)]),
    ]
    with started(plain):
        for message, batches in lies:
            with sandbox_that_sends(plain, batches):
                done = plain("cp", "dev:/any", "back")
            assert done.returncode == 125 and message in done.stderr, done.stderr
            assert os.listdir(plain.workspace) == os.listdir(outside) == []

        with sandbox_that_sends(plain, [file(b"file", mode=0o6755), entry(b"disk", stat.S_IFBLK | 0o666) + END]):
            assert "/any/disk is not a file" in plain("cp", "dev:/any", "back").stderr
    assert described(plain.workspace / "back") == {"file": (stat.S_IFREG | 0o755, b"theirs")}


def test_a_file_that_the_user_saves_during_a_copy_is_kept(plain):
    mine = plain.write("back/file", "old")

    def batches():
        yield file(b"file") + file(b"other")
        eventually(lambda: list(plain.state.glob("**/back/other")))  # so cordon has looked at the first file
        mine.write_text("saved meanwhile")
        yield END

    with started(plain):
        with sandbox_that_sends(plain, batches()):
            done = plain("cp", "dev:/back", ".")
        assert (done.returncode, os.listdir(mine.parent), mine.read_text()) == (125, ["file"], "saved meanwhile")
        assert "back/file changed on the host during the copy" in done.stderr
        assert "copy again" in done.stderr
        with sandbox_that_sends(plain, [file(b"file") + END]):
            plain("cp", "dev:/back", ".", check=True)
    assert mine.read_text() == "theirs"


def default_acl(group):
    entries = [(0x01, 7, 0), (0x04, 5, 0), (0x08, 7, group), (0x10, 7, 0), (0x20, 5, 0)]
    return struct.pack("<I", 2) + b"".join(struct.pack("<HHI", *each) for each in entries)


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a folder away")
@pytest.mark.parametrize("kind", ["plain", "setgid", "acl", "another mount"])
def test_what_comes_out_is_as_if_made_in_its_folder(plain, request, kind):
    target = Path(tempfile.mkdtemp(prefix="cordon-", dir="/dev/shm" if kind == "another mount" else plain.root))
    request.addfinalizer(lambda: shutil.rmtree(target))
    os.chown(target, 4321, 8765)
    if kind == "setgid":
        target.chmod(0o2755)
    if kind == "acl":
        os.setxattr(target, "system.posix_acl_default", default_acl(99))
    with started(plain) as run:
        make = "mkdir -p /tmp/d/a/b; cd /tmp/d; echo x | tee file a/b/file; ln -s b a/link; truncate -s 4M a/holes"
        run("-c", make, check=True)
        plain("cp", "dev:/tmp/d/.", target, check=True)
    assert sorted(described(target)) == ["a", "a/b", "a/b/file", "a/holes", "a/link", "file"]
    assert {(path.lstat().st_uid, path.lstat().st_gid) for path in target.rglob("*")} == {(4321, 8765)}
    assert (target / "a/b").stat().st_mode & 0o7777 == (0o2755 if kind == "setgid" else 0o755)
    for path in [target / "file", target / "a/b/file"]:
        assert (path.read_text(), "system.posix_acl_access" in os.listxattr(path)) == ("x\n", kind == "acl")
    holes = (target / "a/holes").stat()
    assert (holes.st_size, holes.st_blocks < 64) == (4 << 20, True)


@pytest.mark.parametrize(("call", "is_committed"), [("syncfs", False), ("fsync:when=3", True)])
def test_a_killed_copy_of_a_folder_is_undone_or_finished(plain, call, is_committed):
    with started(plain) as run:
        run("-c", "mkdir -p /tmp/d/a; echo x > /tmp/d/a/file", check=True)
        strace = ["strace", "-o", os.devnull, "-e", f"inject={call}:signal=KILL"]
        assert plain.host(*strace, plain.program, "cp", "dev:/tmp/d", ".").returncode == -signal.SIGKILL
    assert [name[:8] for name in os.listdir(plain.workspace)] == [".cordon-"]
    plain("gc", check=True)
    assert sorted(described(plain.workspace)) == (["d", "d/a", "d/a/file"] if is_committed else [])
