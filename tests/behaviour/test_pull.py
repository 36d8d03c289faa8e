"""Pulling into cordon's own store: authentication, redirects, retries and bad images, from a scripted registry."""

import base64
import json
import random
import select
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import parse_qs, urlsplit

import pytest

from support import images
from support.leftovers import eventually
from support.registry import ScriptedRegistry
from support.runner import SYSTEM_PATH
from support.servers import NAMES

LOGIN = base64.b64encode('tester:p:ss "wörd"'.encode()).decode()
NOISE = random.Random(1).randbytes(300_000)
LAYERS = [images.layer(images.file("noise", NOISE)), images.layer(images.file("note", "hello"))]
HERE = {"os": "linux", "architecture": images.ARCHITECTURE}
ELSEWHERE = {"os": "linux", "architecture": "s390x"}


@pytest.fixture
def client(make_cordon, user):
    """Has no engine in reach."""
    made = make_cordon(user, "native")
    made.env["DOCKER_HOST"] = f"unix://{made.root}/absent.sock"
    return made


as_one_user = pytest.mark.parametrize("user", ["ordinary"], indirect=True)


@pytest.fixture
def registry():
    with ScriptedRegistry() as server:
        server.name = f"{server.host}/team/task"
        server.manifest = server.add(LAYERS)
        server.noise = server.manifest["layers"][0]["digest"]
        yield server


def stored(client, name):
    return [path.read_bytes() for path in client.state.glob(f"images/layers/*/files/{name}")]


def ids(client):
    return [image["id"] for image in json.loads(client("image", "ls", "--json", check=True).stdout)]


def pull(client, name, **options):
    client("image", "pull", name, check=True, **options)
    assert (stored(client, "noise"), stored(client, "note")) == ([NOISE], [b"hello"])


def refusal(client, name, **options):
    done = client("image", "pull", name, **options)
    assert done.returncode == 125, done.stderr
    assert ids(client) == [] and [*client.state.glob("images/layers/*"), *client.state.glob("images/work/*")] == []
    return done.stderr


def log_in(client, config):
    client.write(client.home / ".docker/config.json", json.dumps(config))


def times(count, action):
    left = iter(range(count))
    return lambda request: next(left, None) is not None and action(request)


def redirect(base):
    return lambda request: request.reply(307, b"moved", {"Location": base + request.path})


def require_token(registry, accepts, realm=None):
    """Gives the list of tokens that are valid."""
    tokens = []
    challenge = f'Bearer realm="{realm or f"http://{registry.host}"}/token",service="a b"'

    def issue(request):
        if not accepts(request):
            return request.reply(401, {"details": "wrong password"})
        tokens.append(f"t{len(registry.requests)}")
        return request.reply(200, {"access_token" if request.body else "token": tokens[-1]})

    def check(request):
        is_valid = request.headers["Authorization"] in [f"Bearer {token}" for token in tokens]
        return not is_valid and request.reply(401, {}, {"WWW-Authenticate": challenge})

    registry.on("^/token", issue)
    registry.on("^/v2/", check)
    return tokens


@as_one_user
@pytest.mark.parametrize("compression", ["gzip", "zstd", None])
def test_an_image_is_pulled_by_digest_and_shared_layers_only_once(client, registry, compression):
    first = registry.add(LAYERS, compression=compression)
    pull(client, f"{registry.name}@{registry.tag(first)['digest']}")
    second = registry.add([*LAYERS, images.layer(images.file("more")), LAYERS[1]], compression=compression)
    pull(client, registry.name)
    assert sorted(ids(client)) == sorted(each["config"]["digest"] for each in [first, second])
    assert [len(registry.seen(layer["digest"])) for layer in second["layers"]] == [1, 1, 1, 1]


@as_one_user
def test_layers_arrive_side_by_side(client, registry):
    both = threading.Barrier(2, timeout=30)
    for layer in registry.manifest["layers"]:
        registry.on(layer["digest"], lambda _: both.wait() is None)
    pull(client, registry.name)
    assert not both.broken


