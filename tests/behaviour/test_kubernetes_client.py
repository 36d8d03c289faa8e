"""The Kubernetes client, driven by tests/programs/kube_client.c: against a mock API server, and against the cluster."""

import base64
import contextlib
import datetime
import json
import random
import select
import socket
import ssl
import struct
import subprocess
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from support.leftovers import eventually
from support.runner import BUILD, REPOSITORY, unavailable
from support.servers import Authority

API = "client.authentication.k8s.io/v1"
ACCOUNT = "/var/run/secrets/kubernetes.io/serviceaccount"


def frame(first, payload):
    return bytes([first, len(payload)]) + payload


class Handler(BaseHTTPRequestHandler):
    """Says who asked, after the refusals that the test has queued."""

    protocol_version = "HTTP/1.1"

    def log_message(self, *_):
        pass

    def reply(self, status, body, headers=None):
        self.send_response(status)
        for name, value in ({"Content-Length": len(body)} | (headers or {})).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def do_GET(self):
        self.server.times.append(time.monotonic())
        if self.server.refusals:
            status, headers = self.server.refusals.pop(0)
            self.reply(status, b'{"message": "not now"}', headers)
        elif "/exec?" in self.path:
            self.wfile.write(b"HTTP/1.1 101 Switching Protocols\r\n\r\n" + self.server.frames[0])
            for more in self.server.frames[1:]:
                head, mask = self.rfile.read(2), self.rfile.read(4)
                payload = bytes(byte ^ mask[i % 4] for i, byte in enumerate(self.rfile.read(head[1] & 0x7F)))
                self.server.received.append((head[0], payload))
                self.wfile.write(more)
            self.close_connection = True
        elif self.path == "/large":
            self.reply(200, b" " * (33 << 20))
        else:
            subject = (self.connection.getpeercert() or {"subject": [[["", None]]]})["subject"][0][0][1]
            token = self.headers.get("Authorization", "").removeprefix("Bearer ")
            seen = {"token": token, "subject": subject, "path": self.path, "headers": self.headers.items()}
            self.reply(200, json.dumps(seen).encode())

    def do_CONNECT(self):
        self.server.received.append(self.path)
        with socket.create_connection(("127.0.0.1", int(self.path.rpartition(":")[2]))) as far:
            self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            other = {far: self.connection, self.connection: far}
            while (ready := select.select(list(other), [], [], 30)[0]) and (data := ready[0].recv(65536)):
                other[ready[0]].sendall(data)
        self.close_connection = True


@contextlib.contextmanager
def serving(context=None):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.times, server.refusals, server.received = [], [], []
        server.handle_error = lambda *_: None
        if context:
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.005], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    path = tmp_path_factory.mktemp("kube") / "kube_client"
    sources = [REPOSITORY / "tests/programs/kube_client.c", BUILD / "objects/internal.a", "-ljson-c"]
    includes = [f"-I{REPOSITORY}/include", f"-I{REPOSITORY}/src"]
    subprocess.run(["cc", "-D_GNU_SOURCE", *includes, *sources, "-o", path], check=True)
    return path


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    """The server's certificate, whose subject is "mock", also serves as a client's."""
    return Authority(tmp_path_factory.mktemp("keys"), ["api.test"])


@pytest.fixture
def api(keys):
    context = keys.context()
    context.verify_mode = ssl.CERT_OPTIONAL
    context.load_verify_locations(keys.path)
    with serving(context) as server:
        yield server


