"""Images that Docker and Podman made look the same in cordon as they do there."""

import base64
import json
import os
import secrets
import shutil
import subprocess
from contextlib import ExitStack

import pytest

from support import images
from support.engine import docker_cli, relay_for
from support.registry import real_registry
from support.relay import answer
from support.runner import SYSTEM_PATH, require_engine, unavailable
from support.subids import with_subordinate_ids

BASE = [
    *(images.folder(name) for name in ["t", "t/replaced", "t/removed", "t/becomes-file"]),
    *(images.file(f"t/{name}", name) for name in ["gone", "kept", "replaced/old", "removed/old", "becomes-folder"]),
]
CHANGES = """
cd /t; rm -r gone removed replaced becomes-file becomes-folder; mkdir replaced becomes-folder
echo new > replaced/new; echo file > becomes-file
echo linked > first; ln first second; ln -s ../nowhere link; mkfifo fifo
echo owned > 'a name ü'; chown 1000:50 'a name ü'; chown -h 7:8 link; chmod 6751 'a name ü'
chmod 0 kept; chmod 1777 replaced; chown 65534:65534 becomes-folder
"""
LISTING = """
cd /t; find . -type d | sort | while read -r name; do stat -c '%n %a %u:%g' "$name"; done
find . ! -type d | sort | while read -r name; do stat -c '%N %F %a %u:%g %s %h' "$name"; done
find . -type f -exec md5sum {} + | sort
"""
# Podman keeps everything in the test's folder, and starts no container.
PODMAN = """
for private in /run /var/lib /var/cache /dev/shm; do mount -t tmpfs tmpfs $private; done
podman() { command podman --storage-driver overlay --cgroup-manager cgroupfs --events-backend none "$@"; }
podman import --quiet base.tar localhost/cordon-base >&2
podman create --name cordon-test --network none localhost/cordon-base true >&2
chroot "$(podman mount cordon-test)" /bin/sh -ec "$CHANGES"
podman commit --quiet cordon-test "$NAME" >&2
podman push --quiet --tls-verify=false --creds tester:secret --compression-format zstd "$NAME" >&2
chroot "$(podman image mount "$NAME")" /bin/sh -ec "$LISTING"
"""


def login(host):
    return json.dumps({"auths": {host: {"auth": base64.b64encode(b"tester:secret").decode()}}})


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    with real_registry(tmp_path_factory.mktemp("registry"), "tester", "secret") as address:
        yield address


@pytest.fixture(scope="module")
def made_by_docker(host, tmp_path_factory):
    """The name of an image that is both in the engine and in the registry, and its listing there."""
    require_engine()
    folder = tmp_path_factory.mktemp("docker")
    (folder / "config.json").write_text(login(host))
    base = f"cordon-test-{secrets.token_hex(6)}"
    name = f"{host}/{base}:made"
    with ExitStack() as cleanup:
        docker_cli("import", "--change=ENV PATH=/bin", "-", base, input=images.busybox_layer(*BASE))
        cleanup.callback(docker_cli, "rmi", base)
        cleanup.callback(docker_cli, "rm", "-f", base)
        docker_cli("run", "--name", base, "--network=none", base, "sh", "-ec", CHANGES)
        docker_cli("commit", base, name)
        cleanup.callback(docker_cli, "rmi", name)
        docker_cli("--config", folder, "push", name)
        yield (
            name,
            docker_cli("run", "--rm", f"--name={base}-list", "--network=none", name, "sh", "-ec", LISTING, text=True),
        )


@pytest.fixture(scope="module")
def made_by_podman(host, tmp_path_factory):
    if os.geteuid() != 0 or not shutil.which("podman", path=SYSTEM_PATH):
        unavailable("this needs root and podman")
    folder = tmp_path_factory.mktemp("podman")
    images.busybox_tar(folder / "base.tar", *BASE)
    name = f"{host}/cordon-test-podman"
    env = {"PATH": SYSTEM_PATH, "HOME": str(folder), "NAME": name, "CHANGES": CHANGES, "LISTING": LISTING}
    argv = ["unshare", "--mount", "sh", "-ec", PODMAN]
    done = subprocess.run(argv, env=env, cwd=folder, capture_output=True, text=True, timeout=120, check=False)
    assert done.returncode == 0, done.stderr
    return name, done.stdout


@pytest.fixture
def client(make_cordon, user, host):
    made = make_cordon(user, "native")
    made.write(made.home / ".docker/config.json", login(host))
    return with_subordinate_ids(made) if user.uid != 0 else made


def listing(client, name, *options, **more):
    return client.run("--policy=container", "--image", name, *options, "-c", LISTING, check=True, **more).stdout


@pytest.mark.parametrize("maker", ["made_by_docker", "made_by_podman"])
def test_a_pulled_image_has_the_tree_that_its_maker_sees(client, maker, request):
    name, expected = request.getfixturevalue(maker)
    assert "./a name ü" in expected and " 6751 1000:50 " in expected and "removed" not in expected
    client("image", "pull", name, check=True)
    assert listing(client, name, "--pull=never") == expected


def test_the_engines_copy_is_imported_and_serves_a_run_with_no_pull(client, made_by_docker):
    name, expected = made_by_docker
    (client.home / ".docker/config.json").unlink()
    client("image", "import", f"docker:{name}", "copied", check=True)
    assert listing(client, "copied") == listing(client, name) == expected
    assert "is not in the engine" in client("image", "import", f"docker:{name}-absent", "other").stderr


@pytest.mark.parametrize("user", ["root"], indirect=True)
def test_an_engine_that_fails_in_mid_copy_is_named_and_nothing_is_stored(client, made_by_docker):
    with relay_for(client) as relay:
        relay.on(r"GET \S*/get", answer(500, {"message": "the disk is full"}))
        assert "the disk is full" in client("image", "import", f"docker:{made_by_docker[0]}", "copied").stderr
    assert json.loads(client("image", "ls", "--json").stdout) == []
