"""Which hosts a command can reach, and what it and the user are told."""

import json
import socket

from support.named import rule_to_allow
from support.servers import PINS, Greeter, serving

STATUS = "curl -s -o /dev/null -w '%{http_code}\\n'"


def denials(report):
    return [(each["host"], each["port"], each["hint"]) for each in report["network"]["denied"]]


def test_only_allowed_hosts_are_reached_even_without_the_proxy_variables(cordon, http, https, authority):
    line = f"""
        curl -sS {http.url()} {http.url()}
        curl -sS --cacert {authority.path} {https.url()}
        curl -sS {http.url(name="other.test")}
        curl -s -w '%{{http_connect}}\\n' {https.url(name="other.test")}
        curl -s --noproxy '*' http://127.0.0.1:{http.port}/ || echo unreachable
    """
    allow = ["--allow", http.host(), "--allow", https.host(), "--read", authority.path]
    report = cordon.report(*PINS, *allow, "-c", line)

    *greetings, body, connect, direct = report["stdout"].splitlines()
    assert greetings == ["hello"] * 3, report
    assert rule_to_allow(body) == http.host("other.test")
    assert (connect, direct) == ("403", "unreachable")
    assert (len(http.requests), len(https.requests)) == (2, 1)
    assert report["network"]["allowed"] == [
        {"host": "api.test", "port": http.port, "requests": 2},
        {"host": "api.test", "port": https.port, "requests": 1},
    ]
    assert denials(report) == [("other.test", port, f"--allow other.test:{port}") for port in [http.port, https.port]]


def test_an_empty_allowlist_denies_all_and_the_notice_names_the_flag_that_works(plain, http):
    denied = plain.run(*PINS, "-c", f"{STATUS} {http.url()}")
    assert denied.stdout == "403\n"
    assert denied.stderr.startswith("cordon: ")
    assert not http.requests

    allowed = plain.run(*PINS, "--allow", rule_to_allow(denied.stderr), "-c", f"{STATUS} {http.url()}")
    assert (allowed.stdout, allowed.stderr) == ("200\n", "")


def test_wildcards_match_below_a_name_and_deny_wins(plain, http):
    urls = [http.url(name=name) for name in ["A.Api.Test.", "api.test", "other.test"]]
    rules = ["--allow", http.host("*.api.test"), "--allow", http.host("other.test"), "--deny", "other.test"]
    report = plain.report(*PINS, *rules, "-c", "\n".join(f"{STATUS} {url}" for url in urls))
    assert report["stdout"].split() == ["200", "403", "403"]
    assert [hint for _, _, hint in denials(report)] == [f"--allow {http.host()}", None]


def test_a_name_that_resolves_to_loopback_needs_a_rule_for_the_address(plain, http):
    url = http.url(name="localhost")
    line = f"{STATUS} --noproxy '' {url}; {STATUS} --noproxy '' --proxytunnel {url}"
    denied = plain.report("--allow", http.host("*"), "-c", line)
    assert denied["stdout"].split() == ["403", "000"]
    assert "loopback" in denied["network"]["denied"][0]["reason"]
    assert not http.requests

    allowed = plain.run("--allow", http.host("localhost"), "--allow", http.host("127.0.0.1"), "-c", line)
    assert allowed.stdout.split() == ["200", "200"]


def test_a_redirect_goes_back_to_the_client_and_the_denial_names_the_second_host(plain, http):
    url = http.url("/redirect?to=" + http.url(name="other.test"))
    report = plain.report(*PINS, "--allow", http.host(), "-c", f"{STATUS} '{url}'; {STATUS} -L '{url}'")
    assert report["stdout"].split() == ["302", "403"]
    assert [host for host, _, _ in denials(report)] == ["other.test"]


def test_a_tunnel_carries_tls_only_for_the_name_that_was_allowed(plain, https):
    through = f"--connect-to ::{https.host()} -k"
    line = f"{STATUS} {through} {https.url()}; {STATUS} {through} {https.url(name='other.test')}"
    report = plain.report(*PINS, "--allow", https.host(), "-c", line)
    assert report["stdout"].split() == ["200", "000"]
    assert "TLS server name is other.test" in report["network"]["denied"][0]["reason"]
    assert len(https.requests) == 1


RAW_CLIENT = """
import os, socket, ssl, sys, time
def proxy():
    client = socket.create_connection(("127.0.0.1", int(os.environ["HTTP_PROXY"].strip("/").rsplit(":")[-1])), 10)
    client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return client
def trickle(client, data, size):
    for at in range(0, len(data), size):
        client.sendall(data[at : at + size])
        time.sleep(0.005)
def tunnel(host):
    client = proxy()
    trickle(client, f"CONNECT {host} HTTP/1.1\\r\\n\\r\\n".encode(), 3)
    reader = client.makefile("rb")
    assert b" 200 " in reader.readline() and reader.readline() == b"\\r\\n"
    return client, reader
"""


