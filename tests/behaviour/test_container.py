"""The policy `container` and its options, from the command line to an installed package."""

import functools
import hashlib
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from support import images
from support.packages import config_path
from support.runner import ORDINARY_UID, User, unavailable
from support.servers import Handler, serving
from support.subids import with_subordinate_ids

CONTAINER = ["--policy", "container", "--image", "task"]
CONFIG = {"User": "app", "WorkingDir": "/home/app", "Env": ["PATH=/bin", "FROM_IMAGE=yes"]}


def make_caller(make_cordon, ids):
    if os.geteuid() != 0:
        unavailable("the three kinds of caller need root")
    cordon = make_cordon(User(0, 0) if ids == "root" else User(ORDINARY_UID, ORDINARY_UID), "auto")
    cordon.ids = ids
    return cordon if ids == "root" else with_subordinate_ids(cordon, 65536 if ids == "range" else 0)


@pytest.fixture(params=["root", "range", "single"])
def caller(request, make_cordon):
    return make_caller(make_cordon, request.param)


@pytest.fixture
def once(make_cordon):
    return make_cordon(User(os.geteuid(), os.getegid()), "auto")


def store(cordon, *layers, config=None):
    layout = images.oci_layout(cordon.root / "layout", [images.busybox_layer(), *layers], config, compression="")
    cordon("image", "import", layout, "task", check=True)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--policy", "container"], "the policy container needs an image"),
        (["--writable-root"], "--writable-root needs an image"),
        (["--user", "root"], "--user needs an image"),
        (["--user", "a:b:c"], "'a:b:c' is not a user"),
        (["-C", "/cordon-absent"], "does not exist"),
    ],
)
def test_an_option_that_cannot_apply_is_refused(once, flags, cause):
    done = once.run(*flags, "--", "true")
    assert (done.returncode, cause in done.stderr) == (125, True), done.stderr


@pytest.mark.parametrize("keys", [{"user": "root"}, {"filesystem": {"writable_root": True}}, {"extends": "container"}])
def test_a_file_in_the_workspace_needs_trust_for_root_inside(once, keys):
    store(once)
    once.write("p.json", json.dumps({"version": 1, "image": "task"} | keys))
    assert "until it is trusted" in once.run("--policy", "p.json", "--", "true").stderr
    assert once.run("--policy", "p.json", "--trust-policy", "--", "id", "-u", check=True).stdout == "0\n"


def test_a_container_has_the_images_user_directory_and_variables_and_no_workspace(caller):
    store(caller, config=CONFIG)
    line = f'id -un; pwd; echo "$HOME $FROM_IMAGE ${{LANG-none}}"; touch ~/new /tmp/new; test ! -e {caller.workspace}'
    report = caller.report(*CONTAINER, "-c", line)
    assert (report["exit_code"], report["stdout"]) == (0, "app\n/home/app\n/home/app yes none\n"), report
    levels = {each["name"]: each["level"] for each in report["guarantees"]}
    assert levels["identity"] == ("unsupported" if caller.ids == "single" else "enforced")
    assert caller.run(*CONTAINER, "-C", "/usr/bin", "-c", "pwd; ls /tmp", cwd=caller.home).stdout == "/usr/bin\n"
    caller.run(*CONTAINER, "--user", "root", "--workspace", ".", "--", "touch", "made", check=True)
    assert (caller.workspace / "made").stat().st_uid == caller.user.uid


def test_accounts_are_read_as_the_layers_show_them(once):
    moved = images.file("usr/users", "new:x:7:8::/var:/bin/sh\n"), images.symlink("etc/passwd", "../../../usr/users")
    store(once, images.layer(*moved, images.whiteout("etc/group")))
    assert once.run(*CONTAINER, "--user", "new", "-c", "id -u; id -g; echo ~").stdout == "7\n8\n/var\n"
    assert "no user 'app'" in once.run(*CONTAINER, "--user", "app", "--", "true").stderr
    assert "no group 'staff'" in once.run(*CONTAINER, "--user", "new:staff", "--", "true").stderr


def test_exec_runs_as_an_account_that_an_earlier_command_added(make_cordon):
    cordon = make_caller(make_cordon, "range")
    store(cordon, config=CONFIG)
    cordon("start", "task", *CONTAINER, check=True)
    try:
        cordon("exec", "task", "--user", "root", "-c", "echo late:x:1234:50::/tmp:/bin/sh >> /etc/passwd", check=True)
        assert cordon("exec", "task", "--user", "late", "-c", "id -u; id -g; echo ~").stdout == "1234\n50\n/tmp\n"
        assert "no user 'absent'" in cordon("exec", "task", "--user", "absent", "--", "true").stderr
        assert cordon("exec", "task", "-c", "id -G; echo ~").stdout == "1000 50\n/home/app\n"
    finally:
        cordon("stop", "task")