@as_one_user
def test_an_index_gives_this_machines_image(client, registry):
    other = registry.tag(registry.add([images.layer(images.file("note", "wrong"))]))
    wrong = [other | {"platform": each} for each in [ELSEWHERE, HERE | {"os": "windows"}]]
    registry.tag({"schemaVersion": 2, "manifests": wrong})
    assert f"no image for linux/{images.ARCHITECTURE}, only for linux/s390x, windows/" in refusal(client, registry.name)

    entries = [
        *wrong,
        other | {"platform": HERE | {"variant": "v9"}},
        registry.tag(registry.manifest) | {"platform": HERE},
    ]
    registry.tag({"schemaVersion": 2, "manifests": [registry.tag({"schemaVersion": 2, "manifests": entries})]})
    pull(client, registry.name)


def change_layer(**members):
    return lambda registry: registry.tag(
        registry.manifest | {"layers": [each | members for each in registry.manifest["layers"]]}
    )


def change_size(by):
    def change(registry):
        registry.manifest["layers"][0]["size"] += by
        registry.tag(registry.manifest)

    return change


def change_blob(choose, change):
    def apply(registry):
        digest = choose(registry.manifest)["digest"]
        registry.content[digest] = change(registry.content[digest])

    return apply


def nest_indexes(registry):
    entry = registry.tag(registry.manifest)
    for _ in range(5):
        entry = registry.tag({"schemaVersion": 2, "manifests": [entry]})


BAD_IMAGES = {
    "is for linux/s390x": lambda registry: registry.add(LAYERS, architecture="s390x"),
    "129 layers, and the limit is 128": lambda registry: registry.add(LAYERS[1:] * 129),
    "lists 2 layers, and its configuration 0": lambda registry: registry.add(LAYERS, rootfs={}),
    "digest when unpacked": lambda registry: registry.add(LAYERS[:1], rootfs={"diff_ids": [images.digest(b"")]}),
    # Byte 4 of gzip is a time stamp, so only the digest can tell.
    "digest": change_blob(lambda manifest: manifest["layers"][0], lambda old: old[:4] + b"x" + old[5:]),
    "has the digest": change_blob(lambda manifest: manifest["config"], lambda old: old.replace(b"linux", b"Linux")),
    "more than its size": change_size(-1),
    "and should be": change_size(1),
    "not a SHA-256 digest": change_layer(digest="sha256:../../../x"),
    "size of a layer": change_layer(size=-1),
    "encrypted": change_layer(mediaType=f"{images.LAYER_TYPE}+gzip+encrypted"),
    "nested more than 4": nest_indexes,
    "schema 1": lambda registry: registry.tag({"schemaVersion": 1}),
    "not a container image": lambda registry: registry.tag(registry.manifest | {"config": {"mediaType": "a/chart"}}),
    "manifest is malformed": lambda registry: registry.content.update(latest=b"<html>"),
    "more than the 4194304 bytes": lambda registry: registry.content.update(latest=bytes(5 << 20)),
    "404: manifest unknown": lambda registry: registry.content.clear(),
}


@as_one_user
@pytest.mark.parametrize("cause", BAD_IMAGES)
def test_a_bad_image_is_refused_with_its_cause_and_no_retry(client, registry, cause):
    BAD_IMAGES[cause](registry)
    assert cause in refusal(client, registry.name)
    assert len({request.path for request in registry.requests}) == len(registry.requests)


@as_one_user
def test_a_name_with_a_digest_gives_only_that_image(client, registry):
    pinned = images.digest(b"another image")
    registry.content[pinned] = registry.content["latest"]
    assert "has the digest" in refusal(client, f"{registry.name}@{pinned}")
    assert "not a SHA-256 digest" in refusal(client, f"{registry.name}@latest")


@as_one_user
def test_a_token_is_fetched_with_the_stored_login_and_renewed_when_it_expires(client, registry):
    registry.on(registry.noise, times(1, lambda _: tokens.clear()))
    tokens = require_token(registry, lambda request: request.headers["Authorization"] == f"Basic {LOGIN}")
    message = refusal(client, registry.name)
    assert "401: wrong password" in message and "docker login" in message

    registry.requests.clear()
    log_in(client, {"auths": {registry.host: {"auth": LOGIN}}})
    pull(client, registry.name)
    queries = [parse_qs(urlsplit(request.path).query) for request in registry.seen("^/token")]
    assert queries == 2 * [{"scope": ["repository:team/task:pull"], "service": ["a b"]}]


