"""A writable root and root inside under Docker, where root in the container is root on the host."""

import os
import secrets
import shutil
import stat
import subprocess

import pytest

from support import images
from support.engine import docker_cli, require_engine
from support.named import started
from support.runner import ENGINE_SOCKET

EIGHT_CAPABILITIES = "00000000000004fb"


@pytest.fixture(scope="module")
def image():
    require_engine()
    name = f"cordon-test-{secrets.token_hex(6)}"
    changes = ["LABEL cordon.id=test", "USER app", "WORKDIR /home/app", "ENV FROM_IMAGE=yes"]
    docker_cli("import", *[f"--change={change}" for change in changes], "-", name, input=images.busybox_layer())
    yield name
    subprocess.run(["docker", "rmi", name], capture_output=True, check=False, timeout=60)


def container(image, *more):
    return ["--policy", "container", "--image", image, *more]


def test_the_policy_container_takes_after_the_image(docker, image):
    done = docker.run(*container(image), "-c", "echo $(id -u) $(id -G) $PWD $HOME $FROM_IMAGE; touch a; ! touch /a")
    assert (done.returncode, done.stdout) == (0, "1000 1000 50 /home/app /home/app yes\n"), done.stderr


def test_root_in_a_container_has_eight_capabilities_and_no_more(docker, image):
    line = """grep -E 'Cap(Prm|Bnd)' /proc/self/status | cut -f2
    touch /a && chown app /a && chmod 4755 /a && stat -c %u:%a /a && su app -c 'id -u'
    for attempt in 'mount -t tmpfs x /tmp' 'cat /proc/1/environ' 'ip link set lo down' 'mknod /b c 1 3' \
        'chmod 444 /proc/meminfo' 'touch /run/cordon/x' 'mkdir /sys/fs/cgroup/pids/x'
    do $attempt >/dev/null 2>&1 && echo "$attempt"; done; kill -9 1; echo alive"""
    done = docker.run(*container(image, "--user", "root"), "-c", line)
    assert done.stdout.split() == [EIGHT_CAPABILITIES, EIGHT_CAPABILITIES, "1000:4755", "1000", "alive"], done.stderr


def test_a_user_alone_leaves_the_root_read_only(docker, image):
    done = docker.run("--image", image, "--user", "root", "-c", "id -u; touch /a")
    assert (done.stdout, "Read-only" in done.stderr) == ("0\n", True)


@pytest.mark.parametrize("account", ["root", "app"])
def test_a_container_leaves_only_the_callers_plain_files_on_the_host(docker, image, account):
    docker.write("given", "one\n", mode=0o600)
    line = "echo two >> given; mkdir d; cp /bin/busybox d/f; chown -R 77:77 d; chmod 6755 d/f"
    line += "; grep -c cordon-store /proc/mounts"
    done = docker.run(*container(image, "--workspace", docker.workspace, "--user", account), "-c", line)
    assert (docker.workspace / "given").read_text() == "one\ntwo\n", done.stderr
    assert done.stdout != "0\n", "the container was given the folder itself, and not a copy"
    for path in ["d", "d/f"]:
        status = os.lstat(docker.workspace / path)
        assert (status.st_uid, status.st_mode & (stat.S_ISUID | stat.S_ISGID)) == (docker.user.uid, 0)


def test_a_command_can_run_as_an_account_made_since_the_start(docker, image):
    with started(docker, *container(image)) as run:
        assert run("--user", "root", "-c", "echo new:x:2000:2000::/:/bin/sh >> /etc/passwd").returncode == 0
        assert [run(*user, "--", "id", "-u").stdout for user in [["--user", "new"], []]] == ["2000\n", "1000\n"]


@pytest.mark.parametrize("before", ["true", "rm f"], ids=["named", "deleted"])
def test_the_disk_cap_covers_a_containers_root(remote, image, before):
    line = f"exec 3> f; {before}; dd if=/dev/zero bs=1M count=24 >&3 2>/dev/null; sleep "
    assert remote.report(*container(image, "--disk", "8M"), "-c", line + "20")["outcome"] == "out_of_disk"
    assert remote.report(*container(image, "--disk", "32M"), "-c", line + "0.3")["outcome"] == "exited"


def test_a_containers_snapshot_has_its_files_and_nothing_of_the_run(docker, image):
    name = f"cordon-test-{secrets.token_hex(6)}"
    secret = ["--secret", "TOKEN=api.example.test", "--allow", "api.example.test"]
    try:
        with started(docker, *container(image, *secret), env={"TOKEN": "made-up-value"}) as run:
            placeholder = run("-c", "echo kept > note; test -s $SSL_CERT_FILE && echo $TOKEN").stdout.strip()
            docker("snapshot", "dev", name, check=True)
            run("-c", "echo later > note")
        assert placeholder
        saved = docker_cli("save", name)
        for text in [placeholder, "made-up-value", "BEGIN CERTIFICATE", "HTTPS_PROXY="]:
            assert text.encode() not in saved
        assert b"cordon-init" not in docker_cli("inspect", "--format={{json .Config}}", name)
        for backend in ["docker", "auto"]:
            done = docker("run", "--backend", backend, *container(name, "--pull", "never"), "--", "cat", "note")
            assert done.stdout == "kept\n", done.stderr
    finally:
        subprocess.run(["docker", "rmi", name], capture_output=True, check=False, timeout=60)


@pytest.mark.parametrize("stop", [[], ["--stop"]], ids=["running", "stopped"])
def test_a_snapshot_on_a_remote_engine_reaches_the_engine_and_the_store(remote, image, stop):
    name = f"cordon-test-{secrets.token_hex(6)}"
    if os.geteuid() == 0:
        # It is the same engine, so a call that went to its local socket would otherwise succeed.
        hide = f'mount --bind /dev/null {ENGINE_SOCKET} && exec "$@"'
        remote.launcher = [shutil.which("unshare"), "-m", "sh", "-c", hide, "-"]
    remote.write("given", "of-the-workspace\n")
    options = ["--workspace", remote.workspace, "--secret", "TOKEN=api.example.test", "--allow", "api.example.test"]
    try:
        with started(remote, *container(image, *options), env={"TOKEN": "made-up-value"}) as run:
            line = "echo kept > ~/note; echo also > /tmp/note; echo edit >>given; test -s $SSL_CERT_FILE && echo $TOKEN"
            placeholder = run("-c", line, check=True).stdout.strip()
            remote("snapshot", "dev", name, *stop, check=True)
            assert run("-c", "echo later > ~/note").returncode == (125 if stop else 0)
        assert (remote.workspace / "given").read_text() == "of-the-workspace\nedit\n"
        saved = docker_cli("save", name)
        for text in [placeholder, "made-up-value", "BEGIN CERTIFICATE", "HTTPS_PROXY=", "of-the-workspace"]:
            assert text.encode() not in saved
        for backend in ["docker", "native"]:
            line = "cat note /tmp/note; echo $FROM_IMAGE"
            done = remote("run", "--backend", backend, *container(name, "--pull", "never"), "-c", line)
            assert done.stdout == "kept\nalso\nyes\n", done.stderr
    finally:
        subprocess.run(["docker", "rmi", name], capture_output=True, check=False, timeout=60)