class Client:
    def __init__(self, program, root, api, keys):
        self.program, self.root, self.api, self.keys = program, root, api, keys
        self.env = {"HOME": str(root), "PATH": "/usr/bin:/bin"}
        self.cluster = {"server": f"https://127.0.0.1:{api.server_port}", "certificate-authority": str(keys.path)}
        self.launcher = []

    def write(self, name, content):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        path.chmod(0o700)
        return path

    def configure(self, user, cluster=None, name=".kube/config"):
        config = {
            "current-context": "one",
            "contexts": [{"name": "one", "context": {"cluster": "c", "user": "u"}}],
            "clusters": [{"name": "c", "cluster": self.cluster | (cluster or {})}],
            "users": [{"name": "u", "user": user}],
        }
        return self.write(name, json.dumps(config))

    def argv(self, *words, context="", namespace=""):
        return [*self.launcher, self.program, self.root / "workspace", context, namespace, *words]

    def run(self, *words, data=b"", **choice):
        argv = self.argv(*words, **choice)
        return subprocess.run(argv, input=data, env=self.env, cwd=self.root, capture_output=True, check=False)

    def get(self, path="/who", **choice):
        done = self.run("call", data=f"GET {path}\n".encode(), **choice)
        assert done.stdout, done.stderr
        return json.loads(done.stdout)

    @contextlib.contextmanager
    def session(self):
        """Gives a function that makes one more call in the same process, and returns the token that was sent."""
        with subprocess.Popen(self.argv("call"), env=self.env, stdin=-1, stdout=-1, text=True) as process:

            def token():
                print("GET /who", file=process.stdin, flush=True)
                return json.loads(process.stdout.readline())["reply"]["token"]

            yield token

    def plugin(self, status, name="bin/login"):
        """It counts its runs in $n."""
        answer = json.dumps(json.dumps({"apiVersion": API, "kind": "ExecCredential", "status": status}))
        runs = self.root / "runs"
        script = f'echo "$1 $REGION $KUBERNETES_EXEC_INFO" >>{runs}; n=$(wc -l <{runs}); printf %s {answer}'
        self.write(name, f"#!/bin/sh\n{script}\n")
        return {"apiVersion": API, "command": f"../{name}"}


@pytest.fixture
def client(program, tmp_path, api, keys):
    (tmp_path / "workspace").mkdir()
    return Client(program, tmp_path, api, keys)


def encoded(path):
    return base64.b64encode(path.read_bytes()).decode()


def test_certificates_work_inline_and_from_files_beside_the_kubeconfig(client, keys):
    certificate, key = keys.folder / "server.pem", keys.folder / "server.key"
    inline = {"client-certificate-data": encoded(certificate), "client-key-data": encoded(key)}
    client.configure(inline, {"certificate-authority": None, "certificate-authority-data": encoded(keys.path)})
    assert client.get()["reply"]["subject"] == "mock"
    client.write(".kube/my keys/me.crt", b"\xef\xbb\xbf" + certificate.read_bytes().replace(b"\n", b"\r\n"))
    client.write(".kube/me.key", key.read_bytes())
    client.configure({"client-certificate": "my keys/me.crt", "client-key": "me.key"})
    assert client.get()["reply"]["subject"] == "mock"
    client.write(".kube/me.key", (keys.folder / "ca.key").read_bytes())
    assert "client certificate of the context 'one' cannot be used" in client.get()["error"]


def test_a_server_that_is_not_the_clusters_gets_no_token(client, api):
    for cluster in [{"certificate-authority": None}, {"tls-server-name": "other.test"}]:
        client.configure({"token": "t"}, cluster)
        refused = client.get()
        assert "is not trusted" in refused["error"]
        assert not refused["retryable"]
    assert api.times == []
    client.configure({"token": "t"}, {"certificate-authority": None, "insecure-skip-tls-verify": True})
    assert client.get()["reply"]["token"] == "t"


def test_tls_server_name_a_proxy_a_path_and_impersonation(client, api):
    address = f"localhost:{api.server_port}"
    with serving() as proxy:
        cluster = {"server": f"https://{address}/k8s/c-1/", "proxy-url": f"http://127.0.0.1:{proxy.server_port}"}
        client.configure({"token": "t"}, cluster)
        assert "is not trusted" in client.get()["error"]
        user = {"token": "t", "as": "ci", "as-groups": ["a", "b"], "as-user-extra": {"x.test/y": ["z"]}}
        client.configure(user, cluster | {"tls-server-name": "api.test"})
        reply = client.get()["reply"]
        api.frames = [frame(0x82, b"\1through")]
        assert client.run("exec", "pod", "c", "true").stdout == b"through"
    assert proxy.received == [address] * 3
    assert reply["path"] == "/k8s/c-1/who"
    assert ["Host", address] in reply["headers"]
    sent = {f"{name}={value}".removeprefix("Impersonate-") for name, value in reply["headers"]}
    assert {"User=ci", "Group=a", "Group=b", "Extra-x.test%2Fy=z"} <= sent


