"""Tools that restore owners and modes work as they do outside, and leave no setuid program or foreign file."""

import io
import stat
import tarfile

from support.probes import attempt
from support.runner import unavailable

SPECIAL = stat.S_ISUID | stat.S_ISGID
OPENAT2 = """
import ctypes, os, struct
def openat2(name, flags, mode):
    how = struct.pack("3Q", flags, mode, 0)
    fd = ctypes.CDLL(None).syscall(437, -100, name.encode(), how, ctypes.c_size_t(len(how)))
    assert fd >= 0
    return fd
"""


def on_host(cordon):
    return lambda *arguments: cordon.host("sh", *arguments)


def mode_of(path):
    return stat.S_IMODE(path.lstat().st_mode)


def foreign_archive():
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w") as archive:
        for name, kind in [("tree", tarfile.DIRTYPE), ("tree/file", tarfile.REGTYPE), ("tree/link", tarfile.SYMTYPE)]:
            entry = tarfile.TarInfo(name)
            entry.type, entry.uid, entry.gid, entry.mode = kind, 1234, 1234, 0o750
            entry.linkname = "nowhere" if kind == tarfile.SYMTYPE else ""
            archive.addfile(entry)
    return content.getvalue()


def test_tools_that_set_owners_succeed_and_fail_as_outside_and_the_files_stay_the_callers(cordon):
    cordon.write("foreign.tar", foreign_archive())
    probes = {
        "tar": "tar xf foreign.tar",
        "tarfile": "python3 -m tarfile -e foreign.tar unpacked",
        "cp": "cp -a /etc/passwd copy",
        "install": "install -o 1234 -g 1234 copy installed",
        "recursive": "chown -hR 1234:1234 tree",
        "own": "chown $(id -u):$(id -g) copy",
        "missing": "python3 -c 'import os; os.chown(\"missing\", 1234, 1234)'",
        "denied": "chown 1234 copy 2>&1 | grep 'not permitted'",
    }
    inside = attempt(cordon.build, probes)
    assert {path.lstat().st_uid for path in cordon.workspace.rglob("*")} == {cordon.user.uid}
    assert mode_of(cordon.workspace / "tree/file") == 0o750
    cordon.host("rm", "-rf", "tree", "unpacked", "copy", "installed", check=True)
    only = {"install", "recursive"} if cordon.user.uid == 0 else {"denied"}
    assert inside == attempt(on_host(cordon), probes) == {"tar", "tarfile", "cp", "own"} | only


def test_chown_fails_on_a_read_only_mount(cordon):
    cordon.write("file", "")
    assert "Read-only file system" in cordon.run("--", "chown", "1234", "file").stderr


def test_setgid_and_sticky_folders_work(cordon):
    cordon.workspace.chmod(0o2775)
    probes = {
        "mkdir": "mkdir -p a/b && touch a/b/file && mkdir -m 3770 shared",
        "cp": "chmod g+s a a/b && cp -a a copy",
        "chmod": "chmod -R u+w .",
        "copytree": 'python3 -c \'import shutil; shutil.copytree("a", "tree")\'',
        "tar": "mkdir out && tar c a | tar xpC out",
        "absolute": 'mkdir /tmp/x && ln -s /tmp/x /tmp/l && chmod 2711 /tmp/l && test "$(stat -c %a /tmp/x)" = 2711',
        "descriptor": "mkdir fd && python3 -c 'import os; os.fchmod(os.open(\"fd\", 0), 0o2701)'",
        "no-follow": "mkdir link && python3 -c 'import ctypes; exit(ctypes.CDLL(None).lchmod(b\"link\", 0o2703))'",
    }
    assert attempt(cordon.build, probes) == set(probes)
    if not cordon.is_remote:
        assert all(mode_of(cordon.workspace / name) & stat.S_ISGID for name in ["copy/b", "tree/b", "out/a/b"])
        assert [mode_of(cordon.workspace / name) for name in ["shared", "fd", "link"]] == [0o3770, 0o2701, 0o2703]


def test_a_file_that_is_swapped_for_a_folder_never_gets_the_bits(cordon):
    program = """
import ctypes, os
os.chdir("/tmp"); os.mkdir("a"); open("b", "w").close()
file, libc, outcomes = os.open("b", 0), ctypes.CDLL(None), []
if not (swapper := os.fork()):
    for _ in range(10 ** 8):
        libc.renameat2(-100, b"a", -100, b"b", 2)
while len(outcomes) < 500 or len(set(outcomes[-500:])) < 2:
    outcomes.append(libc.chmod(b"a", 0o6755))
os.kill(swapper, 9)
print(os.fstat(file).st_mode & 0o6000)
"""
    assert cordon.run("--", "python3", "-c", program).stdout == "0\n"


def test_openat2_works_and_leaves_no_setuid_or_setgid_program(cordon):
    """The second file keeps its bit through the write, and an access control list then lets its group execute it."""
    program = f"""{OPENAT2}
entries = [(1, 7), (4, 5), (32, 5)]
acl = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", tag, rights, -1) for tag, rights in entries)
for name, mode in ("plain", 0o644), ("written", 0o6755), ("listed", 0o2644):
    os.write(openat2(name, os.O_CREAT | os.O_WRONLY, mode), b"program")
    os.setxattr(name, "system.posix_acl_access", acl)
"""

    def programs():
        modes = {path.name: mode_of(path) for path in cordon.workspace.iterdir()}
        return {name for name, mode in modes.items() if mode & SPECIAL and mode & 0o111}

    if cordon.host("python3", "-c", program).returncode:
        unavailable("this file system has no access control lists")
    assert "listed" in programs()
    cordon.host("rm", "plain", "written", "listed", check=True)
    assert "setuid or setgid" in cordon.build("--", "python3", "-c", program).stderr
    assert programs() == set()
    assert (cordon.workspace / "written").read_text() == "program"
    assert mode_of(cordon.workspace / "plain") == 0o755


CHANGE_IDS = """
import errno, os
for kind, own in [("uid", os.getuid()), ("gid", os.getgid())]:
    for form, count in [("", 1), ("re", 2), ("res", 3)]:
        change = getattr(os, f"set{form}{kind}")
        change(*[own] * count)
        for place in range(count):
            ids = [-1] * count
            ids[place] = own
            change(*ids)
            ids[place] = 4242
            try:
                change(*ids)
            except OSError as error:
                print(errno.errorcode[error.errno])
"""


def test_taking_another_id_is_not_permitted_and_keeping_ones_own_is(cordon):
    done = cordon.run("--", "python3", "-c", CHANGE_IDS)
    assert (done.returncode, done.stdout.split()) == (0, ["EPERM"] * 12), done.stderr