@as_one_user
def test_a_credential_helper_may_give_an_identity_token(client, registry):
    require_token(registry, lambda request: parse_qs(request.body).get("refresh_token") == ["a&b"])
    log_in(client, {"credHelpers": {registry.host: "test"}})
    assert "docker-credential-test is not on PATH" in refusal(client, registry.name)
    answer = json.dumps({"Username": "<token>", "Secret": "a&b"})
    helper = client.write(client.home / "bin/docker-credential-test", f"#!/bin/sh\necho '{answer}'\n", 0o755)
    pull(client, registry.name, env={"PATH": f"{helper.parent}:{SYSTEM_PATH}"})


@as_one_user
def test_a_public_image_needs_no_helper_and_a_run_starts_none_from_its_workspace(client, registry):
    require_token(registry, lambda _: True)
    registry.add([images.busybox_layer()])
    log_in(client, {"credsStore": "test"})
    mark = client.home / "helper-ran"
    helper = client.write("bin/docker-credential-test", f"#!/bin/sh\ntouch {mark}\n", 0o755)
    env = {"PATH": f"{helper.parent}:{SYSTEM_PATH}"}
    client.run("--image", registry.name, "--", "true", env=env, check=True)
    assert not mark.exists()
    client.run("--image", registry.name, "--pull=always", "--", "true", env=env, cwd=client.folder("sub"), check=True)
    assert mark.exists()


@as_one_user
def test_a_token_cannot_add_a_header(client, registry):
    registry.on("^/token", lambda request: request.reply(200, {"token": "a\r\nX-Added: 1"}))
    require_token(registry, lambda _: True)
    assert "no usable token" in refusal(client, registry.name)


@as_one_user
def test_credentials_follow_a_redirect_only_within_the_registry(client, registry):
    log_in(client, {"auths": {registry.host: {"auth": LOGIN}}})
    with ScriptedRegistry() as storage:
        storage.content = registry.content
        challenge = {"WWW-Authenticate": 'Basic realm="x"'}
        registry.on("", lambda request: not request.headers["Authorization"] and request.reply(401, {}, challenge))
        registry.on("^/v2/", redirect("/moved"))
        registry.on("^/moved/.*/blobs/", redirect(f"http://{storage.host}"))

        # The storage may not ask for them either.
        asking = {"WWW-Authenticate": f'Bearer realm="http://{storage.host}/token"'}
        storage.on("", times(1, lambda request: request.reply(401, {}, asking)))
        assert "answered 401" in refusal(client, registry.name)
        pull(client, registry.name)
    assert {request.headers["Authorization"] for request in registry.seen("^/moved")} == {f"Basic {LOGIN}"}
    assert [request.headers["Authorization"] for request in storage.requests] == 4 * [None]


@as_one_user
def test_endless_redirects_end(client, registry):
    registry.on("", redirect(""))
    assert "redirected more than 10 times" in refusal(client, registry.name)


@pytest.fixture
def remote_registry(client, authority):
    """A registry with a name and a certificate, behind a proxy that refuses every other request."""
    with ScriptedRegistry(authority.context()) as server, ScriptedRegistry() as proxy:

        def tunnel(request):
            request.send_response(200)
            request.end_headers()
            with socket.create_connection(server.server_address) as upstream:
                peer_of = {upstream: request.connection, request.connection: upstream}
                while (ready := select.select(peer_of, [], [], 30)[0]) and (chunk := ready[0].recv(1 << 16)):
                    peer_of[ready[0]].sendall(chunk)
            request.close_connection = True
            return True

        proxy.on(f"^{NAMES[0]}:443$", tunnel)
        server.add(LAYERS)
        server.name, server.proxy = f"{NAMES[0]}/task", proxy
        client.env |= {"ALL_PROXY": f"http://{proxy.host}", "HTTPS_PROXY": f"http://{proxy.host}"}
        client.env["SSL_CERT_FILE"] = authority.path
        yield server