FIRST = """\
# Mine
current-context: 2024
contexts:
- name: 2024
  context: &usual {cluster: c, user: u, namespace: team}
- name: other
  context:
    <<: *usual
    user: v
    namespace: ""
users:
- name: u
  user:
    token: first
- name: v
  user: {token: "second"}
"""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_of_several_files_the_first_with_an_entry_wins(client, encoding):
    client.write("a.yaml", FIRST.replace("\n", "\r\n").encode(encoding))
    client.write("empty", "")
    client.configure({"token": "shadowed"}, name="b/config")
    client.env["KUBECONFIG"] = "missing::/dev/null:empty:a.yaml:b/config"
    choices = [{}, {"context": "other"}, {"context": "one", "namespace": "mine"}]
    seen = [(got["reply"]["token"], got["namespace"]) for got in (client.get(**choice) for choice in choices)]
    assert seen == [("first", "team"), ("second", "default"), ("first", "mine")]


def test_a_mistake_in_the_configuration_is_named(client, api):
    assert "there is no kubeconfig at ~/.kube/config" in client.get()["error"]
    for user, cluster, words in [
        ({"token": "a\r\nX: b"}, {}, "line break"),
        ({"as": "a\nX: b"}, {}, "line break"),
        ({"tokenFile": "gone"}, {}, ".kube/gone"),
        ({"client-certificate-data": "%%"}, {}, "client-certificate-data in"),
        ({"auth-provider": {"name": "oidc"}}, {}, "auth-provider"),
        ({}, {"server": "ftp://127.0.0.1"}, "not an HTTP or HTTPS address"),
        ({}, {"insecure-skip-tls-verify": True}, "both a certificate authority and"),
    ]:
        client.configure(user, cluster)
        assert words in client.get()["error"]
    client.configure({})
    assert "has the context 'nope'" in client.get(context="nope")["error"]
    assert "not the name of a namespace" in client.get(namespace="a/../b")["error"]
    client.write(".kube/config", "users:\n- name: a\n\tuser: {}\n")
    assert ".kube/config: line 3" in client.get()["error"]
    assert api.times == []


def test_a_token_file_is_read_again_when_it_rotates(client):
    client.configure({"tokenFile": "token"})
    path = client.write(".kube/token", "one\n")
    with client.session() as token:
        assert token() == "one"
        path.write_text("two")
        assert token() == "two"
        path.unlink()
        assert token() == "two"


def test_in_a_pod_the_service_account_is_used(client, api, keys):
    # Not bubblewrap: it remounts every mount, and fails when another test's container goes meanwhile.
    mounts = f'mount -t tmpfs tmpfs /run && mkdir -p {ACCOUNT} && mount --bind account {ACCOUNT} && exec "$@"'
    client.launcher = ["unshare", "--mount", "--map-root-user", "sh", "-c", mounts, "-"]
    client.env |= {"KUBERNETES_SERVICE_HOST": "127.0.0.1", "KUBERNETES_SERVICE_PORT": str(api.server_port)}
    client.write("account/ca.crt", keys.path.read_bytes())
    client.write("account/namespace", "home")
    if client.run("yaml").returncode:
        unavailable("no mount namespace can be made here")
    assert "automountServiceAccountToken" in client.get()["hint"]
    client.write("account/token", "mounted")
    got = client.get()
    assert (got["reply"]["token"], got["namespace"]) == ("mounted", "home")
    client.configure({"token": "chosen"})
    assert client.get()["reply"]["token"] == "chosen"


@pytest.mark.parametrize(("minutes", "zone"), [(30, -8), (30, 0), (-30, 8)])
def test_a_plugin_runs_again_only_when_its_token_expires_or_is_refused(client, api, minutes, zone):
    until = datetime.datetime.now(datetime.timezone(datetime.timedelta(hours=zone))) + datetime.timedelta(
        0, minutes * 60
    )
    plugin = client.plugin({"token": "run-$n", "expirationTimestamp": until.isoformat().replace("+00:00", "Z")})
    more = {"args": ["two words"], "env": [{"name": "REGION", "value": "north"}], "provideClusterInfo": True}
    client.configure({"exec": plugin | more})
    with client.session() as token:
        tokens = [token(), token()]
        api.refusals = [(401, {})]
        tokens.append(token())
    assert tokens == (["run-1", "run-1", "run-2"] if minutes > 0 else ["run-1", "run-2", "run-4"])
    first = (client.root / "runs").read_text().splitlines()[0]
    assert json.loads(first.removeprefix("two words north "))["spec"]["cluster"]["server"] == client.cluster["server"]