def test_the_walls_of_an_image_name_their_flags(make_cordon):
    cordon = make_caller(make_cordon, "root")
    store(cordon, config=CONFIG)
    assert "--writable-root" in cordon.run("--image", "task", "--user", "root", "--", "touch", "/etc/new").stderr
    assert "--user root" in cordon.run(*CONTAINER, "--", "touch", "/etc/new").stderr
    cordon.run("--image", "task", "--user", "root", "--writable-root", "--", "touch", "/etc/new", check=True)


def output_of(*argv):
    return subprocess.run(argv, capture_output=True, text=True, check=False).stdout


@functools.cache
def apt_layer():
    """This machine's apt and dpkg, with their libraries."""
    if not shutil.which("apt-get"):
        pytest.skip("apt is not installed")
    programs = [shutil.which(name) for name in ["apt-get", "dpkg", "dpkg-deb", "dpkg-split", "tar"]]
    programs += [f"/usr/lib/apt/methods/{name}" for name in ["http", "store", "gpgv", "copy"]]
    libraries = set(re.findall(r"(/\S+) \(0x", output_of("ldd", *programs)))
    paths = sorted({*programs, *libraries, *map(str, Path("/usr/share/dpkg").glob("*table"))})
    folders = ["etc/apt/apt.conf.d", "etc/apt/preferences.d", "var/lib/apt/lists", "var/cache/apt/archives"]
    return images.layer(
        *(images.folder(name) for name in [*folders, "var/log/apt", "var/lib/dpkg/updates", "var/lib/dpkg/info"]),
        *(images.file(path[1:], Path(path).read_bytes(), mode=0o755) for path in paths),
        images.symlink("sbin/ldconfig", "/bin/busybox"),
        images.file("var/lib/dpkg/status"),
        images.file("etc/passwd", images.PASSWD + "_apt:x:42:65534::/nonexistent:/bin/false\n"),
        images.file("etc/apt/sources.list", "deb [trusted=yes] http://archive.test/ ./\n"),
    )


class Repository(Handler):
    def reply(self, body):
        super().reply(body, 200 if self.path in self.server.files else 404)


@pytest.fixture
def http():
    with serving(handler=Repository) as server:
        yield server


def publish_hello(cordon, server):
    control = "Package: hello\nVersion: 1\nArchitecture: all\nMaintainer: me\nDescription: greets\n"
    cordon.write(cordon.root / "hello/DEBIAN/control", control)
    cordon.write(cordon.root / "hello/usr/bin/hello", "#!/bin/sh\necho greetings\n", 0o755)
    cordon.host("dpkg-deb", "--root-owner-group", "--build", "hello", cwd=cordon.root, check=True)
    package = (cordon.root / "hello.deb").read_bytes()
    listing = f"{control}Filename: hello.deb\nSize: {len(package)}\nSHA256: {hashlib.sha256(package).hexdigest()}\n"
    server.files |= {"/./Packages": listing.encode(), "/Packages": listing.encode(), "/hello.deb": package}


def test_apt_installs_from_the_mirror_that_setup_found(caller, http):
    store(caller, apt_layer())
    publish_hello(caller, http)
    line = "apt-get update -qq && apt-get install -qqy hello >&2 && hello"
    assert "archive.test" in caller.run(*CONTAINER, "-c", line).stderr

    host_apt = caller.write(caller.root / "apt/sources.list", f"deb {http.url(name='127.0.0.1')} ./\n").parent
    saved = {"version": 1, "groups": {"packages": [http.host("127.0.0.1")]}, "setup": {"managers": {"apt": {}}}}
    caller.write(config_path(caller), json.dumps(saved))
    bind = f'mount --bind {host_apt} /etc/apt && exec "$@"'
    # After the caller's own /etc, which would cover it, and before it stops being root.
    launcher = list(caller.launcher)
    at = launcher.index(shutil.which("setpriv")) if launcher else 0
    caller.launcher = [*launcher[:at], shutil.which("unshare"), "-m", "sh", "-c", bind, "-", *launcher[at:]]
    assert caller.run(*CONTAINER, "-c", line, check=True).stdout == "greetings\n"
    assert caller.run(*CONTAINER, "--", "hello").returncode == 127
