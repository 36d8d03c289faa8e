"""The native backend on an image: its root, the three kinds of identity, and the walls around root inside."""

import os
import stat

import pytest

from conftest import user_named
from support import images
from support.named import started
from support.subids import owners_on_host, with_subordinate_ids

EIGHT_CAPABILITIES = "00000000000004fb"
MANY_IDS = pytest.mark.parametrize("caller", ["root", "range"], indirect=True)


@pytest.fixture(params=["root", "range", "single"])
def caller(request, make_cordon):
    made = make_cordon(user_named("root" if request.param == "root" else "ordinary"), "native")
    made.kind = request.param
    if request.param != "root" and os.geteuid() == 0:
        with_subordinate_ids(made, 65536 if request.param == "range" else 0)
    elif request.param == "range":
        with_subordinate_ids(made)
    store(made, "base")
    return made


def store(caller, name, *entries):
    caller("image", "import", images.busybox_tar(caller.root / f"{name}.tar", *entries), name, check=True)


def inside(caller, script, *options, image="base", check=True):
    return caller.run("--policy", "container", "--image", image, *options, "-c", script, check=check)


def test_root_inside_has_eight_capabilities_and_a_private_root(caller):
    script = "id -u; grep -E 'Cap(Eff|Bnd)' /proc/self/status | cut -f2; echo x > /etc/new; rm /bin/vi; cat /etc/new"
    assert inside(caller, script).stdout.split() == ["0", EIGHT_CAPABILITIES, EIGHT_CAPABILITIES, "x"]
    inside(caller, "test ! -e /etc/new && test -e /bin/vi")


def test_without_a_writable_root_the_image_is_read_only_and_nobody_has_capabilities(caller):
    done = caller.run("--image", "base", "-c", "grep CapBnd /proc/self/status; ls -d $PWD; touch /etc/new")
    assert done.stdout.split() == ["CapBnd:", "0" * 16, str(caller.workspace)], done.stderr
    assert "Read-only" in done.stderr


def test_owners_and_setuid_modes_work_in_the_root(caller):
    done = inside(caller, "touch /f && chown 1000:50 /f && chmod 4755 /f && stat -c '%u %g %a' /f; su app -c 'id -u'")
    assert done.stdout.split() == (
        ["0", "0", "4755", "0"] if caller.kind == "single" else ["1000", "50", "4755", "1000"]
    )


@MANY_IDS
def test_a_folder_is_copied_with_the_rights_of_the_sandboxs_user(caller):
    caller.write("given/file", "text")
    with started(caller, "--policy", "container", "--image", "base", "--user", "app") as run:
        caller("cp", "given", "dev:/tmp", check=True)
        assert run("-c", "stat -c %u /tmp/given /tmp/given/file").stdout.split() == ["1000", "1000"]
        run("--user", "root", "-c", "cd /tmp/given; umask 77; echo x > private; mkdir -m 755 shut", check=True)
        assert "cannot read /tmp/given/private: Permission" in caller("cp", "dev:/tmp/given", "back").stderr
        caller.write("given/shut/file", "text")
        assert "cannot write /tmp/given/shut/file: Permission" in caller("cp", "given", "dev:/tmp").stderr
        run("--user", "root", "-c", "chmod 644 /tmp/given/private", check=True)
        caller("cp", "dev:/tmp/given", "back", check=True)
    assert (caller.workspace / "back/private").read_text() == "x\n"


@MANY_IDS
def test_pid_1_does_no_more_for_a_user_than_that_user_may(caller):
    script = "touch /tmp/own; chmod 4755 /tmp/own && echo own; chown 1000 /etc/passwd; chmod 4755 /bin/busybox"
    done = inside(caller, f"{script}; stat -c '%u %a' /etc/passwd /bin/busybox", "--user", "app")
    assert done.stdout.split() == ["own", "0", "644", "0", "755"]


def test_root_inside_leaves_no_setuid_program_and_no_foreign_file_in_the_workspace(caller):
    script = """cp /bin/busybox program; chmod 4755 program; chmod 2755 program; chown 1000:1000 program || exit
        stat -c %u program; mkdir -m 777 open; su app -c 'mkdir -p open/a/b && touch open/a/b/c && chmod 700 open/a'"""
    assert inside(caller, script, "--workspace", caller.workspace).stdout == "0\n"
    assert not (caller.workspace / "program").stat().st_mode & (stat.S_ISUID | stat.S_ISGID)
    assert (caller.workspace / "open/a/b/c").exists()
    assert owners_on_host(caller.workspace) == {caller.user.uid}


def test_the_walls_hold_against_root_inside(caller):
    caller.write("secret", "the-secret")
    caller.write("kept", "kept")
    attempts = [
        "umount secret",
        "grep -q the-secret secret",
        "grep -rqs the-secret /run/cordon",
        "echo x > kept",
        "mount -t tmpfs none /tmp",
        "unshare -U true",
        "ip link set lo down",
        "mknod /null c 1 3",
        "echo 1 > /proc/sys/kernel/shmmax",
        "cat /proc/1/environ",
        "ls /proc/1/root/",
        "head -c1 /proc/1/exe",
        "echo x > /run/cordon/new",
        "chmod 600 /dev/null",
    ]
    script = "".join(f"({attempt}) >/dev/null 2>&1 && echo '{attempt}'\n" for attempt in [*attempts, "echo x > free"])
    options = ["--workspace", caller.workspace, "--hide", "secret", "--protect", "kept"]
    assert inside(caller, f"{script} kill -9 1; echo alive", *options).stdout == "echo x > free\nalive\n"


