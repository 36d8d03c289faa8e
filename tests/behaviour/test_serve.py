"""Starting `cordon serve`, who may talk to it, and its caps on connections and bodies."""

import contextlib
import json
import re
import socket
import subprocess

import pytest

from support.leftovers import eventually
from support.runner import REPOSITORY
from support.server import VERSIONS, e2b, served

KEYS = ["e2b_" + "a1" * 20, "e2b_" + "b2" * 20]
NO_KEY = {"X-API-Key": None}


@pytest.fixture
def native(make_cordon, user):
    return make_cordon(user, "native")


@pytest.fixture
def host(plain):
    """For what depends on neither the backend nor the user."""
    plain.backend = "native"
    return plain


@contextlib.contextmanager
def served_to_two(cordon, *options):
    with served(cordon, "--key-file", cordon.write(cordon.home / "keys", "\n".join(KEYS)), *options) as server:
        server.key = KEYS[0]
        yield server


def create(server):
    status, sandbox = server.request("POST", "/sandboxes", {"templateID": "base"})
    assert status == 201, sandbox
    return sandbox


def routes():
    """Every route in the source, so that a new one cannot be forgotten."""
    source = "".join(path.read_text() for path in sorted(REPOSITORY.glob("src/http/*/*.c")))
    found = re.findall(r'\{(\w+),\s+"([A-Z]+)",\s+([^,]+),\s+ACCESS_\w+,', source)
    names = dict(re.findall(r'^#define (\w+) "(/.*)"$', source, re.MULTILINE))
    assert len(found) == len(re.findall(r"ACCESS_\w+,\s+BODY_", source))
    for port, method, words in found:
        path = "".join(names[word] if word[0] != '"' else word[1:-1] for word in words.split())
        yield {"0": 0, "ENVD_PORT": 49983, "INTERPRETER_PORT": 49999}[port], method, path


def raw(server, data=b""):
    connection = server.network.call(lambda: socket.create_connection(("127.0.0.1", server.port), timeout=60))
    connection.sendall(data)
    return connection


def head(server, method, path, *lines):
    return "\r\n".join(
        [f"{method} {path} HTTP/1.1", "Host: localhost", f"X-API-Key: {server.key}", *lines, "\r\n"]
    ).encode()


def status_on(connection):
    with connection.makefile("rb") as reply:
        return int(reply.readline().split()[1])


def metrics(server):
    status, text = server.request("GET", "/metrics")
    assert status == 200
    return {name: int(value) for name, value in re.findall(r"^([^#\s]+) (\d+)$", text.decode(), re.MULTILINE)}


@pytest.mark.parametrize("version", VERSIONS)
def test_the_sdk_creates_and_kills_a_sandbox_with_the_printed_variables(native, version):
    def create_and_kill():
        sandbox = e2b.Sandbox.create()
        return [sandbox.is_running(), sandbox.kill(), sandbox.is_running(), sandbox.kill()]

    with served(native) as server:
        assert server.sdk(create_and_kill, version=version) == [True, True, False, False]


def test_every_route_but_health_needs_a_key_or_a_token(host):
    with served_to_two(host) as server:
        sandbox = create(server)
        for port, method, pattern in [*routes(), (0, "GET", "/unknown"), (49983, "GET", "/unknown")]:
            path = pattern.replace("*", sandbox["sandboxID"])
            address = {"E2b-Sandbox-Id": sandbox["sandboxID"], "E2b-Sandbox-Port": str(port)} if port else {}
            for key, token in [(None, None), (KEYS[0][:-1], sandbox["envdAccessToken"][:-1]), (KEYS[0] + "0", "0")]:
                headers = address | {"X-API-Key": key, "X-Access-Token": token}
                expected = 200 if (port, path) == (0, "/health") else 401
                assert server.request(method, path, headers=headers)[0] == expected, (port, method, path)
        assert metrics(server)['cordon_sandboxes{state="running"}'] == 1


def test_a_token_opens_only_its_own_sandbox(host):
    with served_to_two(host) as server:
        mine, other = create(server), create(server)

        def status(token, sandbox=mine):
            headers = NO_KEY | {"E2b-Sandbox-Id": sandbox["sandboxID"], "X-Access-Token": token}
            return server.request("GET", "/health", headers=headers)[0]

        token = mine["envdAccessToken"]
        assert (status(token), status(token, other), status(mine["trafficAccessToken"])) == (204, 401, 401)
        headers = {"X-API-Key": token, "X-Access-Token": token}
        assert server.request("DELETE", f"/sandboxes/{mine['sandboxID']}", headers=headers)[0] == 401