@as_one_user
def test_the_callers_proxy_and_cas_apply(client, remote_registry):
    assert "SSL_CERT_FILE" in refusal(client, remote_registry.name, env={"SSL_CERT_FILE": None})
    pull(client, remote_registry.name)

    remote_registry.proxy.requests.clear()
    on_loopback = f"{remote_registry.host}/task"
    pull(client, on_loopback)
    assert "is not trusted" in client("image", "pull", on_loopback, env={"SSL_CERT_FILE": None}).stderr
    assert remote_registry.proxy.requests == []


@as_one_user
def test_a_remote_registry_cannot_lead_to_plain_http_or_to_this_machine(client, remote_registry, registry):
    for target, cause in [
        (f"http://{NAMES[0]}", "only loopback is reached without HTTPS"),
        (f"ftp://{NAMES[0]}", "only loopback is reached without HTTPS"),
        (f"http://{registry.host}", "which is this machine"),
    ]:
        remote_registry.rules = [("", redirect(target))]
        assert cause in refusal(client, remote_registry.name)
        remote_registry.rules = []
        require_token(remote_registry, lambda _: True, realm=target)
        assert cause in refusal(client, remote_registry.name)
    assert registry.requests == []
    assert {request.path for request in remote_registry.proxy.requests} == {f"{NAMES[0]}:443"}


@as_one_user
def test_a_busy_registry_is_asked_again_no_sooner_than_it_says(client, registry):
    registry.on("manifests", times(1, lambda request: request.reply(429, {}, {"Retry-After": 3600})))
    assert "try again in 3600 seconds" in refusal(client, registry.name)

    asked_at = []
    registry.on("manifests", lambda _: asked_at.append(time.monotonic()))
    registry.on("manifests", times(1, lambda request: request.reply(429, {}, {"Retry-After": 1})))
    registry.on(registry.noise, times(1, lambda request: request.reply(503, b"<html>" * 20_000)))
    pull(client, registry.name)
    assert asked_at[1] - asked_at[0] >= 1


@as_one_user
def test_retries_end(client, registry):
    registry.on(registry.noise, lambda request: request.reply(502))
    assert "answered 502" in refusal(client, registry.name)
    assert len(registry.seen(registry.noise)) == 5


@as_one_user
@pytest.mark.parametrize("ranges", [True, False])
def test_a_cut_transfer_resumes(client, registry, ranges):
    registry.on("manifests", times(1, lambda request: request.serve(cut_after=10)))
    registry.on(registry.noise, times(2, lambda request: request.serve(ranges=ranges, cut_after=100_000)))
    registry.on(registry.noise, lambda request: request.serve(ranges=ranges))
    pull(client, registry.name)
    asked = [request.headers["Range"] for request in registry.seen(registry.noise)]
    assert asked == [None, "bytes=100000-", "bytes=200000-" if ranges else "bytes=100000-"]


def test_a_killed_pull_leaves_nothing_that_looks_whole(client, registry):
    has_gone = threading.Event()

    def stall(request):
        request.serve(cut_after=200_000)
        request.rfile.read(1)
        has_gone.set()
        return True

    registry.on(registry.noise, times(1, stall))
    with client.spawn(*client.argv("image", "pull", registry.name)) as puller:
        try:
            assert eventually(
                lambda: list(client.state.glob("images/work/*/*/files/note")) and registry.seen(registry.noise)
            )
        finally:
            puller.kill()
    assert has_gone.wait(30)
    assert (ids(client), list(client.state.glob("images/layers/*"))) == ([], [])
    pull(client, registry.name)
    assert list(client.state.glob("images/work/*")) == []


@as_one_user
def test_fifty_runs_pull_a_missing_image_once(client, registry):
    registry.add([images.busybox_layer(images.file("note", "hello"))])
    with ThreadPoolExecutor(50) as pool:
        runs = list(pool.map(lambda _: client.run("--image", registry.name, "--", "cat", "/note"), range(50)))
    assert {(run.stdout, run.returncode) for run in runs} == {("hello", 0)}, [run.stderr for run in runs]
    assert (len(registry.seen("manifests")), len(registry.seen("blobs"))) == (1, 2)
