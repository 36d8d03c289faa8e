"""Programs that know of no proxy: the DNS stub, services on the host's loopback, and published ports."""

import json
import os
import socket
from concurrent.futures import ThreadPoolExecutor
from urllib.request import ProxyHandler, build_opener

import pytest

from support.daemons import free_port
from support.named import rule_to_allow
from support.servers import BLOCK, PINS, Greeter, Server, serving

CURL = "curl -sS --noproxy '*'"
# Like a database client: it resolves, connects, and hears the server's greeting before it says anything.
TALK = """
import socket, sys
for target in sys.argv[1:]:
    host, port = target.rsplit(":", 1)
    try:
        with socket.create_connection((host, int(port)), 20) as server:
            greeting = server.recv(100)
            server.sendall(b"query")
            server.shutdown(socket.SHUT_WR)
            print(greeting.decode().strip(), server.recv(100).decode())
    except OSError as error:
        print(type(error).__name__)
"""
ANSWERED = "greetings QUERY"


def talk(cordon, options, *targets):
    report = cordon.report(*options, "--", "python3", "-c", TALK, *targets)
    assert report["exit_code"] == 0, report
    return report["stdout"].splitlines(), report


def denials(report):
    return [(each["host"], each["port"], each["hint"]) for each in report["network"]["denied"]]


@pytest.fixture
def database():
    with serving(handler=Greeter) as server:
        yield server


def test_raw_tcp_reaches_allowed_names_and_host_ports_and_no_others(cordon, database, http):
    port = database.port
    allow = [*PINS, "--allow", database.host(), "--allow", f"127.0.0.1:{port}"]
    allowed = [f"API.test.:{port}", f"127.0.0.1:{port}", f"localhost:{port}"]
    others = [f"other.test:{port}", f"api.test:{http.port}", f"127.0.0.1:{http.port}", "api.test:22"]
    lines, report = talk(cordon, allow, *allowed, *others)

    refused = "ConnectionRefusedError"
    assert lines == [*[ANSWERED] * 3, "gaierror", refused, refused, "ConnectionResetError"]
    assert report["network"]["allowed"] == [
        {"host": "api.test", "port": port, "requests": 1},
        {"host": "127.0.0.1", "port": port, "requests": 2},
    ]
    assert denials(report) == [("other.test", 0, "--allow other.test"), ("api.test", 22, "--allow api.test:22")]


def test_a_refused_look_up_is_a_notice(plain):
    done = plain.run("--", "getent", "hosts", "other.test")
    assert "cordon: denied other.test: not on the allowlist" in done.stderr
    assert rule_to_allow(done.stderr) == "other.test"
    assert plain.run("--allow", "other.test", "--", "getent", "hosts", "other.test").stdout.startswith("127.128.0.1 ")


def test_a_look_up_starts_the_proxy_and_no_query_leaves(plain, database):
    if os.geteuid() != 0:
        pytest.skip("only root can follow the proxy")
    options = [*PINS, "--allow", "unpinned.test", "--allow", database.host(), "--allow", f"127.0.0.1:{database.port}"]

    def proxy_calls(*command):
        trace = plain.root / "trace"
        strace = ["strace", "-f", "-Y", "-e", "trace=socket,execve", "-o", trace]
        plain.host(*strace, plain.program, "run", "--backend", "native", *options, *command, check=True)
        return [line for line in trace.read_text().splitlines() if "cordon-proxy" in line]

    assert proxy_calls("--", "true") == []
    looked_up = proxy_calls("-c", "getent hosts unpinned.test && ! getent hosts refused.test")
    assert looked_up
    assert not any("socket(" in line for line in looked_up)
    assert any("socket(AF_INET" in line for line in proxy_calls("--", "python3", "-c", TALK, database.host()))


def test_the_name_localhost_is_told_which_address_to_allow(plain, database):
    lines, report = talk(plain, ["--allow", database.host("localhost")], database.host("localhost"))
    assert lines == ["ConnectionResetError"]
    assert "loopback" in report["network"]["denied"][0]["reason"]


def test_the_hint_for_a_secret_on_localhost_keeps_the_secret_and_its_methods(plain, http):
    url, env = http.url("/echo", name="localhost"), {"TOKEN": "the-real-value"}
    secret = {"env": "TOKEN", "hosts": [f"GET {http.host('localhost')}"], "allow_http": True}
    options = ["--policy", plain.write(plain.home / "policy.json", json.dumps({"secrets": [secret]}))]
    line = f'for method in GET PUT; do curl -sS -X $method -H "Authorization: $TOKEN" {url}; done'
    denial = plain.report(*options, "-c", line, env=env)["network"]["denied"][0]
    plain.run(*options, *denial["hint"].split(), "-c", line, env=env)
    assert [(each.method, each.headers["Authorization"]) for each in http.requests] == [("GET", "the-real-value")]