def test_a_key_cannot_reach_the_sandbox_of_another(host):
    with served_to_two(host) as server:
        id, stranger = create(server)["sandboxID"], {"X-API-Key": KEYS[1]}
        for port, method, pattern in routes():
            if port:
                headers = stranger | {"E2b-Sandbox-Id": id, "E2b-Sandbox-Port": str(port)}
                assert server.request(method, pattern.replace("*", id), headers=headers)[0] == 401, pattern
            elif "/sandboxes/*" in pattern:
                assert server.request(method, pattern.replace("*", id), headers=stranger)[0] == 404, pattern
        assert server.request("GET", "/health", headers={"E2b-Sandbox-Id": id})[0] == 204
        assert server.request("DELETE", f"/sandboxes/{id}")[0] == 204


def test_a_web_page_cannot_drive_the_server_even_with_a_key(host):
    with served(host, "--domain", "sandboxes.test:7878") as server:
        for origin in ["https://page.test", "null", f"http://127.0.0.1:{server.port}"]:
            for method in ["POST", "OPTIONS"]:
                assert server.request(method, "/sandboxes", {}, {"Origin": origin})[0] == 403
        for name in ["page.test:80", "localhost.page.test", "xsandboxes.test", "127.0.0.1.page.test", "notlocalhost"]:
            status, body = server.request("GET", "/health", headers={"Host": name})
            assert status == 403 and "--domain" in body["message"], name
        for name in ["localhost", "api.LOCALHOST:1", "[::1]:7878", "127.0.0.1", "api.sandboxes.test", "localhost."]:
            assert server.request("GET", "/health", headers={"Host": name})[0] == 200, name
        create(server)
        assert metrics(server)['cordon_sandboxes{state="running"}'] == 1


def test_a_key_file_reads_the_same_however_it_was_saved(host):
    text = f"# the team's keys\n\n{KEYS[0]} \n\t{KEYS[1]}\n{KEYS[0]}"
    crlf = text.replace("\n", "\r\n")
    pasted = text.replace(" \n", "\u00a0\n")
    for content in [crlf.encode("utf-8-sig"), crlf.encode("utf-16"), text.replace("\n", "\r"), pasted]:
        with served(host, "--key-file", host.write("keys", content).name) as server:
            statuses = [server.request("GET", "/metrics", headers={"X-API-Key": key})[0] for key in [*KEYS, "#"]]
            assert (statuses, server.key) == ([200, 200, 401], None)


def test_bad_options_are_refused_with_their_cause(host):
    for options, cause in [
        (["--key-file", host.write("short", f"{KEYS[0]}\nhunter2\n")], "short:2: a key has at least 16"),
        (["--key-file", host.write("variable", f"E2B_API_KEY={KEYS[0]}\n")], "variable:1: "),
        (["--key-file", host.write("quoted", f'"{KEYS[0]}"\n')], "quoted:1: "),
        (["--key-file", host.write("empty", "# none\n")], "holds no key"),
        (["--key-file", "absent"], "absent"),
        (["--listen", "0.0.0.0:0"], "--allow-plain-http"),
        (["--listen", "7878"], "not an address and a port"),
        (["--tls-key", "short"], "need each other"),
        (["--tls-key", "short", "--tls-cert", "short"], "holds no certificate"),
        (["--max-connections", "0"], "--max-connections"),
        (["--domain", "https://a.test"], "no scheme"),
        (["--state", "../a"], "--state"),
    ]:
        done = host.host("unshare", "--net", *host.argv("serve", "--listen", "127.0.0.1:0", *options), timeout=30)
        assert (done.returncode, done.stdout) == (125, "") and cause in done.stderr, done.stderr
        assert "hunter2" not in done.stderr and KEYS[0] not in done.stderr


def test_its_own_key_is_kept_with_its_state(host):
    with served(host) as server:
        key = server.key
        assert (host.state / "servers/default/key").stat().st_mode & 0o777 == 0o600
        assert server.stop() == 0
        server.start()
        assert server.key == key
        server.stop()
        server.start("--state", "other")
        assert server.key != key and key not in server.log.read_text()


