"""Images: what of one applies, and pulling from a real registry on loopback."""

import base64
import json
import os
import secrets
import subprocess
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from support.engine import busybox_image, created, docker_cli, inspect, relay_for
from support.registry import real_registry
from support.relay import CREATE, answer
from support.runner import SYSTEM_PATH

USERNAME = "tester"
PASSWORD = 'p:ss "wörd"???>>>'
PULL = r"POST \S*/images/create\?fromImage"


@pytest.fixture
def once(make_cordon, plain):
    return make_cordon(plain.user, "docker")


def stored_login(host, password=PASSWORD):
    return {"auths": {host: {"auth": base64.b64encode(f"{USERNAME}:{password}".encode()).decode()}}}


def configure(cordon, config):
    cordon.write(cordon.home / ".docker/config.json", json.dumps(config))


@pytest.fixture(scope="module")
def registry(tmp_path_factory):
    """Holds one repository with the tags `latest` and `other`, behind a password."""
    folder = tmp_path_factory.mktemp("registry")
    with real_registry(folder, USERNAME, PASSWORD) as host:
        (folder / "config.json").write_text(json.dumps(stored_login(host)))
        repository = f"{host}/cordon-test-{secrets.token_hex(4)}"
        for tag in ["latest", "other"]:
            with busybox_image(f"ENV TAG={tag}", name=f"{repository}:{tag}") as name:
                docker_cli("--config", folder, "push", name)
        yield SimpleNamespace(host=host, repository=repository)


def tags_of(repository):
    return docker_cli("images", "--format={{.Tag}}", repository, text=True).split()


@pytest.fixture
def remote(registry):
    yield registry
    for tag in tags_of(registry.repository):
        docker_cli("rmi", f"{registry.repository}:{tag}")


def test_the_images_environment_applies_and_its_entry_point_does_not(docker):
    changes = ['ENTRYPOINT ["/bin/false"]', 'CMD ["x"]', "ENV FROM_IMAGE=yes", "USER 5", "WORKDIR /absent"]
    with busybox_image(*changes, programs=["env"]) as image:
        done = docker.run("--image", image, "--", "env")
    assert (done.returncode, done.stderr) == (0, "")
    assert "FROM_IMAGE=yes" in done.stdout.splitlines()


def test_an_images_volume_is_capped_scratch_space(docker):
    line = "dd if=/dev/zero of=/data/f bs=1M count=1 && echo fits; read line; dd if=/dev/zero of=/data/f bs=1M count=9"
    with (
        busybox_image(f'VOLUME ["/data/", "/tmp", "/run", "{docker.folder("sub")}"]') as image,
        relay_for(docker) as relay,
        docker.start("--image", image, "--tmp-size=4M", "-c", line, stdin=subprocess.PIPE) as run,
    ):
        assert run.stdout.readline() == "fits\n", run.stderr.read()
        kinds = {mount["Type"] for mount in inspect(created(relay)[0])["Mounts"]}
        assert "No space left" in run.communicate("\n", timeout=20)[1]
    assert "volume" not in kinds


def test_first_runs_at_once_import_the_bare_image_once(once):
    """The relay plays an engine that lacks the image, since other tests are using the real one."""
    once.run("--", "true", check=True)
    with relay_for(once) as relay:

        def accept_import(request, client):
            relay.rules.clear()
            answer(200, b'{"status":"sha256:0"}\n')(request, client)

        relay.on(r"POST \S*/images/create\?fromSrc", accept_import)
        relay.on(rf"{CREATE}|GET \S*/images/cordon-bare", answer(404, {"message": "No such image"}))
        with ThreadPoolExecutor(3) as pool:
            assert list(pool.map(lambda _: once.run("--", "true").returncode, range(3))) == [0, 0, 0]
    assert len(relay.seen(r"POST \S*/images/create")) == 1


