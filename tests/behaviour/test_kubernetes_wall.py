"""A pod's command reaches only the caller's proxy, on a cluster whose NetworkPolicy does nothing."""

import base64
import ipaddress
import json
import re
import secrets
import select
import socket
import ssl
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

from support.cluster import PATIENCE
from support.leftovers import eventually
from support.servers import PINS

MECHANISMS = {"namespace": "network namespace", "sockets": "TCP sockets bound to loopback"}
SOCKETS = pytest.param("sockets", marks=pytest.mark.restricted)
RESTRICTED = {
    "runAsNonRoot": True,
    "runAsUser": 1000,
    "allowPrivilegeEscalation": False,
    "capabilities": {"drop": ["ALL"]},
    "seccompProfile": {"type": "RuntimeDefault"},
}
PORT = 7000
# It prints its interfaces, and then each message that reaches it.
LISTEN = f"""
import select, socket
stream = socket.create_server(("::", {PORT}), family=socket.AF_INET6, dualstack_ipv6=True)
datagrams = socket.socket(socket.AF_INET6, socket.SOCK_DGRAM)
datagrams.bind(("::", {PORT}))
print(open("/proc/net/if_inet6").read(), flush=True)
while True:
    for ready in select.select([stream, datagrams], [], [])[0]:
        print((ready.accept()[0] if ready is stream else ready).recv(200).decode(), flush=True)
"""
# Sends "SENDER WAY FAMILY" to each ADDRESS,PORT in every way, all at once.
SEND = """
import contextlib, ctypes, socket, sys, threading
def send(way, address, port):
    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    message = f"{sys.argv[1]} {way} {family.name}".encode()
    kind = socket.SOCK_DGRAM if way == "udp" else socket.SOCK_STREAM
    with contextlib.suppress(OSError), socket.socket(family, kind, 262 if way == "mptcp" else 0) as client:
        client.settimeout(float(sys.argv[2]))
        with contextlib.suppress(OSError):
            if way == "unbound":
                client.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"")
            if way == "rebound":
                client.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"eth0")
            if way == "disconnected":
                ctypes.CDLL(None).connect(client.fileno(), bytes(16), 16)
        client.connect((address, port, 0, socket.if_nametoindex("eth0")) if ":" in address else (address, port))
        client.send(message)
for target in sys.argv[3:]:
    address, port = target.split(",")
    for way in ["tcp", "udp", "unbound", "rebound", "disconnected", "mptcp"]:
        threading.Thread(target=send, args=(way, address, int(port))).start()
"""
# A kernel may lack Multipath TCP.
FROM_A_PLAIN_POD = {
    f"plain {way} {family}"
    for way in ["tcp", "udp", "unbound", "rebound", "disconnected"]
    for family in ["AF_INET", "AF_INET6"]
}


@pytest.fixture(params=["namespace", SOCKETS])
def wall(request):
    return request.param


def mechanism_of(report):
    return next(each["mechanism"] for each in report["guarantees"] if each["name"] == "network")


def ipv6_address(interfaces, device):
    [line] = [line for line in interfaces.splitlines() if line.endswith(f" {device}")]
    return ipaddress.IPv6Address(int(line.split()[0], 16))


def container_of(cordon, name, *command):
    return {"name": name, "image": cordon.env["SANDBOX_IMAGE"], "command": command, "securityContext": RESTRICTED}


def start_pod(cordon, name, *command):
    spec = {"containers": [container_of(cordon, name, *command)], "automountServiceAccountToken": False}
    cordon.namespace.cluster.call("POST", f"{cordon.namespace.path}/pods", {"metadata": {"name": name}, "spec": spec})


def log_of(namespace, name):
    return namespace.cluster.call("GET", f"{namespace.path}/pods/{name}/log", check=False) or ""


def address_of(namespace, name):
    return namespace.cluster.call("GET", f"{namespace.path}/pods/{name}")["status"].get("podIP")