def test_the_images_links_lead_no_mount_point_out_of_the_root(caller):
    outside = caller.folder(caller.root / "outside")
    store(caller, "links", images.symlink("out", f"../../..{outside}"), images.symlink("kernel", "/proc/1"))
    caller.write("marker", "here")
    options = ["--workspace", caller.workspace, "--mount-at"]
    assert inside(caller, "cat /out/work/marker", *options, "/out/work", image="links").stdout == "here"
    assert not list(outside.iterdir())
    assert "the image's links" in inside(caller, "true", *options, "/kernel/work", image="links", check=False).stderr


@pytest.mark.parametrize("fits", [True, False])
def test_a_mount_covers_whatever_the_image_has_in_its_place(caller, fits):
    for_folder, for_file = (images.folder, images.file) if fits else (images.file, images.folder)
    store(caller, "points", images.folder("srv", 0o751), for_folder("srv/work"), for_file("etc/hostname"))
    caller.write("marker", "here ")
    options = ["--workspace", caller.workspace, "--mount-at", "/srv/work"]
    done = inside(caller, "cat /srv/work/marker /etc/hostname; stat -c %a /srv", *options, image="points")
    assert done.stdout.split() == ["here", "cordon", "751"]


@MANY_IDS
def test_an_exec_runs_as_a_new_account_and_no_mount_point_reaches_the_upper_folder(caller):
    caller("start", "--backend", "native", "--policy", "container", "--image", "base", "s", check=True)
    try:
        [upper] = caller.state.glob("images/uppers/*/upper")
        assert not list(upper.iterdir())
        caller("exec", "s", "-c", "echo new:x:1234:77::/home/new:/bin/sh >> /etc/passwd", check=True)
        done = caller(
            "exec", "--user", "new", "s", "-c", "id -u; id -g; echo $HOME > /dev/stdout; cat /proc/$PPID/environ"
        )
        assert done.stdout.split() == ["1234", "77", "/home/new"]
        assert "Permission denied" in done.stderr
        assert "no user 'absent'" in caller("exec", "--user", "absent", "s", "-c", "true").stderr
    finally:
        caller("stop", "s")


@pytest.mark.parametrize("caller", ["single"], indirect=True)
def test_many_layers_work_from_a_long_state_path(caller):
    caller.env["XDG_STATE_HOME"] = str(caller.folder(caller.root / ("s" * 200) / ("a,b:" * 50)))
    layers = [images.busybox_layer(), *(images.layer(images.file("top", str(number))) for number in range(60))]
    images.oci_layout(caller.root / "layout", layers)
    caller("image", "import", caller.root / "layout", "tall", check=True)
    assert inside(caller, "cat /top && touch /new", image="tall").stdout == "59"


def test_a_user_who_cannot_write_the_workspace_is_told_the_remedy(caller):
    options = ["--workspace", caller.workspace, "--user"]
    done = inside(caller, "touch first", *options, "app", check=False)
    is_barred = caller.kind == "range"
    assert (done.returncode != 0, "--user root" in done.stderr) == (is_barred, is_barred), done.stderr
    assert "--user root" not in inside(caller, "touch second", *options, "root").stderr
    assert "--user root" not in inside(caller, "true", "--user", "app").stderr


@MANY_IDS
def test_without_a_cgroup_the_process_limit_covers_all_users_or_is_not_claimed(caller):
    hide_cgroups = ["unshare", "-m", "sh", "-c", 'mount -t tmpfs none /sys/fs/cgroup && exec "$@"', "sh"]
    caller.launcher = [*hide_cgroups, *caller.launcher]
    sleepers = "for i in $(seq 12); do sleep 600 >/dev/null 2>&1 & done"
    script = f"set -e; su app -c '{sleepers}'; {sleepers}"
    options = ["--policy", "container", "--image", "base", "-c", script]
    assert caller.report("--pids", "40", *options)["exit_code"] == 0
    report = caller.report("--pids", "20", *options)
    expected = ("unsupported", True) if caller.kind == "root" else ("supervised", False)
    [level] = [each["level"] for each in report["guarantees"] if each["name"] == "pids"]
    assert (level, report["exit_code"] == 0) == expected


@pytest.mark.parametrize("caller", ["single"], indirect=True)
@pytest.mark.parametrize("options", [[], ["--writable-root"]], ids=["read-only", "writable"])
def test_the_report_claims_landlock_only_where_it_bars_a_fifo(caller, options):
    caller.host("mkfifo", "fifo", check=True)
    report = caller.report("--image", "base", *options, "--mount-at", "/project", "-c", "true 3<> fifo")
    [mechanism] = [each["mechanism"] for each in report["guarantees"] if each["name"] == "filesystem"]
    assert ("Landlock" in mechanism) == (report["exit_code"] != 0)