def test_a_plugin_may_give_a_certificate_and_its_failures_are_named(client, keys):
    pems = [(keys.folder / name).read_text() for name in ["server.pem", "server.key"]]
    plugin = client.plugin({"clientCertificateData": pems[0], "clientKeyData": pems[1]})
    client.configure({"exec": plugin})
    assert client.get()["reply"]["subject"] == "mock"
    for script, words in [
        ("echo the login has expired >&2; exit 1", "failed: the login has expired"),
        ("echo s3cret", "printed no ExecCredential"),
        ("head -c 2000000 /dev/zero", "wrote more than 1 MiB"),
    ]:
        client.write("bin/login", f"#!/bin/sh\n{script}\n")
        assert client.get()["error"].endswith(words)
    client.configure({"exec": plugin | {"command": "absent-login", "installHint": "ask for it"}})
    assert client.get()["hint"] == "ask for it"


def test_no_plugin_runs_from_the_workspace(client):
    inside = client.plugin({"token": "t"}, "workspace/login")
    client.env["PATH"] = f"{client.root}/workspace:/usr/bin:/bin"
    for plugin in [inside, inside | {"command": "sh", "args": ["workspace/login"]}]:
        client.configure({"exec": plugin})
        assert "files that commands can change" in client.get()["error"]
    assert not (client.root / "runs").exists()
    client.plugin({"token": "t"})
    client.configure({"exec": inside | {"command": "sh", "args": ["bin/login"]}})
    assert client.get()["reply"]["token"] == "t"


def test_a_plugin_does_not_start_in_the_workspace(client):
    plugin = client.plugin({"token": "$(pwd)"})
    client.configure({"exec": plugin})
    for folder, expected in [(client.root, str(client.root)), (client.root / "workspace", "/")]:
        done = subprocess.check_output(client.argv("call"), input=b"GET /\n", env=client.env, cwd=folder)
        assert json.loads(done)["reply"]["token"] == expected


def test_a_kubeconfig_in_the_workspace_needs_trust(client, api):
    path = client.configure({"tokenFile": "token"}, name="workspace/cluster.yaml")
    path.write_text("# Ours\n" + "".join(f"{k}: {json.dumps(v)}\n" for k, v in json.loads(path.read_text()).items()))
    token = client.write("workspace/token", "t")
    client.env["KUBECONFIG"] = str(path)
    assert client.get()["hint"].endswith(f"cordon trust {path}")
    assert api.times == []
    subprocess.run([BUILD / "bin/cordon", "trust", path], env=client.env, check=True)
    assert client.get()["reply"]["token"] == "t"
    token.unlink()
    token.symlink_to(client.write("private", "not for the cluster"))
    assert "link" in client.get()["error"]
    path.write_text(path.read_text() + "preferences: {}\n")
    assert "has changed since it was trusted" in client.get()["error"]
    assert len(api.times) == 1


def credentials_seen(cordon, path):
    cordon.write("keys/me.txt", "token-in-a-file")
    cordon.write("notes.txt", "plain")
    return cordon.run("--", "cat", path, "keys/me.txt", "notes.txt").stdout


def test_a_trusted_kubeconfig_and_its_keys_are_hidden_from_the_command(plain):
    path = plain.write("cluster.yaml", "users:\n- name: u\n  user: {token: inline, tokenFile: keys/me.txt}\n")
    plain.env["KUBECONFIG"] = "cluster.yaml"
    assert credentials_seen(plain, path.name) == path.read_text() + "token-in-a-fileplain"
    plain("trust", path, check=True)
    assert credentials_seen(plain, path.name) == "plain"


def test_429_is_waited_out_unless_the_wait_is_too_long(client, api):
    client.configure({"token": "t"})
    api.refusals = [(429, {"Retry-After": "3000"})]
    refused = client.get()
    assert (refused["retryable"], len(api.times)) == (True, 1)
    assert "429: not now" in refused["error"]
    api.refusals = [(429, {"Retry-After": "2"})]
    assert client.get()["reply"]["token"] == "t"
    assert api.times[2] - api.times[1] >= 2


def test_a_reply_is_bounded_in_size_and_time(client):
    client.configure({"token": "t"})
    assert "over 32 MiB" in client.get("/large")["error"]
    with socket.create_server(("127.0.0.1", 0)) as silent:
        client.configure({}, {"server": f"https://127.0.0.1:{silent.getsockname()[1]}"})
        unanswered = client.get("/?hurry=1")
    assert "does not answer" in unanswered["error"]
    assert unanswered["retryable"]