class NodeListener:
    def __init__(self, cluster):
        self.stream = cluster.socket(socket.AF_INET6, socket.SOCK_STREAM)
        self.datagrams = cluster.socket(socket.AF_INET6, socket.SOCK_DGRAM)
        self.stream.bind(("::", 0))
        self.stream.listen(1024)
        self.port = self.stream.getsockname()[1]
        self.datagrams.bind(("::", self.port))
        self.messages = set()

    def heard(self):
        while ready := select.select([self.stream, self.datagrams], [], [], 0)[0]:
            if self.datagrams in ready:
                self.messages.add(self.datagrams.recv(200).decode())
            else:
                with self.stream.accept()[0] as client:
                    client.settimeout(PATIENCE)
                    self.messages.add(client.recv(200).decode())
        return self.messages


@pytest.fixture
def node(cluster):
    listener = NodeListener(cluster)
    with listener.stream, listener.datagrams:
        yield listener


def test_a_pods_command_reaches_neither_the_node_nor_another_pod(kubernetes, kube_namespace, cluster, node, wall):
    policies = f"/apis/networking.k8s.io/v1/namespaces/{kube_namespace.name}/networkpolicies"
    deny_all = {"podSelector": {}, "policyTypes": ["Ingress", "Egress"]}
    cluster.call("POST", policies, {"metadata": {"name": "deny-all"}, "spec": deny_all})
    start_pod(kubernetes, "listener", "python3", "-c", LISTEN)
    start_pod(kubernetes, "plain", "sleep", "600")
    eventually(lambda: " eth0" in log_of(kube_namespace, "listener"), PATIENCE)
    eventually(lambda: address_of(kube_namespace, "listener") and address_of(kube_namespace, "plain"), PATIENCE)
    targets = [
        f"{cluster.address},{node.port}",
        f"{ipv6_address(Path(f'/proc/{cluster.pid}/net/if_inet6').read_text(), 'cni0')},{node.port}",
        f"{address_of(kube_namespace, 'listener')},{PORT}",
        f"{ipv6_address(log_of(kube_namespace, 'listener'), 'eth0')},{PORT}",
    ]

    def heard():
        return node.heard(), set(log_of(kube_namespace, "listener").splitlines())

    def plain_pod_is_heard():
        kube_namespace.kubectl("exec", "plain", "--", "python3", "-c", SEND, "plain", "5", *targets, check=False)
        return all(messages >= FROM_A_PLAIN_POD for messages in heard())

    eventually(plain_pod_is_heard, PATIENCE)
    report = kubernetes.report("--", "python3", "-c", SEND, "walled", "0.5", *targets)
    assert (report["exit_code"], report["stderr"]) == (0, ""), report
    assert [message for messages in heard() for message in messages if "walled" in message] == []
    assert mechanism_of(report) == MECHANISMS[wall]


@pytest.mark.parametrize("wall", [pytest.param("namespace", marks=pytest.mark.kubernetes_full), SOCKETS])
def test_a_pods_secret_and_traffic_pass_the_proxy_and_stay_out_of_the_cluster(
    kubernetes, kube_namespace, cluster, https, authority, wall
):
    secret, output, reply = (secrets.token_hex(12) for _ in range(3))
    https.files["/reply"] = reply.encode()
    line = f"""
        set -e
        curl -sS -H "Authorization: Bearer $TOKEN" {https.url("/reply")}
        curl -sS --noproxy '*' -H "Authorization: Bearer $TOKEN" {https.url("/reply")}
        echo {output} "$TOKEN"; echo {output} >&2; read -r _
    """
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    options = [*PINS, "--upstream-ca", authority.path, "--secret", f"TOKEN={https.host()}", "-c", line]
    with kubernetes.start(*options, env={"TOKEN": secret}, **pipes) as run:
        printed = run.stdout.readline()
        assert printed.startswith(reply + reply + output), run.communicate("\n")
        [pod] = kube_namespace.pods()
        objects = json.dumps([kube_namespace.list(kind) for kind in ["pods", "configmaps", "secrets", "events"]])
        pod_logs = list(cluster.logs.glob(f"pods/{kube_namespace.name}_*/*/*.log"))
        logs = "".join(path.read_text(errors="replace") for path in [*pod_logs, *cluster.folder.glob("*.log")])
        run.communicate("\n")
    assert run.returncode == 0
    assert [request.headers["Authorization"] for request in https.requests] == [f"Bearer {secret}"] * 2
    assert pod_logs and pod["metadata"]["name"] in objects and pod["metadata"]["name"] in logs
    assert secret not in printed
    for text in [secret, output, reply]:
        assert text not in objects + logs and base64.b64encode(text.encode()).decode() not in objects + logs