def test_a_hello_that_arrives_in_pieces_is_checked_whole(plain, https):
    script = """
for name in ["api.test", "other.test"]:
    out = ssl.MemoryBIO()
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).wrap_bio(ssl.MemoryBIO(), out, server_hostname=name).do_handshake()
    except ssl.SSLWantReadError:
        client, reader = tunnel(sys.argv[1])
        trickle(client, out.read(), 50)
        print({22: "handshake", 21: "alert"}[reader.read(1)[0]])
"""
    done = plain.run(*PINS, "--allow", https.host(), "--", "python3", "-c", RAW_CLIENT + script, https.host())
    assert done.stdout.split() == ["handshake", "alert"], done.stderr


def test_a_protocol_whose_server_speaks_first_passes_and_may_half_close(plain):
    script = """
client, reader = tunnel(sys.argv[1])
print(reader.readline())
client.sendall(b"bye")
client.shutdown(socket.SHUT_WR)
print(reader.read())
"""
    with serving(handler=Greeter) as server:
        done = plain.run(*PINS, "--allow", server.host(), "--", "python3", "-c", RAW_CLIENT + script, server.host())
    assert done.stdout.split() == [r"b'greetings\n'", "b'BYE'"], done.stderr


def test_method_and_path_rules_gain_nothing_from_odd_spellings(plain, https, authority):
    expected = {
        "GET /v1/a": "200",
        "GET /v1/b/../a%20b?next=/admin": "200",
        "POST /v1/a": "403",
        "GET /admin": "403",
        "GET /v1/../admin": "403",
        "GET /v1/%2e%2E/admin": "403",
        "GET /v1//../admin": "403",
        "GET /v1//%70rivate": "403",
    }
    requests = [request.split() for request in expected]
    line = "\n".join(f"{STATUS} --path-as-is -X {method} '{https.url(path)}'" for method, path in requests)
    rules = ["--allow", f"GET {https.host()}/v1/*", "--deny", "api.test/v1/private*"]
    report = plain.report(*PINS, *rules, "--upstream-ca", authority.path, "-c", line)
    assert dict(zip(expected, report["stdout"].split(), strict=True)) == expected
    assert [each.target for each in https.requests] == ["/v1/a", "/v1/b/../a%20b?next=/admin"]
    assert denials(report)[0][2] == f"--allow 'POST {https.host()}/v1/a'"


def test_a_malformed_or_ambiguous_request_is_refused_and_never_forwarded(plain, http):
    start = f"POST {http.url()} HTTP/1.1\r\nHost: {http.host()}\r\n"
    requests = [
        start + "Content-Length: 1\r\n\r\nx",
        start + "Content-Length: 5\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n",
        start + "Content-Length: 1\r\nContent-Length: 2\r\n\r\nxx",
        start + "Transfer-Encoding: gzip, chunked\r\n\r\n0\r\n\r\n",
        start + "Content-Length : 1\r\n\r\nx",
        start + "Host: other.test\r\n\r\n",
        "GET / HTTP/1.1\r\nHost: api.test\r\n\r\n",
        f"GET http://api.test@{http.host('other.test')}/ HTTP/1.1\r\nHost: api.test\r\n\r\n",
        "CONNECT api.test HTTP/1.1\r\n\r\n",
        f"CONNECT 0x7f.1:{http.port} HTTP/1.1\r\n\r\n",
    ]
    script = """
import json
for request in json.load(sys.stdin):
    client = proxy()
    client.sendall(request.encode())
    print(int(client.makefile("rb").readline().split()[1]))
"""
    argv = ["python3", "-c", RAW_CLIENT + script]
    done = plain.run(*PINS, "--allow", http.host(), "--", *argv, input=json.dumps(requests))
    assert done.stdout.split() == ["200"] + ["400"] * (len(requests) - 1), done.stderr
    assert len(http.requests) == 1


def test_a_server_that_does_not_answer_is_a_502_that_says_why(plain):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        host = f"api.test:{closed.getsockname()[1]}"
        line = f"curl -s -w '%{{http_code}}\\n' http://{host}/; curl -sv https://{host}/ 2>&1 | grep '^< HTTP'"
        body, status, connect = plain.run(*PINS, "--allow", host, "-c", line).stdout.splitlines()
    assert status == "502"
    assert "connect" in body
    assert "502" in connect
    assert "Connection refused" in connect


def test_the_report_is_bounded_however_many_hosts_are_denied(plain):
    report = plain.report("-c", "curl -s 'http://host[1-300].test/' | wc -l")
    assert report["stdout"].strip() == "300"
    assert (len(report["network"]["denied"]), report["network"]["omitted"]) == (256, 44)


def test_connections_past_the_limit_wait_their_turn(plain, http):
    script = """
import resource
resource.setrlimit(resource.RLIMIT_NOFILE, (2048, 2048))
idle = [proxy() for _ in range(1024)]
late = proxy()
late.sendall(f"GET {sys.argv[1]} HTTP/1.1\\r\\nHost: x\\r\\n\\r\\n".encode())
late.settimeout(0.5)
try:
    print(late.recv(12))
except TimeoutError:
    print("waits")
idle.pop().close()
late.settimeout(10)
print(late.recv(12).decode())
"""
    done = plain.run(*PINS, "--allow", http.host(), "--", "python3", "-c", RAW_CLIENT + script, http.url())
    assert done.stdout.splitlines() == ["waits", "HTTP/1.1 200"], done.stderr