def test_an_exec_joins_fragments_answers_pings_and_tells_a_cut_from_an_end(client, api):
    client.configure({"token": "t"})
    status = b'\3{"status": "Failure", "details": {"causes": [{"reason": "ExitCode", "message": "9"}]}}'
    start = frame(0x02, b"") + frame(0x00, b"\1a") + frame(0x89, b"there?")
    rest = frame(0x80, b"\2b") + frame(0x82, b"\2oops")
    for ending, expected in [
        (frame(0x82, status) + frame(0x88, struct.pack(">H", 1000)), [True, 9]),
        (b"", [False, 0]),
    ]:
        api.frames = [start, rest + ending]
        done = client.run("exec", "pod", "c", "true")
        got = json.loads(done.stderr)
        assert [done.stdout, got["stderr"], got["has_ended"], got["exit_code"]] == [b"a\2b", "oops", *expected]
    assert api.received == [(0x8A, b"there?")] * 2
    api.refusals = [(403, {})]
    assert "403: not now" in json.loads(client.run("exec", "pod", "c", "true").stdout)["error"]


def test_yaml_has_the_types_that_kubectl_gives_it_and_bounds(client):
    def read(text):
        return json.loads(client.run("yaml", data=text.encode()).stdout)

    typed = read("---\na: [yes, 'yes', 0644, -3, 0.5, 500m, 1.2.3, ~, !!str 7, é]\nb: |\n  x\n---\n")
    assert typed == {"a": [True, "yes", 0o644, -3, 0.5, "500m", "1.2.3", None, "7", "é"], "b": "x\n"}
    laughs = "a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(6))
    towers = "a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(50))
    for text, words in [
        (laughs, "too large"),
        (f"a: &a {'x' * 100_000}\nb: [{'*a, ' * 200}]", "too large"),
        (towers, "nested too deeply"),
        ("a: " + "[" * 5000, "nested too deeply"),
        ("a: &a [*a]", "names no anchor"),
        ("a: 1\n---\nb: 2\n", "more than one document"),
        ("- a\n", "must be a mapping"),
        ("#" * (9 << 20), "over 8 MiB"),
    ]:
        assert words in read(text)["error"]


@pytest.mark.kubernetes_full
def test_a_real_cluster_watches_and_execs(client, cluster, kube_namespace):
    server = {
        "server": f"https://127.0.0.1:{kube_namespace.relay.port}",
        "certificate-authority": str(cluster.authority),
    }
    client.configure({"exec": client.plugin({"token": kube_namespace.token})}, server)
    container = {"name": "c", "image": cluster.busybox, "command": ["sleep", "300"]}
    pod = json.dumps({"metadata": {"name": "cordon-a"}, "spec": {"containers": [container]}})
    assert "error" not in json.loads(
        client.run("call", data=f"POST {kube_namespace.path}/pods {pod}\n".encode()).stdout
    )
    eventually(lambda: kube_namespace.pods()[0]["status"]["phase"] == "Running", 90)
    watch = f"{kube_namespace.path}/pods?watch=1&resourceVersion=0&hurry=1"
    eventually(lambda: client.get(watch).get("events"), 90)
    data = random.Random(1).randbytes(8 << 20)
    script = f"head -c {len(data)}; echo 'a&b=c' >&2; exit 7"
    done = client.run("exec", "cordon-a", "c", "sh", "-c", script, data=data, namespace=kube_namespace.name)
    ending = json.loads(done.stderr)
    assert (done.stdout == data, ending["stderr"], ending["exit_code"]) == (True, "a&b=c\n", 7)


@pytest.mark.kubernetes_full
def test_the_clusters_token_does_not_travel_to_the_pod(kubernetes):
    path = kubernetes.root / "kube/config"
    config = json.loads(path.read_text())
    token = kubernetes.write("keys/me.txt", config["users"][0]["user"]["token"])
    kubernetes.write("keys/other.txt", "plain")
    config["users"][0]["user"] = {"tokenFile": str(token)}
    path.write_text(json.dumps(config))
    done = kubernetes.run("--", "cat", "keys/me.txt", "keys/other.txt")
    assert done.stdout == "plain", done.stderr
    kubernetes.env["KUBECONFIG"] = kubernetes.write("cluster.json", json.dumps(config))
    assert "cordon trust" in kubernetes.run("--", "true").stderr
    kubernetes("trust", "cluster.json", check=True)
    done = kubernetes.run("--", "cat", "cluster.json", "keys/me.txt", "keys/other.txt")
    assert done.stdout == "plain", done.stderr
    assert token.read_text() == kubernetes.namespace.token