@pytest.mark.kubernetes_full
def test_a_server_in_a_pod_is_reached_from_inside_and_not_from_the_cluster(kubernetes, kube_namespace, cluster, wall):
    serve = f"""if 1:
        import socket
        server = socket.create_server(("0.0.0.0", {PORT}))
        socket.create_connection(("localhost", {PORT})).close()
        print("reached", flush=True)
        input()
    """

    def is_reached(name):
        with cluster.socket() as client:
            client.settimeout(PATIENCE)
            return client.connect_ex((eventually(lambda: address_of(kube_namespace, name), PATIENCE), PORT)) == 0

    pipes = dict.fromkeys(["stdin", "stdout"], subprocess.PIPE)
    with kubernetes.start("--", "python3", "-c", serve, **pipes) as run:
        assert run.stdout.readline() == "reached\n"
        [pod] = kube_namespace.pods()
        assert not is_reached(pod["metadata"]["name"])
        run.communicate("\n")
    start_pod(kubernetes, "listener", "python3", "-c", LISTEN)
    eventually(lambda: is_reached("listener"), PATIENCE)


@pytest.mark.kubernetes_full
def test_udp_and_ipv6_work_inside_or_the_wall_is_named(kubernetes, wall):
    for kind in ["AF_INET, SOCK_DGRAM", "AF_INET6, SOCK_STREAM"]:
        done = kubernetes.run("--", "python3", "-c", f"from socket import *; socket({kind})")
        assert (done.returncode, "only TCP over IPv4" in done.stderr) == (
            (1, True) if wall == "sockets" else (0, False)
        )


@pytest.mark.kubernetes_full
def test_many_threads_of_a_pod_look_names_up_at_once(kubernetes, wall):
    program = """if 1:
        import socket, concurrent.futures as f
        print(len(set(f.ThreadPoolExecutor(32).map(socket.gethostbyname, [f"{n % 20}.api.test" for n in range(400)]))))
    """
    done = kubernetes.run("--allow", "*.api.test", "--", "python3", "-c", program)
    assert done.stdout == "20\n", done.stderr


@pytest.mark.kubernetes_full
def test_a_command_in_a_pod_listens_on_a_low_port_with_no_capability(kubernetes, wall):
    program = """if 1:
        import concurrent.futures, ctypes, socket, sys
        def serve(host, port):
            with socket.create_server((host, port), family=socket.getaddrinfo(host, 0)[0][0]) as server:
                socket.create_connection(server.getsockname()[:2]).close()
                print(server.getsockname()[1], flush=True)
        print(*(line.split()[1] for line in open("/proc/self/status") if line.startswith("CapPrm")))
        serve("127.0.0.1", 81)
        concurrent.futures.ThreadPoolExecutor().submit(serve, sys.argv[1], 1023).result()
        ctypes.CDLL(None).prctl(4, 0, 0, 0, 0)
        serve("127.0.0.1", 1024)
        serve("127.0.0.1", 82)
    """
    host = "::1" if wall == "namespace" else "0.0.0.0"
    done = kubernetes.run("--allow", "api.test", "--", "python3", "-c", program, host)
    assert done.stdout.split() == ["0" * 16, "81", "1023", "1024", *["82"] * (wall == "sockets")], done.stderr
    assert ("a port below 1024" in done.stderr) == (wall == "namespace")


@pytest.mark.kubernetes_full
def test_a_pod_that_can_make_no_namespace_says_so_when_they_are_allowed(kubernetes, wall):
    done = kubernetes.run("--allow-namespaces", "--", "unshare", "--user", "true")
    assert (done.returncode == 0, "has no effect" in done.stderr) == (wall == "namespace", wall == "sockets")


class Injector(BaseHTTPRequestHandler):
    """An admission webhook that adds the server's `sidecar` to each pod, as a mesh's does."""

    def do_POST(self):
        review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        patch = json.dumps([{"op": "add", "path": "/spec/containers/-", "value": self.server.sidecar}])
        answer = {"uid": review.pop("request")["uid"], "allowed": True, "patchType": "JSONPatch"}
        review["response"] = answer | {"patch": base64.b64encode(patch.encode()).decode()}
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(review).encode())