def test_a_nul_is_refused_and_never_cuts_the_text(host):
    with served(host) as server:
        for body in [r'{"templateID": "base\u0000x"}', r'{"templateID\u0000x": "base"}', '{"templateID": "base"}\0x']:
            status, reply = server.request("POST", "/sandboxes", body)
            assert status == 400 and "NUL" in reply["message"]
        assert server.request("DELETE", "/sandboxes/a%00b")[0] == 400
        for body in ["[]", "{", "{} {}", '{"a":' * 40 + "1" + "}" * 40]:
            assert server.request("POST", "/sandboxes", body)[0] == 400, body
        body = json.dumps({"templateID": "base", "metadata": {"a": r"\u0000"}})
        assert server.request("POST", "/sandboxes", body)[0] == 201


def test_connections_past_the_cap_get_429_until_one_closes(host):
    with served(host, "--max-connections", "2") as server, contextlib.ExitStack() as stack:
        held = [stack.enter_context(raw(server, head(server, "GET", "/metrics"))) for _ in range(2)]
        assert [status_on(each) for each in held] == [200, 200]
        status, reply = server.request("GET", "/metrics")
        assert status == 429 and "--max-connections" in reply["message"]
        held[0].close()
        eventually(lambda: server.request("GET", "/metrics")[0] == 200)


def test_strangers_that_hold_connections_keep_nobody_out(host):
    with served(host, "--max-connections", "2") as server, contextlib.ExitStack() as stack:
        for number in range(400):
            stack.enter_context(raw(server, b"GET /health HTTP/1.1\r\nHost: localhost\r\n" + b"\r\n" * (number % 2)))
        last = stack.enter_context(raw(server, b"GET /health HTTP/1.1\r\nHost: localhost\r\n\r\n"))
        last.settimeout(12)  # before the strangers' own time-out makes room
        assert status_on(last) == 200
        assert metrics(server)["cordon_connections"] == 1


def test_a_body_past_the_cap_gets_413_however_it_is_sent(host):
    with served(host, "--max-body", "1K") as server:
        body = b'{"templateID": "base"}'.ljust(1024)
        assert server.request("POST", "/sandboxes", body)[0] == 201
        for larger in [body + b" ", iter([body, b" "]), body * 8192]:
            status, reply = server.request("POST", "/sandboxes", larger)
            assert status == 413 and "--max-body" in reply["message"]
        with raw(server, head(server, "POST", "/sandboxes", f"Content-Length: {2**40}")) as unsent:
            assert status_on(unsent) == 413
        assert metrics(server)['cordon_sandboxes{state="running"}'] == 1


def test_clients_that_stall_or_vanish_in_a_request_leave_nothing_behind(host):
    with served(host) as server:
        whole = head(server, "POST", "/sandboxes", "Content-Length: 22") + b'{"templateID": "base"}'
        with raw(server, whole[:20]), raw(server, whole[:-1]) as slow:
            for length in [0, 30, -1]:
                with raw(server) as vanishing:
                    vanishing.sendall(whole[:length], socket.MSG_MORE)  # so that the close comes with the data
            create(server)
            slow.sendall(whole[-1:])
            assert status_on(slow) == 201
        eventually(lambda: metrics(server)["cordon_connections"] == 1)
        assert metrics(server)['cordon_sandboxes{state="running"}'] == 2


def test_metrics_count_what_happened_and_take_a_bearer_token(host):
    with served(host, "--max-sandboxes", "7") as server:
        create(server)
        for key, status in [(server.key, 200), ("wrong", 401)]:
            assert server.request("GET", "/metrics", headers=NO_KEY | {"Authorization": f"Bearer {key}"})[0] == status
        found = metrics(server)
        assert [found[f'cordon_http_responses_total{{code="{code}"}}'] for code in [200, 201, 401]] == [1, 1, 1]
        assert (found['cordon_sandboxes{state="running"}'], found["cordon_max_sandboxes"]) == (1, 7)
        manual = (REPOSITORY / "docs/server.md").read_text()
        assert [name for name in found if f"`{name.split('{')[0]}" not in manual] == []


def test_only_the_server_and_the_proxy_link_libmicrohttpd(installation):
    programs = [installation / "bin/cordon", installation / "lib/libcordon.so", *installation.glob("libexec/cordon/*")]
    linked = {path.name for path in programs if b"libmicrohttpd" in subprocess.check_output(["readelf", "-d", path])}
    assert linked == {"cordon-serve", "cordon-proxy"}