def test_the_address_check_holds_for_direct_clients(plain, database):
    options = [*PINS, "--allow", f"*:{database.port}"]
    assert talk(plain, options, database.host())[0] == [ANSWERED]
    lines, report = talk(plain, [*options, "--deny", "127.0.0.1"], database.host())
    assert lines == ["ConnectionResetError"]
    assert report["network"]["denied"][0]["reason"] == "denied by the rule '127.0.0.1'"


def test_the_tls_name_check_holds_for_direct_clients(plain, https, authority):
    curl = f"{CURL} --cacert {authority.path}"
    line = f"{curl} {https.url()}; {curl} --connect-to ::api.test: {https.url(name='other.test')}"
    report = plain.report(*PINS, "--allow", https.host(), "--read", authority.path, "-c", line)
    assert (report["stdout"], len(https.requests)) == ("hello\n", 1)
    assert "the TLS server name is other.test" in report["network"]["denied"][0]["reason"]


def test_secrets_and_path_rules_hold_for_direct_clients(plain, https, authority):
    options = [*PINS, "--upstream-ca", authority.path, "--secret", f"TOKEN={https.host()}"]
    line = f'{CURL} -H "Authorization: $TOKEN" {https.url("/echo")} {https.url("/admin")}'
    done = plain.run(*options, "--deny", "api.test/admin", "-c", line, env={"TOKEN": "the-real-value"})
    assert [(each.target, each.headers["Authorization"]) for each in https.requests] == [("/echo", "the-real-value")]
    assert "the-real-value" not in done.stdout
    assert "denied by the rule" in done.stdout


def test_servers_inside_keep_their_ports_on_localhost(plain, database):
    script = f"""
import socket
before = socket.create_server(("127.0.0.1", 80))
socket.gethostbyname("api.test")
after = [socket.create_server(("127.0.0.1", port)) for port in [22, 53, 443, {database.port}]]
socket.socket(type=socket.SOCK_DGRAM).bind(("127.0.0.1", 53))
print(socket.create_connection(("api.test", {database.port})).recv(9).decode())
"""
    done = plain.run(*PINS, "--allow", "api.test", "--allow", database.host(), "--", "python3", "-c", script)
    assert (done.stdout, done.stderr) == ("greetings\n", "")


@pytest.mark.parametrize("network", ["--no-network", "--allow=api.test"])
def test_a_server_inside_is_reached_on_localhost_without_the_proxy(plain, network):
    plain.write("page", "inside\n")
    client = "curl -s --retry 200 --retry-connrefused --retry-delay 1 localhost:8123/page"
    report = plain.report(network, "-c", f"python3 -m http.server 8123 >/dev/null & sleep 0.3; {client}")
    assert report["stdout"] == "inside\n"
    assert report["network"]["allowed"] == report["network"]["denied"] == []


def test_a_server_inside_on_every_address_is_pointed_out(plain):
    script = 'import socket; own = socket.create_server(("", 80)); socket.gethostbyname("api.test")'
    done = plain.run("--allow", "api.test", "--", "python3", "-c", script)
    assert done.returncode == 0
    assert "port 80 of every address" in done.stderr


def test_many_names_at_once_get_addresses_of_their_own_up_to_the_bound(plain):
    script = """
import socket
from concurrent.futures import ThreadPoolExecutor
def look_up(number):
    try:
        return socket.gethostbyname(f"n{number}.api.test")
    except OSError:
        return None
found = list(ThreadPoolExecutor(100).map(look_up, range(520)))
print(len(set(found) - {None}), found.count(None), look_up(0) == found[0])
"""
    done = plain.run("--allow", "*.api.test", "--", "python3", "-c", script)
    assert done.stdout == "512 8 True\n", done.stderr
    assert done.stderr.count("the DNS stub is full") == 1


def test_an_international_name_is_the_same_host_in_both_forms(plain, database):
    options = ["--resolve", "bücher.test=127.0.0.1", "--allow", database.host("BÜCHER.test")]
    lines, report = talk(plain, options, database.host("bücher.test"), database.host("bucher.test"))
    assert lines == [ANSWERED, "gaierror"]
    assert report["network"]["allowed"][0]["host"] == "xn--bcher-kva.test"