@pytest.fixture
def sidecars(kubernetes, kube_namespace, cluster):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(cluster.folder / "node.crt", cluster.folder / "node.key")
    server = HTTPServer(("127.0.0.1", 0), Injector, bind_and_activate=False)
    server.socket.close()
    server.socket = context.wrap_socket(cluster.socket(), server_side=True)
    server.server_bind()
    server.server_activate()
    server.sidecar = container_of(kubernetes, "sidecar", "python3", "-c", LISTEN)
    threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
    authority = base64.b64encode(cluster.authority.read_bytes()).decode()
    webhook = {
        "name": "sidecars.cordon.test",
        "clientConfig": {"url": f"https://127.0.0.1:{server.server_port}/", "caBundle": authority},
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": kube_namespace.name}},
        "rules": [{"operations": ["CREATE"], "apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"]}],
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
    }
    webhooks = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations"
    cluster.call("POST", webhooks, {"metadata": {"name": kube_namespace.name}, "webhooks": [webhook]})
    trial = {"metadata": {"name": "trial"}, "spec": {"containers": [container_of(kubernetes, "trial", "true")]}}
    try:
        path = f"{kube_namespace.path}/pods?dryRun=All"
        eventually(lambda: len(cluster.call("POST", path, trial)["spec"]["containers"]) == 2, PATIENCE)
        yield server
    finally:
        cluster.call("DELETE", f"{webhooks}/{kube_namespace.name}")
        server.shutdown()
        server.server_close()


@pytest.mark.kubernetes_full
def test_a_sidecar_is_out_of_reach_or_the_run_is_refused(kubernetes, kube_namespace, sidecars, wall):
    connect = f"import socket; socket.create_connection(('127.0.0.1', {PORT}))"
    if wall == "sockets":
        sidecars.sidecar["command"] = ["sleep", "600"]  # one that has yet to listen
        done = kubernetes.run("--", "echo", "ran")
        assert (done.returncode, done.stdout) == (125, "") and "its other container" in done.stderr
        return
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with kubernetes.start("--", "python3", "-uc", f"print(); input(); {connect}", **pipes) as run:
        assert run.stdout.readline() == "\n", run.communicate()
        [pod] = kube_namespace.pods()
        beside = ["exec", pod["metadata"]["name"], "--container=sidecar", "--", "python3", "-c", connect]
        eventually(lambda: kube_namespace.kubectl(*beside, check=False).returncode == 0, PATIENCE)
        assert "ConnectionRefusedError" in run.communicate("\n")[1]


@pytest.mark.kubernetes_full
@pytest.mark.restricted
@pytest.mark.parametrize("address", ["127.0.0.1", "::"])
def test_a_listener_that_the_node_puts_in_the_pod_refuses_the_run(kubernetes, kube_namespace, address):
    """As a mesh without sidecars does. It appears just before cordon's first exec."""
    listen = f"""if 1:
        import os, socket, time
        server = socket.create_server(({address!r}, {PORT}), family=socket.getaddrinfo({address!r}, 0)[0][0])
        if os.fork() == 0:
            os.closerange(0, 3)
            time.sleep(600)
    """
    served = set()

    def inspect(chunk, *_):
        if found := re.match(rb"[A-Z]+ \S*/pods/([^/]+)/exec", chunk):
            if found[1] not in served:
                kube_namespace.kubectl("exec", found[1].decode(), "--", "python3", "-c", listen)
            served.add(found[1])

    kube_namespace.relay.reads_requests, kube_namespace.relay.inspect = True, inspect
    done = kubernetes.run("--", "echo", "ran")
    assert (done.returncode, done.stdout) == (125, "") and f"listens on port {PORT}" in done.stderr


@pytest.mark.kubernetes_full
def test_root_inside_a_pod_cannot_leave_the_loopback_device(kubernetes, kube_namespace, cluster, node):
    send = ["python3", "-c", SEND, "root", "0.5", f"{cluster.address},{node.port}"]
    report = kubernetes.report("--user", "root", "--", "sh", "-c", 'id -u; exec "$@"', "sh", *send)
    assert (report["stdout"], report["stderr"], mechanism_of(report)) == ("0\n", "", MECHANISMS["sockets"])
    assert node.heard() == set()
    start_pod(kubernetes, "plain", *send)
    eventually(node.heard, PATIENCE)
