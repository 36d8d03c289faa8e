"""Images as people first meet them: other tools' archives and configurations, and mistyped names."""

import bz2
import json
import lzma
import os
import secrets
import subprocess

import pytest

from support import images
from support.engine import docker_cli, require_engine
from support.runner import User

LOOK = "pwd; stat -c %u:%a . .."


@pytest.fixture
def store(make_cordon, user):
    return make_cordon(user, "native")


@pytest.fixture
def once(make_cordon):
    return make_cordon(User(os.geteuid(), os.getegid()), "auto")


def container(image, *more):
    return ["--policy", "container", "--pull", "never", "--image", image, *more]


def import_busybox(cordon, name, config=None):
    layout = images.oci_layout(cordon.root / secrets.token_hex(4), [images.busybox_layer()], config, compression="")
    return cordon("image", "import", layout, name)


def test_a_working_directory_that_no_layer_holds_is_made(store):
    import_busybox(store, "task", {"WorkingDir": "/new/folder", "Env": ["PATH=/bin"]})
    done = store.run(*container("task"), "-c", LOOK)
    assert done.stdout == "/new/folder\n0:755\n0:755\n", done.stderr
    assert store.run(*container("task", "--user", "app"), "--", "pwd").stdout == "/new/folder\n"
    assert "cannot enter /mistyped" in store.run(*container("task", "-C", "/mistyped"), "--", "true").stderr


def test_a_working_directory_that_an_engines_image_lacks_is_made(docker):
    name = f"cordon-test-{secrets.token_hex(6)}"
    changes = ["--change=LABEL cordon.id=test", "--change=USER app", "--change=WORKDIR /new/folder"]
    docker_cli("import", *changes, "-", name, input=images.busybox_layer())
    try:
        done = docker.run(*container(name), "-c", LOOK)
        assert done.stdout == "/new/folder\n0:755\n0:755\n", done.stderr
    finally:
        subprocess.run(["docker", "rmi", name], capture_output=True, check=False, timeout=60)


@pytest.mark.parametrize("compress", [lzma.compress, bz2.compress], ids=["xz", "bzip2"])
def test_a_root_file_system_is_imported_as_distributions_compress_it(store, compress):
    plain = images.layer(images.file("etc/release", "one\n" * 1000))
    packed = compress(plain)
    for name, content in {"plain": plain, "packed": packed, "cut": packed[:-20]}.items():
        (store.root / name).write_bytes(content)
        done = store("image", "import", store.root / name, name)
        assert done.returncode == (125 if name == "cut" else 0), done.stderr
    ids = {image["name"]: image["id"] for image in json.loads(store("image", "ls", "--json").stdout)}
    assert ids == {"plain:latest": ids["plain:latest"], "packed:latest": ids["plain:latest"]}


def test_a_missing_image_points_to_the_store(once):
    require_engine()
    name = f"cordon-test-{secrets.token_hex(6)}"
    import_busybox(once, name)
    assert "'cordon image ls'" in once.run(*container(name + "x"), "--", "true").stderr
    assert "pass --backend native" in once.run(*container(name, "--backend", "docker"), "--", "true").stderr
    once.run(*container(name, "--backend", "native"), "--", "true", check=True)


@pytest.mark.parametrize(("typed", "meant"), [("images", "image ls"), ("commit", "snapshot"), ("unpause", "resume")])
def test_a_command_of_dockers_names_its_equivalent(once, typed, meant):
    assert f"did you mean 'cordon {meant}'?" in once(typed).stderr
    once(*meant.split(), "--help", check=True)


def test_a_new_name_is_one_that_engines_can_load(once):
    source = images.busybox_tar(once.root / "root.tar")
    for name in ["Ready", "team/Ready:1", "a..b", "a___b", "a-", "a_-b", "a:.1", "a:" + "1" * 129]:
        done = once("image", "import", source, name)
        assert (done.returncode, "Docker and Podman would refuse" in done.stderr) == (125, True), name
    for name in ["task", "a__b.c--d_e/f:V_1.0-rc", "Registry.test:5000/a:" + "1" * 128]:
        once("image", "import", source, name, check=True)
    once("start", "setup", *container("task"), check=True)
    try:
        assert "lower-case" in once("snapshot", "setup", "Ready", "--stop").stderr
        once("snapshot", "setup", "ready", check=True)
    finally:
        once("stop", "setup")


def test_root_adds_names_to_etc_hosts_within_a_bound_and_for_one_sandbox(store):
    import_busybox(store, "task")
    store("start", "setup", *container("task"), check=True)
    try:
        line = "echo 127.0.0.9 db >> /etc/hosts && stat -c %u:%a /etc/hosts && grep -c -e db -e localhost /etc/hosts"
        done = store("exec", "setup", "-c", line)
        assert done.stdout == "0:644\n3\n", done.stderr
        assert "do not replace it" in store("exec", "setup", "--", "rm", "/etc/hosts").stderr
        store("snapshot", "setup", "ready", check=True)
        assert "No space left" in store("exec", "setup", "-c", "dd if=/dev/zero of=/etc/hosts bs=1M count=2").stderr
    finally:
        store("stop", "setup")
    assert store.run(*container("ready"), "--", "grep", "-c", "db", "/etc/hosts").stdout == "0\n"
    assert "--writable-root" in store.run("--image", "task", "--user", "root", "-c", "echo >> /etc/hosts").stderr


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("chroot / true", "lacks CAP_SYS_CHROOT"),
        ("mknod /null c 1 3", "cannot make devices"),
        ("echo >> /etc/resolv.conf", "/etc/resolv.conf is read-only (written by cordon)"),
    ],
)
def test_what_root_can_do_only_under_docker_names_its_wall(once, line, words):
    import_busybox(once, "task")
    assert words in once.run(*container("task"), "-c", line).stderr