def test_a_missing_image_is_pulled_with_stored_credentials_and_only_its_one_tag(once, remote):
    arguments = ["--image", remote.repository, "-c", "echo $TAG"]
    for config in [{}, stored_login(remote.host, "wrong")]:
        configure(once, config)
        refused = once.report(*arguments)
        assert (refused["error"]["code"], refused["attempts"]) == ("denied", 1)
        assert "docker login" in refused["error"]["hint"]

    configure(once, stored_login(f"https://{remote.host}/v2/"))
    with relay_for(once) as relay:
        assert once.report("--pull=never", *arguments)["error"]["code"] == "not_found"
        assert [once.run(*arguments).stdout for _ in range(2)] == ["latest\n"] * 2
        assert len(relay.seen(PULL)) == 1
        once.run("--pull=always", *arguments, check=True)
        assert len(relay.seen(PULL)) == 2
    assert tags_of(remote.repository) == ["latest"]

    absent = once.report("--image", f"{remote.repository}:absent", "--", "true")
    assert (absent["error"]["code"], absent["attempts"]) == ("not_found", 1)


def test_docker_auth_config_outranks_the_file_for_the_registries_that_it_names(once, remote):
    def pull(given):
        arguments = ["--pull=always", "--image", remote.repository, "-c", "echo $TAG"]
        return once.run(*arguments, env={"DOCKER_AUTH_CONFIG": given})

    configure(once, stored_login(remote.host, "wrong") | {"credsStore": "absent"})
    assert pull(json.dumps(stored_login(remote.host))).stdout == "latest\n"
    configure(once, stored_login(remote.host))
    assert pull(json.dumps(stored_login("other.test", "wrong"))).stdout == "latest\n"
    assert "DOCKER_AUTH_CONFIG is not a JSON object" in pull("{").stderr


def test_credential_helpers_are_asked_but_never_one_in_the_workspace(once, remote):
    reply = once.write(once.root / "reply", json.dumps({"Username": USERNAME, "Secret": PASSWORD}))
    script = f'#!/bin/sh\necho "$1 $(cat) $(pwd)" > {once.root}/asked\ncat {reply}\n'
    planted = once.write("bin/docker-credential-test", script, 0o755)
    links = once.folder(once.root / "links")
    (links / planted.name).symlink_to(planted)
    wrapped = once.write(once.root / "wrapped" / planted.name, f"#!{planted}\n", 0o755)
    arguments = ["--pull=always", "--image", f"{remote.repository}:other", "-c", "echo $TAG"]

    configure(once, {"credsStore": "test"})
    done = once.run(*arguments, env={"PATH": f"{planted.parent}:bin:{links}:{wrapped.parent}:{SYSTEM_PATH}"})
    assert done.returncode == 125
    assert "docker-credential-test is not on PATH outside the workspace" in done.stderr
    assert not (once.root / "asked").exists()

    installed = once.write(once.root / "tools" / planted.name, script, 0o755)
    for config in [{"credsStore": "test"}, {"credsStore": "absent", "credHelpers": {remote.host: "test"}}]:
        configure(once, config)
        assert once.run(*arguments, env={"PATH": f"{installed.parent}:{SYSTEM_PATH}"}).stdout == "other\n"
        assert (once.root / "asked").read_text() == f"get {remote.host} /\n"


def test_a_pull_that_fails_midway_gives_the_engines_reason(once):
    events = b'{"status":"Downloading","id":"a","progressDetail":{"current":1,"total":2}}\r\n{"error":"disk is full"}'
    with relay_for(once) as relay:
        relay.on(PULL, answer(200, events))
        done = once.run("--image", "registry.test/cordon-absent", "--", "true")
    assert done.returncode == 125
    assert "disk is full" in done.stderr


def test_a_pull_shows_its_progress_only_on_a_terminal(once):
    events = [
        {"status": "Downloading", "id": layer, "progressDetail": {"current": done << 20, "total": 2 << 20}}
        for layer, done in [("a", 1), ("b", 1), ("a", 2), ("b", 2)]
    ]
    arguments = ["--image", "registry.test/cordon-absent", "--", "true"]
    screen, terminal = os.openpty()
    with relay_for(once) as relay, open(screen, "rb", buffering=0) as shown, open(terminal, "wb") as stderr:
        relay.on(PULL, answer(200, "".join(json.dumps(event) + "\r\n" for event in events).encode()))
        assert "MiB" not in once.run(*arguments).stderr
        once.run(*arguments, stderr=stderr, env={"TERM": "xterm"})
        drawn = shown.read(4096)
    assert all(f"{done}.0 MiB".encode() in drawn for done in [1, 2, 3, 4])