def test_ipv6_servers_are_reached_by_name_and_by_address(plain, monkeypatch):
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("this machine has no IPv6 loopback")
    monkeypatch.setattr(Server, "address_family", socket.AF_INET6)
    monkeypatch.setattr(Server, "server_bind", lambda self: self.socket.bind(("::1", 0)))
    with serving(handler=Greeter) as server:
        port = server.socket.getsockname()[1]
        options = ["--resolve", "api.test=::1", "--allow", f"api.test:{port}", "--allow", f"[::1]:{port}"]
        lines, _ = talk(plain, options, f"api.test:{port}", f"::1:{port}", f"127.0.0.1:{port}")
    assert lines == [ANSWERED, ANSWERED, "ConnectionRefusedError"]


def test_a_published_port_is_on_the_hosts_loopback_while_the_command_runs(cordon):
    port, unpublished = free_port(), free_port()
    cordon.write("large", BLOCK * 32)
    script = f"""
import http.server as h, socket, sys, threading
h.ThreadingHTTPServer.request_queue_size = 64
h.SimpleHTTPRequestHandler.log_message = lambda *_: None
server = h.ThreadingHTTPServer(("127.0.0.1", 8123), h.SimpleHTTPRequestHandler)
threading.Thread(target=server.serve_forever, daemon=True).start()
other = socket.create_server(("", {unpublished}))
print("ready", flush=True)
sys.stdin.read()
"""
    fetch = build_opener(ProxyHandler({})).open
    argv = ["--publish", f"{port}:8123", "--", "python3", "-c", script]
    with socket.socket() as reserved, cordon.start(*argv, stdin=-1) as process:
        reserved.bind(("127.0.0.1", unpublished))  # so that no other test listens there
        assert process.stdout.readline() == "ready\n"
        with ThreadPoolExecutor(8) as pool:
            bodies = pool.map(lambda _: fetch(f"http://127.0.0.1:{port}/large", timeout=20).read(), range(8))
            assert all(body == BLOCK * 32 for body in bodies)
        for address in [("127.0.0.2", port), ("127.0.0.1", unpublished)]:
            with pytest.raises(ConnectionRefusedError):
                socket.create_connection(address)
    assert process.returncode == 0
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", port))


def test_a_published_port_with_no_server_resets_its_clients(plain):
    port = free_port()
    with plain.start("--publish", port, "-c", "echo ready; cat", stdin=-1) as process:
        assert process.stdout.readline() == "ready\n"
        with pytest.raises(ConnectionResetError), socket.create_connection(("127.0.0.1", port), 20) as client:
            client.recv(1)
    assert process.returncode == 0


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--publish", "0"], "not a port"),
        (["--publish", "65536"], "not a port"),
        (["--publish", "0.0.0.0:80:80"], "always 127.0.0.1"),
        (["--publish", "8123", "--no-network"], "network is off"),
        (["--publish", "8123", "--proxy-port", "8123"], "the proxy has it"),
        (["--publish", "8123", "--allow", "127.0.0.1:8123"], "leads it to the host"),
    ],
)
def test_what_cannot_be_published_is_refused(plain, options, cause):
    done = plain.run(*options, "--", "true")
    assert done.returncode == 125
    assert cause in done.stderr


def test_publishing_a_port_in_use_is_refused(plain, http):
    done = plain.run("--publish", http.port, "--", "true")
    assert done.returncode == 125
    assert f"cannot publish on 127.0.0.1:{http.port}" in done.stderr


def test_a_policy_file_in_the_workspace_needs_trust_to_publish(plain):
    port = free_port()
    path = plain.write("policy.json", f'{{"network": {{"publish": [{port}]}}}}')
    assert "publish a port" in plain.run("--policy", path, "--", "true").stderr
    assert plain.run("--policy", path, "--trust-policy", "--", "true").returncode == 0
    assert f"127.0.0.1:{port} on the host" in plain("explain", "--policy", path, "--trust-policy").stdout


def test_the_proxy_does_not_pace_what_it_sends_into_the_sandbox(plain, database):
    script = """
import os, socket, subprocess, sys
port, proxy_port = int(sys.argv[1]), int(os.environ["http_proxy"].rsplit(":", 1)[1].strip("/"))
direct, proxied = socket.create_connection(("api.test", port)), socket.create_connection(("127.0.0.1", proxy_port))
proxied.sendall(f"CONNECT api.test:{port} HTTP/1.1\\r\\n\\r\\n".encode())
for client in [direct, proxied]:
    client.recv(100)
    print("reno" in subprocess.check_output(["ss", "-Hti", f"dport = :{client.getsockname()[1]}"], text=True).split())
"""
    port = database.port
    done = plain.run(*PINS, "--allow", f"api.test:{port}", "--", "python3", "-c", script, str(port))
    assert done.stdout.split() == ["True", "True"], done.stderr
